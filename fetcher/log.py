"""The log of the core and the backends, for the rare events that belong to no request."""

import sys
from typing import Any


def logger() -> Any:
    """structlog is imported on first use, as most commands never log and should start quickly."""
    import structlog

    if not structlog.is_configured():
        # Its default is standard output, where a command prints its results.
        structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    return structlog.get_logger()
