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
watches that want to hear when it moves. Only this module changes that state.
"""

import asyncio
import copy
import math
import time
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fetcher.backend import Revision, Selector, Source
from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.cache.singleflight import SharedTask, attend, detach, join
from fetcher.errors import AccessError, FetcherError, SourceNotFound, Timeout, TransientError
from fetcher.formats.urls import repository_key
from fetcher.metrics import Metrics
from fetcher.sources.backends import Backends
from fetcher.sources.clock import SECOND, Clock
from fetcher.sources.outage import Outage

# A queued look-up waits this long for the running one, which may hang, and then starts anyway.
_MAX_QUEUE_SECONDS = 1
# A queued look-up is delayed this long, so that callers who were just answered can still join it.
_BATCH_SECONDS = 0.004
_KEPT_GOOD_PINS = 16
# For this long after a failed look-up, requests that have a stale answer do not ask again.
_ASK_AGAIN_SECONDS = 5

Value = TypeVar("Value")

PinKey = tuple[str, Selector]
"""A source's identity, and a selector within that source."""


@dataclass(frozen=True, slots=True)
class Pin:
    revision: Revision
    observed_at: int
    """When the look-up began, by the `Clock`. It saw every push that had finished by then."""
    system_time: int
    """The same moment as callers know it, in microseconds since the epoch."""


@dataclass(slots=True)
class Freshness:
    """How old a pin a request accepts."""

    oldest: int
    """While the source answers, no pin that was observed before this time is used."""
    oldest_stale: int | None
    """The same bound for when the source is down. None if the request takes no stale answer."""
    shares_outages: bool = False
    """Whether a recent failed look-up is reused too, so long polls do not hammer a dead source."""
    assumed_outage: bool = False
    """Set once the request has done without a source's answer, because of an earlier failure."""


@dataclass(eq=False)
class _Lookup:
    queued_at: float
    task: SharedTask[Pin] = field(init=False)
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
    earlier_good: list[Pin] = field(default_factory=list)
    """The good pins of earlier revisions, newest first. They cannot be opened."""
    outage: Outage | None = None
    fetch_outage: Outage | None = None
    asked_at: int = 0
    """When the newest look-up began."""
    expired_at: int = 0
    """When a webhook last reported a push. No earlier pin is fresh."""
    refused_at: int = 0
    """When the source last refused a look-up. No earlier pin is kept."""
    lookup: _Lookup | None = None
    """The newest look-up that is queued or running."""
    under_way: list[SharedTask[Pin]] = field(default_factory=list)
    """The look-ups that have begun, oldest first."""
    watchers: set[asyncio.Event] = field(default_factory=set)

    def has_moved_since(self, pin: Pin) -> bool:
        """Whether a later look-up found another revision, or a webhook reported a push."""
        moved = self.latest is not None and self.latest.revision != pin.revision
        return moved or self.expired_at > pin.observed_at

    def good_pin_of(self, revision_key: str) -> Pin | None:
        pins = (self.last_good, *self.earlier_good)
        return next((pin for pin in pins if pin and pin.revision.key == revision_key), None)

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
        # A new pin of the same revision soon replaces the good one, so only one of them counts.
        pins = {pin.revision.key: pin for pin in (self.latest, self.last_good) if pin}
        settings = sum(map(len, source.config.values())) + sum(
            map(len, source.credentials.values())
        )
        return (
            3000
            + settings
            + 500 * len(self.earlier_good)
            + sum(pin.revision.size for pin in pins.values())
        )


