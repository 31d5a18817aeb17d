"""What the service measures: the Prometheus metrics, and each request's time in each stage."""

import time
from dataclasses import dataclass, field
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fetcher.errors import BY_CODE

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)


@dataclass(slots=True)
class Trace:
    """What one request cost, for its response headers, its log line and the metrics."""

    seconds: dict[str, float] = field(default_factory=dict)
    cache: Literal["hit", "revalidated", "miss"] = "hit"
    """`revalidated` means that the source was asked, and the cached result was still right."""
    miss: dict[str, object] | None = None
    """Why the last result could not be reused."""

    def stage(self, name: str, *, even_if_it_fails: bool = False) -> "_StageTimer":
        """A context manager that adds its time to this stage."""
        return _StageTimer(self.seconds, name, even_if_it_fails)


@dataclass(slots=True)
class _StageTimer:
    seconds: dict[str, float]
    name: str
    even_if_it_fails: bool
    began: float = 0

    def __enter__(self) -> None:
        self.began = time.perf_counter()

    def __exit__(self, error: object, *_: object) -> None:
        if error is None or self.even_if_it_fails:
            elapsed = time.perf_counter() - self.began
            self.seconds[self.name] = self.seconds.get(self.name, 0) + elapsed


class Metrics:
    """No label takes a user's text, so the number of series is bounded."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self.errors = self._counter("errors", "Error responses.", "code")
        self.cache = self._counter("cache_lookups", "Cache look-ups.", "cache", "outcome")
        self.fetches = self._counter("fetches", "Calls to a backend.", "type", "stage")
        self.renders = self._counter("renders", "Charts and kustomizations rendered.", "tool")
        self.stale = self._counter("stale_answers", "Answers from a last good revision.")
        self.comparisons = self._counter("comparisons", "Pairs of revisions that were compared.")
        self.wakeups = self._counter("wakeups", "Times that a held request resolved again.")
        self.memory = self._gauge("memory_cache_bytes", "The estimated size of the memory caches.")
        self.waiting = self._gauge("requests_waiting", "Requests that wait for work.")
        self.held = self._gauge("requests_held", "Requests held by waitSeconds.")
        self.render_queue = self._gauge("render_queue", "Renders that wait for their turn.")
        self.stages = Histogram(
            "fetcher_stage_seconds",
            "Time that a request spent in a stage.",
            ["stage"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        # `increase` cannot see a series' first step, unless the series was there before, at 0.
        for code in BY_CODE:
            self.errors.labels(code)
        # `labels()` costs more than the rest of a cache hit, so each pair is looked up once.
        self._lookups: dict[tuple[str, bool], Counter] = {}

    def looked_up(self, cache: str, hit: bool) -> None:
        if (cache, hit) not in self._lookups:
            self._lookups[cache, hit] = self.cache.labels(cache, "hit" if hit else "miss")
        self._lookups[cache, hit].inc()

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"fetcher_{name}", text, labels, registry=self.registry)

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"fetcher_{name}", text, registry=self.registry)
