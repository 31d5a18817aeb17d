"""Reads Git's index, which lists the tracked files.

Only the names are parsed at first, and an entry when its folder is listed. dulwich's reader builds
objects for all entries, which takes over a second for 100,000 files. It also misreads long names in
version 4, and takes a split index for a whole one, so that tracked files would seem untracked.
"""

import hashlib
import os
import struct
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from dulwich import index as layout

from channels.git.local.repository import Repository
from channels.git.objects import GitObject, ObjectKind, entry_of
from fetcher.backend import Entry
from fetcher.errors import SourceInvalid

_STAT = struct.Struct(">10L")
_LOW_BITS = (1 << 32) - 1
_SECOND = 10**9

Stamp = tuple[int, int, int, int]
"""A file's times of change and modification, its inode and its size."""


class Tracked(NamedTuple):
    """What the index has for one name in a folder."""

    entry: Entry
    """A folder has a digest only if a sparse index has it in place of its files."""
    stamp: Stamp | None = None
    """While the file still has this, Git takes it to be unchanged and does not read it."""
    is_assumed: bool = False
    """It is marked assume-unchanged."""
    is_skipped: bool = False
    """It is marked skip-worktree."""
    is_unmerged: bool = False


def stamp_of(status: os.stat_result) -> Stamp:
    inode, size = status.st_ino & _LOW_BITS, status.st_size & _LOW_BITS
    return status.st_ctime_ns, status.st_mtime_ns, inode, size


class Index:
    def __init__(self, repository: Repository | None) -> None:
        self._names: list[bytes] = []
        self._offsets: list[int] = []
        if repository is None or not (path := repository.git_dir / "index").exists():
            return
        self._id_bytes = repository.id_length // 2
        self._empty_blob = GitObject(ObjectKind.blob, b"").id(repository.id_length)
        with path.open("rb") as file:
            self._data, self._written = file.read(), os.fstat(file.fileno()).st_mtime_ns
        try:
            needed = set(self._extensions(self._read_names()))
        except (ValueError, IndexError, struct.error):
            raise SourceInvalid(f"{path} is damaged, or in an unknown format") from None
        if needed - {b"sdir"}:
            hint = "; run git update-index --no-split-index" if b"link" in needed else ""
            raise SourceInvalid(f"{path} has an extension that cannot be read{hint}")

    def children(self, folder: bytes) -> dict[bytes, Tracked]:
        """The tracked names in a folder, whose path is empty or ends in a slash."""
        found, names = {}, self._names
        at = bisect_left(names, folder)
        while at < len(names) and names[at].startswith(folder):
            name, slash, rest = names[at][len(folder) :].partition(b"/")
            found[name] = Tracked(Entry("folder", "")) if rest else self._entry(self._offsets[at])
            # A zero is the character after a slash, so this passes over all of a subfolder.
            at = bisect_left(names, folder + name + b"0", at) if slash else at + 1
        return found

    def _read_names(self) -> int:
        """Note each entry's name and offset, and return the offset of the extensions."""
        data, flags_at = self._data, _STAT.size + self._id_bytes
        signature, version, count = struct.unpack_from(">4sLL", data)
        body, checksum = memoryview(data)[: -self._id_bytes], data[-self._id_bytes :]
        hash = hashlib.sha1 if self._id_bytes == 20 else hashlib.sha256
        # With index.skipHash, the checksum is all zeros.
        is_intact = not any(checksum) or hash(body).digest() == checksum
        if signature != b"DIRC" or version not in (2, 3, 4) or not is_intact:
            raise ValueError
        at, name, is_extended = 12, b"", layout.FLAG_EXTENDED >> 8
        for _ in range(count):
            self._offsets.append(at)
            start = at + flags_at + (4 if data[at + flags_at] & is_extended else 2)
            if version == 4:
                # A name is the one before it, less some bytes at its end, plus a suffix.
                dropped = data[start] & 127
                while data[start] & 128:
                    start += 1
                    dropped = (dropped + 1) << 7 | data[start] & 127
                end = data.index(0, start + 1)
                name, at = name[: len(name) - dropped] + data[start + 1 : end], end + 1
            else:
                end = data.index(0, start)
                name, at = data[start:end], at + ((end - at + 8) & ~7)
            self._names.append(name)
        return at

    def _extensions(self, at: int) -> Iterator[bytes]:
        """Those that a reader must understand, which are the ones not in upper case."""
        while at < len(self._data) - self._id_bytes:
            name, size = struct.unpack_from(">4sL", self._data, at)
            if not name[:1].isupper():
                yield name
            at += 8 + size

    def _entry(self, at: int) -> Tracked:
        *times, _, inode, mode, _, _, size = _STAT.unpack_from(self._data, at)
        raw_id, flags, more = struct.unpack_from(f">{self._id_bytes}sHH", self._data, at + 40)
        more, id = more if flags & layout.FLAG_EXTENDED else 0, raw_id.hex()
        changed, modified = times[0] * _SECOND + times[1], times[2] * _SECOND + times[3]
        # A file may have changed again in the instant in which the index was written. When Git
        # finds such an entry later, it sets the size to zero.
        is_racy = modified >= self._written or (size == 0 and id != self._empty_blob)
        has_stamp = not is_racy and not more & layout.EXTENDED_FLAG_INTEND_TO_ADD
        return Tracked(
            entry_of(mode, id),
            (changed, modified, inode, size) if has_stamp else None,
            is_assumed=bool(flags & layout.FLAG_VALID),
            is_skipped=bool(more & layout.EXTENDED_FLAG_SKIP_WORKTREE),
            is_unmerged=bool(flags & layout.FLAG_STAGEMASK),
        )
