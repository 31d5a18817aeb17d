"""The core's front door. It owns the caches and thread pools, and plans and resolves requests."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson

from fetcher.backend import Context
from fetcher.cache.disk import DiskCache
from fetcher.cache.memory import MemoryCache
from fetcher.errors import InvalidRequest
from fetcher.metrics import Metrics, Trace
from fetcher.models import Polling
from fetcher.plan import Plan, make_plan
from fetcher.plan.ocm import parse
from fetcher.render.cache import RenderCache
from fetcher.render.renderer import Renderer
from fetcher.render.sandbox.tools import Tools
from fetcher.service.admission import Admission, Ticket
from fetcher.service.failover import Failover
from fetcher.service.longpoll import LongPolls
from fetcher.service.pipeline import Pipeline
from fetcher.service.response import Resolution, to_microseconds
from fetcher.service.results import ResultCache
from fetcher.settings import Settings
from fetcher.sources.backends import Backends
from fetcher.sources.pins import SECOND, Clock, PinCache
from fetcher.sources.session import Freshness, SourceSession
from fetcher.sources.trees import TreeCache
from fetcher.threads import ThreadPool

if TYPE_CHECKING:
    from fetcher.cache.redis import RedisCache

_POLLING_FIELDS = [field.alias for field in Polling.model_fields.values()]
_READING_THREADS = 4


class Resolver:
    """Use it inside `running()`, on one event loop."""

    def __init__(self, settings: Settings, *, reveal_secrets: bool = False) -> None:
        metrics = Metrics()
        self.settings, self.metrics = settings, metrics
        self.tools = Tools(settings, reveal_secrets=reveal_secrets)
        self.long_polls = LongPolls(settings)
        context = Context(settings, DiskCache(settings.cache_dir, settings.disk_cache_bytes))
        self._clock, self._admission = Clock(), Admission(settings)
        self._backends = Backends(context, metrics)
        self._threads = ThreadPool("read", _READING_THREADS)
        self._redis = _connect_redis(settings)

        # These caches take 75% of the memory bound. The rest is left for the backends' own.
        memory = settings.memory_cache_bytes
        self._plans: MemoryCache[str, Plan] = MemoryCache(memory * 0.08, lambda plan: plan.size)
        self._pins = PinCache(self._backends, self._clock, metrics, memory * 0.05)
        self._trees = TreeCache(self._backends, metrics, memory * 0.3)
        self._renders = RenderCache(context, metrics, self._redis, memory * 0.12)
        results = ResultCache(metrics, memory * 0.2)

        self._pipeline = Pipeline(settings, Renderer(settings, self.tools, self._renders), results)
        metrics.waiting.set_function(lambda: self._admission.waiting)
        metrics.held.set_function(lambda: len(self.long_polls))

    def warm(self) -> None:
        """Do now what the first request would otherwise wait for. It blocks."""
        self.tools.warm()
        for type in ("git", "helmrepo"):
            self._backends.load(type)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        redis = self._redis
        listener = redis and asyncio.create_task(redis.listen(self._pins.expire))
        try:
            yield
        finally:
            for part in (self.tools, self._renders, self._backends, self._threads):
                part.close()
            if redis and listener:
                listener.cancel()
                await redis.close()

    async def notify_push(self, repositories: list[str]) -> None:
        """Expire the pins of these repositories, by `repository_key`, here and on all replicas."""
        self._pins.expire(repositories)
        if self._redis:
            await self._redis.publish_push(repositories)

    async def plan(self, body: Any, trace: Trace) -> tuple[Plan, Polling]:
        """The plan stage. `body` is a request's JSON, from which the polling fields are removed.

        They say only how fresh the answer must be, so all polls of a request share one cached plan.
        """
        with trace.stage("plan"):
            if not isinstance(body, dict):
                raise InvalidRequest("the request must be a JSON object")
            fields = {name: body.pop(name) for name in _POLLING_FIELDS if name in body}
            polling = parse(Polling, fields, "the request")
            try:
                rest = orjson.dumps(body)
            except orjson.JSONEncodeError:
                raise InvalidRequest("the request nests too deeply") from None
            key = hashlib.sha256(rest).hexdigest()
            if (plan := self._plans.get(key)) is None:
                size = 8000 + 4 * len(rest)
                plan = await self._threads.run(
                    make_plan, body, key, size, self._backends.types, self.settings
                )
                self._plans.put(key, plan)
            return plan, polling

    async def resolve(self, plan: Plan, polling: Polling, trace: Trace) -> Resolution:
        """Run the other stages once. `waitSeconds` is left to `await_change`."""
        ticket = Ticket(self._admission, plan.targets[0].source.url)
        try:
            return await self._resolve(plan, self._freshness(polling), trace, ticket.take)
        finally:
            ticket.release()

    async def await_change(self, first: Resolution, polling: Polling, trace: Trace) -> Resolution:
        async def poll() -> Resolution:
            # Held requests have a bound of their own, so their polls need no admission.
            freshness = self._freshness(polling, held=True)
            return await self._resolve(first.plan, freshness, trace, admit=lambda: None)

        return await self.long_polls.hold(first, polling, max(1, self._max_age(polling)), poll)

    async def _resolve(
        self, plan: Plan, freshness: Freshness, trace: Trace, admit: Callable[[], None]
    ) -> Resolution:
        new_session = partial(
            SourceSession,
            pins=self._pins,
            trees=self._trees,
            threads=self._threads,
            settings=self.settings,
            freshness=freshness,
            trace=trace,
            admit=admit,
        )
        resolution = await Failover(self._pipeline, plan, new_session).resolve()
        if resolution.sources.stale:
            self.metrics.stale.inc()
        return resolution

    def _max_age(self, polling: Polling) -> float:
        given = polling.max_age_seconds
        return self.settings.max_age_seconds if given is None else given

    def _freshness(self, polling: Polling, held: bool = False) -> Freshness:
        now, max_age = self._clock.now(), self._max_age(polling)
        # `notBefore` may come from a clock that runs ahead. No look-up can begin later than now.
        floor = min(now, to_microseconds(polling.not_before)) if polling.not_before else 0
        oldest = now - int((max(1, max_age) if held else max_age) * SECOND)
        oldest_stale = max(floor, now - int(self.settings.stale_seconds * SECOND))
        return Freshness(max(floor, oldest), oldest_stale if max_age else None, held)


def _connect_redis(settings: Settings) -> "RedisCache | None":
    if settings.redis_url is None:
        return None
    # redis-py takes time and memory to import, and most installations do not use it.
    from fetcher.cache.redis import RedisCache

    return RedisCache(settings.redis_url.get_secret_value())
