"""Lets concurrent requests share one run of the same work, such as a fetch or a render.

The work runs as a task of its own. A request that times out or disconnects only stops waiting for
it, so the others still get the result. Once all of them have left, the task is cancelled.
"""

import asyncio
import copy
from collections.abc import Callable, Collection, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from fetcher.errors import FetcherError

# A caller that gives up often asks again at once, and should find its work still running.
_GRACE_SECONDS = 1

Value = TypeVar("Value")


class SharedTask(asyncio.Task[Value]):
    """A task that counts those who `join` it."""

    callers = 0
    outlives_callers = False
    """Set this if the outcome is of use even when nobody waits for it."""
    _drop: asyncio.TimerHandle | None = None

    @property
    def is_running(self) -> bool:
        return not (self.done() or self.cancelling())

    def add_caller(self) -> None:
        self.callers += 1
        if self._drop:
            self._drop.cancel()

    def remove_caller(self) -> None:
        self.callers -= 1
        if not (self.callers or self.done()):
            self._drop = self.get_loop().call_later(_GRACE_SECONDS, self._cancel_unless_useful)

    def _cancel_unless_useful(self) -> None:
        if not self.outlives_callers:
            self.cancel()


class SingleFlight(Generic[Value]):
    """Tracks the running task of each key. Use it on one event loop."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, SharedTask[Value]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        """Join the task that is running for this key, or start `work` if there is none."""
        return await join(self.running(key) or self.start(key, work()))

    def running(self, key: Hashable) -> SharedTask[Value] | None:
        task = self._tasks.get(key)
        return task if task and task.is_running else None

    def start(self, key: Hashable, work: Coroutine[Any, Any, Value]) -> SharedTask[Value]:
        """Start `work` even if the key has a task already. Later callers find the new one."""
        return self.register(key, detach(work))

    def register(self, key: Hashable, task: SharedTask[Value]) -> SharedTask[Value]:
        """Let callers find a task under this key. One task may serve several keys."""

        def forget(task: asyncio.Task[Value]) -> None:
            if self._tasks.get(key) is task:
                del self._tasks[key]

        self._tasks[key] = task
        task.add_done_callback(forget)
        return task


def detach(work: Coroutine[Any, Any, Value]) -> SharedTask[Value]:
    """Start a task whose error is not logged as unhandled if all its callers have left."""
    task = SharedTask(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def attend(tasks: Collection[SharedTask[Value]], seconds: float | None = None) -> None:
    """Wait for shared tasks, which go on for their other callers if this one leaves."""
    for task in tasks:
        task.add_caller()
    try:
        await asyncio.wait(tasks, timeout=seconds)
    finally:
        for task in tasks:
            task.remove_caller()


async def join(task: SharedTask[Value]) -> Value:
    await attend([task])
    if isinstance(error := task.exception(), FetcherError):
        # A shared instance would collect the traceback, and so the memory, of every request.
        raise copy.copy(error)
    return task.result()
