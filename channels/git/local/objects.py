"""Reads the objects of a repository on disk, and checks the size of each before it is loaded."""

import io
import os
import struct
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dulwich.errors import ApplyDeltaError, ChecksumMismatch, FileFormatException
from dulwich.object_format import SHA1, SHA256
from dulwich.object_store import DiskObjectStore
from dulwich.objects import ObjectID
from dulwich.pack import OFS_DELTA, REF_DELTA, Pack, take_msb_bytes

from channels.git.objects import GitObject, ObjectKind
from channels.git.pack import little_endian
from channels.git.store import TooLarge
from fetcher.errors import SourceInvalid

# This much of a deflated object is enough to inflate its header.
_HEAD_BYTES = 4096
_DAMAGE = (
    ApplyDeltaError,
    AssertionError,
    ChecksumMismatch,
    FileFormatException,
    LookupError,
    ValueError,
    struct.error,
    zlib.error,
)


class LocalObjects:
    """The `ObjectSource` of a repository on disk."""

    memory = 0

    def __init__(self, folder: Path, id_length: int) -> None:
        self._folder, self._id_length = folder, id_length
        self._store = DiskObjectStore(folder, object_format=SHA1 if id_length == 40 else SHA256)
        weakref.finalize(self, self._store.close)
        # dulwich's packs may not be read by two threads at once.
        self._lock = threading.Lock()

    def get(self, id: str, limit: int) -> GitObject:
        with self._reading():
            size = self._size(self._store, id)
            if size is None:
                raise SourceInvalid(
                    f"{self._folder} lacks the object {id}, as a partial clone may; "
                    "check out the files that are needed, so that Git fetches them"
                )
            if size > limit:
                raise TooLarge
            kind, content = self._store.get_raw(ObjectID(id.encode()))
            found = GitObject(ObjectKind(kind), content)
            if found.id(self._id_length) != id:
                raise ValueError(id)
            return found

    def discard(self) -> None:
        """The repository is the user's, so it is never deleted."""

    def beginning_with(self, digits: str) -> list[str]:
        with self._reading():
            return sorted(id.decode() for id in self._store.iter_prefix(digits.encode()))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise SourceInvalid(f"cannot read {self._folder}: {error.strerror}") from None
        except _DAMAGE:
            raise SourceInvalid(f"{self._folder} has a damaged object; run git fsck") from None

    def _size(self, store: DiskObjectStore, id: str) -> int | None:
        """The size in the object's header, or None if the store lacks the object."""
        for pack in store.packs:
            with suppress(KeyError):
                return _packed_size(pack, id)
        with suppress(FileNotFoundError), open(Path(store.path, id[:2], id[2:]), "rb") as file:
            return int(_inflated_head(file.read(_HEAD_BYTES)).partition(b"\0")[0].split()[1])
        others = (other for other in store.alternates if isinstance(other, DiskObjectStore))
        return next((size for it in others if (size := self._size(it, id)) is not None), None)


def _packed_size(pack: Pack, id: str) -> int:
    offset = pack.index.object_offset(ObjectID(id.encode()))
    with open(pack.data.path, "rb") as file:
        file.seek(offset)
        first, *rest = take_msb_bytes(file.read)[0]
        if (kind := first >> 4 & 7) == OFS_DELTA:
            take_msb_bytes(file.read)
        elif kind == REF_DELTA:
            file.seek(len(id) // 2, os.SEEK_CUR)
        else:
            return first & 15 | little_endian(rest) << 4
        # A delta begins with the sizes of its base and of its result.
        delta = io.BytesIO(_inflated_head(file.read(_HEAD_BYTES)))
    take_msb_bytes(delta.read)
    return little_endian(take_msb_bytes(delta.read)[0])


def _inflated_head(deflated: bytes) -> bytes:
    return zlib.decompressobj().decompress(deflated, 64)
