"""Ways to wait, and to stop waiting."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from controller.errors import Failure
from controller.kube.api import ignoring

T = TypeVar("T")

_CONFLICT_TRIES = 5


class Interrupted(Exception):
    """What was being waited for no longer matters."""


async def unless(interruption: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    """The result of `work`, which is cancelled if the event comes first."""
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
async def time_limit(seconds: float, complaint: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Failure("TimedOut", f"{complaint} after {seconds:g} s") from None


async def despite_conflicts(attempt: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_CONFLICT_TRIES - 1):
        with ignoring(409):
            return await attempt()
    return await attempt()


async def poll(check: Callable[[], Awaitable[T | None]]) -> T:
    pause = 0.05
    while not (found := await check()):
        await asyncio.sleep(pause := min(pause * 1.5, 2))
    return found
