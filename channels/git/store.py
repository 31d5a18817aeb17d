"""Stores a repository's Git objects once, and shows each login only those that it holds.

All logins at one URL with equal trust settings share a file (database.py). But a server may show
them different refs, so having an object in the file gives nobody the right to it. A `GitStore` is
the view of one "holder", which is one source identity. It has the objects that the server sent to
that holder, and those that the holder took over from another (reuse.py). Every question that it
answers, also about the bases of deltas, complete trees and haves, is about that holder alone.

| Table | Has |
|---|---|
| `objects` | The compressed objects by id |
| `held` | Which holder has which of them |
| `omitted` | For each holder, the objects that are too large to keep, with their least size |
| `whole_trees` | For each holder, the trees whose files and subtrees are all present |
| `tips` | For each holder, the commits that were fetched, which later fetches offer as haves |

A crash may corrupt the file, so every object is checked against its id when it is read.
"""

import hashlib
import threading
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from channels.git.database import FORMAT, Database
from channels.git.objects import OBJECT_ID, GitObject, ObjectKind
from fetcher.backend import Source
from fetcher.cache.disk import DiskCache
from fetcher.formats.objects import json_digest
from fetcher.formats.urls import split

_IDS_PER_QUERY = 500
# CROSS JOIN makes SQLite begin with the ids, and not with all that a holder has.
_HELD = "{any}.objects CROSS JOIN {db}.held USING (number) WHERE holder = ?"
_OMITTED = "{db}.omitted WHERE holder = ?"
_HOLD = "INSERT OR IGNORE INTO {db}.held SELECT ?, number FROM {any}.objects WHERE id = ?"
# The update mends a damaged row.
_KEEP = """INSERT INTO {db}.objects (id, kind, size, deflated) VALUES (?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET kind = excluded.kind WHERE kind IS NOT excluded.kind"""


class TooLarge(Exception):
    """The object is larger than the limit that was passed to `GitStore.get`."""


class Extent(IntEnum):
    """How much of a commit has been fetched."""

    history = 0
    """The commit with its history."""
    files = 1
    """The commit with all its files."""
    part = 2
    """The commit, and any number of its files."""
    little = 3
    """Marks a `part` that was too large to be fetched at once."""


class Row(NamedTuple):
    id: str
    kind: int
    size: int
    deflated: bytes

    @classmethod
    def omitted(cls, id: str, kind: ObjectKind, size: int) -> "Row":
        """The row of an object that is not kept, because it has at least `size` bytes."""
        return cls(id, kind.value, size, b"")


