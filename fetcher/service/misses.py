"""Why a request's last result could not be reused, as the `miss` of its log line."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from fetcher.backend import CacheDamaged, Source
from fetcher.errors import FetcherError
from fetcher.formats.paths import join
from fetcher.sources.missing import Missing
from fetcher.sources.trees import OpenTree
from fetcher.text import encodable

_LOGGED_PATHS = 5


class NoResult:
    """The request is new or has changed, or its result was evicted."""

    def log_fields(self) -> dict[str, object]:
        return {"reason": "NoResult"}


@dataclass(frozen=True)
class InputFailed:
    source: Source
    code: str

    def log_fields(self) -> dict[str, object]:
        return {"reason": "InputFailed", "source": encodable(str(self.source)), "code": self.code}


@dataclass(frozen=True)
class InputChanged:
    revision: str
    paths: tuple[str, ...]
    before: OpenTree | None
    after: OpenTree

    def narrowed(self) -> "InputChanged":
        """Name files where a read set has only their folder. It blocks, but fetches nothing."""
        if (before := self.before) is None:
            return self
        found = (path for top in self.paths for path in _differences(before, self.after, top))
        return replace(self, paths=tuple(islice(found, _LOGGED_PATHS)) or self.paths)

    def log_fields(self) -> dict[str, object]:
        return {
            "reason": "InputChanged",
            "source": encodable(str(self.after.source)),
            "revision": self.revision,
            "paths": [encodable(path) or "." for path in self.paths],
        }


Miss = NoResult | InputFailed | InputChanged


def _differences(before: OpenTree, after: OpenTree, top: str) -> Iterator[str]:
    """The paths at or below `top` that differ, as deep as the listings at hand go."""
    pending = [top]
    while pending:
        path, names = pending.pop(), None
        with suppress(Missing, FetcherError, CacheDamaged):
            old, new = before.entry(path), after.entry(path)
            if old and new and old.kind == new.kind == "folder":
                olds, news = before.listing(path), after.listing(path)
                names = {name for name, _ in olds.items() ^ news.items()}
        if names is None:
            yield path
        else:
            pending += (join(path, name) for name in sorted(names, reverse=True))
