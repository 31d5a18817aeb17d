"""Turns one file of a working copy into the blob that Git would commit for it.

A listing needs only the blob's id, and the content is made again when it is read. It must then
still have that id, so a file that is edited meanwhile is an error and never a mixed answer.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from typing import Literal, NamedTuple

from dulwich.lfs import LFSPointer

from channels.git.local.conversion import Conversion
from channels.git.local.lfs import LfsObjects, pointer_in
from channels.git.local.objects import LocalObjects
from channels.git.objects import GitObject, ObjectKind, new_hash
from channels.git.store import TooLarge
from fetcher.backend import Entry
from fetcher.errors import FetcherError, InvalidManifest, LimitExceeded
from fetcher.settings import Settings

_PIECE_BYTES = 1 << 20

Kind = Literal["file", "link"]


class Blob(NamedTuple):
    entry: Entry
    read: Callable[[], bytes]


def refused(error: FetcherError, kind: Kind = "file") -> Blob:
    """A file that is listed, equals no other, and fails only the results that read it."""

    def read() -> bytes:
        raise type(error)(error.detail)

    return Blob(Entry(kind, f"unknown-{secrets.token_hex(16)}"), read)


def open_file(path: bytes) -> BufferedReader:
    """Open a file that was seen to be regular, and fail if a link has taken its place."""
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


@dataclass(frozen=True)
class Blobs:
    objects: LocalObjects | None
    id_length: int
    lfs: LfsObjects
    settings: Settings

    def staged(self, entry: Entry, shown: str, on_disk: bytes | None = None) -> Blob:
        """What the index has. `on_disk` is the path of a file that has not changed since."""

        def read() -> bytes:
            content = self.stored(entry.digest, shown)
            if on_disk:
                self.lfs.offer(content, on_disk)
            return content

        return Blob(entry, read)

    def stored(self, id: str, shown: str) -> bytes:
        return self._load(id, "max_file_bytes", shown).content

    def listing(self, id: str, shown: str) -> Iterator[tuple[str, Entry]]:
        return self._load(id, "max_git_object_bytes", shown).entries(self.id_length)

    def link(self, path: bytes) -> Blob:
        target = os.readlink(path)
        return Blob(Entry("link", self._id(target)), lambda: target)

    def added(self, path: bytes, shown: str, conversion: Conversion, staged: Entry | None) -> Blob:
        """What `git add` would make of a regular file."""
        if conversion.obstacle:
            detail = f"{shown} {conversion.obstacle}; stage it first, with git add"
            return refused(InvalidManifest(detail))
        convert = partial(self._converted, path, shown, conversion, staged)
        try:
            id = self._id(convert())
        except LimitExceeded as error:
            blob = refused(error)
            large = self._id_of_large(path, conversion)
            return blob._replace(entry=Entry("file", large)) if large else blob

        def read() -> bytes:
            if self._id(content := convert()) != id:
                raise InvalidManifest(f"{shown} changed while it was read; try again")
            self.lfs.offer(content, path)
            return content

        return Blob(Entry("file", id), read)

    def _converted(
        self, path: bytes, shown: str, conversion: Conversion, staged: Entry | None
    ) -> bytes:
        with open_file(path) as file:
            size = os.fstat(file.fileno()).st_size
            # git-lfs keeps an empty file, and a pointer that was never replaced, as they are.
            if conversion.is_lfs and size and not pointer_in(file.read(1024)):
                file.seek(0)
                return LFSPointer(hashlib.file_digest(file, "sha256").hexdigest(), size).to_bytes()
            if size > self.settings.max_file_bytes:
                raise self._too_large(shown)
            file.seek(0)
            content = file.read(size)
        return conversion.apply(
            content, lambda: self.stored(staged.digest, shown) if staged else b""
        )

    def _id_of_large(self, path: bytes, conversion: Conversion) -> str | None:
        """Hash a file that is too large to load. None if Git might convert it first."""
        with open_file(path) as file:
            digest = new_hash(ObjectKind.blob, os.fstat(file.fileno()).st_size, self.id_length)
            while piece := file.read(_PIECE_BYTES):
                if conversion.may_change(piece):
                    return None
                digest.update(piece)
        return digest.hexdigest()

    def _id(self, content: bytes) -> str:
        return GitObject(ObjectKind.blob, content).id(self.id_length)

    def _load(self, id: str, limit: str, shown: str) -> GitObject:
        assert self.objects
        try:
            return self.objects.get(id, getattr(self.settings, limit))
        except TooLarge:
            raise self._too_large(shown, limit) from None

    def _too_large(self, shown: str, limit: str = "max_file_bytes") -> LimitExceeded:
        return LimitExceeded(f"the size of {shown} is over the limit {self.settings.named(limit)}")
