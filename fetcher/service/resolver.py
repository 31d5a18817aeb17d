"""Answers requests: wires the stages together, and decides what an outage leads to."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import orjson

from fetcher.backend import Context
from fetcher.cache.disk import DiskCache
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import Threads
from fetcher.errors import InvalidRequest
from fetcher.metrics import Metrics
from fetcher.models import Polling
from fetcher.plan import Plan, make_plan
from fetcher.plan.ocm import parse
from fetcher.render.cache import Renders
from fetcher.render.sandbox.tools import Tools
from fetcher.service.admission import Admission
from fetcher.service.failover import answer_by_any_route
from fetcher.service.longpoll import Holds
from fetcher.service.pipeline import Pipeline
from fetcher.service.response import Answer, to_microseconds
from fetcher.settings import Settings
from fetcher.sources.backends import Fetcher
from fetcher.sources.pins import SECOND, Clock, Pins
from fetcher.sources.session import Facilities, Freshness, Trace, Visit
from fetcher.sources.trees import Snapshots

if TYPE_CHECKING:
    from fetcher.cache.redis import RedisCache

_POLLING_FIELDS = [field.alias for field in Polling.model_fields.values()]
_READING_THREADS = 4


class Resolver:
    """Use it inside `running()`, on one event loop."""

    def __init__(self, settings: Settings, *, reveal_secrets: bool = False) -> None:
        self.settings, self.metrics = settings, Metrics()
        context = Context(settings, DiskCache(settings.cache_dir, settings.disk_cache_bytes))
        memory = settings.memory_cache_bytes  # What is not shared out here is the backends'.
        self._clock = Clock()
        self._fetcher = Fetcher(context, self.metrics)
        self.tools = Tools(settings, reveal_secrets=reveal_secrets)
        self._replicas = _connect_replicas(settings)
        self._renders = Renders(context, self.metrics, self._replicas, memory * 0.12)
        self._pipeline = Pipeline(settings, self.metrics, self.tools, self._renders, memory * 0.2)
        self._plans: MemoryCache[str, Plan] = MemoryCache(memory * 0.08, lambda plan: plan.size)
        self._shared = Facilities(
            settings,
            self.metrics,
            Pins(self._fetcher, self._clock, memory * 0.05),
            Snapshots(self._fetcher, memory * 0.3),
            Admission(settings),
            Threads("read", _READING_THREADS),
        )
        self.holds = Holds(settings)
        self.metrics.waiting.set_function(lambda: self._shared.admission.waiting)
        self.metrics.held.set_function(lambda: len(self.holds))

    def warm(self) -> None:
        """Blocks, to do now what the first request would otherwise wait for."""
        self.tools.warm()
        for type in ("git", "helmrepo"):
            self._fetcher.backend(type)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        replicas = self._replicas
        listener = replicas and asyncio.create_task(replicas.listen(self._shared.pins.expire))
        try:
            yield
        finally:
            for part in (self.tools, self._renders, self._fetcher, self._shared.threads):
                part.close()
            if replicas and listener:
                listener.cancel()
                await replicas.close()

    async def pushed(self, repositories: list[str]) -> None:
        """Take a hint that these repositories, by `repository_key`, have changed."""
        self._shared.pins.expire(repositories)
        if self._replicas:
            await self._replicas.announce(repositories)

    async def plan(self, body: Any, trace: Trace) -> tuple[Plan, Polling]:
        """`body` is a request's JSON, and loses its polling fields."""
        began = time.perf_counter()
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
            plan = await self._shared.threads.run(
                make_plan, body, key, size, self._fetcher.types, self.settings
            )
            self._plans.put(key, plan)
        trace.add("plan", began)
        return plan, polling

    async def answer(self, plan: Plan, polling: Polling, trace: Trace) -> Answer:
        """With no hold: see `await_change`."""
        return await self._visit(plan, self._freshness(polling, held=False), trace)

    async def await_change(self, first: Answer, polling: Polling, trace: Trace) -> Answer:
        return await self.holds.hold(
            first,
            until=time.monotonic() + polling.wait_seconds,
            interval=max(1, self._max_age(polling)),
            poll=lambda: self._visit(first.plan, self._freshness(polling, held=True), trace),
        )

    async def _visit(self, plan: Plan, freshness: Freshness, trace: Trace) -> Answer:
        visit = Visit(self._shared, freshness, trace, plan.targets[0].source.url)
        try:
            answer = await answer_by_any_route(self._pipeline, plan, visit)
        finally:
            visit.leave()
        if answer.stale:
            self.metrics.stale.inc()
        return answer

    def _max_age(self, polling: Polling) -> float:
        given = polling.max_age_seconds
        return self.settings.max_age_seconds if given is None else given

    def _freshness(self, polling: Polling, held: bool) -> Freshness:
        now, max_age = self._clock.now(), self._max_age(polling)
        # A look-up that begins now is as new as can be, whatever another clock has claimed.
        floor = min(now, to_microseconds(polling.not_before)) if polling.not_before else 0
        oldest = now - int((max(1, max_age) if held else max_age) * SECOND)
        oldest_stale = max(floor, now - int(self.settings.stale_seconds * SECOND))
        return Freshness(max(floor, oldest), oldest_stale if max_age else None, held)


def _connect_replicas(settings: Settings) -> "RedisCache | None":
    if settings.redis_url is None:
        return None
    from fetcher.cache.redis import RedisCache  # redis-py is large, and mostly not needed

    return RedisCache(settings.redis_url.get_secret_value())
