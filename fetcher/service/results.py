"""The result cache: reuses a request's last result for as long as nothing that it read changes.

A result is stored with its inputs: for each source, the revision and the read set. To reuse it, a
request pins every one of those sources under its own credentials and freshness. If a revision has
moved, the read set is compared with the new tree. So a commit to one app of a hundred rebuilds that
app, and costs the others one comparison each.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import AccessError, ContentError
from fetcher.metrics import Metrics
from fetcher.shape import Shaped
from fetcher.sources.session import Input, SourceSession

ResultKey = tuple[str, str, int]
"""A plan's key, the channel that served it, and how often helm or kustomize had been replaced."""

Build = Callable[[], Awaitable[Shaped]]


@dataclass(frozen=True, slots=True)
class _CachedResult:
    shaped: Shaped
    inputs: tuple[Input, ...]

    @property
    def size(self) -> int:
        """An estimate of its memory, in bytes."""
        items = len(self.shaped.warnings) + sum(10 + len(i.read_set) for i in self.inputs)
        return len(self.shaped.result) + 300 * items


class ResultCache:
    def __init__(self, metrics: Metrics, max_bytes: float) -> None:
        self._metrics = metrics
        self._results: MemoryCache[ResultKey, _CachedResult] = MemoryCache(
            max_bytes, lambda result: result.size
        )
        self._builds: SingleFlight[Shaped] = SingleFlight()

    async def reuse_or_build(self, key: ResultKey, session: SourceSession, build: Build) -> Shaped:
        shaped = await self._reuse(key, session)
        if shaped is None and (running := self._builds.running(key)):
            # An equal request is building. It may be at older pins than this one accepts, so its
            # result is not taken as it is, but checked like any other in the cache.
            session.admit()
            await asyncio.wait([running])
            shaped = await self._reuse(key, session)
        self._metrics.looked_up("result", shaped is not None)
        if shaped:
            return shaped
        session.trace.cache = "miss"
        session.unpin_remote_inputs()
        # A build uses this request's session, so it is awaited directly and ends with the request.
        return await self._builds.start(key, self._build(key, session, build))

    async def _build(self, key: ResultKey, session: SourceSession, build: Build) -> Shaped:
        shaped = await build()
        session.forget_unopened()
        self._results.put(key, _CachedResult(shaped, await session.run(session.inputs)))
        return shaped

    async def _reuse(self, key: ResultKey, session: SourceSession) -> Shaped | None:
        """The last result, if each of its sources can be pinned and still has what was read."""
        if (cached := self._results.get(key)) is None:
            return None
        inputs, moved = [], False
        for known in cached.inputs:
            try:
                revision = (await session.pin(known.source, known.selector)).revision
            except (AccessError, ContentError):
                return None  # A new build may do without this source. If not, it fails in turn.
            if revision.key != known.revision_key:
                tree = await session.tree(known.source, known.selector)
                if not await session.run(known.read_set.still_matches, tree):
                    return None
                known, moved = replace(known, revision_key=revision.key), True
            inputs.append(known)
        if moved:
            self._results.put(key, _CachedResult(cached.shaped, tuple(inputs)))
        return cached.shaped
