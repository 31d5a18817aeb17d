"""Lets concurrent requests share one run of the same work, such as a fetch or a render.

The work runs as a task of its own. A request that times out or disconnects only stops waiting for
it, so the others still get the result, and the result still reaches the cache.
"""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from fetcher.errors import FetcherError

Value = TypeVar("Value")


class SingleFlight(Generic[Value]):
    """Tracks the running task of each key. Use it on one event loop."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Value]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        """Joins the task that is running for this key, or starts `work` if there is none."""
        return await join(self.running(key) or self.start(key, work()))

    def running(self, key: Hashable) -> asyncio.Task[Value] | None:
        task = self._tasks.get(key)
        return task if task and not task.done() else None

    def start(self, key: Hashable, work: Coroutine[Any, Any, Value]) -> asyncio.Task[Value]:
        """Starts `work` even if the key has a task already. Later callers find the new one."""

        def forget(task: asyncio.Task[Value]) -> None:
            if self._tasks.get(key) is task:
                del self._tasks[key]

        self._tasks[key] = task = detach(work)
        task.add_done_callback(forget)
        return task


def detach(work: Coroutine[Any, Any, Value]) -> asyncio.Task[Value]:
    """Starts a task whose error is not logged as unhandled if all its callers have left."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def join(task: asyncio.Task[Value]) -> Value:
    """Waits for a shared task, which goes on if the caller is cancelled."""
    await asyncio.wait([task])
    if isinstance(error := task.exception(), FetcherError):
        # A shared instance would collect the traceback, and so the memory, of every request.
        raise copy.copy(error)
    return task.result()
