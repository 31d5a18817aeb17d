"""Remembers what moving names stood for, per source, credentials and trust settings."""

import asyncio
import copy
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from fetcher.backend import Revision, Selector, Source
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import detach, outcome_of
from fetcher.errors import AccessError, FetcherError, SourceNotFound, TransientError
from fetcher.formats.urls import repository_key
from fetcher.sources.backends import Fetcher

SECOND = 1_000_000
_PATIENCE_SECONDS = 1
# Time for the callers of one look-up to come back with their next requests, and join the next.
_GATHERING_SECONDS = 0.004


class Clock:
    """Microseconds since the epoch. No two readings are equal, and none goes back."""

    def __init__(self) -> None:
        self._last = 0

    def now(self) -> int:
        self._last = max(self._last + 1, time.time_ns() // 1000)
        return self._last


@dataclass(frozen=True, slots=True)
class Pin:
    revision: Revision
    observed_at: int
    """When the look-up began: it saw every push that had finished by then."""


@dataclass(eq=False)
class _Lookup:
    task: asyncio.Task[Pin] = field(init=False)
    began_at: int | None = None


@dataclass(eq=False)
class Name:
    """One moving name of one source."""

    source: Source
    selector: Selector
    latest: Pin | None = None
    last_good: Pin | None = None
    """What an outage falls back on: the newest pin that gave a result, or lacked the path."""
    outage: tuple[int, FetcherError] | None = None
    asked_at: int = 0
    """When the newest look-up began."""
    expired_at: int = 0
    refused_at: int = 0
    lookup: _Lookup | None = None
    watchers: set[asyncio.Event] = field(default_factory=set)

    def fresh(self, oldest: int) -> Pin | None:
        pin = self.latest
        return pin if pin and pin.observed_at >= max(oldest, self.expired_at) else None

    def overtook(self, pin: Pin) -> bool:
        """Whether a webhook or a look-up since then speaks of another revision."""
        moved = self.latest is not None and self.latest.revision != pin.revision
        return moved or self.expired_at > pin.observed_at

    def served(self, pin: Pin) -> None:
        newest = self.last_good.observed_at if self.last_good else 0
        if pin.observed_at > max(newest, self.refused_at):
            self.last_good = pin

    def wake(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    @property
    def size(self) -> int:
        source = self.source
        pins = {id(pin): pin for pin in (self.latest, self.last_good) if pin}
        settings = sum(map(len, source.config.values())) + sum(
            map(len, source.credentials.values())
        )
        return 3000 + settings + sum(pin.revision.size for pin in pins.values())


class Pins:
    def __init__(self, fetcher: Fetcher, clock: Clock, max_bytes: float) -> None:
        self._fetcher, self._clock = fetcher, clock
        self._names: MemoryCache[tuple[str, Selector], Name] = MemoryCache(
            max_bytes, lambda name: name.size
        )

    def name(self, source: Source, selector: Selector) -> Name:
        key = source.identity, selector
        if (name := self._names.get(key)) is None:
            self._names.put(key, name := Name(source, selector))
        return name

    async def look_up(self, name: Name, oldest: int) -> Pin:
        """Join the newest look-up if it is new enough. One that has not begun always is."""
        lookup = name.lookup
        began_at = lookup.began_at if lookup else 0
        if lookup is None or (began_at is not None and began_at < max(oldest, name.expired_at)):
            earlier, lookup = lookup.task if lookup else None, _Lookup()
            lookup.task = detach(self._run(name, lookup, earlier))
            name.lookup = lookup
        return await outcome_of(lookup.task)

    def failed(self, name: Name, error: FetcherError) -> None:
        """What a source has refused is not served again from memory, fresh or stale."""
        now = self._clock.now()
        if isinstance(error, TransientError):
            name.outage = now, copy.copy(error)
            return
        names = [name]
        if isinstance(error, AccessError | SourceNotFound):
            names += self._names.where(lambda key: key[0] == name.source.identity)
        for refused in names:
            refused.latest = refused.last_good = refused.outage = None
            refused.refused_at = now

    def expire(self, repositories: Collection[str]) -> None:
        """`repositories` are `repository_key`s."""
        now = self._clock.now()
        names = self._names.where(lambda key: True)
        pushed = {
            url for url in {n.source.url for n in names} if repository_key(url) in repositories
        }
        for name in names:
            if name.source.url in pushed:
                name.expired_at = now
                name.wake()

    async def _run(self, name: Name, lookup: _Lookup, earlier: asyncio.Task[Pin] | None) -> Pin:
        try:
            if earlier:
                # All who arrive meanwhile share this look-up, so a burst costs two.
                await asyncio.wait([earlier], timeout=_PATIENCE_SECONDS)
                await asyncio.sleep(_GATHERING_SECONDS)
            async with self._fetcher.lane(name.source):
                name.asked_at = lookup.began_at = began_at = self._clock.now()
                revision = await self._fetcher.call(
                    name.source, "pin", lambda backend: backend.pin(name.source, name.selector)
                )
        except FetcherError as error:
            self.failed(name, error)
            raise
        finally:
            if name.lookup is lookup:
                name.lookup = None
        return self._record(name, Pin(revision, began_at))

    def _record(self, name: Name, pin: Pin) -> Pin:
        before = name.latest
        if name.asked_at > pin.observed_at and not (before and before.revision == pin.revision):
            # A look-up that began later may yet have been answered earlier, so ask once more.
            name.expired_at = self._clock.now()
            name.wake()
        if pin.observed_at > max(name.refused_at, before.observed_at if before else 0):
            name.latest, name.outage = pin, None
            key = name.source.identity, name.selector
            if self._names.get(key) is name:
                self._names.put(key, name)  # Its size may have changed.
            if before and before.revision.key != pin.revision.key:
                name.wake()
        return pin
