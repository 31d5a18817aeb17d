"""Handles the objects of a pack that are too large for memory, a piece at a time.

No result can use such an object, so the store keeps only its id. It must still be hashed to learn
that id, and a later delta in the same pack may be based on it. Its content therefore goes to a
temporary file, which lasts as long as the pack is being read.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from channels.git.objects import ObjectKind, new_hash
from channels.git.stream import Malformed, Stream
from fetcher.errors import LimitExceeded
from fetcher.settings import Settings

_DAMAGED = "a pack with a damaged delta"
_LONGEST_SIZE_BITS = 70


class Base(NamedTuple):
    """An object that a delta copies from. `read` takes a position and a length."""

    kind: ObjectKind
    size: int
    read: Callable[[int, int], bytes]


class Spool:
    """The large objects of one pack. A full or read-only disk fails only a delta based on one."""

    def __init__(self, id_length: int, settings: Settings) -> None:
        self._id_length, self._settings = id_length, settings
        self._file: IO[bytes] | None = None
        self._size, self._failed = 0, False
        self.objects: dict[str, Base] = {}

    def add(self, kind: ObjectKind, size: int, pieces: Iterable[bytes]) -> str:
        """Take in an object, and return its id."""
        start, digest = self._size, new_hash(kind, size, self._id_length)
        for piece in pieces:
            digest.update(piece)
            self._write(piece)
        id = digest.hexdigest()
        self.objects[id] = Base(kind, size, lambda at, count: self._read(start + at, count))
        return id

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _write(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._failed:
            return
        try:
            # The cache's folder is used, since the temporary folder is often in memory.
            folder = self._settings.cache_dir
            self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._file.write(piece)
        except OSError:
            self._failed = True

    def _read(self, at: int, count: int) -> bytes:
        if self._file and not self._failed:
            with suppress(OSError):
                self._file.flush()
                return os.pread(self._file.fileno(), count, at)
        raise LimitExceeded(
            "a delta in the Git pack is based on an object that is over the limit "
            f"{self._settings.named('max_git_object_bytes')}, and the disk has no room for that"
        )


def apply_in_pieces(base: Base, delta: Stream) -> tuple[int, Iterator[bytes]]:
    """Return the size of a delta's result, and its pieces. Each piece is under 16 MiB."""
    if _size(delta) != base.size:
        raise Malformed(_DAMAGED)
    size = _size(delta)
    return size, _pieces(base, delta, size)


def _pieces(base: Base, delta: Stream, missing: int) -> Iterator[bytes]:
    while not delta.at_end():
        command = _take(delta, 1)[0]
        if command & 128:
            # The low bits say which bytes of the position and of the length are present.
            fields = b"".join(_take(delta, 1) if command >> bit & 1 else b"\0" for bit in range(7))
            at = int.from_bytes(fields[:4], "little")
            count = int.from_bytes(fields[4:], "little") or 1 << 16
            piece = base.read(at, count) if at + count <= base.size else b""
        else:
            piece = _take(delta, command)
        missing -= len(piece)
        if not piece or missing < 0:
            raise Malformed(_DAMAGED)
        yield piece
    if missing:
        raise Malformed(_DAMAGED)


def _size(delta: Stream) -> int:
    size = 0
    for shift in range(0, _LONGEST_SIZE_BITS, 7):
        byte = _take(delta, 1)[0]
        size |= (byte & 127) << shift
        if byte < 128:
            return size
    raise Malformed(_DAMAGED)


def _take(delta: Stream, count: int) -> bytes:
    """Like `Stream.exactly`, but a delta that ends early is damaged, and not a lost connection."""
    content = b""
    while len(content) < count:
        if delta.at_end():
            raise Malformed(_DAMAGED)
        content += delta.take(count - len(content))
    return content
