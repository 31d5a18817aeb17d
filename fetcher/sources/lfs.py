"""Gives readers the objects of Git LFS, and fetches those that the disk cache lacks.

Work that reaches an object that is not here raises `Missing` (missing.py). The objects that one run
has missed are fetched together, and the work starts over.
"""

import copy
from collections import ChainMap
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, TypeVar

from fetcher.backend import Backend, Revision, Selector, Source
from fetcher.cache.singleflight import SingleFlight, attend, detach, join
from fetcher.errors import FetcherError
from fetcher.settings import Settings
from fetcher.sources.backends import Backends
from fetcher.sources.lfs_files import Pointer
from fetcher.sources.missing import Missing

# This is git-lfs's own batch size, which every server accepts.
_BATCH_OBJECTS = 100

Value = TypeVar("Value")

Objects = dict[Pointer, bytes | FetcherError]
"""Each object's content, or why it could not be had."""
FetchObjects = Callable[[Source, Selector, Sequence[Pointer]], Awaitable[Objects]]
_Key = tuple[str, Pointer]
"""A server's identity, and an object on it."""

_CURRENT: ContextVar["LfsReads"] = ContextVar("lfs_reads")


class LfsNeed(NamedTuple):
    server: Source
    selector: Selector
    pointer: Pointer


class LfsCache:
    """Keeps objects on disk, by the server's identity, so no channel gets what another fetched."""

    def __init__(self, backends: Backends) -> None:
        self._backends, self._disk = backends, backends.disk
        self._downloads: SingleFlight[Objects] = SingleFlight()

    def get(self, server: Source, pointer: Pointer) -> bytes | None:
        return self._disk.get("lfs", f"{server.identity} {pointer.name}")

    async def download(self, server: Source, pointers: Sequence[Pointer]) -> Objects:
        """Fetch these objects in one batch, except those that another batch is bringing."""
        running = self._downloads.running
        if new := [pointer for pointer in pointers if not running((server.identity, pointer))]:
            task = detach(self._backends.call(server, "open", partial(self._fetch, server, new)))
            for pointer in new:
                self._downloads.register((server.identity, pointer), task)
        tasks = {it for pointer in pointers if (it := running((server.identity, pointer)))}
        await attend(tasks)
        objects = ChainMap(*[await join(task) for task in tasks])
        return {pointer: objects[pointer] for pointer in pointers}

    def _fetch(self, server: Source, pointers: list[Pointer], backend: Backend) -> Objects:
        # Another batch may have stored an object since the reader missed it.
        stored = {pointer: self.get(server, pointer) for pointer in pointers}
        objects: Objects = {pointer: held for pointer, held in stored.items() if held is not None}
        if absent := [pointer for pointer in pointers if pointer not in objects]:
            names = tuple(pointer.name for pointer in absent)
            tree = backend.open(server, Revision("", " ".join(names), names))
            for pointer in absent:
                try:
                    objects[pointer] = content = tree.read(pointer.name)
                    self._disk.put("lfs", f"{server.identity} {pointer.name}", content)
                except FetcherError as error:
                    objects[pointer] = copy.copy(error)
        return objects


class LfsReads:
    """The objects that one piece of work reads, over all its runs."""

    def __init__(self, cache: LfsCache, settings: Settings) -> None:
        self._cache, self._settings = cache, settings
        # Fetched objects are held here too, since the disk may be full or evict them at once.
        self._fetched: dict[_Key, bytes | FetcherError] = {}
        self._read: set[_Key] = set()
        self._read_bytes = 0

    @staticmethod
    def current() -> "LfsReads":
        """That of the work which is running on this thread."""
        return _CURRENT.get()

    def run(self, work: Callable[[], Value]) -> Value:
        self._read, self._read_bytes = set(), 0
        token = _CURRENT.set(self)
        try:
            return work()
        finally:
            _CURRENT.reset(token)

    def read(self, server: Source, selector: Selector, pointer: Pointer) -> bytes:
        key = server.identity, pointer
        if key not in self._read:
            size = self._read_bytes + pointer.size
            self._settings.check("max_unpacked_bytes", size, "the size of the LFS files so far")
            self._read.add(key)
            self._read_bytes = size
        found = self._fetched[key] if key in self._fetched else self._cache.get(server, pointer)
        if isinstance(found, FetcherError):
            raise copy.copy(found)
        if found is None:
            raise Missing([LfsNeed(server, selector, pointer)])
        return found

    async def fetch(self, needs: Sequence[LfsNeed], fetch: FetchObjects) -> None:
        """Fetch what the last run missed. A failure is raised when its object is read."""
        # What only an earlier run read is let go, so the limit on a run also bounds memory.
        self._fetched = {key: found for key, found in self._fetched.items() if key in self._read}
        missing: dict[tuple[Source, Selector], list[Pointer]] = {}
        for server, selector, pointer in needs:
            missing.setdefault((server, selector), []).append(pointer)
        for (server, selector), pointers in missing.items():
            for start in range(0, len(pointers), _BATCH_OBJECTS):
                await self._fetch(fetch, server, selector, pointers[start : start + _BATCH_OBJECTS])

    async def _fetch(
        self, fetch: FetchObjects, server: Source, selector: Selector, pointers: list[Pointer]
    ) -> None:
        try:
            objects = await fetch(server, selector, pointers)
        except FetcherError as error:
            objects = dict.fromkeys(pointers, copy.copy(error))
        self._fetched |= {(server.identity, pointer): found for pointer, found in objects.items()}
