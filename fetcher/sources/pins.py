"""The pin cache: remembers which revision a branch, a version range or a bucket prefix stood for.

A look-up asks the source, through its backend, what a selector stands for now. Its result is a
pin: the revision, and the time when the look-up began. A request says how old a pin it accepts, so
a hundred Subscriptions on one branch cost one look-up in that time, not a hundred.

Pins are keyed by the source's identity, which covers its credentials and trust settings. Only a
caller with the same credentials can reuse one, so a pin also proves access. When the source refuses
a look-up, the pins are dropped, and nothing that was cached behind them is served again.

The time is taken before the look-up, so a pin has seen every push that finished before that time.
A request therefore joins a running look-up only if it began late enough. Otherwise the request
queues one more, which all who arrive meanwhile share.

Each selector also keeps its last good pin, which serves stale answers during an outage, and the
long polls that want to hear when it moves. Only this module changes that state.
"""

import asyncio
import copy
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from fetcher.backend import Revision, Selector, Source
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import detach, join
from fetcher.errors import AccessError, FetcherError, SourceNotFound, TransientError
from fetcher.formats.urls import repository_key
from fetcher.metrics import Metrics
from fetcher.sources.backends import Backends

SECOND = 1_000_000
"""Times in this package are microseconds since the epoch."""

# A queued look-up waits this long for the running one, which may hang, and then starts anyway.
_MAX_QUEUE_SECONDS = 1
# A queued look-up is delayed this long, so that callers who were just answered can still join it.
_BATCH_SECONDS = 0.004

PinKey = tuple[str, Selector]
"""A source's identity, and a selector within that source."""


