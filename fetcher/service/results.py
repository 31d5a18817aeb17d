"""The result cache: reuses a request's last result for as long as nothing that it read changes.

A result is stored with its inputs: for each source, the revision and the read set. To reuse it, a
request pins every one of those sources under its own credentials and freshness. If a revision has
moved, the read set is checked against what changed. So a commit to one app of a hundred rebuilds
that app, and costs the others next to nothing.

The results themselves are stored apart, by their content. Fifty clusters that get the same
manifests have fifty small entries, and one copy of the manifests.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from fetcher.backend import Revision
from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import AccessError, ChartNotFound, ContentError, PathNotFound
from fetcher.metrics import Metrics
from fetcher.service.changes import Comparisons, is_untouched
from fetcher.service.misses import InputChanged, InputFailed, Miss, NoResult
from fetcher.shape import Shaped
from fetcher.sources.session import Input, SourceSession

_ITEM_BYTES = 300

ResultKey = tuple[str, str, int]
"""A plan's key, the channel that served it, and how often helm or kustomize had been replaced."""

Build = Callable[[], Awaitable[Shaped]]


@dataclass(frozen=True, slots=True)
class _Entry:
    shaped: Shaped
    """It lacks its `result`."""
    content_hash: bytes
    inputs: tuple[Input, ...]

    @property
    def size(self) -> int:
        """An estimate of its memory, in bytes."""
        items = len(self.shaped.warnings) + sum(5 + len(i.read_set) for i in self.inputs)
        return _ITEM_BYTES * items + sum(len(source.paths) for source in self.shaped.explanation)


class ResultCache:
    def __init__(self, comparisons: Comparisons, metrics: Metrics, memory: MemoryBudget) -> None:
        self._comparisons, self._metrics = comparisons, metrics
        self._entries: MemoryCache[ResultKey, _Entry] = MemoryCache(memory, lambda e: e.size)
        self._contents: MemoryCache[bytes, bytes] = MemoryCache(
            memory, lambda content: len(content) + _ITEM_BYTES
        )
        self._builds: SingleFlight[Shaped] = SingleFlight()

    async def reuse_or_build(self, key: ResultKey, session: SourceSession, build: Build) -> Shaped:
        found = await self._reuse(key, session)
        if not isinstance(found, Shaped) and (running := self._builds.running(key)):
            # An equal request is building. It may be at older pins than this one accepts, so its
            # result is not taken as it is, but checked like any other in the cache.
            session.admit()
            await asyncio.wait([running])
            found = await self._reuse(key, session)
        self._metrics.looked_up("result", isinstance(found, Shaped))
        if isinstance(found, Shaped):
            return found
        session.trace.cache, session.trace.miss = "miss", found.log_fields()
        session.unpin_remote_inputs()
        # A build uses this request's session, so it is awaited directly and ends with the request.
        shaped = await self._builds.start(key, self._build(key, session, build))
        if isinstance(found, InputChanged):
            # A partial tree has the listings that name the very files only after the build.
            session.trace.miss = (await session.run(found.narrowed)).log_fields()
        return shaped

    def last(self, key: ResultKey) -> tuple[Shaped, tuple[Input, ...]] | None:
        """The last result with its inputs, which the caller has to check."""
        entry = self._entries.get(key)
        if entry is None or (content := self._contents.get(entry.content_hash)) is None:
            return None
        known = entry.shaped
        # This is on the path of every cached answer, and `replace` takes three times as long.
        shaped = Shaped(
            known.digest,
            known.result_digest,
            content,
            known.warnings,
            known.inputs_digest,
            known.explanation,
        )
        return shaped, entry.inputs

    def inputs(self, key: ResultKey) -> tuple[Input, ...]:
        return entry.inputs if (entry := self._entries.get(key)) else ()

    async def _build(self, key: ResultKey, session: SourceSession, build: Build) -> Shaped:
        try:
            shaped = await build()
        except (PathNotFound, ChartNotFound):
            self._entries.drop(key)  # An outage must not bring the deleted app back.
            raise
        session.forget_unopened()
        content_hash, inputs = await session.run(
            lambda: (hashlib.sha256(shaped.result).digest(), session.inputs())
        )
        if (content := self._contents.get(content_hash)) is None:
            self._contents.put(content_hash, content := shaped.result)
        self._entries.put(key, _Entry(replace(shaped, result=b""), content_hash, inputs))
        for known in inputs:
            self._comparisons.note(known.source, known.selector, known.read_set)
        return replace(shaped, result=content)

    async def _reuse(self, key: ResultKey, session: SourceSession) -> Shaped | Miss:
        """The last result, if each of its sources can be pinned and still has what was read."""
        if (last := self.last(key)) is None:
            return NoResult()
        shaped, before = last
        inputs, moved = [], False
        for known in before:
            try:
                revision = (await session.pin(known.source, known.selector)).revision
            except (AccessError, ContentError) as error:
                # A new build may do without this source. If not, it fails in turn.
                return InputFailed(known.source, error.code)
            if revision.key != known.revision_key:
                if change := await self._change_in(known, revision, session):
                    return change
                known, moved = replace(known, revision_key=revision.key), True
            inputs.append(known)
        if moved and (entry := self._entries.get(key)) and entry.inputs is before:
            self._entries.put(key, replace(entry, inputs=tuple(inputs)))
        return shaped

    async def _change_in(
        self, known: Input, revision: Revision, session: SourceSession
    ) -> InputChanged | None:
        source, selector = known.source, known.selector
        changes = await self._comparisons.since(known.revision_key, session, source, selector)
        if is_untouched(known.read_set, changes):
            return None
        self._comparisons.note(source, selector, known.read_set)
        after = await session.tree(source, selector)
        if (path := await session.run(known.read_set.first_difference, after)) is None:
            return None
        before = self._comparisons.earlier_tree(source, known.revision_key)
        return InputChanged(revision.name, (path,), before, after)
