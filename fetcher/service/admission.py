"""Bounds the requests that wait for work. An answer from the cache never waits."""

import math
from collections import Counter

from fetcher.errors import Overloaded
from fetcher.settings import Settings

# One source that hangs must leave room for the others.
_SHARE_OF_ONE_SOURCE = 0.9


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_source: Counter[str] = Counter()
        self.waiting = 0

    def enter(self, url: str) -> None:
        limit = self._settings.max_waiting
        if self.waiting >= limit or self._by_source[url] >= math.ceil(limit * _SHARE_OF_ONE_SOURCE):
            raise overloaded(self._settings, "max_waiting")
        self.waiting += 1
        self._by_source[url] += 1

    def leave(self, url: str) -> None:
        self.waiting -= 1
        self._by_source[url] -= 1
        if not self._by_source[url]:
            del self._by_source[url]


def overloaded(settings: Settings, limit: str) -> Overloaded:
    return Overloaded(
        f"too many requests for {settings.named(limit)}; try again, or add a replica", retry_after=2
    )
