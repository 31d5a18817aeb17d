"""Polls each source once for all the requests that are held on it, and wakes those it concerns.

A watch is a task that looks one selector up whenever its pin grows too old, or a webhook reports a
push. If the revision has moved, it compares the two revisions, and wakes only the requests that
read a changed path. The others learn that their answer holds at the new pin too, and sleep on.

A watch decides nothing about answers. Whenever it is in doubt, or the look-up fails, it wakes the
requests, and each resolves again for itself. Only those that have a stale answer already sleep
through an outage.
"""

import asyncio
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fetcher.backend import CacheDamaged, RevisionGone
from fetcher.errors import FetcherError, TransientError
from fetcher.service.changes import Comparisons, is_untouched
from fetcher.sources.clock import SECOND, Clock
from fetcher.sources.pins import Pin, PinState
from fetcher.sources.reader import ReadSet
from fetcher.sources.session import SourceSession

_JITTER = 0.1
_SHORTEST_SLEEP_SECONDS = 0.05
# A poll that takes longer may hang, so the next one does not wait for it.
_PATIENCE_SECONDS = 1
# A poll beside one that hangs is given up for the next, and so gets longer.
_SECOND_POLL_SECONDS = 5
# Other requests get a turn after each batch, so that a change to a common base stalls nobody.
_WAKE_BATCH = 100

NewSession = Callable[[float], SourceSession]
"""Takes the age in seconds up to which the session accepts a pin."""


@dataclass(eq=False, slots=True)
class Interest:
    """What one held request wants to hear of one source."""

    state: PinState
    pin: Pin
    """The newest pin at which its answer is known to hold. The watch moves it on."""
    read_set: ReadSet | None
    """None if any new revision matters."""
    is_degraded: bool
    """If so, it is woken after each look-up that succeeds, to see whether the outage is over."""
    stale_until: int
    """Until this time, a source that is down would only give it the same answer again."""
    woken: asyncio.Future[None]


class Watches:
    def __init__(self, new_session: NewSession, comparisons: Comparisons, clock: Clock) -> None:
        self.new_session, self.comparisons, self.clock = new_session, comparisons, clock
        self._watches: dict[tuple[PinState, float], _Watch] = {}

    @contextmanager
    def serving(self, interests: list[Interest], interval: float) -> Iterator[None]:
        """Have these sources polled every `interval` seconds until the block ends."""
        for interest in interests:
            if (key := (interest.state, interval)) not in self._watches:
                self._watches[key] = _Watch(self, interest, interval)
            self._watches[key].add(interest)
        try:
            yield
        finally:
            for interest in interests:
                watch = self._watches[key := (interest.state, interval)]
                del watch.interests[interest]
                if not watch.interests:
                    self._watches.pop(key).close()


class _Watch:
    def __init__(self, watches: Watches, first: Interest, interval: float) -> None:
        self._watches, self._state, self._interval = watches, first.state, interval
        self.interests: dict[Interest, None] = {}
        self._news = asyncio.Event()
        self._state.watch(self._news)
        asked_at = watches.clock.now() if first.is_degraded else first.pin.observed_at
        self._task = asyncio.create_task(self._run(asked_at))

    def add(self, interest: Interest) -> None:
        self.interests[interest] = None
        if not interest.is_degraded and self._state.has_moved_since(interest.pin):
            # A webhook or a new revision arrived while the request was being resolved.
            asyncio.get_running_loop().call_later(_SHORTEST_SLEEP_SECONDS, self._news.set)

    def close(self) -> None:
        self._state.unwatch(self._news)
        self._task.cancel()

    async def _run(self, asked_at: int) -> None:
        clock = self._watches.clock
        running: list[asyncio.Task[int]] = []
        async with asyncio.TaskGroup() as polls:
            while True:
                # Counting from the look-up lets all who use this pin share the next one.
                age = (clock.now() - asked_at) / SECOND
                pause = self._interval * random.uniform(1, 1 + _JITTER) - age
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._news.wait()
                self._news.clear()
                # The oldest poll runs to its end, so that even the slowest source is heard.
                running = [poll for poll in running if not poll.done()]
                if len(running) > 1:
                    running.pop().cancel()
                patience = _SECOND_POLL_SECONDS if running else _PATIENCE_SECONDS
                began, poll = clock.now(), polls.create_task(self._poll_or_wake())
                running.append(poll)
                await asyncio.wait([poll], timeout=patience)
                asked_at = poll.result() if poll.done() else began
                await asyncio.sleep(_SHORTEST_SLEEP_SECONDS)

    async def _poll_or_wake(self) -> int:
        """Return the time from which the next interval counts."""
        clock, state = self._watches.clock, self._state
        began = clock.now()
        try:
            return await self._poll()
        except TransientError:
            # A later poll may have succeeded while this one hung.
            behind = (it for it in self.interests if it.pin.observed_at <= began)
            await _wake([it for it in behind if it.stale_until <= clock.now()])
            if state.outage and state.outage_since(began - int(self._interval * SECOND)):
                return state.outage.seen_at
        except (FetcherError, CacheDamaged, RevisionGone):
            await _wake(list(self.interests))
        except Exception as defect:
            # A defect must end the holds too, or they would miss every later push in silence.
            await _wake(list(self.interests), defect)
        return clock.now()

    async def _poll(self) -> int:
        """Look the selector up, wake whom it concerns, and return the time of the pin."""
        source, selector = self._state.source, self._state.selector
        session = self._watches.new_session(self._interval)
        pin = await session.pin(source, selector)
        concerned = [interest for interest in self.interests if interest.is_degraded]
        behind: dict[str, list[Interest]] = {}
        for interest in self.interests:
            if interest.pin.observed_at < pin.observed_at and not interest.is_degraded:
                behind.setdefault(interest.pin.revision.key, []).append(interest)
        is_good = False
        for key, interests in behind.items():
            changes = None
            if key != pin.revision.key and any(i.read_set is not None for i in interests):
                changes = await self._watches.comparisons.since(key, session, source, selector)
            for interest in interests:
                if interest.pin.observed_at >= pin.observed_at:
                    continue  # A later poll has overtaken this one.
                if interest.read_set is None:
                    holds = interest.pin.revision == pin.revision
                else:
                    holds = key == pin.revision.key or is_untouched(interest.read_set, changes)
                if holds:
                    interest.pin, is_good = pin, True
                else:
                    concerned.append(interest)
        if is_good:
            session.mark_pins_good()
        await _wake(concerned)
        return pin.observed_at


async def _wake(interests: Iterable[Interest], defect: Exception | None = None) -> None:
    for count, interest in enumerate(interests, 1):
        if interest.woken.done():
            continue
        if defect:
            interest.woken.set_exception(defect)
        else:
            interest.woken.set_result(None)
        if count % _WAKE_BATCH == 0:
            await asyncio.sleep(0)
