"""`channel-fetcher serve`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fetcher.settings import Settings


def serve(
    host: Annotated[str | None, Option(help="The address.", show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="0 takes a free one.", show_default="8080")
    ] = None,
    cache_dir: Annotated[Path | None, Option(help="The folder of the disk cache.")] = None,
    allow_unauthenticated: Annotated[
        bool, Option("--allow-unauthenticated", help="Listen beyond loopback with no token.")
    ] = False,
) -> None:
    """Run the service. Every other setting is a FETCHER_* variable."""
    from api.web import server

    flags: dict[str, Any] = {
        "host": host,
        "port": port,
        "cache_dir": cache_dir,
        "allow_unauthenticated": allow_unauthenticated or None,
    }
    server.serve(Settings(**{name: value for name, value in flags.items() if value is not None}))
