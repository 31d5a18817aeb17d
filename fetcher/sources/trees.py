"""Open revisions, per source, credentials and trust settings."""

from fetcher.backend import Revision, Source
from fetcher.cache.memory import MemoryCache
from fetcher.cache.singleflight import Flights
from fetcher.sources.backends import Fetcher
from fetcher.sources.reader import Snapshot

# Stands for its listings, and bounds the number of files that trees hold open.
_OVERHEAD_BYTES = 512 * 1024


class Snapshots:
    def __init__(self, fetcher: Fetcher, max_bytes: float) -> None:
        self._fetcher = fetcher
        self._open: MemoryCache[tuple[str, str], Snapshot] = MemoryCache(
            max_bytes, lambda snapshot: snapshot.tree.size + _OVERHEAD_BYTES
        )
        self._opening: Flights[Snapshot] = Flights()

    def cached(self, source: Source, revision: Revision) -> Snapshot | None:
        return self._open.get((source.identity, revision.key))

    async def open(self, source: Source, revision: Revision) -> Snapshot:
        key = source.identity, revision.key

        async def fetch() -> Snapshot:
            async with self._fetcher.lane(source):
                tree = await self._fetcher.call(
                    source, "open", lambda backend: backend.open(source, revision)
                )
            self._open.put(key, snapshot := Snapshot(revision, tree))
            return snapshot

        return await self._opening.run(key, fetch)

    def drop(self, source: Source, revision: Revision) -> None:
        self._open.drop((source.identity, revision.key))
