"""The render stage: renders every unit that discovery found, and joins the objects into one list.

A chart or a kustomization is rendered in two steps. `prepare` reads all its inputs through the
tracked reader and returns a job, whose key is a hash of them. The render cache then runs the job
only if it does not know that key. Reading always happens, so the read set is complete on a hit too.
"""

import asyncio
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fetcher.discover.units import Units
from fetcher.errors import ContentError, FetcherError, RenderFailed, SourceNotAllowed
from fetcher.formats import sops
from fetcher.formats.paths import join
from fetcher.models import Notice, Skipped
from fetcher.plan import Plan
from fetcher.plan.kustomizations import replaced_keys
from fetcher.plan.targets import ChannelTarget
from fetcher.render import helm, kustomize
from fetcher.render.cache import RenderCache, unpack
from fetcher.render.job import STAND_IN, Render, RenderJob, Unneeded
from fetcher.render.sandbox.tools import Tools
from fetcher.settings import Settings
from fetcher.sources.missing import Gathering, Missing
from fetcher.sources.reader import NotOpenYet, TrackedReader
from fetcher.sources.session import SourceSession
from fetcher.text import encodable

_HOOK_FOLDERS = ("prehook", "posthook")
# Up to this size, joining the parts takes less time than handing them to a thread.
_SMALL_BYTES = 32 * 1024

_Parts = list[tuple[str, bytes]]
"""Each unit's path, with its render as the cache stores it."""

_Prepare = Callable[[Unneeded], RenderJob]
"""Reads a unit."""


@dataclass(frozen=True)
class Renderer:
    settings: Settings
    tools: Tools
    cache: RenderCache

    async def render(
        self,
        units: Units,
        reader: TrackedReader,
        target: ChannelTarget,
        plan: Plan,
        session: SourceSession,
    ) -> Render:
        whole = Render(skipped=units.skipped)
        parts = await session.run(self._render_files, reader, units.files) if units.files else []
        preparers = self._preparers(units, reader, plan, whole.warnings)
        if plan.inputs_only:
            await _read_units(preparers, session)
            origins = (encodable(path) or "." for path in sorted(preparers))
            whole.skipped += (Skipped(origin=origin, reason="inputsOnly") for origin in origins)
        else:
            parts += await self._run_jobs(preparers, plan, session, whole.warnings)
        if sum(len(packed) for _, packed in parts) <= _SMALL_BYTES:
            _append(whole, parts, target.path)
        else:
            await session.run(_append, whole, parts, target.path)
        return whole

    async def read(
        self, units: Units, reader: TrackedReader, plan: Plan, session: SourceSession
    ) -> None:
        """Make the reads that `render` may make, and neither parse nor render."""
        if units.files:
            await session.run(_read_files, reader, units.files)
        preparers = self._preparers(units, reader, plan, [])
        # Only a render shows whether a dependency that is turned off counts for the digest.
        for path in await _read_units(preparers, session):
            with suppress(ContentError):
                await session.run(preparers[path], "local")

    def _render_files(self, reader: TrackedReader, paths: list[str]) -> _Parts:
        parts, size = [], 0
        with Gathering() as step:
            for path in paths:
                with step:
                    packed = self.cache.of_file(reader.read(path), encodable(path))
                    parts.append((path, packed))
                    self._check_size(size := size + len(packed))
        return parts

    def _preparers(
        self, units: Units, reader: TrackedReader, plan: Plan, warnings: list[Notice]
    ) -> dict[str, _Prepare]:
        """For each chart's and kustomization's path, the call that reads it and returns its job."""
        preparers: dict[str, _Prepare] = {}
        for unit in units.kustomizations:
            overrides = replaced_keys(plan.subscription, unit.path, self.settings)
            preparers[unit.path] = partial(
                kustomize.prepare, reader, unit.path, overrides, plan.cluster, self.tools
            )
        for chart in units.charts:
            release = plan.release(chart.name, warnings)
            preparers[chart.path] = partial(
                helm.prepare, reader, chart.path, release, plan.cluster, self.tools
            )
        return preparers

    async def _run_jobs(
        self,
        preparers: dict[str, _Prepare],
        plan: Plan,
        session: SourceSession,
        warnings: list[Notice],
    ) -> _Parts:
        """Run a few jobs at a time, since each holds all its files in memory.

        If several fail, the error of the first path is raised, so that it is the same every time.
        """
        pending, read_ahead = iter(sorted(preparers)), _ReadAhead(preparers)
        parts: dict[str, bytes] = {}
        noticed: dict[str, tuple[Notice, ...]] = {}
        errors: dict[str, Exception] = {}

        async def work() -> None:
            while not errors and (path := next(pending, None)) is not None:
                try:
                    job = await session.run(read_ahead.prepare, path)
                    noticed[path] = job.warnings
                    parts[path] = await self._run_job(job, preparers[path], plan, session)
                    self._check_size(sum(map(len, parts.values())))
                except Exception as error:
                    errors[path] = error

        workers = min(len(preparers), self.settings.max_renders + 1)
        await asyncio.gather(*(work() for _ in range(workers)))
        if errors:
            raise errors[min(errors)]
        warnings += (notice for path in sorted(noticed) for notice in noticed[path])
        return sorted(parts.items())

    async def _run_job(
        self, job: RenderJob, prepare: _Prepare, plan: Plan, session: SourceSession
    ) -> bytes:
        """Run a job. One that left remote inputs out is done again with them if they matter."""

        async def run(job: RenderJob) -> bytes:
            if job.encrypted and not plan.allows_ciphertext:
                raise sops.refusal(job.encrypted)
            return await self.cache.of_job(job, plan.namespace)

        async def with_all_inputs() -> bytes:
            return await run(await session.run(prepare, "all"))

        try:
            packed = await run(job)
        except RenderFailed as error:
            if job.is_partial and STAND_IN in error.detail:
                return await with_all_inputs()
            raise
        # Without `apiVersionsComplete`, the digest of volatile fields must be the one that it has
        # always been, which covers every input. Doing without one that fails now would move that
        # digest and rotate the generated values, unless it could never have been fetched.
        is_needed = job.is_partial and not plan.cluster.api_versions_complete
        if is_needed and await session.run(_has_volatile_fields, packed):
            with suppress(RenderFailed, SourceNotAllowed):
                return await with_all_inputs()
        return packed

    def _check_size(self, size: int) -> None:
        self.settings.check("max_result_bytes", size, "the size of the result")