class GitStore:
    """One holder's objects. Thread-safe, and usable even after its file has been evicted."""

    def __init__(self, database: Database, holder: int) -> None:
        self._db, self._holder = database, holder

    @property
    def memory(self) -> int:
        return self._db.memory

    def discard(self) -> None:
        """Delete the file, for all holders. Only damage is a reason to."""
        self._db.discard()

    def get(self, id: str, limit: int) -> GitObject | None:
        query = f"SELECT kind, size, deflated FROM {_HELD} AND id = ?"
        rows = self._db.select(query, [self._holder, id])
        with self._db.discarding_on_error():
            if not rows:
                if self._omitted_among([id], limit):
                    raise TooLarge
                return None
            kind, size, deflated = rows[0]
            content = zlib.decompressobj().decompress(deflated, limit + 1)
            if size > limit and len(content) > limit:
                raise TooLarge
            found = GitObject(ObjectKind(kind), content)
            if found.id(len(id)) != id:
                raise ValueError("an object differs from its id")
            return found

    def put(self, rows: Collection[Row]) -> None:
        kept = [row for row in rows if row.deflated]
        notes = [(self._holder, *row[:3]) for row in rows if not row.deflated]
        self._db.write(
            (_KEEP, kept),
            (_HOLD, [(self._holder, row.id) for row in kept]),
            ("REPLACE INTO {db}.omitted VALUES (?, ?, ?, ?)", notes),
        )

    def held_among(self, ids: Collection[str]) -> set[str]:
        """Those of `ids` whose content is here."""
        return {id for (id,) in self._among(f"SELECT id FROM {_HELD}", ids)}

    def lacking_among(self, ids: Collection[str], limit: int) -> set[str]:
        """Those of `ids` for which `get` with this limit would return None."""
        absent = set(ids) - self.held_among(ids)
        return absent - self._omitted_among(absent, limit)

    def blobs_among(self, ids: Collection[str], limit: int = 0) -> set[str]:
        """Those of `ids` that are files, and are here or known to be over the limit."""
        is_blob = f"AND kind = {ObjectKind.blob:d}"
        held = {id for (id,) in self._among(f"SELECT id FROM {_HELD} {is_blob}", ids)}
        query = f"SELECT id FROM {_OMITTED} {is_blob} AND size > {limit:d}"
        return held | {id for (id,) in self._among(query, set(ids) - held)}

    def complete_trees_among(self, trees: Collection[str]) -> set[str]:
        """Those of `trees` whose files and subtrees are all known to be in the store."""
        query = "SELECT id FROM {db}.whole_trees WHERE holder = ?"
        return {id for (id,) in self._among(query, trees)}

    def mark_complete(self, trees: Iterable[str]) -> None:
        rows = [(self._holder, id) for id in trees]
        self._db.write(("INSERT OR IGNORE INTO {db}.whole_trees VALUES (?, ?)", rows))

    def tips(self, count: int, extent: Extent) -> list[str]:
        """The latest ids that were fetched to this extent."""
        query = (
            "SELECT id FROM {db}.tips WHERE holder = ? AND extent = ? ORDER BY rowid DESC LIMIT ?"
        )
        rows = self._db.select(query, [self._holder, extent, count])
        with self._db.discarding_on_error():
            return list(dict.fromkeys(id for (id,) in rows if OBJECT_ID.fullmatch(id)))[:count]

    def has_tip(self, id: str, extent: Extent) -> bool:
        query = "SELECT 1 FROM {db}.tips WHERE id = ? AND holder = ? AND extent = ?"
        return bool(self._db.select(query, [id, self._holder, extent]))

    def add_tips(self, ids: Iterable[str], extent: Extent) -> None:
        rows = [(self._holder, id, extent) for id in ids]
        self._db.write(("REPLACE INTO {db}.tips VALUES (?, ?, ?)", rows))

    def forget_claims(self) -> None:
        """Stop believing that any commit or tree is complete. The objects stay."""
        self._db.erase(
            ("DELETE FROM {db}.tips WHERE holder = ?", [[self._holder]]),
            ("DELETE FROM {db}.whole_trees WHERE holder = ?", [[self._holder]]),
        )

    def forget_commit(self, id: str) -> None:
        """Stop holding a commit. Its trees and files stay."""
        release = """DELETE FROM {db}.held
        WHERE holder = ? AND number = (SELECT number FROM {any}.objects WHERE id = ?)"""
        self._db.erase(
            (release, [(self._holder, id)]),
            ("DELETE FROM {db}.tips WHERE holder = ? AND id = ?", [(self._holder, id)]),
        )

    def is_known_as_large(self) -> bool:
        """Whether any holder has found the repository too large to be fetched at once."""
        query = "SELECT 1 FROM {db}.tips WHERE extent = ? LIMIT 1"
        return bool(self._db.select(query, [Extent.little]))

    def others_with(self, tip: str, count: int) -> list["GitStore"]:
        """The stores of the other holders who fetched this very commit, the latest first."""
        query = """SELECT holder FROM {db}.tips WHERE id = ? AND holder != ?
        GROUP BY holder ORDER BY max(rowid) DESC LIMIT ?"""
        rows = self._db.select(query, [tip, self._holder, count])
        return [GitStore(self._db, holder) for (holder,) in rows]

    def take_over(self, donor: "GitStore", ids: Collection[str], kind: ObjectKind) -> set[str]:
        """Hold those of `ids` that the donor holds and that are of this kind. Return them.

        reuse.py says who may.
        """
        of_kind = f"AND kind = {kind:d}"
        held = {id for (id,) in donor._among(f"SELECT id FROM {_HELD} {of_kind}", ids)}
        notes = donor._among(f"SELECT id, kind, size FROM {_OMITTED} {of_kind}", set(ids) - held)
        self._db.write(
            (_HOLD, [(self._holder, id) for id in held]),
            (
                "INSERT OR IGNORE INTO {db}.omitted VALUES (?, ?, ?, ?)",
                [(self._holder, *note) for note in notes],
            ),
        )
        return held

    def _omitted_among(self, ids: Collection[str], limit: int) -> set[str]:
        """If the limit has been raised above an object's size, it counts as absent."""
        query = f"SELECT id FROM {_OMITTED} AND size > {limit:d}"
        return {id for (id,) in self._among(query, ids)}

    def _among(self, query: str, ids: Collection[str]) -> Iterator[Any]:
        listed = list(ids)
        for start in range(0, len(listed), _IDS_PER_QUERY):
            some = listed[start : start + _IDS_PER_QUERY]
            marks = ",".join("?" * len(some))
            yield from self._db.select(f"{query} AND id IN ({marks})", [self._holder, *some])


class GitStores:
    """Opens each repository's file once. It closes when nothing refers to it."""

    def __init__(self, disk: DiskCache) -> None:
        self._disk = disk
        self._lock = threading.Lock()
        self._open = weakref.WeakValueDictionary[Path, Database]()
        self._undeletable: set[Path] = set()

    def on_disk(self, source: Source, kind: str) -> GitStore:
        """`kind` tells a repository's files apart, and begins the file's name."""
        path = self._disk.path(kind, _repository_of(source))
        with self._lock:
            database = self._open.get(path)
        if database is None or not database.is_current():
            is_usable = path not in self._undeletable or self._remove(path)
            database = Database(self._disk, path if is_usable else None, self._remove, str(source))
            with self._lock:
                self._open[path] = database
        database.report_use()
        # The identity must not be stored, but the disk cache's names are salted hashes.
        salted = self._disk.path("holder", source.identity).name
        return GitStore(database, int.from_bytes(hashlib.sha256(salted.encode()).digest()[:8]) >> 1)

    def in_memory(self) -> GitStore:
        return GitStore(Database(self._disk, None, self._remove, ""), 0)

    def _remove(self, path: Path) -> bool:
        """Delete a file. If a read-only disk prevents that, mark it as not to be opened."""
        try:
            path.unlink(missing_ok=True)
        except OSError:
            self._undeletable.add(path)
            return False
        self._undeletable.discard(path)
        return True


def _repository_of(source: Source) -> str:
    """What the sources that share a file have in common: all but the login.

    An SSH user stays, since each user of a host may run a server of their own there. So does a
    query, which may select the repository.
    """
    url = source.url
    if (parts := split(url)).scheme in ("http", "https"):
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return json_digest([FORMAT, url, dict(source.config), source.insecure])
