"""The tree cache: keeps revisions open, so that all requests for one revision share one fetch.

Like pins, trees are keyed by the source's identity. A caller with other credentials opens the
revision again, so the cache never hands out files that the source did not give to that caller.

A `PartialTree` goes on fetching after it is open. What its readers miss at about the same time is
merged into one call, and what they miss while that runs is merged into the next. A thousand apps
that start at once therefore cost a few requests, and not thousands.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

from fetcher.backend import (
    CacheDamaged,
    Entry,
    NotFetched,
    PartialTree,
    Revision,
    RevisionGone,
    Source,
    Tree,
    Unfetched,
    Wanted,
)
from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import SourceInvalid
from fetcher.formats.paths import join
from fetcher.metrics import Metrics
from fetcher.sources.backends import Backends
from fetcher.sources.lfs import LfsCache
from fetcher.sources.missing import Missing

# Each tree is charged this much beyond its size. That bounds the number of trees, and so the files
# that they hold open. It also pays for the listings that were read since a tree was last measured.
_OVERHEAD_BYTES = 512 * 1024
_LISTING_BYTES = 200
# A batch waits this long for the one before it, which may hang on a large file, and then starts.
_MAX_QUEUE_SECONDS = 1
# A batch that had to queue stays open this much longer, since more callers are likely on their way.
_BUSY_PAUSE_SECONDS = 0.05


@dataclass(eq=False)
class _Batch:
    earlier: asyncio.Event | None
    """Set when the batch before this one has ended."""
    wanted: dict[Wanted, None] = field(default_factory=dict)
    is_open: bool = True
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class OpenTree:
    """A backend's tree at one revision. Each folder is listed once, for all requests.

    The methods that read raise `Missing` for what a partial tree has not fetched yet.
    """

    def __init__(
        self,
        source: Source,
        revision: Revision,
        tree: Tree,
        on_growth: Callable[["OpenTree"], None] = lambda _: None,
    ) -> None:
        self.source, self.revision_key = source, revision.key
        self._tree, self._on_growth = tree, on_growth
        self._listings: dict[str, Mapping[str, Entry]] = {}
        self._measured = self.size
        self._batch: _Batch | None = None
        self._fetches: SingleFlight[Unfetched] = SingleFlight()

    @property
    def size(self) -> int:
        return self._tree.size + len(self._listings) * _LISTING_BYTES + _OVERHEAD_BYTES

    def read(self, path: str) -> bytes:
        try:
            return self._tree.read(path)
        except NotFetched as absent:
            raise Missing([TreeNeed(self, absent.wanted)]) from None

    def listing(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._listings:
            try:
                self._listings[folder] = self._tree.list(folder)
            except NotFetched as absent:
                raise Missing([TreeNeed(self, absent.wanted)]) from None
            self._report_growth()
        return self._listings[folder]

    def entry(self, path: str) -> Entry | None:
        """The entry at this very path, or None. No link is followed."""
        parent, _, name = path.rpartition("/")
        if name and (listing := self._listings.get(parent)) is not None:
            return listing.get(name)
        entry: Entry | None = Entry("folder", self.revision_key)
        folder = ""
        for name in filter(None, path.split("/")):
            if entry is None or entry.kind != "folder":
                return None
            entry = self.listing(folder).get(name)
            folder = join(folder, name)
        return entry

    async def fetch(self, backends: Backends, wanted: Collection[Wanted]) -> Unfetched:
        """Add to the batch that has not been sent yet, or begin one, and wait for it."""
        if (batch := self._batch) is None or not batch.is_open:
            self._batch = batch = _Batch(batch.ended if batch else None)
        batch.wanted |= dict.fromkeys(wanted)
        return await self._fetches.run(batch, partial(self._send, backends, batch))

    async def _send(self, backends: Backends, batch: _Batch) -> Unfetched:
        tree = cast(PartialTree, self._tree)
        try:
            if batch.earlier and not batch.earlier.is_set():
                await _wait_briefly_for(batch.earlier)
                await asyncio.sleep(_BUSY_PAUSE_SECONDS)
            batch.is_open = False
            unfetched = await backends.call(self.source, "open", lambda _: tree.fetch(batch.wanted))
            if all(unfetched.get(digest, True) is None for digest, _ in batch.wanted):
                raise SourceInvalid(f"the backend of {self.source} put off all of a fetch")
            return unfetched
        finally:
            batch.is_open = False
            batch.ended.set()
            if self._batch is batch:
                self._batch = None
            self._report_growth()

    def _report_growth(self) -> None:
        if (size := self.size) > self._measured + _OVERHEAD_BYTES // 2:
            self._measured = size
            self._on_growth(self)


class TreeNeed(NamedTuple):
    tree: OpenTree
    wanted: Wanted


async def _wait_briefly_for(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_MAX_QUEUE_SECONDS):
            await event.wait()


class TreeCache:
    def __init__(self, backends: Backends, metrics: Metrics, memory: MemoryBudget) -> None:
        self._backends, self._metrics, self._lock = backends, metrics, memory.lock
        self._trees: MemoryCache[tuple[str, str], OpenTree] = MemoryCache(
            memory, lambda tree: tree.size
        )
        self._fetches: SingleFlight[OpenTree] = SingleFlight()
        self.lfs = LfsCache(backends)

    def cached(self, source: Source, revision: Revision) -> OpenTree | None:
        tree = self._trees.get((source.identity, revision.key))
        self._metrics.looked_up("tree", tree is not None)
        return tree

    async def open(self, source: Source, revision: Revision) -> OpenTree:
        """Fetch the revision, or join the fetch of it that is running."""
        key = source.identity, revision.key

        async def fetch() -> OpenTree:
            tree = await self._backends.call(
                source, "open", lambda backend: backend.open(source, revision)
            )
            self._trees.put(key, opened := OpenTree(source, revision, tree, self._measure))
            return opened

        return await self._fetches.run(key, fetch)

    async def fetch(self, tree: OpenTree, wanted: Collection[Wanted]) -> Unfetched:
        """Fetch more of a partial tree, together with what others need of it."""
        try:
            return await tree.fetch(self._backends, wanted)
        except (RevisionGone, CacheDamaged):
            self._trees.drop((tree.source.identity, tree.revision_key))
            raise

    def drop(self, source: Source, revision: Revision) -> None:
        self._trees.drop((source.identity, revision.key))

    def _measure(self, tree: OpenTree) -> None:
        """Charge a tree that has grown for its new size, unless it has left the cache."""
        key = tree.source.identity, tree.revision_key
        with self._lock:
            if self._trees.get(key) is tree:
                self._trees.put(key, tree)
