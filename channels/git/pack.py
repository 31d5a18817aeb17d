"""Reads a Git pack into a store while it is being downloaded.

A pack is a series of zlib-compressed objects. Some are deltas, which describe an object as changes
to a base. The base is an object of the same pack or, in a thin pack, one that the store already
has. A delta whose base has not arrived yet waits in memory. Recent objects are cached, since they
are the likely bases, and rows go to the store in batches.

The server is not trusted. Each object's id is computed from its bytes, and its declared size is
checked against the limits before anything is inflated or any delta is applied. dulwich's pack
reader has no such check, so only its `apply_delta` is used. An object that is over the limit of
one object passes through in pieces (large.py), and only its id is stored.
"""

import math
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cachetools import LRUCache
from dulwich.errors import ApplyDeltaError
from dulwich.pack import OFS_DELTA, REF_DELTA, apply_delta

from channels.git.large import Base, Spool, apply_in_pieces
from channels.git.objects import GitObject, ObjectKind
from channels.git.store import GitStore, Row, TooLarge
from channels.git.stream import Malformed, Stream
from channels.transport import Deadline
from fetcher.errors import LimitExceeded
from fetcher.settings import MIB, Settings

_BATCH_BYTES = 4 * MIB
_RECENT_BYTES = 8 * MIB
# Roughly the bytes of memory that an object needs besides its content.
_OVERHEAD = 256
# This many compressed bytes inflate to 8 MiB at most.
_PIECE_BYTES = 8192
_MAX_NUMBER_BYTES = 10
# Compressing a smaller object takes longer than all else that is done with it.
_WORTH_COMPRESSING = 4096
_DELTA_SIZES = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]([\x80-\xff]{0,9}[\0-\x7f])")

DeltaBase = int | str
"""What a delta applies to: an offset in the pack, or an id."""


class Incomplete(Exception):
    """An object that is needed is neither in the pack nor in the store."""


