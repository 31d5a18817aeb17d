"""JSON logs on standard error, one object a line."""

import logging
import os
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog


class _Stderr:
    """Writes each line in one call. A full disk or a closed pipe loses only the line."""

    def msg(self, line: bytes) -> None:
        with suppress(OSError):
            os.write(2, line)

    debug = info = warning = error = critical = msg


class _LibraryLogs(logging.Handler):
    """Logs where a library complained, but not its message, which may quote a URL's secret."""

    def emit(self, record: logging.LogRecord) -> None:
        own = record.name.startswith("uvicorn") and not record.exc_info
        event = str(record.getMessage() if own else "a library reported a fault")
        error = record.exc_info[1] if record.exc_info else None
        place = describe_safely(error) if error else {}
        structlog.get_logger().warning(event, logger=record.name, line=record.lineno, **place)


def _render(_: object, level: str, event: Any) -> bytes:
    line = {"time": datetime.now(UTC), "level": level, **event}
    return orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)


def configure(level: str) -> None:
    structlog.configure(
        processors=[_render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()], force=True)
    logging.captureWarnings(True)


def describe_safely(error: BaseException) -> dict[str, Any]:
    """An exception's class and stack. Its message is left out, since it may quote a secret."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}


def always(event: str, **fields: object) -> None:
    """Logs a line whatever the configured level."""
    _Stderr().msg(_render(None, "info", {"event": event, **fields}))
