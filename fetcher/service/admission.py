"""Bounds the number of requests that wait for a fetch or a render.

A request is counted from the first time that it has to wait. One that the cache can answer never
waits, so it is served even while the service refuses others.
"""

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


class Ticket:
    """One request's place among the waiting. It is taken on demand, and held until `release`."""

    def __init__(self, admission: Admission, url: str) -> None:
        self._admission, self._url, self._taken = admission, url, False

    def take(self) -> None:
        if not self._taken:
            self._admission.enter(self._url)
            self._taken = True

    def release(self) -> None:
        if self._taken:
            self._admission.leave(self._url)


def overloaded(settings: Settings, limit: str) -> Overloaded:
    return Overloaded(
        f"too many requests for {settings.named(limit)}; try again, or add a replica", retry_after=2
    )
