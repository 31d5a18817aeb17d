"""The core's front door. It owns the caches and thread pools, and plans and resolves requests."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson

from fetcher.backend import Context
from fetcher.cache.disk import DiskCache
from fetcher.cache.memory import MemoryCache
from fetcher.errors import InvalidRequest, TransientError
from fetcher.fairness import ReservingQueue
from fetcher.metrics import Metrics, Trace
from fetcher.models import Polling
from fetcher.plan import Plan, make_plan
from fetcher.plan.ocm import parse
from fetcher.render.cache import RenderCache
from fetcher.render.renderer import Renderer
from fetcher.render.sandbox.tools import Tools
from fetcher.service.admission import Admission
from fetcher.service.changes import Comparisons
from fetcher.service.failover import Failover
from fetcher.service.longpoll import LongPolls
from fetcher.service.pipeline import Pipeline
from fetcher.service.response import Resolution, to_microseconds
from fetcher.service.results import ResultCache
from fetcher.service.watches import Watches
from fetcher.settings import Settings
from fetcher.sources.backends import Backends, Wrap
from fetcher.sources.clock import SECOND, Clock
from fetcher.sources.pins import Freshness, PinCache
from fetcher.sources.session import Failures, SourceSession, Threads
from fetcher.sources.trees import TreeCache
from fetcher.threads import NoThreads, ThreadPool, ThreadShare

if TYPE_CHECKING:
    from fetcher.cache.redis import RedisCache

_POLLING_FIELDS = [field.alias for field in Polling.model_fields.values()]
_READING_THREADS = 8
# The other threads are kept for namespaces that have none, since reading cannot be stopped.
_SHARED_THREADS = 3


class Resolver:
    """Use it inside `running()`, on one event loop."""

    def __init__(
        self,
        settings: Settings,
        *,
        reveal_secrets: bool = False,
        wrap_backends: Wrap | None = None,
        reads_on_loop: bool = False,
    ) -> None:
        """The keyword arguments are for a command, which serves only its own user."""
        self._reads_on_loop = reads_on_loop
        metrics = Metrics()
        self.settings, self.metrics = settings, metrics
        self.tools = Tools(settings, reveal_secrets=reveal_secrets)
        context = Context(settings, DiskCache(settings.cache_dir, settings.disk_cache_bytes))
        self._clock, self._admission = Clock(), Admission(settings)
        self._backends = Backends(context, metrics, wrap_backends)
        self._threads = ThreadPool("read", _READING_THREADS)
        self._turns = ReservingQueue(_READING_THREADS, _SHARED_THREADS, _SHARED_THREADS)
        self._redis = _connect_redis(settings)

        self.memory = memory = context.memory
        self._plans: MemoryCache[str, Plan] = MemoryCache(memory, lambda plan: plan.size)
        self._pins = PinCache(self._backends, self._clock, metrics, memory)
        self._trees = TreeCache(self._backends, metrics, memory)
        self._renders = RenderCache(context, metrics, self._redis)
        comparisons = Comparisons(self._trees, metrics, memory)
        results = ResultCache(comparisons, metrics, memory)

        self._pipeline = Pipeline(settings, Renderer(settings, self.tools, self._renders), results)
        watches = Watches(self._session_for_watch, comparisons, self._clock)
        self.long_polls = LongPolls(self._pipeline, watches, metrics, settings)
        metrics.memory.set_function(lambda: memory.used)
        metrics.waiting.set_function(lambda: self._admission.waiting + self._admission.queued)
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
                plan = await self._threads_for("").run(
                    make_plan, body, key, size, self._backends.types, self.settings
                )
                self._plans.put(key, plan)
            return plan, polling

    async def resolve(self, plan: Plan, polling: Polling, trace: Trace) -> Resolution:
        """Run the other stages once. `waitSeconds` is left to `await_change`."""
        work = partial(self._resolve, plan, self._freshness(polling), trace)
        return await self._admission.run(plan, work, polling.wait_seconds, self._has_room_to_hold)

    def await_change(
        self, first: Resolution, polling: Polling, trace: Trace, seconds: float
    ) -> Coroutine[Any, Any, Resolution]:
        """Hold the request for up to `seconds`, which is what remains of its `waitSeconds`."""
        plan = first.plan

        async def poll() -> Resolution:
            work = partial(self._resolve, plan, self._freshness(polling, held=True), trace)
            # The request is counted as held already, and the hold has a time limit of its own.
            return await self._admission.run(plan, work, 2 * polling.wait_seconds, lambda: True)

        return self.long_polls.hold(first, polling, seconds, max(1, self._max_age(polling)), poll)

    def _has_room_to_hold(self) -> bool:
        return len(self.long_polls) + self._admission.queued < self.settings.max_held

    async def _resolve(
        self, plan: Plan, freshness: Freshness, trace: Trace, admit: Callable[[], None]
    ) -> Resolution:
        new_session = partial(self._session, plan.namespace, freshness, trace, admit)
        failover = Failover(self._pipeline, plan, new_session, freshness.oldest_stale)
        began = time.monotonic()
        try:
            resolution = await failover.resolve()
        except TransientError:
            is_late = time.monotonic() - began > self.settings.fetch_seconds
            if is_late or not freshness.assumed_outage:
                raise
            # There is no stale answer after all, so the source gets its full time.
            patient = replace(freshness, oldest_stale=None, assumed_outage=False)
            return await self._resolve(plan, patient, trace, admit)
        if resolution.sources.stale:
            self.metrics.stale.inc()
        return resolution

    def _session(
        self,
        namespace: str,
        freshness: Freshness,
        trace: Trace,
        admit: Callable[[], None],
        failures: Failures,
        allow_stale: bool,
    ) -> SourceSession:
        return SourceSession(
            failures,
            allow_stale,
            pins=self._pins,
            trees=self._trees,
            threads=self._threads_for(namespace),
            settings=self.settings,
            freshness=freshness,
            trace=trace,
            admit=admit,
        )

    def _session_for_watch(self, max_age: float) -> SourceSession:
        freshness = Freshness(self._clock.now() - int(max_age * SECOND), None, shares_outages=True)
        return self._session("", freshness, Trace(), lambda: None, {}, allow_stale=False)

    def _threads_for(self, namespace: str) -> Threads:
        """The reading threads. Work of no namespace, such as planning, is one more group."""
        if self._reads_on_loop:
            return NoThreads()
        return ThreadShare(self._threads, self._turns, namespace)

    def _max_age(self, polling: Polling) -> float:
        given = polling.max_age_seconds
        return self.settings.max_age_seconds if given is None else given

    def _freshness(self, polling: Polling, held: bool = False) -> Freshness:
        now, max_age = self._clock.now(), self._max_age(polling)
        # `notBefore` may come from a clock that runs ahead. No look-up can begin later than now.
        floor = 0
        if polling.not_before:
            floor = min(now, self._clock.from_system_time(to_microseconds(polling.not_before)))
        oldest = now - int((max(1, max_age) if held else max_age) * SECOND)
        oldest_stale = max(floor, now - int(self.settings.stale_seconds * SECOND))
        return Freshness(max(floor, oldest), oldest_stale if max_age else None, held)


def _connect_redis(settings: Settings) -> "RedisCache | None":
    if settings.redis_url is None:
        return None
    # redis-py takes time and memory to import, and most installations do not use it.
    from fetcher.cache.redis import RedisCache

    return RedisCache(settings.redis_url.get_secret_value())
