"""Threads for blocking work, and tasks that requests share."""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from fetcher.errors import FetcherError

Value = TypeVar("Value")


class Threads:
    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    def run(self, work: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def detach(work: Coroutine[Any, Any, Value]) -> asyncio.Task[Value]:
    """A task whose error need not be awaited, since all who wanted it may have left."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def outcome_of(task: asyncio.Task[Value]) -> Value:
    """Wait for a shared task, which goes on if this request is cancelled."""
    await asyncio.wait([task])
    if isinstance(error := task.exception(), FetcherError):
        # One instance would gather the traceback, and so the memory, of every request.
        raise copy.copy(error)
    return task.result()


class Flights(Generic[Value]):
    """Concurrent calls with one key share one run."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Value]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        if key not in self._running:
            self._running[key] = detach(self._fly(key, work))
        return await outcome_of(self._running[key])

    async def _fly(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        try:
            return await work()
        finally:
            del self._running[key]