class _ReadAhead:
    """When a unit misses files, finds what the later units miss, so that one fetch brings all."""

    def __init__(self, preparers: dict[str, _Prepare]) -> None:
        self._preparers = preparers
        self._unread = dict(sorted(preparers.items()))
        self._lock = threading.Lock()

    def prepare(self, path: str) -> RenderJob:
        self._unread.pop(path, None)
        try:
            return self._preparers[path]("none")
        except Missing as missing:
            # One thread is enough to look ahead.
            if self._lock.acquire(blocking=False):
                try:
                    missing.needs += self._needs_of_unread()
                finally:
                    self._lock.release()
            raise

    def _needs_of_unread(self) -> list[Hashable]:
        needs: list[Hashable] = []
        for path, prepare in self._unread.copy().items():
            try:
                # The unit meets its error again when its turn comes.
                with suppress(FetcherError):
                    prepare("none")
                self._unread.pop(path, None)
            except NotOpenYet:
                pass  # It is tried again, since an earlier unit may open the same source.
            except Missing as missing:
                needs += missing.needs
        return needs


def _read_files(reader: TrackedReader, paths: list[str]) -> None:
    with Gathering() as step:
        for path in paths:
            with step:
                reader.stored(path)


async def _read_units(preparers: dict[str, _Prepare], session: SourceSession) -> list[str]:
    """Return the paths of those that left inputs out."""
    read_ahead = _ReadAhead(preparers)
    paths = sorted(preparers)
    return [path for path in paths if (await session.run(read_ahead.prepare, path)).is_partial]


def _has_volatile_fields(packed: bytes) -> bool:
    return any(document.volatile for document in unpack(packed).documents)


def _append(whole: Render, parts: _Parts, root: str) -> None:
    """Add the parts to `whole`. Objects under `prehook/` and `posthook/` become hooks."""
    for path, packed in parts:
        render = unpack(packed)
        events = [name for name in _HOOK_FOLDERS if f"{path}/".startswith(f"{join(root, name)}/")]
        for document in render.documents:
            document.events = document.events or events
        whole.documents += render.documents
        whole.skipped += render.skipped
        whole.warnings += render.warnings
