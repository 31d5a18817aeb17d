"""The SQLite file that holds one repository's Git objects, for all credentials (see store.py).

Unlike a bare repository, a single file is evicted with one unlink, and a tree that has it open can
go on using it. It is only a cache, so it is neither synced nor journalled on disk, and a crash may
corrupt it. On any sign of damage the file is deleted and StoreBroken is raised.

When the disk is full or read-only, the file stays, and what is new goes into tables of the same
shape in memory. Nothing has to be downloaded again, and the next commit still costs only what it
changes. Each set of tables is a "layer", which statements name as `{db}`. A row in memory may refer
to an object of either layer, so a statement that joins the objects names their layer as `{any}`.
"""

import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fetcher.cache.disk import DiskCache
from fetcher.log import logger

FORMAT = 2

_BUSY_SECONDS = 10
_PAGE_CACHE_KIB = 256
# After this long in memory, the next commit tries the disk again.
_RETRY_DISK_SECONDS = 600
_FILE, _MEMORY = "main", "temp"
_NOT_WRITABLE = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)
_OPTIONS = f"""
PRAGMA journal_mode = MEMORY;
PRAGMA synchronous = OFF;
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -{_PAGE_CACHE_KIB};
PRAGMA cell_size_check = ON;
"""
_TABLES = """
CREATE TABLE IF NOT EXISTS {db}.objects
    (number INTEGER PRIMARY KEY, id TEXT UNIQUE, kind INT, size INT, deflated BLOB);
CREATE TABLE IF NOT EXISTS {db}.held
    (holder INT, number INT, PRIMARY KEY (holder, number)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {db}.omitted
    (holder INT, id TEXT, kind INT, size INT, PRIMARY KEY (holder, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {db}.whole_trees
    (holder INT, id TEXT, PRIMARY KEY (holder, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {db}.tips (holder INT, id TEXT, extent INT, UNIQUE (id, holder, extent));
CREATE INDEX IF NOT EXISTS {db}.tips_by_extent ON tips (extent, holder);
"""
# This row makes the numbers of the objects in memory begin above those on disk.
_OWN_NUMBERS = f"INSERT OR IGNORE INTO {_MEMORY}.objects (number) VALUES ({2**62});"

Change = tuple[str, Sequence[Sequence[object]]]
"""A statement, and the rows of values to run it with."""


class StoreBroken(Exception):
    """The file is damaged, or cannot be read."""


class Database:
    """Thread-safe, and usable even after its file has been evicted. With no path, it has none."""

    def __init__(
        self, disk: DiskCache, path: Path | None, remove: Callable[[Path], object], shown: str
    ) -> None:
        """`shown` names the repository in the log."""
        self._disk, self._path, self._remove, self._shown = disk, path, remove, shown
        self._lock = threading.Lock()
        self._layers = [_FILE]
        """The one that is written comes first."""
        self._inode: int | None = None
        self._retire_at = float("inf")
        self.memory = _PAGE_CACHE_KIB * 1024
        """The bytes of memory in use: the page cache, plus the tables that are not on disk."""
        with self.discarding_on_error():
            try:
                self._connect(path)
            except sqlite3.OperationalError as error:
                self._report_unwritable(error)
                self._path = None
                self._connect(None)
            if self._path is None:
                self._spill()

    def is_current(self) -> bool:
        """False once the file has been evicted or discarded, or the disk deserves another try."""
        return time.monotonic() < self._retire_at and self._inode == self._inode_at_path()

    def discard(self) -> None:
        if self._path and self._inode is not None and self._inode == self._inode_at_path():
            self._remove(self._path)
            self.report_use()
        self._retire_at = 0

    def report_use(self) -> None:
        if self._path:
            self._disk.used(self._path)

    def select(self, query: str, values: Sequence[object]) -> list[Any]:
        """The rows of all layers, those of the newest first."""
        with self.discarding_on_error(), self._lock:
            rows: list[Any] = []
            for layer in self._layers:
                for text in self._versions(query, layer):
                    rows += self._db.execute(text, values)
            return rows

    def write(self, *changes: Change) -> None:
        """Make the changes in one transaction."""
        if not any(rows for _, rows in changes):
            return
        with self.discarding_on_error(), self._lock:
            try:
                self._apply(changes, self._layers[0])
            except sqlite3.OperationalError as error:
                self._report_unwritable(error)
                self._spill()
                self._apply(changes, _MEMORY)
        self.report_use()

    def erase(self, *changes: Change) -> None:
        """Delete rows from every layer. A file that does not allow even this is discarded."""
        with self.discarding_on_error(), self._lock:
            for layer in self._layers:
                self._apply(changes, layer)

    @contextmanager
    def discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        # A damaged row may contain a value of any type, and a damaged page may claim any size.
        except (sqlite3.Error, zlib.error, ValueError, TypeError, MemoryError) as error:
            self.discard()
            raise StoreBroken from error

    def _connect(self, path: Path | None) -> None:
        self._db = sqlite3.connect(
            path or ":memory:", timeout=_BUSY_SECONDS, check_same_thread=False
        )
        weakref.finalize(self, self._db.close)
        self._inode = self._inode_at_path()
        self._db.executescript(_OPTIONS + _TABLES.format(db=_FILE))

    def _versions(self, statement: str, layer: str) -> list[str]:
        """The statement for this layer, once for each layer of objects that it may refer to."""
        reach = self._layers[self._layers.index(layer) :] if "{any}" in statement else [layer]
        return [statement.format(db=layer, any=objects) for objects in reach]

    def _apply(self, changes: Sequence[Change], layer: str) -> None:
        with self._db:
            for statement, rows in changes:
                for text in self._versions(statement, layer):
                    self._db.executemany(text, rows)
        if layer == _MEMORY:
            [(pages,)] = self._db.execute(f"PRAGMA {layer}.page_count")
            [(page_size,)] = self._db.execute(f"PRAGMA {layer}.page_size")
            self.memory = _PAGE_CACHE_KIB * 1024 + pages * page_size

    def _spill(self) -> None:
        self._db.executescript(_TABLES.format(db=_MEMORY) + _OWN_NUMBERS)
        self._layers = [_MEMORY, _FILE]
        self._retire_at = min(self._retire_at, time.monotonic() + _RETRY_DISK_SECONDS)

    def _report_unwritable(self, error: sqlite3.OperationalError) -> None:
        """Log that the disk takes no more. Any other error is raised again."""
        if error.sqlite_errorcode & 0xFF not in _NOT_WRITABLE:
            raise error
        logger().warning(
            "the disk cache is full or read-only, so new Git objects are kept in memory",
            source=self._shown,
            cause=error.sqlite_errorname,
        )

    def _inode_at_path(self) -> int | None:
        try:
            return self._path.stat().st_ino if self._path else None
        except OSError:
            return None