class Clock:
    """Gives microseconds since the epoch. Every reading is later than the one before."""

    def __init__(self) -> None:
        self._last = 0

    def now(self) -> int:
        self._last = max(self._last + 1, time.time_ns() // 1000)
        return self._last


@dataclass(frozen=True, slots=True)
class Pin:
    revision: Revision
    observed_at: int
    """When the look-up began. It saw every push that had finished by then."""


class _Outage(NamedTuple):
    seen_at: int
    error: FetcherError


@dataclass(eq=False)
class _Lookup:
    task: asyncio.Task[Pin] = field(init=False)
    began_at: int | None = None
    """None while the look-up is queued."""


@dataclass(eq=False)
class PinState:
    """All that is known of one selector of one source."""

    source: Source
    selector: Selector
    latest: Pin | None = None
    last_good: Pin | None = None
    """The newest pin that gave a result or proved the path missing. An outage falls back on it."""
    outage: _Outage | None = None
    asked_at: int = 0
    """When the newest look-up began."""
    expired_at: int = 0
    """When a webhook last reported a push. No earlier pin is fresh."""
    refused_at: int = 0
    """When the source last refused a look-up. No earlier pin is kept."""
    lookup: _Lookup | None = None
    watchers: set[asyncio.Event] = field(default_factory=set)

    def has_moved_since(self, pin: Pin) -> bool:
        """Whether a later look-up found another revision, or a webhook reported a push."""
        moved = self.latest is not None and self.latest.revision != pin.revision
        return moved or self.expired_at > pin.observed_at

    def outage_since(self, oldest: int) -> FetcherError | None:
        """The error of the last look-up, if the source was unreachable at `oldest` or later."""
        outage = self.outage
        return outage.error if outage and outage.seen_at >= max(oldest, self.expired_at) else None

    def watch(self, event: asyncio.Event) -> None:
        """Have the event set whenever the revision moves or a webhook reports a push."""
        self.watchers.add(event)

    def unwatch(self, event: asyncio.Event) -> None:
        self.watchers.discard(event)

    def wake_watchers(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    @property
    def size(self) -> int:
        """An estimate of its memory, in bytes."""
        source = self.source
        pins = {id(pin): pin for pin in (self.latest, self.last_good) if pin}
        settings = sum(map(len, source.config.values())) + sum(
            map(len, source.credentials.values())
        )
        return 3000 + settings + sum(pin.revision.size for pin in pins.values())


class PinCache:
    def __init__(
        self, backends: Backends, clock: Clock, metrics: Metrics, max_bytes: float
    ) -> None:
        self._backends, self._clock, self._metrics = backends, clock, metrics
        self._states: MemoryCache[PinKey, PinState] = MemoryCache(
            max_bytes, lambda state: state.size
        )

    def state(self, source: Source, selector: Selector) -> PinState:
        key = source.identity, selector
        if (state := self._states.get(key)) is None:
            self._states.put(key, state := PinState(source, selector))
        # Equal selectors of an LFS server name different objects, and an old one may be gone.
        state.selector = selector
        return state

    def fresh(self, state: PinState, oldest: int) -> Pin | None:
        """The latest pin, if its look-up began at `oldest` or later and no webhook came since."""
        pin = state.latest
        is_fresh = pin is not None and pin.observed_at >= max(oldest, state.expired_at)
        self._metrics.looked_up("pin", is_fresh)
        return pin if is_fresh else None

    async def look_up(self, state: PinState, oldest: int) -> Pin:
        """Ask the source, or join a look-up that is queued or began at `oldest` or later."""
        lookup = state.lookup
        began_at = lookup.began_at if lookup else 0
        if lookup is None or (began_at is not None and began_at < max(oldest, state.expired_at)):
            earlier, lookup = lookup.task if lookup else None, _Lookup()
            lookup.task = detach(self._run(state, lookup, earlier))
            state.lookup = lookup
        return await join(lookup.task)

    def mark_good(self, state: PinState, pin: Pin) -> Revision | None:
        """Make the pin the last good one, if it is newer. Return the revision it replaces."""
        before = state.last_good
        if pin.observed_at <= max(before.observed_at if before else 0, state.refused_at):
            return None
        state.last_good = pin
        return before.revision if before and before.revision != pin.revision else None

    def mark_gone(self, state: PinState) -> None:
        """Forget the latest pin, because the source no longer has its revision."""
        state.latest = None

    def mark_failed(self, state: PinState, error: FetcherError) -> None:
        """Note an outage. After any other error the pins are dropped, the last good one too."""
        now = self._clock.now()
        if isinstance(error, TransientError):
            state.outage = _Outage(now, copy.copy(error))
            return
        states = [state]
        if isinstance(error, AccessError | SourceNotFound):
            states += self._states.where(lambda key: key[0] == state.source.identity)
        for refused in states:
            refused.latest = refused.last_good = refused.outage = None
            refused.refused_at = now

    def expire(self, repositories: Collection[str]) -> None:
        """Take a webhook's word that these repositories, by `repository_key`, have changed."""
        now = self._clock.now()
        states = self._states.where(lambda key: True)
        urls = {state.source.url for state in states}
        pushed = {url for url in urls if repository_key(url) in repositories}
        for state in states:
            if state.source.url in pushed:
                state.expired_at = now
                state.wake_watchers()

    async def _run(
        self, state: PinState, lookup: _Lookup, earlier: asyncio.Task[Pin] | None
    ) -> Pin:
        source, selector = state.source, state.selector
        try:
            if earlier:
                # All who arrive during this wait share the look-up, so a burst costs two in all.
                await asyncio.wait([earlier], timeout=_MAX_QUEUE_SECONDS)
                await asyncio.sleep(_BATCH_SECONDS)
            async with self._backends.call_limit(source):
                state.asked_at = lookup.began_at = began_at = self._clock.now()
                revision = await self._backends.call(
                    source, "pin", lambda backend: backend.pin(source, selector)
                )
        except FetcherError as error:
            self.mark_failed(state, error)
            raise
        finally:
            if state.lookup is lookup:
                state.lookup = None
        return self._record(state, Pin(revision, began_at))

    def _record(self, state: PinState, pin: Pin) -> Pin:
        before = state.latest
        if state.asked_at > pin.observed_at and not (before and before.revision == pin.revision):
            # Two look-ups overlapped and disagree. The server may have answered the later one
            # first, so neither is known to be the newer, and the next request must ask again.
            state.expired_at = self._clock.now()
            state.wake_watchers()
        if pin.observed_at > max(state.refused_at, before.observed_at if before else 0):
            state.latest, state.outage = pin, None
            key = state.source.identity, state.selector
            if self._states.get(key) is state:
                self._states.put(key, state)  # Storing it again updates its size.
            if before and before.revision.key != pin.revision.key:
                state.wake_watchers()
        return pin
