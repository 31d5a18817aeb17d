"""Runs blocking work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fetcher.fairness import FairQueue, Place
from fetcher.lifetime import Lifetime

Value = TypeVar("Value")


class ThreadPool:
    """Each kind of work has a pool of its own, so that a slow kind cannot starve the others."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    def run(self, work: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)

    async def run_in(self, place: Place, lifetime: Lifetime, work: Callable[[], Value]) -> Value:
        """Run work in a place that has been taken, and release that when the thread is done.

        If the caller is cancelled, the work is abandoned, but it counts until it has stopped.
        """

        def finish(done: asyncio.Future[Value]) -> None:
            place.release()
            if not done.cancelled():
                done.exception()  # Nobody may be left to read it, which asyncio would log.

        try:
            running: asyncio.Future[Value] = self.run(lifetime.run, work)
        except RuntimeError:  # The system has no more threads.
            place.release()
            raise
        running.add_done_callback(finish)
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            lifetime.abandon()
            raise
        return running.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


@dataclass(slots=True)
class ThreadShare:
    """One group's access to a pool, in which it takes turns with the other groups."""

    pool: ThreadPool
    queue: FairQueue
    group: str

    async def run(self, work: Callable[..., Value], *arguments: Any) -> Value:
        place = Place(self.queue, (self.group,))
        await place.take()
        return await self.pool.run_in(place, Lifetime(), partial(work, *arguments))


class NoThreads:
    """Runs work on the event loop itself, for a process that has no other caller to keep waiting.

    Python's threads take turns anyway, and handing over to one costs more than most reads do.
    """

    async def run(self, work: Callable[..., Value], *arguments: Any) -> Value:
        await asyncio.sleep(0)  # Fetches and renders that have ended get their turn.
        return work(*arguments)
