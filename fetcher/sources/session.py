"""One request's dealings with its sources."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from fetcher.backend import RevisionGone, Selector, Source
from fetcher.cache.singleflight import Threads
from fetcher.errors import FetcherError, TransientError
from fetcher.metrics import Metrics
from fetcher.service.admission import Admission
from fetcher.settings import Settings
from fetcher.sources.pins import Name, Pin, Pins
from fetcher.sources.reader import NotOpenYet, Snapshot, TrackedReader
from fetcher.sources.trees import Snapshots

Value = TypeVar("Value")
NameKey = tuple[str, Selector]


@dataclass(slots=True)
class Trace:
    """What a request took, for its headers and the metrics."""

    seconds: dict[str, float] = field(default_factory=dict)
    outcome: str = "hit"
    """`hit` with no fetch, `revalidated` with a fetch, or `miss`."""

    def add(self, stage: str, since: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - since


@dataclass(frozen=True, slots=True)
class Freshness:
    oldest: int
    """No earlier pin is used while the source answers."""
    oldest_stale: int | None
    """The same while it does not; None if nothing stale may be served."""
    polling: bool = False
    """A held request's later look: it is admitted already, and shares a failed look-up too."""


@dataclass(frozen=True)
class Facilities:
    """What all visits share."""

    settings: Settings
    metrics: Metrics
    pins: Pins
    snapshots: Snapshots
    admission: Admission
    threads: Threads


class Visit:
    """Sees each name at one pin. Everything that it hands out has passed `pin` for its source."""

    def __init__(self, shared: Facilities, freshness: Freshness, trace: Trace, url: str) -> None:
        self._shared, self._freshness, self._url = shared, freshness, url
        self.trace = trace
        self.pinned: dict[NameKey, tuple[Name, Pin]] = {}
        self.views: dict[NameKey, TrackedReader] = {}
        self.failures: dict[NameKey, FetcherError] = {}
        self.may_be_stale = False
        self.is_stale = False
        self._admitted = False

    def start_over(self) -> None:
        self.pinned, self.views, self.is_stale = {}, {}, False

    def forget_all_but(self, source: Source, selector: Selector) -> None:
        """The next result may not need the remote inputs that were pinned to check the last."""
        key = source.identity, selector
        self.pinned = {key: self.pinned[key]}

    def admit(self) -> None:
        if not self._admitted and not self._freshness.polling:
            self._shared.admission.enter(self._url)
            self._admitted = True

    def leave(self) -> None:
        if self._admitted:
            self._shared.admission.leave(self._url)

    async def pin(self, source: Source, selector: Selector) -> Pin:
        key = source.identity, selector
        if key not in self.pinned:
            name = self._shared.pins.name(source, selector)
            if failure := self.failures.get(key):
                pin = self._stale(name, failure)
            else:
                fresh = name.fresh(self._freshness.oldest)
                self._shared.metrics.looked_up("pin", fresh is not None)
                pin = fresh or await self._look_up(key, name)
            self.pinned.setdefault(key, (name, pin))
        return self.pinned[key][1]

    async def snapshot(self, source: Source, selector: Selector) -> Snapshot:
        key, revision = (source.identity, selector), (await self.pin(source, selector)).revision
        snapshot = self._shared.snapshots.cached(source, revision)
        self._shared.metrics.looked_up("tree", snapshot is not None)
        if snapshot:
            return snapshot
        if failure := self.failures.get(key):
            raise copy.copy(failure)
        self.admit()
        began = time.perf_counter()
        try:
            return await self._shared.snapshots.open(source, revision)
        except RevisionGone:
            self.pinned[key][0].latest = None
            raise
        except FetcherError as error:
            self.failures[key] = copy.copy(error)
            self._shared.pins.failed(self.pinned[key][0], error)
            raise
        finally:
            self.trace.add("open", began)

    async def reader(self, source: Source, selector: Selector) -> TrackedReader:
        key = source.identity, selector
        if key not in self.views:
            snapshot = await self.snapshot(source, selector)
            self.views.setdefault(
                key, TrackedReader(source, snapshot, self._shared.settings, self._opened)
            )
        return self.views[key]

    async def run(self, work: Callable[..., Value], *arguments: object) -> Value:
        """Run work that reads views on a thread, and fetch each further source that it reaches."""
        self.admit()
        while True:
            try:
                return await self._shared.threads.run(work, *arguments)
            except NotOpenYet as needed:
                source, selector = needed.source, needed.selector
            await self.reader(source, selector)

    def keep_for_outages(self) -> None:
        for name, pin in self.pinned.values():
            before = name.last_good
            if before is not pin:
                name.served(pin)
                if before and before is not name.last_good and before.revision != pin.revision:
                    self._shared.snapshots.drop(name.source, before.revision)

    def drop_snapshots(self) -> None:
        for name, pin in self.pinned.values():
            self._shared.snapshots.drop(name.source, pin.revision)

    def _opened(self, source: Source, selector: Selector) -> TrackedReader:
        if (reader := self.views.get((source.identity, selector))) is None:
            raise NotOpenYet(source, selector)
        return reader

    async def _look_up(self, key: NameKey, name: Name) -> Pin:
        self.admit()
        if self.trace.outcome == "hit":
            self.trace.outcome = "revalidated"
        began, oldest = time.perf_counter(), self._freshness.oldest
        try:
            known = name.outage if self._freshness.polling else None
            if known and known[0] >= max(oldest, name.expired_at):
                raise copy.copy(known[1])
            return await self._shared.pins.look_up(name, oldest)
        except FetcherError as error:
            self.failures[key] = copy.copy(error)
            raise
        finally:
            self.trace.add("pin", began)

    def _stale(self, name: Name, failure: FetcherError) -> Pin:
        pin, oldest = name.last_good, self._freshness.oldest_stale
        usable = self.may_be_stale and isinstance(failure, TransientError)
        if not usable or pin is None or oldest is None or pin.observed_at < oldest:
            raise copy.copy(failure)
        self.is_stale = True
        return pin
