"""The render cache: runs each job once, and finds its render again by the hash of its inputs.

The key is made of content, never of a commit or a URL, so a render is shared between revisions,
sources and tenants: whoever can read the same inputs gets the same output. The tiers are asked in
order: memory, disk, and Redis if replicas share one. A render with a Secret's values stays in
memory. A job that failed on its content is remembered for a while, so that a broken chart does not
run helm again for every poll.

Namespaces take turns at the render slots. One whose renders are slow may fill them all, but gives
one up as soon as another namespace needs it. The render that is stopped for this starts over later.
"""

import copy
from functools import partial
from typing import TYPE_CHECKING

import orjson
from cachetools import TTLCache

from fetcher.backend import Context
from fetcher.cache.memory import MemoryCache, compact
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import ContentError, FetcherError, LimitExceeded
from fetcher.fairness import Place, PreemptiveQueue
from fetcher.lifetime import Lifetime
from fetcher.metrics import Metrics
from fetcher.render import plain
from fetcher.render.job import Render, RenderJob, cache_key, encoding_json
from fetcher.threads import ThreadPool

if TYPE_CHECKING:
    from fetcher.cache.redis import RedisCache

_ENTRY_BYTES = 300
# Stopping a render wastes it, so a namespace whose renders all end sooner than this is waited for.
_SLOW_SECONDS = 0.5


def unpack(packed: bytes) -> Render:
    """Read a cached render. They are stored as JSON, which gives each request its own copy."""
    return Render.model_validate(orjson.loads(packed))


def _pack(render: Render) -> bytes:
    with encoding_json():
        return compact(orjson.dumps(render, default=vars))


class RenderCache:
    def __init__(self, context: Context, metrics: Metrics, redis: "RedisCache | None") -> None:
        self._settings, self._disk = context.settings, context.disk
        self._metrics, self._redis = metrics, redis
        self._memory: MemoryCache[str, bytes] = MemoryCache(
            context.memory, lambda packed: len(packed) + _ENTRY_BYTES
        )
        self._failed: TTLCache[str, ContentError] = TTLCache(
            2000, self._settings.failed_render_seconds
        )
        self._flights: SingleFlight[bytes] = SingleFlight()
        self._slots = PreemptiveQueue(self._settings.max_renders, _SLOW_SECONDS)
        self._runners = ThreadPool("render", self._settings.max_renders)
        metrics.render_queue.set_function(lambda: self._slots.waiting)
        self._disk_threads = ThreadPool("disk", 2)

    def of_file(self, content: bytes, path: str) -> bytes:
        """Parse a plain file. That is as fast as a disk read, so it is cached in memory only."""
        key = cache_key({path: content}, "plain")
        if (packed := self._memory.get(key)) is None:
            self._memory.put(key, packed := _pack(plain.render_file(content, path, self._settings)))
        return packed

    async def of_job(self, job: RenderJob, namespace: str) -> bytes:
        packed = self._memory.get(job.key)
        self._metrics.looked_up("render", packed is not None)
        if failure := self._failed.get(job.key):
            raise copy.copy(failure)
        return packed or await self._flights.run(
            job.key, partial(self._load_or_render, job, namespace)
        )

    def close(self) -> None:
        self._runners.close()
        self._disk_threads.close()

    async def _load_or_render(self, job: RenderJob, namespace: str) -> bytes:
        # Even the key must stay in memory, since it is a hash of the Secret's values.
        packed = await (
            self._render(job, namespace) if job.sensitive else self._through_disk(job, namespace)
        )
        self._memory.put(job.key, packed)
        return packed

    async def _through_disk(self, job: RenderJob, namespace: str) -> bytes:
        packed = await self._disk_threads.run(self._disk.get, "render", job.key)
        self._metrics.looked_up("disk", packed is not None)
        if packed is None:
            packed = await self._through_redis(job, namespace)
            await self._disk_threads.run(self._disk.put, "render", job.key, packed)
        return packed

    async def _through_redis(self, job: RenderJob, namespace: str) -> bytes:
        if self._redis is None:
            return await self._render(job, namespace)
        packed = await self._redis.get(job.key)
        self._metrics.looked_up("shared", packed is not None)
        if packed is None:
            await self._redis.put(job.key, packed := await self._render(job, namespace))
        return packed

    async def _render(self, job: RenderJob, namespace: str) -> bytes:
        while True:
            lifetime = Lifetime()
            await (slot := Place(self._slots, (namespace,), lifetime.abandon)).take()
            self._metrics.renders.labels(job.tool).inc()
            try:
                packed = await self._runners.run_in(slot, lifetime, lambda: _pack(job.run()))
            except FetcherError as error:
                if lifetime.is_abandoned:
                    continue
                # A memory limit may be hit because of the machine's load, so it is tried again.
                if isinstance(error, ContentError) and not isinstance(error, LimitExceeded):
                    self._failed[job.key] = copy.copy(error)
                raise
            if not lifetime.is_abandoned:
                return packed
