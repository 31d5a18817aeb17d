"""The stages from a pinned source to a result, and the reuse of a result that still holds."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from fetcher.backend import Selector, Source
from fetcher.cache.memory import MemoryCache
from fetcher.discover.units import Units, discover
from fetcher.formats.paths import join
from fetcher.metrics import Metrics
from fetcher.models import Notice
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.render import helm, kustomize
from fetcher.render.cache import Renders, unpack
from fetcher.render.job import Job, Render
from fetcher.render.sandbox.tools import Tools
from fetcher.settings import Settings
from fetcher.shape import Shaped, shape
from fetcher.sources.reader import Facts, TrackedReader, essential
from fetcher.sources.session import Visit
from fetcher.text import encodable

_HOOK_FOLDERS = ("prehook", "posthook")


@dataclass(frozen=True, slots=True)
class _Reading:
    """What a result took from one source."""

    source: Source
    selector: Selector
    revision_key: str
    facts: Facts


@dataclass(frozen=True, slots=True)
class _Resolution:
    shaped: Shaped
    readings: tuple[_Reading, ...]
    """Each source comes after the one that names it."""

    @property
    def size(self) -> int:
        notes = len(self.shaped.warnings) + sum(10 + len(r.facts) for r in self.readings)
        return len(self.shaped.result) + 300 * notes


class Pipeline:
    def __init__(
        self, settings: Settings, metrics: Metrics, tools: Tools, renders: Renders, max_bytes: float
    ) -> None:
        self._settings, self._metrics = settings, metrics
        self._tools, self._renders = tools, renders
        self._resolutions: MemoryCache[tuple[str, str], _Resolution] = MemoryCache(
            max_bytes, lambda resolution: resolution.size
        )
        self._building: dict[tuple[str, str], asyncio.Event] = {}

    async def run(self, plan: Plan, target: ChannelTarget, visit: Visit) -> Shaped:
        key = plan.key, target.channel
        await visit.pin(target.source, target.selector)
        shaped = await self._reuse(key, visit)
        if shaped is None and (twin := self._building.get(key)):
            visit.admit()
            await twin.wait()
            shaped = await self._reuse(key, visit)
        self._metrics.looked_up("result", shaped is not None)
        if shaped:
            return shaped
        visit.trace.outcome = "miss"
        visit.forget_all_but(target.source, target.selector)
        self._building[key] = done = asyncio.Event()
        try:
            self._resolutions.put(key, resolution := await self._build(plan, target, visit))
        finally:
            done.set()
            if self._building.get(key) is done:
                del self._building[key]
        return resolution.shaped

    async def _reuse(self, key: tuple[str, str], visit: Visit) -> Shaped | None:
        """The last result, if each of its sources passes `pin` and still has what was read."""
        if (known := self._resolutions.get(key)) is None:
            return None
        readings, moved = [], False
        for reading in known.readings:
            revision = (await visit.pin(reading.source, reading.selector)).revision
            if revision.key != reading.revision_key:
                snapshot = await visit.snapshot(reading.source, reading.selector)
                if not await visit.run(snapshot.bears_out, reading.facts):
                    return None
                reading, moved = replace(reading, revision_key=revision.key), True
            readings.append(reading)
        if moved:
            self._resolutions.put(key, _Resolution(known.shaped, tuple(readings)))
        return known.shaped

    async def _build(self, plan: Plan, target: ChannelTarget, visit: Visit) -> _Resolution:
        reader = await visit.reader(target.source, target.selector)
        began = time.perf_counter()
        units = await visit.run(discover, reader, target, plan)
        visit.trace.add("discover", began)

        began = time.perf_counter()
        warnings: list[Notice] = []
        parts = await visit.run(self._read_files, reader, units.files) if units.files else []
        parts += await self._render(self._jobs(reader, units, plan, warnings), visit)
        visit.trace.add("render", began)

        began = time.perf_counter()
        whole = Render(skipped=units.skipped, warnings=warnings)
        resolution = await visit.run(
            lambda: self._finish(_gather(parts, target, whole), plan, visit)
        )
        visit.trace.add("shape", began)
        return resolution

    def _finish(self, render: Render, plan: Plan, visit: Visit) -> _Resolution:
        readings = (
            _Reading(reader.source, selector, reader.snapshot.key, essential(reader.facts))
            for (_, selector), reader in visit.views.items()
        )
        return _Resolution(shape(render, plan, self._settings), tuple(readings))

    def _read_files(self, reader: TrackedReader, paths: list[str]) -> list[tuple[str, bytes]]:
        parts, size = [], 0
        for path in paths:
            parts.append(
                (path, packed := self._renders.of_file(reader.read(path), encodable(path)))
            )
            self._check_size(size := size + len(packed))
        return parts

    def _jobs(
        self, reader: TrackedReader, units: Units, plan: Plan, warnings: list[Notice]
    ) -> dict[str, Callable[[], Job]]:
        """By the unit's path, a call that reads its inputs."""
        jobs: dict[str, Callable[[], Job]] = {}
        for unit in units.kustomizations:
            overrides = plan.kustomization_overrides(unit.file, self._settings)
            jobs[unit.path] = partial(
                kustomize.prepare, reader, unit.path, overrides, plan.cluster, self._tools
            )
        for chart in units.charts:
            release = plan.release(chart.name, warnings)
            jobs[chart.path] = partial(
                helm.prepare, reader, chart.path, release, plan.cluster, self._tools
            )
        return jobs

    async def _render(
        self, jobs: dict[str, Callable[[], Job]], visit: Visit
    ) -> list[tuple[str, bytes]]:
        """A few at a time, since a job holds its files. The first error in path order is told."""
        pending = iter(sorted(jobs))
        parts: dict[str, bytes] = {}
        errors: dict[str, Exception] = {}

        async def work() -> None:
            while not errors and (path := next(pending, None)) is not None:
                try:
                    parts[path] = await self._renders.of_job(await visit.run(jobs[path]))
                    self._check_size(sum(map(len, parts.values())))
                except Exception as error:
                    errors[path] = error

        await asyncio.gather(
            *(work() for _ in range(min(len(jobs), self._settings.max_renders + 1)))
        )
        if errors:
            raise errors[min(errors)]
        return sorted(parts.items())

    def _check_size(self, size: int) -> None:
        self._settings.check("max_result_bytes", size, "the size of the result")


def _gather(parts: list[tuple[str, bytes]], target: ChannelTarget, whole: Render) -> Render:
    for path, packed in parts:
        render = unpack(packed)
        events = [
            name for name in _HOOK_FOLDERS if f"{path}/".startswith(f"{join(target.path, name)}/")
        ]
        for document in render.documents:
            document.events = document.events or events
        whole.documents += render.documents
        whole.skipped += render.skipped
        whole.warnings += render.warnings
    return whole
