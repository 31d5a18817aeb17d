"""Stores one source's Git objects in a SQLite file, or in memory if the disk cannot be used.

Each source identity (URL, credentials and trust settings) has its own file, so one channel never
reads what another's credentials fetched. Unlike a bare repository, a single file is evicted with
one unlink, and a tree that has it open can go on reading.

There are three tables. `objects` has the compressed objects by id. `whole_trees` lists the trees
whose files and subtrees are all present. `tips` lists the commits that were fetched, which the next
fetch offers to the server as haves. An object that is too large to keep has a row with a note in
place of its content.

The store is only a cache, so it is neither synced nor journalled on disk, and a crash may corrupt
it. Every object is therefore checked against its id when it is read. On any sign of damage the file
is deleted and StoreBroken is raised, and the commit is fetched again.
"""

import sqlite3
import threading
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from channels.git.objects import OBJECT_ID, GitObject, ObjectKind
from fetcher.backend import Source
from fetcher.cache.disk import DiskCache

_BUSY_SECONDS = 10
_IDS_PER_QUERY = 500
_NOTE_BYTES = 100
_PAGE_CACHE_KIB = 256
_SETUP = f"""
PRAGMA journal_mode = MEMORY;
PRAGMA synchronous = OFF;
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -{_PAGE_CACHE_KIB};
PRAGMA cell_size_check = ON;
CREATE TABLE IF NOT EXISTS objects (id TEXT PRIMARY KEY, kind INT, size INT, deflated BLOB);
CREATE TABLE IF NOT EXISTS whole_trees (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS tips (id TEXT, shallow INT, UNIQUE (id, shallow));
"""


class StoreBroken(Exception):
    """The file is damaged, or cannot be read or written."""


class TooLarge(Exception):
    """The object is larger than the limit that was passed to `GitStore.get`."""


class Row(NamedTuple):
    id: str
    kind: int
    size: int
    deflated: bytes

    @classmethod
    def omitted(cls, id: str, kind: ObjectKind, size: int) -> "Row":
        """The row of an object that is not kept, because it has at least `size` bytes."""
        return cls(id, kind.value, size, zlib.compress(_omission(id, size)))


def _omission(id: str, size: int) -> bytes:
    """The note repeats the id and the size, so that a damaged row cannot pass for one."""
    return f"omitted {id} {size}".encode()


class GitStore:
    """One source's objects. Thread-safe, and readable even after its file has been evicted."""

    def __init__(self, disk: DiskCache, path: Path | None, undeletable: set[Path]) -> None:
        self._disk, self._path, self._undeletable = disk, path, undeletable
        self._lock = threading.Lock()
        self._inode: int | None = None
        self.memory = _PAGE_CACHE_KIB * 1024
        """The bytes of memory in use: the page cache, plus the objects if there is no file."""
        with self._discarding_on_error():
            self._db = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False
            )
            weakref.finalize(self, self._db.close)
            self._inode = self._inode_at_path()
            self._db.executescript(_SETUP)

    def is_current(self) -> bool:
        """False once the file has been evicted or discarded."""
        return self._inode is not None and self._inode == self._inode_at_path()

    def discard(self) -> None:
        if self._path and self.is_current():
            _remove(self._path, self._undeletable)
            self.report_use()
        self._inode = None

    def report_use(self) -> None:
        if self._path:
            self._disk.used(self._path)

    def get(self, id: str, limit: int) -> GitObject | None:
        with self._discarding_on_error():
            with self._lock:
                query = "SELECT kind, size, deflated FROM objects WHERE id = ?"
                row = self._db.execute(query, [id]).fetchone()
            if row is None:
                return None
            content = zlib.decompressobj().decompress(row[2], max(limit, _NOTE_BYTES) + 1)
            if row[1] > limit and (len(content) > limit or content == _omission(id, row[1])):
                raise TooLarge
            # If the limit was raised, a note fails the check below, and the object is fetched.
            found = GitObject(ObjectKind(row[0]), content)
            if found.id(len(id)) != id:
                raise ValueError("an object differs from its id")
            return found

    def put(self, rows: Collection[Row]) -> None:
        self._write("INSERT OR IGNORE INTO objects VALUES (?, ?, ?, ?)", rows)
        if self._path is None:
            self.memory += sum(len(row.deflated) + 200 for row in rows)

    def blobs_among(self, ids: Collection[str]) -> set[str]:
        return self._among(f"SELECT id FROM objects WHERE kind = {ObjectKind.blob:d} AND id", ids)

    def complete_trees_among(self, trees: Collection[str]) -> set[str]:
        """Those of `trees` whose files and subtrees are all known to be in the store."""
        return self._among("SELECT id FROM whole_trees WHERE id", trees)

    def mark_complete(self, trees: Iterable[str]) -> None:
        self._write("INSERT OR IGNORE INTO whole_trees VALUES (?)", [(id,) for id in trees])

    def tips(self, count: int, *, shallow: bool) -> list[str]:
        """The latest ids that were fetched: without history if `shallow`, and otherwise with it."""
        query = "SELECT id FROM tips WHERE shallow = ? ORDER BY rowid DESC LIMIT ?"
        with self._discarding_on_error(), self._lock:
            rows = self._db.execute(query, [shallow, count])
            return [id for (id,) in rows if OBJECT_ID.fullmatch(id)]

    def add_tips(self, ids: Iterable[str], *, shallow: bool) -> None:
        self._write("REPLACE INTO tips VALUES (?, ?)", [(id, shallow) for id in ids])

    def _among(self, query: str, ids: Collection[str]) -> set[str]:
        found: set[str] = set()
        listed = list(ids)
        for start in range(0, len(listed), _IDS_PER_QUERY):
            some = listed[start : start + _IDS_PER_QUERY]
            with self._discarding_on_error(), self._lock:
                rows = self._db.execute(f"{query} IN ({','.join('?' * len(some))})", some)
                found.update(id for (id,) in rows)
        return found

    def _write(self, statement: str, rows: Collection[tuple[object, ...]]) -> None:
        if rows:
            with self._discarding_on_error(), self._lock, self._db:
                self._db.executemany(statement, rows)
            self.report_use()

    def _inode_at_path(self) -> int | None:
        try:
            return self._path.stat().st_ino if self._path else None
        except OSError:
            return None

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        # A damaged row may contain a value of any type, and a damaged page may claim any size.
        except (sqlite3.Error, zlib.error, ValueError, TypeError, MemoryError) as error:
            self.discard()
            raise StoreBroken from error


class GitStores:
    """Gives all trees of a source the same store. A store closes when nothing refers to it."""

    def __init__(self, disk: DiskCache) -> None:
        self._disk = disk
        self._lock = threading.Lock()
        self._open = weakref.WeakValueDictionary[tuple[str, str], GitStore]()
        self._undeletable: set[Path] = set()

    def on_disk(self, source: Source, kind: str) -> GitStore:
        """`kind` tells a source's stores apart, and begins the file's name."""
        with self._lock:
            store = self._open.get((kind, source.identity))
        if store is None or not store.is_current():
            path = self._disk.path(kind, source.identity)
            if path in self._undeletable and not _remove(path, self._undeletable):
                raise StoreBroken
            store = GitStore(self._disk, path, self._undeletable)
            with self._lock:
                self._open[kind, source.identity] = store
        store.report_use()
        return store

    def in_memory(self) -> GitStore:
        return GitStore(self._disk, None, self._undeletable)


def _remove(path: Path, undeletable: set[Path]) -> bool:
    """Delete a store's file. If a read-only disk prevents that, mark it as not to be opened."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        undeletable.add(path)
        return False
    undeletable.discard(path)
    return True
