"""The `channel-fetcher` command. `main` is here, and each subcommand has a module.

A subcommand imports what is heavy only when it runs, so that the others start quickly.
"""

import os
import sys
import traceback
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

import typer
from pydantic import ValidationError

from api.cli import (
    argocd,
    demo,
    diff,
    explain,
    hub,
    migrate,
    output,
    reconcile,
    resolve,
    serve,
    status,
    tools,
)
from fetcher.errors import FetcherError, InvalidRequest
from fetcher.settings import Settings

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.serve,
    resolve.resolve,
    diff.diff,
    explain.explain,
    reconcile.reconcile,
    hub.hub,
    status.status,
    demo.demo,
):
    app.command()(command)
app.add_typer(tools.app, name="tools")
app.add_typer(argocd.app, name="argocd")
app.add_typer(migrate.app, name="migrate")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("channel-fetcher"))
        raise typer.Exit


@app.callback()
def _check_settings(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Resolve Open Cluster Management Subscriptions to manifests that are ready to apply."""
    try:
        Settings()
    except ValidationError as error:
        faults = (f"FETCHER_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise InvalidRequest("; ".join(faults)) from None


def main() -> None:
    # As with `kubectl diff`, 1 means that there are changes, or something to do first.
    code, failure = 0, 2 if sys.argv[1:2] in (["diff"], ["migrate"]) else 1
    try:
        app()
    except FetcherError as error:
        output.report_error(error)
        code = failure
    except Exception:
        traceback.print_exc()  # Python itself would end with 1, which a CI job takes for success.
        code = failure
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    with suppress(OSError):
        sys.stdout.flush()
    # A normal exit would wait for threads that a hanging source still holds.
    os._exit(code)
