"""The render cache: runs each job once, and finds its render again by the hash of its inputs.

The key is made of content, never of a commit or a URL, so a render is shared between revisions,
sources and tenants: whoever can read the same inputs gets the same output. The tiers are asked in
order: memory, disk, and Redis if replicas share one. A render with a Secret's values stays in
memory. A job that failed on its content is remembered for a while, so that a broken chart does not
run helm again for every poll.
"""

import copy
from typing import TYPE_CHECKING

import orjson
from cachetools import TTLCache

from fetcher.backend import Context
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import ContentError, LimitExceeded
from fetcher.metrics import Metrics
from fetcher.render import plain
from fetcher.render.job import Render, RenderJob, cache_key, encoding_json
from fetcher.threads import ThreadPool

if TYPE_CHECKING:
    from fetcher.cache.redis import RedisCache

_ENTRY_BYTES = 300


def unpack(packed: bytes) -> Render:
    """Read a cached render. They are stored as JSON, which gives each request its own copy."""
    return Render.model_validate(orjson.loads(packed))


def _pack(render: Render) -> bytes:
    with encoding_json():
        return orjson.dumps(render, default=vars)


class RenderCache:
    def __init__(
        self, context: Context, metrics: Metrics, redis: "RedisCache | None", max_bytes: float
    ) -> None:
        self._settings, self._disk = context.settings, context.disk
        self._metrics, self._redis = metrics, redis
        self._memory: MemoryCache[str, bytes] = MemoryCache(
            max_bytes, lambda packed: len(packed) + _ENTRY_BYTES
        )
        self._failed: TTLCache[str, ContentError] = TTLCache(
            2000, self._settings.failed_render_seconds
        )
        self._flights: SingleFlight[bytes] = SingleFlight()
        # Half the threads can wait for a tool while the others write its input or parse its output.
        self._runners = ThreadPool("render", 2 * self._settings.max_renders)
        self._disk_threads = ThreadPool("disk", 2)

    def of_file(self, content: bytes, path: str) -> bytes:
        """Parse a plain file. That is as fast as a disk read, so it is cached in memory only."""
        key = cache_key({path: content}, "plain")
        if (packed := self._memory.get(key)) is None:
            self._memory.put(key, packed := _pack(plain.render_file(content, path, self._settings)))
        return packed

    async def of_job(self, job: RenderJob) -> bytes:
        packed = self._memory.get(job.key)
        self._metrics.looked_up("render", packed is not None)
        if failure := self._failed.get(job.key):
            raise copy.copy(failure)
        return packed or await self._flights.run(job.key, lambda: self._load_or_render(job))

    def close(self) -> None:
        self._runners.close()
        self._disk_threads.close()

    async def _load_or_render(self, job: RenderJob) -> bytes:
        # Even the key must stay in memory, since it is a hash of the Secret's values.
        packed = await (self._render(job) if job.sensitive else self._through_disk(job))
        self._memory.put(job.key, packed)
        return packed

    async def _through_disk(self, job: RenderJob) -> bytes:
        packed = await self._disk_threads.run(self._disk.get, "render", job.key)
        self._metrics.looked_up("disk", packed is not None)
        if packed is None:
            packed = await self._through_redis(job)
            await self._disk_threads.run(self._disk.put, "render", job.key, packed)
        return packed

    async def _through_redis(self, job: RenderJob) -> bytes:
        if self._redis is None:
            return await self._render(job)
        packed = await self._redis.get(job.key)
        self._metrics.looked_up("shared", packed is not None)
        if packed is None:
            await self._redis.put(job.key, packed := await self._render(job))
        return packed

    async def _render(self, job: RenderJob) -> bytes:
        def run() -> bytes:
            self._metrics.render_queue.dec()
            self._metrics.renders.labels(job.tool).inc()
            return _pack(job.run())

        self._metrics.render_queue.inc()
        try:
            return await self._runners.run(run)
        except ContentError as error:
            # A memory limit may be hit because of the machine's load, so it is tried again.
            if not isinstance(error, LimitExceeded):
                self._failed[job.key] = copy.copy(error)
            raise
