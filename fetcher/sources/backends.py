"""Loads the backends, and makes every call to them.

Backends are found by their entry points and block, so each call gets a thread. This module adds
what none of them should have to repeat: retries with growing pauses, obeying `Retry-After`, one
deadline for the queue and all tries, and a fair share of each host's connections for each URL.
"""

import asyncio
import copy
import itertools
import random
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from importlib.metadata import entry_points
from typing import TypeVar

from cachetools import TTLCache

from fetcher.backend import ENTRY_POINT_GROUP, Backend, Context, Source
from fetcher.errors import SourceUnreachable, Timeout
from fetcher.lifetime import Lifetime
from fetcher.metrics import Metrics
from fetcher.sources.hosts import Hosts
from fetcher.threads import ThreadPool

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 10
_LONGEST_RETRY_AFTER = 3600

Value = TypeVar("Value")
Wrap = Callable[[Backend], Backend]
"""Gives what is called in place of a backend. It is how a command alone reads local folders."""


class Backends:
    def __init__(self, context: Context, metrics: Metrics, wrap: Wrap | None = None) -> None:
        self._wrap = wrap
        self._context, self._settings, self._metrics = context, context.settings, metrics
        self.disk = context.disk
        self._entries = {
            entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)
        }
        self._backends: dict[str, Backend] = {}
        self._loading = threading.Lock()
        # Threads start on demand. `Hosts` bounds them, so that none waits here behind another host.
        self._threads = ThreadPool("fetch", sys.maxsize)
        self._hosts = Hosts()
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
                    backend = entry.load()(self._context)
                    self._backends[entry.value] = self._wrap(backend) if self._wrap else backend
        return self._backends[entry.value]

    async def call(
        self,
        source: Source,
        stage: str,
        work: Callable[[Backend], Value],
        on_start: Callable[[], None] = lambda: None,
        *,
        retry: bool = True,
    ) -> Value:
        """Run `work` with the source's backend, and retry while the source is unreachable.

        `on_start` is called when the wait in the host's queue is over.
        """
        loaded = self._backends.get(self._entries[source.type].value)
        backend = loaded or await self._threads.run(self.load, source.type)
        lifetime = Lifetime(time.monotonic() + self._settings.fetch_seconds)
        refusal = None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.fetch_seconds):
                for attempt in itertools.count(1):
                    try:
                        async with self._hosts.turn(source.url) as place:
                            if attempt == 1:
                                if refusal := self._still_asked_to_wait(source):
                                    place.release()
                                    break
                                on_start()
                            self._metrics.fetches.labels(source.type, stage).inc()
                            call = partial(work, backend)
                            return await self._threads.run_in(place, lifetime, call)
                    except SourceUnreachable as error:
                        pause = self._pause_after(source, error, attempt)
                        left = min(_LONGEST_PAUSE_SECONDS, lifetime.ends_at - time.monotonic())
                        if not retry or pause > left or attempt >= self._settings.fetch_attempts:
                            raise
                    await asyncio.sleep(pause)
        limit = self._settings.named("fetch_seconds")
        raise refusal or Timeout(f"the fetch took longer than {limit}")

    def close(self) -> None:
        self._threads.close()

    def _pause_after(self, source: Source, error: SourceUnreachable, attempt: int) -> float:
        if error.retry_after:
            until = time.monotonic() + error.retry_after
            self._asked_to_wait[source.identity] = until, copy.copy(error)
        backoff: float = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1.5)
        return (error.retry_after or 0) + backoff

    def _still_asked_to_wait(self, source: Source) -> SourceUnreachable | None:
        until, error = self._asked_to_wait.get(source.identity, (0, None))
        if error is None or (left := until - time.monotonic()) <= 0:
            return None
        return SourceUnreachable(
            f"{error.detail}; it sent Retry-After, so it is not asked for {left:.0f} s more",
            retry_after=left,
        )
