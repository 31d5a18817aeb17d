"""Runs each render once, and finds it again in memory, on disk or at another replica."""

import copy
from typing import TYPE_CHECKING

import orjson
from cachetools import TTLCache

from fetcher.backend import Context
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import Flights, Threads
from fetcher.errors import ContentError, LimitExceeded
from fetcher.metrics import Metrics
from fetcher.render import plain
from fetcher.render.job import Job, Render, cache_key, encoding_json

if TYPE_CHECKING:
    from fetcher.cache.redis import RedisCache

_ENTRY_BYTES = 300


def unpack(packed: bytes) -> Render:
    """Renders are kept as JSON: it is compact, and gives each reader a copy to change."""
    return Render.model_validate(orjson.loads(packed))


def _pack(render: Render) -> bytes:
    with encoding_json():
        return orjson.dumps(render, default=vars)


class Renders:
    def __init__(
        self, context: Context, metrics: Metrics, shared: "RedisCache | None", max_bytes: float
    ) -> None:
        self._settings, self._disk = context.settings, context.disk
        self._metrics, self._shared = metrics, shared
        self._memory: MemoryCache[str, bytes] = MemoryCache(
            max_bytes, lambda packed: len(packed) + _ENTRY_BYTES
        )
        self._failed: TTLCache[str, ContentError] = TTLCache(
            2000, self._settings.failed_render_seconds
        )
        self._flights: Flights[bytes] = Flights()
        # While some wait for a tool, as many write its next input or read its last output.
        self._runners = Threads("render", 2 * self._settings.max_renders)
        self._disk_threads = Threads("disk", 2)

    def of_file(self, content: bytes, path: str) -> bytes:
        """Blocks. Parsing costs about as much as a read from disk, so only memory keeps it."""
        key = cache_key({path: content}, "plain")
        if (packed := self._memory.get(key)) is None:
            self._memory.put(key, packed := _pack(plain.render_file(content, path, self._settings)))
        return packed

    async def of_job(self, job: Job) -> bytes:
        packed = self._memory.get(job.key)
        self._metrics.looked_up("render", packed is not None)
        if failure := self._failed.get(job.key):
            raise copy.copy(failure)
        return packed or await self._flights.run(job.key, lambda: self._obtain(job))

    def close(self) -> None:
        self._runners.close()
        self._disk_threads.close()

    async def _obtain(self, job: Job) -> bytes:
        # Not even the key of a render with secrets leaves memory.
        packed = await (self._render(job) if job.secret else self._from_disk_or_beyond(job))
        self._memory.put(job.key, packed)
        return packed

    async def _from_disk_or_beyond(self, job: Job) -> bytes:
        packed = await self._disk_threads.run(self._disk.get, "render", job.key)
        self._metrics.looked_up("disk", packed is not None)
        if packed is None:
            packed = await self._from_replicas_or_anew(job)
            await self._disk_threads.run(self._disk.put, "render", job.key, packed)
        return packed

    async def _from_replicas_or_anew(self, job: Job) -> bytes:
        if self._shared is None:
            return await self._render(job)
        packed = await self._shared.get(job.key)
        self._metrics.looked_up("shared", packed is not None)
        if packed is None:
            await self._shared.put(job.key, packed := await self._render(job))
        return packed

    async def _render(self, job: Job) -> bytes:
        def run() -> bytes:
            self._metrics.render_queue.dec()
            self._metrics.renders.labels(job.tool).inc()
            return _pack(job.run())

        self._metrics.render_queue.inc()
        try:
            return await self._runners.run(run)
        except ContentError as error:
            # Whether memory suffices may depend on the moment, and not on the content.
            if not isinstance(error, LimitExceeded):
                self._failed[job.key] = copy.copy(error)
            raise
