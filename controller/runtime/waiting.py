"""Polling, retries, time limits and interruptible waits."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from controller.errors import TimedOut
from controller.kube.api import ignoring

T = TypeVar("T")

_CONFLICT_TRIES = 5


class Interrupted(Exception):
    """A wait was abandoned because its result no longer matters. This is not a failure."""


async def interruptible(interruption: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    """Return the result of `work`, or cancel it and raise Interrupted once the event is set."""
    working, waiting = asyncio.create_task(work), asyncio.create_task(interruption.wait())
    try:
        await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        waiting.cancel()
        await asyncio.gather(working, waiting, return_exceptions=True)
    if working.cancelled() or interruption.is_set():
        raise Interrupted
    return working.result()


@asynccontextmanager
async def time_limit(seconds: float, message: str) -> AsyncIterator[None]:
    """Cancel the block after that many seconds, and raise TimedOut with the message."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TimedOut(f"{message} after {seconds:g} s") from None


async def retry_on_conflict(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt` again, a few times, while the API server answers 409 Conflict."""
    for _ in range(_CONFLICT_TRIES - 1):
        with ignoring(409):
            return await attempt()
    return await attempt()


async def poll(check: Callable[[], Awaitable[T | None]]) -> T:
    """Call `check` at growing intervals until it returns a true value, and return that."""
    delay = 0.05
    while not (found := await check()):
        await asyncio.sleep(delay := min(delay * 1.5, 2))
    return found