class PinCache:
    def __init__(
        self, backends: Backends, clock: Clock, metrics: Metrics, memory: MemoryBudget
    ) -> None:
        self._backends, self._clock, self._metrics = backends, clock, metrics
        self._states: MemoryCache[PinKey, PinState] = MemoryCache(memory, lambda state: state.size)
        # A state that a request still uses is found here, even if the cache has evicted it.
        self._alive: WeakValueDictionary[PinKey, PinState] = WeakValueDictionary()

    def state(self, source: Source, selector: Selector) -> PinState:
        key = source.identity, selector
        if (state := self._states.get(key)) is None:
            state = self._alive.setdefault(key, PinState(source, selector))
            self._states.put(key, state)
        # Equal selectors of an LFS server name different objects, and an old one may be gone.
        state.selector = selector
        return state

    def fresh(self, state: PinState, oldest: int) -> Pin | None:
        """The latest pin, if its look-up began at `oldest` or later and no webhook came since."""
        pin = state.latest
        is_fresh = pin is not None and pin.observed_at >= max(oldest, state.expired_at)
        self._metrics.looked_up("pin", is_fresh)
        return pin if is_fresh else None

    async def look_up(self, state: PinState, freshness: Freshness, is_late: bool) -> Pin:
        """Ask the source, or join a look-up that is queued or began late enough.

        A request that could have a stale answer does not wait out an outage that is known. Nor does
        it wait for long if it `is_late`, since another source has used up its time.
        """
        oldest, now = freshness.oldest, self._clock.now()
        outage = self._known(state.outage, state, freshness.oldest_stale)
        if outage and state.outage_since(max(oldest, now - _ASK_AGAIN_SECONDS * SECOND)):
            freshness.assumed_outage = True
            raise copy.copy(outage.error)
        if is_late and not outage:
            late = Timeout(f"{state.source} was not waited for, as another source had timed out")
            outage = self._known(Outage(late, now, hangs=True), state, freshness.oldest_stale)
        lookup = state.lookup if state.lookup and state.lookup.task.is_running else None
        began_at = lookup.began_at if lookup else 0
        if lookup is None or (began_at is not None and began_at < max(oldest, state.expired_at)):
            earlier, lookup = lookup.task if lookup else None, _Lookup(time.monotonic())
            lookup.task = detach(self._run(state, lookup, earlier, retry=not outage))
            state.lookup = lookup
        if outage:
            return await _unless_still_down(outage, lookup.task, lookup.queued_at, freshness)
        return await join(lookup.task)

    async def fetch(
        self,
        state: PinState,
        fetch: Callable[[], Coroutine[Any, Any, Value]],
        freshness: Freshness,
    ) -> Value:
        """Run a fetch from a pinned source. A server may answer look-ups, and hang on these."""

        async def run() -> Value:
            began = time.monotonic()
            try:
                fetched = await fetch()
            except TransientError as error:
                state.fetch_outage = Outage.of(error, self._clock.now(), began)
                raise
            state.fetch_outage = None
            return fetched

        outage = self._known(state.fetch_outage, state, freshness.oldest_stale)
        if outage is None or not outage.hangs:
            return await run()
        return await _unless_still_down(outage, detach(run()), time.monotonic(), freshness)

    def mark_good(self, state: PinState, pin: Pin) -> Revision | None:
        """Make the pin the last good one, if it is newer. Return a revision that can be closed.

        The one that it replaces stays open, for the new one to be compared with.
        """
        before = state.last_good
        if pin.observed_at <= max(before.observed_at if before else 0, state.refused_at):
            return None
        state.last_good = pin
        if before is None or before.revision.key == pin.revision.key:
            return None
        earlier = [old for old in state.earlier_good if old.revision.key != pin.revision.key]
        replaced = replace(before, revision=replace(before.revision, handle=None, size=0))
        state.earlier_good = [replaced, *earlier][:_KEPT_GOOD_PINS]
        return earlier[0].revision if earlier and not self._is_in_use(state, earlier[0]) else None

    def mark_gone(self, state: PinState) -> None:
        """Forget the latest pin, because the source has lost its revision or moved on."""
        state.latest = None

    def mark_failed(self, state: PinState, error: FetcherError) -> None:
        """After any error but an outage, the pins are dropped, the good ones too."""
        if isinstance(error, TransientError):
            return
        now, states = self._clock.now(), [state]
        if isinstance(error, AccessError | SourceNotFound):
            states += (
                s for s in self._alive.values() if s.source.identity == state.source.identity
            )
        for refused in states:
            refused.latest = refused.last_good = refused.outage = None
            refused.earlier_good, refused.refused_at = [], now

    def expire(self, repositories: Collection[str]) -> None:
        """Take a webhook's word that these repositories, by `repository_key`, have changed."""
        now = self._clock.now()
        states = list(self._alive.values())
        urls = {state.source.url for state in states}
        pushed = {url for url in urls if repository_key(url) in repositories}
        for state in states:
            if state.source.url in pushed:
                state.expired_at = now
                state.wake_watchers()

    def _is_in_use(self, state: PinState, old: Pin) -> bool:
        """Whether a selector of the source stands at this revision, as a branch that lags may."""
        return any(
            other.last_good.revision.key == old.revision.key
            for other in self._alive.values()
            if other.last_good and other.source.identity == state.source.identity
        )

    def _known(
        self, outage: Outage | None, state: PinState, oldest_stale: int | None
    ) -> Outage | None:
        """The outage, if it is recent and the request has a good pin to fall back on."""
        if outage is None or oldest_stale is None or state.last_good is None:
            return None
        is_recent = outage.is_recent(self._clock.now())
        return outage if is_recent and state.last_good.observed_at >= oldest_stale else None

    async def _run(
        self, state: PinState, lookup: _Lookup, earlier: asyncio.Task[Pin] | None, retry: bool
    ) -> Pin:
        source, selector = state.source, state.selector

        def begin() -> None:
            state.asked_at = lookup.began_at = self._clock.now()
            # If it hangs for longer than any caller waits, only its end makes the outage known.
            lookup.task.outlives_callers |= state.last_good is not None
            # The oldest is enough for that. More that hang would take all of the URL's places.
            for overtaken in state.under_way[1:]:
                if not overtaken.callers:
                    overtaken.cancel()
            state.under_way.append(lookup.task)

        try:
            if earlier:
                # All who arrive during this wait share the look-up, so a burst costs two in all.
                await asyncio.wait([earlier], timeout=_MAX_QUEUE_SECONDS)
                await asyncio.sleep(_BATCH_SECONDS)
            revision = await self._backends.call(
                source, "pin", lambda backend: backend.pin(source, selector), begin, retry=retry
            )
        except TransientError as error:
            # A later look-up may have succeeded while this one hung.
            if state.latest is None or state.latest.observed_at < (lookup.began_at or math.inf):
                state.outage = Outage.of(error, self._clock.now(), lookup.queued_at)
            raise
        except FetcherError as error:
            self.mark_failed(state, error)
            raise
        finally:
            state.under_way = [task for task in state.under_way if task is not lookup.task]
            if state.lookup is lookup:
                state.lookup = None
        assert lookup.began_at
        system_time = self._clock.to_system_time(lookup.began_at)
        return self._record(state, Pin(revision, lookup.began_at, system_time))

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


async def _unless_still_down(
    outage: Outage, call: SharedTask[Value], began: float, freshness: Freshness
) -> Value:
    """The outcome of a new call to the source, or the outage's error if that takes long."""
    call.outlives_callers = True
    await attend([call], max(0, began + outage.patience - time.monotonic()))
    if not call.done():
        freshness.assumed_outage = True
        raise copy.copy(outage.error)
    return await join(call)
