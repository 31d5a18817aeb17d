"""Long polls: holds a request with `waitSeconds` open until its answer changes.

A held request is a coroutine that sleeps, resolves again and compares digests, so ten thousand of
them need no thread. Nearly every round is a cache hit, and the caller hears only of a change.

The sleep is counted from the time of the pin, not from the last round. Requests on one source
therefore wake together and share one look-up. A request also watches the pins behind its answer, so
a webhook, or a new revision that another request saw, wakes it at once.

The hold also ends when resolving fails, when the source recovers from an outage, when a time window
opens or closes, and when the service shuts down.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from fetcher.models import Polling
from fetcher.service.admission import overloaded
from fetcher.service.response import Resolution
from fetcher.settings import Settings
from fetcher.sources.pins import SECOND

_JITTER = 0.1
_SHORTEST_SLEEP_SECONDS = 0.05

Poll = Callable[[], Awaitable[Resolution]]


class LongPolls:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wakeups: set[asyncio.Event] = set()
        self._poll_limits: set[asyncio.Timeout] = set()
        self._released = False

    def __len__(self) -> int:
        return len(self._wakeups)

    def release(self) -> None:
        """Answer every held request now, and hold no more."""
        self._released = True
        for wakeup in self._wakeups:
            wakeup.set()
        for limit in self._poll_limits:
            if not limit.expired():
                limit.reschedule(0)

    async def hold(
        self, first: Resolution, polling: Polling, interval: float, poll: Poll
    ) -> Resolution:
        """Call `poll` every `interval` seconds until it differs from what the caller knows.

        When `waitSeconds` are over, it returns the last answer that it has.
        """
        until = time.monotonic() + polling.wait_seconds
        if len(self) >= self._settings.max_held:
            raise overloaded(self._settings, "max_held")
        self._wakeups.add(wakeup := asyncio.Event())
        _, window_change = first.plan.schedule_rules.at(datetime.now(UTC))
        if window_change:
            left = window_change.timestamp() - time.time() + _SHORTEST_SLEEP_SECONDS
            until = min(until, time.monotonic() + left)
        latest = first
        try:
            while not self._released and not _has_changed(first, latest, polling):
                pause, left = _until_next_poll(latest, interval), until - time.monotonic()
                woken = await _sleep(latest, wakeup, min(pause, left))
                if self._released or (pause >= left and not woken):
                    break
                if (polled := await self._poll_until(until, poll)) is None:
                    break
                latest = polled
        finally:
            self._wakeups.remove(wakeup)
        return latest

    async def _poll_until(self, until: float, poll: Poll) -> Resolution | None:
        """Return None if the hold ends first. The look-ups and renders that it began go on."""
        with suppress(TimeoutError):
            async with asyncio.timeout(until - time.monotonic()) as limit:
                self._poll_limits.add(limit)
                try:
                    return await poll()
                finally:
                    self._poll_limits.remove(limit)
        return None


def _has_changed(first: Resolution, latest: Resolution, polling: Polling) -> bool:
    """Recovery from an outage counts as a change, since the caller may now prune."""
    recovered = first.degraded and not latest.degraded
    return not latest.is_known(polling) or recovered


def _until_next_poll(latest: Resolution, interval: float) -> float:
    age = 0 if latest.degraded else time.time() - latest.observed_at / SECOND
    return max(_SHORTEST_SLEEP_SECONDS, interval * random.uniform(1, 1 + _JITTER) - max(0, age))


async def _sleep(latest: Resolution, wakeup: asyncio.Event, seconds: float) -> bool:
    """Sleep, and return whether a webhook or a new revision cut the sleep short."""
    wakeup.clear()
    pinned, stale = latest.sources.pinned, latest.sources.stale
    if seconds > 0 and not stale and any(state.has_moved_since(pin) for state, pin in pinned):
        # A webhook or a new revision arrived during the last poll, before the watch began.
        await asyncio.sleep(_SHORTEST_SLEEP_SECONDS)
        return True
    for state, _ in pinned:
        state.watch(wakeup)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(wakeup.wait(), seconds)
    finally:
        for state, _ in pinned:
            state.unwatch(wakeup)
    return wakeup.is_set()
