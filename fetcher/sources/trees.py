"""The tree cache: keeps revisions open, so that all requests for one revision share one fetch.

Like pins, trees are keyed by the source's identity. A caller with other credentials opens the
revision again, so the cache never hands out files that the source did not give to that caller.
"""

from collections.abc import Mapping

from fetcher.backend import Entry, Revision, Source, Tree
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import SingleFlight
from fetcher.formats.paths import join
from fetcher.metrics import Metrics
from fetcher.sources.backends import Backends
from fetcher.sources.lfs import LfsCache

# Each tree is charged this much for its cached listings. That also bounds the number of trees, and
# so the number of files that they hold open.
_OVERHEAD_BYTES = 512 * 1024


class OpenTree:
    """A backend's tree at one revision. Each folder is listed once, for all requests."""

    def __init__(self, revision: Revision, tree: Tree) -> None:
        self.revision_key = revision.key
        self._tree = tree
        self._listings: dict[str, Mapping[str, Entry]] = {}

    @property
    def size(self) -> int:
        return self._tree.size + _OVERHEAD_BYTES

    def read(self, path: str) -> bytes:
        return self._tree.read(path)

    def listing(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._listings:
            self._listings[folder] = self._tree.list(folder)
        return self._listings[folder]

    def entry(self, path: str) -> Entry | None:
        """The entry at this very path, or None. No link is followed."""
        entry: Entry | None = Entry("folder", self.revision_key)
        folder = ""
        for name in filter(None, path.split("/")):
            if entry is None or entry.kind != "folder":
                return None
            entry = self.listing(folder).get(name)
            folder = join(folder, name)
        return entry


class TreeCache:
    def __init__(self, backends: Backends, metrics: Metrics, max_bytes: float) -> None:
        self._backends, self._metrics = backends, metrics
        self._trees: MemoryCache[tuple[str, str], OpenTree] = MemoryCache(
            max_bytes, lambda tree: tree.size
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
            async with self._backends.call_limit(source):
                tree = await self._backends.call(
                    source, "open", lambda backend: backend.open(source, revision)
                )
            self._trees.put(key, opened := OpenTree(revision, tree))
            return opened

        return await self._fetches.run(key, fetch)

    def drop(self, source: Source, revision: Revision) -> None:
        self._trees.drop((source.identity, revision.key))
