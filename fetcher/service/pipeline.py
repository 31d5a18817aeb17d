"""The stages that turn a planned request into a result, in their order."""

from dataclasses import dataclass, replace
from functools import partial

from fetcher.discover.units import discover
from fetcher.plan import Plan
from fetcher.plan.targets import ChannelTarget
from fetcher.render.renderer import Renderer
from fetcher.service.results import ResultCache
from fetcher.settings import Settings
from fetcher.shape import Shaped, shape
from fetcher.sources.session import SourceSession


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    renderer: Renderer
    results: ResultCache

    async def run(self, plan: Plan, target: ChannelTarget, session: SourceSession) -> Shaped:
        """Pin the source, and reuse the cached result unless a file that it read has changed."""
        await session.pin(target.source, target.selector)
        build = partial(self._build, plan, target, session)
        key = plan.key, target.channel, self.renderer.tools.replacements()
        return await self.results.reuse_or_build(key, session, build)

    async def _build(self, plan: Plan, target: ChannelTarget, session: SourceSession) -> Shaped:
        # The session times pin and open itself, since a later stage may reach further sources.
        reader = await session.open(target.source, target.selector)
        with session.trace.stage("discover"):
            units = await session.run(discover, reader, target, plan)
        with session.trace.stage("render"):
            render = await self.renderer.render(units, reader, target, plan, session)
        with session.trace.stage("shape"):
            shaped = await session.run(shape, render, units, plan, self.settings)
        if plan.inputs_only:
            return replace(shaped, inputs_digest=await session.run(reader.read_set.digest))
        return shaped
