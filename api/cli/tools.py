"""`channel-fetcher tools`."""

import typer

from api import conda
from fetcher.settings import Settings

app = typer.Typer(help="Manage helm and kustomize.", no_args_is_help=True)


@app.command()
def install() -> None:
    """Fetch the pinned helm and kustomize from conda-forge into FETCHER_TOOLS_DIR."""
    folder = conda.install(Settings().tools_dir)
    typer.echo(f"{' and '.join(conda.PINNED)} are in {folder}", err=True)
