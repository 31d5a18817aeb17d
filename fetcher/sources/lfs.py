"""Gives readers the objects of Git LFS, and fetches those that the disk cache lacks.

A reader's thread never waits for the network, so work that reaches a missing object stops, and
starts over once that is fetched. For hundreds of files this would take quadratic time, and two
round trips each. After a few restarts the work is therefore rehearsed: each missing object reads as
empty and is noted, and whatever the work then returns or raises is thrown away. The noted objects
are fetched together. Only a run that missed nothing counts.

Work must therefore keep nothing that it has read beyond its run, unless keyed by that content.
"""

import copy
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar

from fetcher.backend import Backend, Revision, Selector, Source, Tree
from fetcher.cache.singleflight import SingleFlight
from fetcher.errors import FetcherError
from fetcher.settings import Settings
from fetcher.sources.backends import Backends
from fetcher.sources.lfs_files import Pointer

# The files that are read first, such as an ignore file, decide which others are. They are fetched
# one by one, so that a rehearsal does not ask for objects that the real run will pass over.
_EXACT_RUNS = 4
# This is git-lfs's own batch size, which every server accepts.
_BATCH_OBJECTS = 100

Value = TypeVar("Value")

FetchObjects = Callable[[Source, Selector, Sequence[Pointer]], Awaitable[Tree]]
_Key = tuple[str, Pointer]
"""A server's identity, and an object on it."""

_CURRENT: ContextVar["LfsReads"] = ContextVar("lfs_reads")


class ObjectsMissing(BaseException):
    """Work needs objects that are not here. Like `NotOpenYet`, no `except Exception` catches it."""


class LfsCache:
    """Keeps objects on disk, by the server's identity, so no channel gets what another fetched."""

    def __init__(self, backends: Backends) -> None:
        self._backends, self._disk = backends, backends.disk
        self._downloads: SingleFlight[Tree] = SingleFlight()

    def get(self, server: Source, pointer: Pointer) -> bytes | None:
        return self._disk.get("lfs", f"{server.identity} {pointer.name}")

    async def download(self, server: Source, pointers: Sequence[Pointer]) -> Tree:
        """A tree with a file for each pointer's name. Reading one that failed raises its error."""
        names = tuple(pointer.name for pointer in pointers)

        def fetch(backend: Backend) -> Tree:
            tree = backend.open(server, Revision("", " ".join(names), names))
            for name in tree.list(""):
                with suppress(FetcherError):
                    self._disk.put("lfs", f"{server.identity} {name}", tree.read(name))
            return tree

        async def call() -> Tree:
            async with self._backends.call_limit(server):
                return await self._backends.call(server, "open", fetch)

        return await self._downloads.run((server.identity, names), call)


class LfsReads:
    """The objects that one piece of work reads, over all its runs."""

    def __init__(self, cache: LfsCache, settings: Settings) -> None:
        self._cache, self._settings = cache, settings
        # Fetched objects are held here too, since the disk may be full or evict them at once.
        self._fetched: dict[_Key, bytes | FetcherError] = {}
        self._missing: dict[tuple[Source, Selector], list[Pointer]] = {}
        self._read: set[_Key] = set()
        self._read_bytes = self._restarts = 0

    @staticmethod
    def current() -> "LfsReads":
        """That of the work which is running on this thread."""
        return _CURRENT.get()

    def run(self, work: Callable[[], Value]) -> Value:
        """Run the work on this thread. Raises ObjectsMissing if it has to run again."""
        self._missing, self._read, self._read_bytes = {}, set(), 0
        token = _CURRENT.set(self)
        try:
            return work()
        finally:
            _CURRENT.reset(token)
            if self._missing:
                raise ObjectsMissing from None

    def read(self, server: Source, selector: Selector, pointer: Pointer) -> bytes:
        key = server.identity, pointer
        if is_new := key not in self._read:
            size = self._read_bytes + pointer.size
            self._settings.check("max_unpacked_bytes", size, "the size of the LFS files so far")
            self._read.add(key)
            self._read_bytes = size
        found = self._fetched[key] if key in self._fetched else self._cache.get(server, pointer)
        if isinstance(found, FetcherError):
            raise copy.copy(found)
        if found is not None:
            return found
        # An object that was read before is noted again only if the disk has lost it since.
        if is_new or not self._missing:
            self._missing.setdefault((server, selector), []).append(pointer)
        if self._restarts < _EXACT_RUNS:
            raise ObjectsMissing
        return b""

    async def fetch_missing(self, fetch: FetchObjects) -> None:
        """Fetch what the last run missed. A failure is raised when its object is read."""
        self._restarts += 1
        # What only an earlier rehearsal read is let go, so the limit on a run also bounds memory.
        self._fetched = {key: found for key, found in self._fetched.items() if key in self._read}
        for (server, selector), pointers in self._missing.items():
            for start in range(0, len(pointers), _BATCH_OBJECTS):
                await self._fetch(fetch, server, selector, pointers[start : start + _BATCH_OBJECTS])

    async def _fetch(
        self, fetch: FetchObjects, server: Source, selector: Selector, pointers: list[Pointer]
    ) -> None:
        try:
            tree = await fetch(server, selector, pointers)
        except FetcherError as error:
            self._fetched |= {(server.identity, pointer): copy.copy(error) for pointer in pointers}
            return
        for pointer in pointers:
            try:
                self._fetched[server.identity, pointer] = tree.read(pointer.name)
            except FetcherError as error:
                self._fetched[server.identity, pointer] = copy.copy(error)
