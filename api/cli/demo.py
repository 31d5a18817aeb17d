"""`channel-fetcher demo`."""

import signal
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from fetcher.errors import InvalidRequest


def demo(
    keep: Annotated[bool, Option("--keep", help="Stay up, and print a curl line to try.")] = False,
) -> None:
    """Resolve the examples from an embedded Git server, Helm repository and S3."""
    if not (find_spec("moto") and find_spec("flask")):
        raise InvalidRequest("the demo needs moto: install the extra `demo`")
    from api.demo import tour

    # Ended like Ctrl-C, so that the service and the temporary folder go too.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    tour.run(keep=keep)
