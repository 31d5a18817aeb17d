"""A queue of things that need a pass, for a controller whose passes are short.

A name that is added many times gets one pass, and never two at once. If it is added during its
pass, another follows. A pass that fails is repeated with a growing delay.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import structlog

from controller.errors import ClusterUnreachable
from controller.kube.api import ApiError
from controller.kube.informer import Informer
from controller.runtime.failures import reason_and_message
from controller.runtime.metrics import Metrics
from controller.runtime.pacing import Pacing

log = structlog.get_logger()

# A cause that no watch shows, such as a missing right, is noticed to have ended within this time.
_MAX_RETRY_SECONDS = 30


class Outcome(NamedTuple):
    error_reason: str = ""
    """Set if the pass has failed, and has said why in a status."""
    recheck_seconds: float | None = None

    @classmethod
    def of_all(cls, parts: Sequence["Outcome"]) -> "Outcome":
        reasons, delays = (list(filter(None, column)) for column in zip(cls(), *parts, strict=True))
        return cls(min(reasons, default=""), min(delays, default=None))


class PassQueue:
    """`subject` is what the log calls a name."""

    def __init__(
        self, subject: str, make_pass: Callable[[str], Awaitable[Outcome]], metrics: Metrics
    ) -> None:
        self._subject, self._make_pass, self._metrics = subject, make_pass, metrics
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._running: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failing: dict[str, Pacing] = {}

    def add(self, name: str) -> None:
        if name not in self._wanted and name not in self._running:
            self._ready.put_nowait(name)
        self._wanted.add(name)

    async def run(
        self, workers: int, needed: Sequence[Informer], others: Sequence[Informer] = ()
    ) -> None:
        """Run the informers, and make passes, until cancelled. No pass waits for the `others`."""
        for informer in needed:
            await _load(informer)
        async with asyncio.TaskGroup() as tasks:
            for informer in (*needed, *others):
                tasks.create_task(_follow(informer))
            for _ in range(workers):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while True:
            name = await self._ready.get()
            self._wanted.remove(name)
            self._running.add(name)
            if timer := self._timers.pop(name, None):
                timer.cancel()
            delay = await self._attempt(name)
            self._running.remove(name)
            if name in self._wanted:
                self._ready.put_nowait(name)
            elif delay is not None:
                self._timers[name] = asyncio.get_running_loop().call_later(delay, self.add, name)
            # Neither a full queue nor a pass without a write lets other tasks run.
            await asyncio.sleep(0)

    async def _attempt(self, name: str) -> float | None:
        """Make a pass, and return the seconds until the next, if one is due."""
        began = time.monotonic()
        try:
            outcome = await self._make_pass(name)
        except Exception as error:
            reason, message = reason_and_message(error)
            log.warning(reason, **{self._subject: name}, message=message)
            outcome = Outcome(reason)
        self._metrics.count_pass(outcome.error_reason, time.monotonic() - began)
        if not outcome.error_reason:
            self._failing.pop(name, None)
            return outcome.recheck_seconds
        retry = self._failing.setdefault(name, Pacing(_MAX_RETRY_SECONDS)).after_failure(None)
        return min(retry, outcome.recheck_seconds or retry)


async def _follow(informer: Informer) -> None:
    if not informer.is_current:
        await _load(informer)
    await informer.run()


async def _load(informer: Informer) -> None:
    pacing = Pacing(_MAX_RETRY_SECONDS)
    while True:
        try:
            return await informer.load()
        except (ApiError, ClusterUnreachable) as error:
            cause = reason_and_message(error)[1]
            log.warning("cannot fill the caches", kind=informer.kind.name, cause=cause)
        await asyncio.sleep(pacing.after_failure(None))
