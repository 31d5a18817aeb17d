"""What the commands print. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from collections.abc import Iterable
from typing import Protocol

import orjson

from fetcher import text as escaping
from fetcher.errors import InvalidRequest, ServiceUnreachable
from fetcher.models import Notice, ResolveResponse, Result

_FLAGS = {
    " needs clusterAdmin": " needs --cluster-admin",
    " only with clusterAdmin": " only with --cluster-admin",
    " or set allowEmpty": " or give --allow-empty",
    " the request has no cluster.name": " --cluster is not given",
    "cluster.apiVersionsComplete is set, but cluster.apiVersions is empty": (
        "--api-versions-complete needs at least one --api-version"
    ),
}


class Fault(Protocol):
    """A `FetcherError`, or the record of one."""

    @property
    def code(self) -> str: ...

    @property
    def detail(self) -> str: ...


def printable(text: str) -> str:
    """Escape control characters, so that a source's text cannot steer the terminal."""
    return escaping.printable(text, keep="\n\t")


def one_line(text: str) -> str:
    return escaping.printable(text, keep="\t")


def write(text: str) -> None:
    """Write UTF-8 whatever the locale, since that is what kubectl reads."""
    rest = memoryview(text.encode())
    try:
        # With PYTHONUNBUFFERED, a write to a disk that fills up takes a part and raises nothing.
        while rest:
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # The reader has had enough, as `head` does, and the command ends quietly.
    except OSError as error:
        raise InvalidRequest(f"cannot write to standard output: {error.strerror}") from None


def write_json(value: object) -> None:
    """JSON needs no escape for the controls beyond ASCII, but a terminal obeys some of them."""
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    write(re.sub(r"[^\n -~]+", _escaped_in_json, text) + "\n")


def _escaped_in_json(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]


def report_error(error: Fault, about: str = "") -> None:
    _report("error", about, error.code, error.detail)


def report_warnings(warnings: Iterable[Notice], about: str = "") -> None:
    for warning in warnings:
        _report("warning", about, warning.code, warning.message)


def in_flags(text: str) -> str:
    """Where a message of the service names a request's field, name the option that sets it."""
    for phrase, replacement in _FLAGS.items():
        text = text.replace(phrase, replacement)
    return text


def _report(level: str, about: str, code: str, text: str) -> None:
    parts = level, about, code, in_flags(text)
    # A line that a file's name began could be taken for a command, as CI runners do.
    print(one_line(": ".join(filter(None, parts))), file=sys.stderr)


def result_of(answer: ResolveResponse) -> Result:
    """A command sends no `knownDigest`, so each of its answers has a result."""
    if answer.result is None:
        raise ServiceUnreachable("the service's answer has no result")
    return answer.result
