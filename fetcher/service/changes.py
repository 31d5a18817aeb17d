"""Compares two revisions of a source once, on behalf of all the requests that read it.

A comparison lists the reads that may find something else in the newer revision. A read set that
shares none of them still matches, which takes no thread and no tree to see. One that shares some is
checked read by read, so a comparison that lists too much costs time but never gives a wrong answer.

Only folders that some result has looked into are compared entry by entry, as the listing of any
other may not even have been fetched. Of the others, the comparison says that their kind may have
changed. That covers all below them, since a reader records the kind of each folder on its way.

The comparisons of the latest pushes are kept, so a result that is several pushes old is checked
against each in turn.
"""

from dataclasses import dataclass, field
from functools import partial

from fetcher.backend import CacheDamaged, Revision, RevisionGone, Selector, Source
from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import FetcherError
from fetcher.formats.paths import join
from fetcher.metrics import Metrics
from fetcher.sources.pins import PinKey
from fetcher.sources.reader import ReadSet
from fetcher.sources.session import SourceSession
from fetcher.sources.trees import OpenTree, TreeCache

_KEPT_COMPARISONS = 64
_PATH_BYTES = 200

Changes = frozenset[tuple[str, bool]]
"""Reads, as a `ReadSet` has them: a path, and whether its content matters or only its kind."""


@dataclass(slots=True)
class _History:
    """What is known of the revisions of one selector."""

    folders: set[str] = field(default_factory=set)
    """Those that results have looked into."""
    steps: dict[str, tuple[str, Changes]] = field(default_factory=dict)
    """By a revision's key: that of the one it was compared with, and what differs."""

    @property
    def size(self) -> int:
        reads = sum(len(changes) + 2 for _, changes in self.steps.values())
        return _PATH_BYTES * (3 + len(self.folders) + reads)

    def trail(self, old: str, new: str) -> dict[str, list[Changes]]:
        """The revisions that the steps lead to from `old`, each with the changes on the way."""
        trail: dict[str, list[Changes]] = {old: []}
        while old != new and (step := self.steps.get(old)) and step[0] not in trail:
            trail[step[0]] = [*trail[old], step[1]]
            old = step[0]
        return trail


def is_untouched(read_set: ReadSet, changes: list[Changes] | None) -> bool:
    """Whether the comparisons prove that the read set still matches."""
    return changes is not None and all(map(read_set.reads.isdisjoint, changes))


class Comparisons:
    def __init__(self, trees: TreeCache, metrics: Metrics, memory: MemoryBudget) -> None:
        self._trees, self._metrics = trees, metrics
        self._histories: MemoryCache[PinKey, _History] = MemoryCache(memory, lambda h: h.size)
        self._running: SingleFlight[Changes | None] = SingleFlight()

    def note(self, source: Source, selector: Selector, read_set: ReadSet) -> None:
        """Have later comparisons look into the folders that this read set looks into."""
        history = self._histories.get(key := (source.identity, selector)) or _History()
        if new := {path.rpartition("/")[0] for path, _ in read_set.reads} - history.folders:
            history.folders |= new
            self._histories.put(key, history)

    async def since(
        self, old: str, session: SourceSession, source: Source, selector: Selector
    ) -> list[Changes] | None:
        """What changed from the revision with this key to the session's. None if it is unknown."""
        new = (await session.pin(source, selector)).revision.key
        if (history := self._histories.get(key := (source.identity, selector))) is None:
            return None
        if new in (trail := history.trail(old, new)):
            return trail[new]
        for start in reversed(trail):
            if before := self.earlier_tree(source, start):
                after = await session.tree(source, selector)
                if (step := history.steps.get(start)) and step[0] == new:
                    return [*trail[start], step[1]]  # Another request was quicker.
                compare = partial(self._compare, session, key, history, before, after)
                changes = await self._running.run((key, start, new), compare)
                return None if changes is None else [*trail[start], changes]
        return None

    def earlier_tree(self, source: Source, revision_key: str) -> OpenTree | None:
        """The tree of a revision that is no longer pinned, if it is still open."""
        return self._trees.cached(source, Revision("", revision_key))

    async def _compare(
        self,
        session: SourceSession,
        key: PinKey,
        history: _History,
        before: OpenTree,
        after: OpenTree,
    ) -> Changes | None:
        self._metrics.comparisons.inc()
        try:
            changes = await session.run(_differences, before, after, history.folders)
        except (FetcherError, CacheDamaged, RevisionGone):
            return None  # Each request then checks its own reads, and meets only its own errors.
        history.steps.pop(before.revision_key, None)
        history.steps[before.revision_key] = after.revision_key, changes
        if len(history.steps) > _KEPT_COMPARISONS:
            del history.steps[next(iter(history.steps))]
        self._histories.put(key, history)
        return changes


def _differences(before: OpenTree, after: OpenTree, folders: set[str]) -> Changes:
    changes, pending = {("", True)}, [""]
    while pending:
        folder = pending.pop()
        olds, news = before.listing(folder), after.listing(folder)
        changes.update(
            (join(folder, name), content)
            for name in olds.keys() ^ news.keys()
            for content in (True, False)
        )
        for name, new in news.items():
            old = olds.get(name)
            if old is None or (old.digest == new.digest and old.kind == new.kind):
                continue
            changes.add((path := join(folder, name), True))
            if old.kind == new.kind == "folder" and path in folders:
                pending.append(path)
            elif old.kind != new.kind or new.kind == "folder":
                changes.add((path, False))
    return frozenset(changes)
