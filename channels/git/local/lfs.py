"""The Git LFS objects that are on this machine, which the server may not have yet.

A tree gives the pointer for a file in LFS, as a commit's does, so that both are rendered alike. The
core then asks the backend for the object, which is taken from here if it can be.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dulwich.lfs import LFSPointer

from channels.git.local.repository import Repository

_MAX_POINTER_BYTES = 1024


def pointer_in(content: bytes) -> LFSPointer | None:
    pointer = LFSPointer.from_bytes(content) if len(content) < _MAX_POINTER_BYTES else None
    return pointer if pointer and re.fullmatch("[0-9a-f]{64}", pointer.oid) else None


class LfsObjects:
    """The objects in a repository's own store, and in the files that were read as pointers."""

    def __init__(self, repository: Repository | None) -> None:
        self._repository = repository
        self._files: dict[str, set[Path]] = {}

    def offer(self, content: bytes, path: bytes) -> None:
        """If a file's blob is a pointer, note that the file itself may be the object."""
        if pointer := pointer_in(content):
            self._files.setdefault(pointer.oid, set()).add(Path(os.fsdecode(path)))

    def get(self, name: str) -> bytes | None:
        """The object of this name, which is `oid-size`. The core has checked that size."""
        oid, size = name.split("-")
        for path in self._places(oid):
            with suppress(OSError):
                if path.lstat().st_size == int(size) and path.is_file():
                    content = path.read_bytes()
                    if hashlib.sha256(content).hexdigest() == oid:
                        return content
        return None

    def _places(self, oid: str) -> Iterator[Path]:
        yield from list(self._files.get(oid, ()))
        if repository := self._repository:
            store = repository.common_dir / repository.config.get("lfs.storage", "lfs")
            yield store / "objects" / oid[:2] / oid[2:4] / oid
