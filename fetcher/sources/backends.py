"""Loads the backends, and makes every call to them.

Backends are found by their entry points and block, so each call gets a thread. This module adds
what none of them should have to repeat: retries with growing pauses, obeying `Retry-After`, and a
limit on the calls to one URL, so that a server that hangs ties up only a few threads.
"""

import asyncio
import copy
import random
import threading
import time
from collections.abc import Callable, Collection
from importlib.metadata import entry_points
from typing import TypeVar
from weakref import WeakValueDictionary

from cachetools import TTLCache

from fetcher.backend import ENTRY_POINT_GROUP, Backend, Context, Source
from fetcher.errors import SourceUnreachable
from fetcher.metrics import Metrics
from fetcher.threads import ThreadPool

_CALLS_PER_SOURCE = 8
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 10
_LONGEST_RETRY_AFTER = 3600

Value = TypeVar("Value")


class Backends:
    def __init__(self, context: Context, metrics: Metrics) -> None:
        self._context, self._settings, self._metrics = context, context.settings, metrics
        self.disk = context.disk
        self._entries = {
            entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)
        }
        self._backends: dict[str, Backend] = {}
        self._loading = threading.Lock()
        # Threads start on demand, and only an admitted or held request can ask for one.
        self._threads = ThreadPool("fetch", 2 * self._settings.max_waiting + 64)
        self._call_limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._asked_to_wait: TTLCache[str, tuple[float, SourceUnreachable]] = TTLCache(
            10_000, _LONGEST_RETRY_AFTER
        )

    @property
    def types(self) -> Collection[str]:
        return self._entries.keys()

    def load(self, type: str) -> Backend:
        """The backend of this channel type. The first call imports it, and so blocks."""
        entry = self._entries[type]
        # Types that name the same class share one instance.
        if entry.value not in self._backends:
            with self._loading:
                if entry.value not in self._backends:
                    self._backends[entry.value] = entry.load()(self._context)
        return self._backends[entry.value]

    def call_limit(self, source: Source) -> asyncio.Semaphore:
        """The semaphore to hold around `call`.

        The caller acquires it, so that a look-up can take its timestamp after the wait.
        """
        return self._call_limits.setdefault(source.url, asyncio.Semaphore(_CALLS_PER_SOURCE))

    async def call(self, source: Source, stage: str, work: Callable[[Backend], Value]) -> Value:
        """Run `work` with the source's backend, and retry while the source is unreachable."""
        give_up_at = time.monotonic() + self._settings.fetch_seconds
        self._honour_retry_after(source)
        attempt = 1
        while True:
            self._metrics.fetches.labels(source.type, stage).inc()
            try:
                return await self._threads.run(lambda: work(self.load(source.type)))
            except SourceUnreachable as error:
                pause = self._pause_after(source, error, attempt)
                too_long = pause > min(_LONGEST_PAUSE_SECONDS, give_up_at - time.monotonic())
                if too_long or attempt >= self._settings.fetch_attempts:
                    raise
            await asyncio.sleep(pause)
            attempt += 1

    def close(self) -> None:
        self._threads.close()

    def _pause_after(self, source: Source, error: SourceUnreachable, attempt: int) -> float:
        if error.retry_after:
            until = time.monotonic() + error.retry_after
            self._asked_to_wait[source.identity] = until, copy.copy(error)
        backoff: float = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1.5)
        return (error.retry_after or 0) + backoff

    def _honour_retry_after(self, source: Source) -> None:
        until, error = self._asked_to_wait.get(source.identity, (0, None))
        if error and (left := until - time.monotonic()) > 0:
            raise SourceUnreachable(
                f"{error.detail}; it sent Retry-After, so it is not asked for {left:.0f} s more",
                retry_after=left,
            )
