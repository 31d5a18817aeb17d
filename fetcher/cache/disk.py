"""The disk tier: a folder of bounded size, whose files may all be lost at any time."""

import hashlib
import hmac
import os
import re
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

FORMAT = 1
_OWN_FILE = re.compile(r"[a-z]+-v\d+-[0-9a-f]{64}.*")
_ABANDONED_SECONDS = 3600


class DiskCache:
    """Evicts whole files, the least recently used first, by unlinking them.

    A process that has a file open can still read it. No method raises on a full, read-only or
    missing disk, and files that the cache did not name are left alone.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self._total = 0
        self._salt = self._load_salt()
        self._trim()

    def path(self, kind: str, key: str) -> Path:
        """Where the entry lives. Keys may derive from credentials, so names are salted hashes."""
        self._make_folder()
        name = hmac.new(self._salt, key.encode(), "sha256").hexdigest()
        return self._folder / f"{kind}-v{FORMAT}-{name}"

    def used(self, path: Path) -> None:
        """Note that a file at `path()` was read or has grown. That may evict it, or others."""
        try:
            os.utime(path)
            size = path.stat().st_size
        except OSError:
            size = 0
        with self._lock:
            self._total += size - self._sizes.get(path.name, 0)
            self._sizes[path.name] = size
            if self._total > self._max_bytes:
                self._trim()

    def get(self, kind: str, key: str) -> bytes | None:
        path = self.path(kind, key)
        try:
            content = unseal(key, path.read_bytes())
        except OSError:
            return None
        self.used(path)
        return content

    def put(self, kind: str, key: str, content: bytes) -> None:
        path = self.path(kind, key)
        temporary = path.with_name(f"{path.name}.{secrets.token_hex(8)}.tmp")
        try:
            temporary.write_bytes(seal(key, content))
            temporary.replace(path)
        except OSError:
            with suppress(OSError):
                temporary.unlink()
        self.used(path)

    def _make_folder(self) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _load_salt(self) -> bytes:
        self._make_folder()
        path, salt = self._folder / "salt", secrets.token_bytes(32)
        with suppress(OSError):
            if len(stored := path.read_bytes()) == len(salt):
                return stored
        with suppress(OSError):
            path.write_bytes(salt)
        return salt

    def _trim(self) -> None:
        """Evict down to 90% of the bound. It rescans, as other processes may share the folder."""
        files = sorted(self._scan())
        total = sum(size for _, _, size in files)
        goal = self._max_bytes * 0.9 if total > self._max_bytes else total
        self._sizes = {}
        for modified, name, size in files:
            abandoned = name.endswith(".tmp") and modified < time.time() - _ABANDONED_SECONDS
            if total > goal or abandoned:
                with suppress(OSError):
                    (self._folder / name).unlink()
                total -= size
            else:
                self._sizes[name] = size
        self._total = total

    def _scan(self) -> list[tuple[float, str, int]]:
        files = []
        with suppress(OSError):
            for name in filter(_OWN_FILE.fullmatch, os.listdir(self._folder)):
                with suppress(OSError):
                    status = (self._folder / name).stat()
                    files.append((status.st_mtime, name, status.st_size))
        return files


def seal(key: str, content: bytes) -> bytes:
    """Prefix a checksum that also covers the key, so that a swapped entry counts as damaged."""
    return hashlib.sha256(key.encode() + content).digest() + content


def unseal(key: str, sealed: bytes) -> bytes | None:
    content = sealed[32:]
    return content if seal(key, content) == sealed else None
