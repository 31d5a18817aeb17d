"""What the commands print. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Iterable

from fetcher.errors import FetcherError
from fetcher.models import Manifest, Notice, Result


def printable(text: str) -> str:
    """A source's text must not steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def write(text: str) -> None:
    """UTF-8 whatever the locale, since that is what kubectl reads."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def report_error(error: FetcherError, about: str = "") -> None:
    _report("error", about, error.code, error.detail)


def report_warnings(warnings: Iterable[Notice], about: str = "") -> None:
    for warning in warnings:
        _report("warning", about, warning.code, warning.message)


def _report(*parts: str) -> None:
    print(printable(": ".join(filter(None, parts))), file=sys.stderr)


def install_order(result: Result) -> list[Manifest]:
    """Namespaces and CRDs, which hooks may need, then the rest between the install hooks."""
    resources = [resource.manifest for resource in result.resources]
    first = [
        item for item in resources if item["kind"] in ("Namespace", "CustomResourceDefinition")
    ]
    before = [hook for hook in result.hooks if "pre-install" in hook.events]
    after = [hook for hook in result.hooks if "post-install" in hook.events and hook not in before]
    rest = [item for item in resources if item not in first]
    return [*first, *(h.manifest for h in before), *rest, *(h.manifest for h in after)]
