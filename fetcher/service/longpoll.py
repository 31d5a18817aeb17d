"""Holds a request until its answer changes. A held request is a coroutine, never a thread."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from fetcher.service.admission import overloaded
from fetcher.service.response import Answer
from fetcher.settings import Settings
from fetcher.sources.pins import SECOND

_JITTER = 0.1
_SHORTEST_SLEEP_SECONDS = 0.05


class Holds:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._alarms: set[asyncio.Event] = set()
        self._poll_limits: set[asyncio.Timeout] = set()
        self._released = False

    def __len__(self) -> int:
        return len(self._alarms)

    def release(self) -> None:
        """Answer every held request now, and hold no more."""
        self._released = True
        for alarm in self._alarms:
            alarm.set()
        for limit in self._poll_limits:
            if not limit.expired():
                limit.reschedule(0)

    async def hold(
        self, first: Answer, until: float, interval: float, poll: Callable[[], Awaitable[Answer]]
    ) -> Answer:
        """`until` is on the monotonic clock, and `interval` is the time between look-ups."""
        if len(self) >= self._settings.max_held:
            raise overloaded(self._settings, "max_held")
        self._alarms.add(alarm := asyncio.Event())
        _, window_change = first.plan.timetable.at(datetime.now(UTC))
        if window_change:
            left = window_change.timestamp() - time.time() + _SHORTEST_SLEEP_SECONDS
            until = min(until, time.monotonic() + left)
        answer = first
        try:
            while not self._released and _is_like(first, answer):
                pause, left = _until_next_poll(answer, interval), until - time.monotonic()
                woken = await _sleep(answer, alarm, min(pause, left))
                if self._released or (pause >= left and not woken):
                    break
                if (polled := await self._poll_until(until, poll)) is None:
                    break
                answer = polled
        finally:
            self._alarms.remove(alarm)
        return answer

    async def _poll_until(
        self, until: float, poll: Callable[[], Awaitable[Answer]]
    ) -> Answer | None:
        """None if the hold ends first. The look-ups and renders that it began go on."""
        with suppress(TimeoutError):
            async with asyncio.timeout(until - time.monotonic()) as limit:
                self._poll_limits.add(limit)
                try:
                    return await poll()
                finally:
                    self._poll_limits.remove(limit)
        return None


def _is_like(first: Answer, answer: Answer) -> bool:
    """Recovery from an outage ends a hold too, since the caller may now prune."""
    recovered = first.degraded and not answer.degraded
    return answer.shaped.digest == first.shaped.digest and not recovered


def _until_next_poll(answer: Answer, interval: float) -> float:
    """Counted from the pin, so that requests on one source wake together and share a look-up."""
    age = 0 if answer.degraded else time.time() - answer.observed_at / SECOND
    return max(_SHORTEST_SLEEP_SECONDS, interval * random.uniform(1, 1 + _JITTER) - max(0, age))


async def _sleep(answer: Answer, alarm: asyncio.Event, seconds: float) -> bool:
    """Whether a webhook, or a new revision that another request saw, cut it short."""
    alarm.clear()
    if seconds > 0 and not answer.stale and any(name.overtook(pin) for name, pin in answer.pinned):
        await asyncio.sleep(_SHORTEST_SLEEP_SECONDS)
        return True
    for name, _ in answer.pinned:
        name.watchers.add(alarm)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(alarm.wait(), seconds)
    finally:
        for name, _ in answer.pinned:
            name.watchers.discard(alarm)
    return alarm.is_set()