class Oversized(Exception):
    """The pack has a file that is over the limit given to `unpack`, and was not read further."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size


class Unpacker:
    def __init__(
        self,
        store: GitStore,
        id_length: int,
        settings: Settings,
        deadline: Deadline,
        grace: float = 0,
    ) -> None:
        """For `grace` seconds from now, it goes on even if the deadline has passed."""
        self._checks_from = time.monotonic() + grace
        self._store, self._id_length = store, id_length
        self._settings, self._deadline = settings, deadline
        self._limit, self._spool = settings.max_git_object_bytes, Spool(id_length, settings)
        self._ids: dict[int, str] = {}
        self._recent = LRUCache[str, GitObject](_RECENT_BYTES, _cost)
        self._waiting = defaultdict[DeltaBase, list[tuple[int, bytes]]](list)
        self._batch: list[Row] = []
        self._batch_bytes = self._waiting_bytes = self._unpacked_bytes = 0

    def unpack(self, chunks: Iterable[bytes], file_limit: float = math.inf) -> None:
        """Read a pack. If that fails, the objects that have arrived are stored all the same."""
        stream = Stream(chunks, self._settings)
        if stream.exactly(8) not in (b"PACK\0\0\0\2", b"PACK\0\0\0\3"):
            raise Malformed("a pack with no valid header")
        try:
            for _ in range(int.from_bytes(stream.exactly(4))):
                self._read_object(stream, file_limit)
        finally:
            self._spool.close()
            self._flush()
        # Skip the pack's checksum: every object has been hashed already.
        stream.exactly(self._id_length // 2)
        stream.drain()
        if self._waiting:
            raise Incomplete

    def _read_object(self, stream: Stream, file_limit: float) -> None:
        offset = stream.position
        head = _read_number(stream)
        kind, size = head[0] >> 4 & 7, head[0] & 15 | little_endian(head[1:]) << 4
        if kind == ObjectKind.blob and size > file_limit:
            raise Oversized(size)
        self._check_limits(size)
        if kind in (OFS_DELTA, REF_DELTA):
            base = self._read_base(stream, kind, offset)
            if size > self._limit:
                self._add_large_delta(offset, self._find(base), _inflate(stream, size))
            else:
                self._add_delta(offset, base, b"".join(_inflate(stream, size)))
        elif not ObjectKind.commit <= kind <= ObjectKind.tag:
            raise Malformed("a pack with an object of an unknown type")
        elif size > self._limit:
            self._add_in_pieces(offset, ObjectKind(kind), size, _inflate(stream, size))
        else:
            sent: list[bytes] = []
            content = b"".join(_inflate(stream, size, sent))
            self._add(offset, GitObject(ObjectKind(kind), content), b"".join(sent))
        self._apply_waiting_deltas(offset)

    def _read_base(self, stream: Stream, kind: int, offset: int) -> DeltaBase:
        if kind == REF_DELTA:
            return stream.exactly(self._id_length // 2).hex()
        distance = -1
        for byte in _read_number(stream):
            distance = (distance + 1) << 7 | byte & 127
        return offset - distance

    def _check_time(self) -> None:
        if time.monotonic() >= self._checks_from:
            self._deadline.check()

    def _check_limits(self, size: int) -> None:
        self._check_time()
        self._unpacked_bytes += size + _OVERHEAD
        what = "the unpacked Git pack"
        if size > self._limit:
            what += f", with an object over {self._settings.named('max_git_object_bytes')},"
        self._settings.check("max_pack_bytes", self._unpacked_bytes, what)

    def _add_delta(self, offset: int, base: DeltaBase, delta: bytes) -> None:
        found = self._find(base)
        if found is None:
            self._waiting[base].append((offset, delta))
            self._waiting_bytes += len(delta)
            what = "the size of the deltas that come before their bases"
            self._settings.check("max_git_object_bytes", self._waiting_bytes, what)
        elif isinstance(found, GitObject) and (size := _result_size(delta)) <= self._limit:
            self._check_limits(size)
            made = GitObject(found.kind, _apply(found.content, delta))
            level = 0 if size < _WORTH_COMPRESSING else 1
            self._add(offset, made, zlib.compress(made.content, level))
        else:
            self._add_large_delta(offset, found, [delta])

    def _add_large_delta(
        self, offset: int, base: GitObject | Base | None, delta: Iterable[bytes]
    ) -> None:
        """Apply a delta that is too large for memory, or whose base or result is."""
        if base is None:
            named = self._settings.named("max_git_object_bytes")
            raise LimitExceeded(f"a delta that comes before its base is over the limit {named}")
        if isinstance(base, GitObject):
            content = base.content
            base = Base(base.kind, len(content), lambda at, count: content[at : at + count])
        size, pieces = apply_in_pieces(base, Stream(delta, self._settings))
        self._check_limits(size)
        self._add_in_pieces(offset, base.kind, size, pieces)

    def _add_in_pieces(
        self, offset: int, kind: ObjectKind, size: int, pieces: Iterable[bytes]
    ) -> None:
        pieces = self._in_time(pieces)
        if size > self._limit:
            id = self._ids[offset] = self._spool.add(kind, size, pieces)
            self._keep(Row.omitted(id, kind, size))
            return
        content = bytearray()
        for piece in pieces:
            content += piece
        self._add(offset, GitObject(kind, bytes(content)), zlib.compress(content, 1))

    def _in_time(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._check_time()
            yield piece

    def _apply_waiting_deltas(self, offset: int) -> None:
        """Apply the deltas whose base is the object at `offset`, then those based on them."""
        arrived = [offset]
        while self._waiting and arrived:
            offset = arrived.pop()
            if id := self._ids.get(offset):
                for place, delta in self._waiting.pop(offset, []) + self._waiting.pop(id, []):
                    self._waiting_bytes -= len(delta)
                    self._add_delta(place, id, delta)
                    arrived.append(place)

    def _find(self, base: DeltaBase) -> GitObject | Base | None:
        id = self._ids.get(base) if isinstance(base, int) else base
        if id is None:
            return None
        if found := self._recent.get(id) or self._spool.objects.get(id):
            return found
        self._flush()
        try:
            return self._store.get(id, self._limit)
        except TooLarge:
            # An earlier fetch left this base out. A fetch with no haves will bring it along.
            raise Incomplete from None

    def _add(self, offset: int, made: GitObject, deflated: bytes) -> None:
        id = self._ids[offset] = made.id(self._id_length)
        if _cost(made) <= _RECENT_BYTES:
            self._recent[id] = made
        self._keep(Row(id, int(made.kind), len(made.content), deflated))

    def _keep(self, row: Row) -> None:
        self._batch.append(row)
        self._batch_bytes += len(row.deflated) + _OVERHEAD
        if self._batch_bytes > _BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._store.put(self._batch)
        self._batch, self._batch_bytes = [], 0


def _cost(held: GitObject) -> int:
    return len(held.content) + _OVERHEAD


def _read_number(stream: Stream) -> bytes:
    """Read the bytes of a variable-length number. A set high bit means that more follow."""
    number = stream.take(1)
    while number[-1] & 128:
        if len(number) == _MAX_NUMBER_BYTES:
            raise Malformed("a pack with a number that is too long")
        number += stream.take(1)
    return number


def little_endian(number: Sequence[int]) -> int:
    value = 0
    for byte in reversed(number):
        value = value << 7 | byte & 127
    return value


def _result_size(delta: bytes) -> int:
    """Read the size of a delta's result, which follows the size of its base in the header."""
    if not (sizes := _DELTA_SIZES.match(delta)):
        raise Malformed("a pack with a damaged delta")
    return little_endian(sizes[1])


def _apply(base: bytes, delta: bytes) -> bytes:
    try:
        return b"".join(apply_delta(base, delta))
    except ApplyDeltaError as error:
        raise Malformed("a pack with a damaged delta") from error


def _inflate(stream: Stream, size: int, sent: list[bytes] | None = None) -> Iterator[bytes]:
    """Yield one object of `size` bytes in pieces, and add its compressed bytes to `sent`."""
    inflater = zlib.decompressobj()
    missing, end = size, stream.position + 2 * size + 1024
    while not inflater.eof and stream.position < end:
        piece = stream.take(min(size + 64, _PIECE_BYTES))
        try:
            content = inflater.decompress(piece, missing + 1)
        except zlib.error as error:
            raise Malformed("a pack with a damaged object") from error
        if (missing := missing - len(content)) < 0:
            break
        stream.put_back(len(inflater.unused_data))
        if sent is not None:
            sent.append(piece[: len(piece) - len(inflater.unused_data)])
        yield content
    if missing or not inflater.eof:
        raise Malformed("a pack with an object that is not of its stated size")
