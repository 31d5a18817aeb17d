"""Long polls: holds a request with `waitSeconds` open until its answer changes.

A held request is a coroutine that sleeps, so it needs no thread and no timer but that of its end.
The watches of its sources (watches.py) wake it when something that it read may have changed. It
then resolves again and compares digests, and the caller hears only of a change.

The hold also ends when resolving fails, when the source recovers from an outage, when a time window
opens or closes, and when the service shuts down.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from fetcher.metrics import Metrics
from fetcher.models import Polling
from fetcher.service.admission import overloaded
from fetcher.service.pipeline import Pipeline
from fetcher.service.response import Resolution
from fetcher.service.watches import Interest, Watches
from fetcher.settings import Settings
from fetcher.sources.clock import SECOND
from fetcher.sources.session import Pinned

# A hold ends this long after a time window changes, so that the answer shows the new state.
_WINDOW_MARGIN_SECONDS = 0.05

Poll = Callable[[], Awaitable[Resolution]]


class LongPolls:
    def __init__(
        self, pipeline: Pipeline, watches: Watches, metrics: Metrics, settings: Settings
    ) -> None:
        self._pipeline, self._watches = pipeline, watches
        self._metrics, self._settings = metrics, settings
        self._limits: set[asyncio.Timeout] = set()
        self._released = False

    def __len__(self) -> int:
        return len(self._limits)

    def release(self) -> None:
        """Answer every held request now, and hold no more."""
        self._released = True
        for limit in self._limits:
            if not limit.expired():
                limit.reschedule(0)

    async def hold(
        self, latest: Resolution, polling: Polling, seconds: float, interval: float, poll: Poll
    ) -> Resolution:
        """Wait until `poll` gives what the caller does not know. Sources are asked at `interval`.

        When the `seconds` are over, it returns the known answer, with the newest pins that it has.
        """
        if len(self) >= self._settings.max_held:
            raise overloaded(self._settings, "max_held")
        was_degraded = latest.degraded
        with suppress(TimeoutError):
            async with asyncio.timeout(_seconds_to_hold(latest, seconds)) as limit:
                self._limits.add(limit)
                try:
                    while not self._released and not _has_changed(was_degraded, latest, polling):
                        # The caller has this result, so the hold need not keep it in memory.
                        latest = latest._replace(shaped=replace(latest.shaped, result=b""))
                        interests = self._interests(latest, polling)
                        try:
                            with self._watches.serving(interests, interval):
                                await interests[0].woken
                        finally:
                            latest = _at_newest_pins(latest, interests)
                        self._metrics.wakeups.inc()
                        latest = await poll()
                finally:
                    self._limits.remove(limit)
        return latest

    def _interests(self, latest: Resolution, polling: Polling) -> list[Interest]:
        woken = asyncio.get_running_loop().create_future()
        read_sets = self._pipeline.read_sets(latest)
        if polling.known_revision:
            read_sets[0] = None
        if polling.known_values_revisions:
            keys = {channel.key for channel in latest.plan.values_channels}
            for index, (state, _) in enumerate(latest.sources.pinned):
                if (state.source.identity, state.selector) in keys:
                    read_sets[index] = None
        # A secondary channel is not watched while it is down, so a request that has one must ask.
        can_sleep = latest.sources.stale and len(latest.plan.targets) == 1
        stale_for = int(self._settings.stale_seconds * SECOND) if can_sleep else 0
        stale_until = min(pin.observed_at for _, pin in latest.sources.pinned) + stale_for
        return [
            Interest(state, pin, read_set, latest.degraded, stale_until, woken)
            for (state, pin), read_set in zip(latest.sources.pinned, read_sets, strict=True)
        ]


def _seconds_to_hold(first: Resolution, seconds: float) -> float:
    _, change = first.plan.schedule_rules.at(datetime.now(UTC))
    if change is None:
        return seconds
    return min(seconds, change.timestamp() - time.time() + _WINDOW_MARGIN_SECONDS)


def _has_changed(was_degraded: bool, latest: Resolution, polling: Polling) -> bool:
    """Recovery from an outage counts as a change, since the caller may now prune."""
    return not latest.is_known(polling) or (was_degraded and not latest.degraded)


def _at_newest_pins(known: Resolution, interests: list[Interest]) -> Resolution:
    pinned = [Pinned(interest.state, interest.pin) for interest in interests]
    return known._replace(sources=known.sources._replace(pinned=pinned))
