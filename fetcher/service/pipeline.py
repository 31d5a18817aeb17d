"""The stages that turn a planned request into a result, in their order."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial

from fetcher.discover.units import Units, discover, missing_path
from fetcher.formats.objects import json_digest
from fetcher.models import Notice
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.render.renderer import Renderer
from fetcher.service.response import Resolution
from fetcher.service.results import ResultCache, ResultKey
from fetcher.settings import Settings
from fetcher.shape import Shaped, shape
from fetcher.sources.explanation import note_paths
from fetcher.sources.reader import ReadSet, TrackedReader
from fetcher.sources.session import Input, SourceSession


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    renderer: Renderer
    results: ResultCache

    async def run(self, plan: Plan, target: ChannelTarget, session: SourceSession) -> Shaped:
        """Pin the source, and reuse the cached result unless a file that it read has changed."""
        await session.pin(target.source, target.selector)
        build = partial(self._build, plan, target, session)
        return await self.results.reuse_or_build(self._key(plan, target), session, build)

    def last_result(
        self, plan: Plan, target: ChannelTarget
    ) -> tuple[Shaped, tuple[Input, ...]] | None:
        return self.results.last(self._key(plan, target))

    def read_sets(self, answer: Resolution) -> list[ReadSet | None]:
        """What the answer read at each of its pins. None where the cache does not know it."""
        pinned = answer.sources.pinned
        inputs = self.results.inputs(self._key(answer.plan, answer.target))
        read = {(i.source.identity, i.selector, i.revision_key): i.read_set for i in inputs}
        keys = [(state.source.identity, state.selector, pin.revision.key) for state, pin in pinned]
        # If an input has no pin here, the cached result is another one than this answer's.
        return [read.get(key) if read.keys() <= set(keys) else None for key in keys]

    def _key(self, plan: Plan, target: ChannelTarget) -> ResultKey:
        return plan.key, target.channel, self.renderer.tools.replacements()

    async def _build(self, plan: Plan, target: ChannelTarget, session: SourceSession) -> Shaped:
        # The session times pin and open itself, since a later stage may reach further sources.
        reader = await session.open(target.source, target.selector)
        if (await session.pin(target.source, target.selector)).revision.is_artifact:
            target = replace(target, is_artifact=True)
        if plan.explain_only:
            return await self._explain_only(plan, target, session, reader)
        with session.trace.stage("discover"):
            units = await session.run(discover, reader, target, plan)
        with session.trace.stage("render"):
            render = await self.renderer.render(units, reader, target, plan, session)
        with session.trace.stage("shape"):
            shaped = await session.run(shape, render, units, plan, self.settings)
        if plan.inputs_only:
            shaped = replace(shaped, inputs_digest=await _inputs_digest(plan, session, reader))
        if plan.explain:
            shaped = replace(shaped, explanation=await session.run(session.explanation))
        return shaped

    async def _explain_only(
        self, plan: Plan, target: ChannelTarget, session: SourceSession, reader: TrackedReader
    ) -> Shaped:
        """Only read. The result is null, since a caller might prune by one that is empty."""
        warnings = []
        with session.trace.stage("discover"):
            if plan.explain_paths:
                await session.run(note_paths, reader, plan.explain_paths)
            elif units := await session.run(_discover_if_present, reader, target, plan):
                await self.renderer.read(units, reader, plan, session)
            else:
                error = missing_path(target)
                warnings.append(Notice(code=error.code, message=error.detail))
            explanation = await session.run(session.explanation)
        paths = b"".join(source.paths for source in explanation)
        digest = f"sha256:{hashlib.sha256(paths).hexdigest()}"
        return Shaped(digest, digest, b"null", tuple(warnings), explanation=explanation)


async def _inputs_digest(plan: Plan, session: SourceSession, own: TrackedReader) -> str:
    """It opens every values Channel, since a hub pins those that only other clusters read too."""
    readers = [own, *[await session.open(it.source, it.selector) for it in plan.values_channels]]
    first, *others = [await session.run(reader.read_set.digest) for reader in readers]
    return f"sha256:{json_digest([first, *others])}" if others else first


def _discover_if_present(reader: TrackedReader, target: ChannelTarget, plan: Plan) -> Units | None:
    return discover(reader, target, plan) if reader.kind(target.path) else None
