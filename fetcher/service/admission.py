"""Bounds the number of requests that wait for a fetch or a render, and shares that room fairly.

A request is counted from the first time that it has to wait. One that the cache can answer never
waits, so it is served even while the service refuses others.

The room is shared by host, then by URL, then by namespace. When it is full, a newcomer displaces a
request of a group that has more than its share, so hanging sources cannot lock out healthy ones.
A request that finds no place, or loses its own, is refused. A long poll has said that it can wait,
so it queues for the next place instead. All Subscriptions can then return at once after a restart.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fetcher.errors import Overloaded
from fetcher.fairness import FairQueue, Place
from fetcher.formats.urls import origin_of
from fetcher.plan import Plan
from fetcher.settings import Settings

Value = TypeVar("Value")


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queue = FairQueue(settings.max_waiting)

    @property
    def waiting(self) -> int:
        return self._queue.taken

    @property
    def queued(self) -> int:
        """The long polls that wait for a place."""
        return self._queue.waiting

    async def run(
        self,
        plan: Plan,
        work: Callable[[Callable[[], None]], Awaitable[Value]],
        patience: float,
        may_queue: Callable[[], bool],
    ) -> Value:
        """Run `work`, which calls its argument before each wait, and which may have to start over.

        Without a place, the request queues for up to `patience` seconds.
        """
        ticket, until = _Ticket(self._queue, plan, self._settings), time.monotonic() + patience
        try:
            while True:
                try:
                    async with asyncio.timeout(None) as ticket.scope:
                        return await work(ticket.take)
                except (Overloaded, TimeoutError):
                    if not ticket.is_lost:
                        raise
                if not (patience and may_queue() and await ticket.queue_until(until)):
                    raise overloaded(self._settings, "max_waiting")
        finally:
            ticket.close()


class _Ticket:
    """One request's place among the waiting. It is taken on demand, and held until `close`."""

    __slots__ = ("_is_closed", "_place", "_plan", "_queue", "_settings", "is_lost", "scope")

    def __init__(self, queue: FairQueue, plan: Plan, settings: Settings) -> None:
        self._queue, self._plan, self._settings = queue, plan, settings
        self._place: Place | None = None
        self.scope: asyncio.Timeout | None = None
        self.is_lost = self._is_closed = False

    def take(self) -> None:
        # Work that other requests share may go on in this one's name after it has ended.
        if self._is_closed:
            return
        if self._place is None:
            url = self._plan.targets[0].source.url
            place = Place(self._queue, (origin_of(url), url, self._plan.namespace), self._lose)
            self._place = place
            self.is_lost = not (self._queue.try_take(place) or self._queue.take_from_rival(place))
        if self.is_lost:
            raise overloaded(self._settings, "max_waiting")

    async def queue_until(self, until: float) -> bool:
        assert self._place
        self.scope = None
        try:
            async with asyncio.timeout(until - time.monotonic()):
                # The place may be lost again between being granted and this task's next step.
                while self._place.taken_at is None:
                    await self._place.take()
        except TimeoutError:
            return False
        self.is_lost = False
        return True

    def close(self) -> None:
        self._is_closed = True
        if self._place:
            self._place.release()
        self._place = self.scope = None

    def _lose(self) -> None:
        self.is_lost = True
        if self.scope and not self.scope.expired():
            self.scope.reschedule(0)


def overloaded(settings: Settings, limit: str) -> Overloaded:
    return Overloaded(
        f"too many requests for {settings.named(limit)}; try again, or add a replica", retry_after=2
    )
