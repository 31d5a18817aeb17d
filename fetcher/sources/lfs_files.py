"""Reads what a repository says about Git LFS: its pointers, and which server has their objects."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fetcher.backend import Selector, Source
from fetcher.errors import InvalidManifest
from fetcher.formats import gitconfig
from fetcher.formats.urls import origin_of, split

LFS_CONFIG = ".lfsconfig"
_LFS_TYPE = "remote:lfs"
_URL_SETTINGS = (((b"lfs",), b"url"), ((b"remote", b"origin"), b"lfsurl"))
_MAX_POINTER_BYTES = 1024
_OID = re.compile(r"[0-9a-f]{64}")
_EMPTY = hashlib.sha256().hexdigest(), 0


class Pointer(NamedTuple):
    oid: str
    """The SHA-256 of the content."""
    size: int

    @property
    def name(self) -> str:
        """What the backend calls the object."""
        return f"{self.oid}-{self.size}"

    @property
    def is_empty(self) -> bool:
        return self == _EMPTY


@dataclass(frozen=True)
class LfsSelector(Selector):
    """Selects an LFS server as a whole. All are equal, so one look-up serves all its files."""

    digest: str = field(default="", compare=False)
    """An object's name. A look-up must ask about some object to prove access."""
    owner: tuple[str, Selector] = field(compare=False, kw_only=True)
    """The identity and selector of the repository that has the pointer."""


def parse_pointer(text: bytes) -> Pointer:
    # dulwich is imported late, since many installations never meet a pointer.
    from dulwich.lfs import LFSPointer

    parsed = LFSPointer.from_bytes(text) if len(text) < _MAX_POINTER_BYTES else None
    if parsed is None or not _OID.fullmatch(parsed.oid):
        raise InvalidManifest("it has no valid oid and size; add the file again with git-lfs")
    if b"\next-" in text:
        raise InvalidManifest("it needs an LFS extension, which is a program that is not run")
    return Pointer(parsed.oid, parsed.size)


def lfs_server(repository: Source, config: bytes) -> Source:
    """The LFS server of a repository whose `.lfsconfig` is `config`, found as by git-lfs."""
    configured = _configured_url(config)
    if not configured and origin_of(repository.url) is None:
        # A folder, which only a command can open, has to have the objects itself.
        return Source(_LFS_TYPE, repository.url)
    url = configured or _default_url(repository.url)
    if origin_of(url) is None:
        raise InvalidManifest(f"the URL in {LFS_CONFIG} is not that of a server; correct it")
    if origin_of(url) == origin_of(repository.url):
        url = _with_login_of(repository.url, url)
    return repository.towards(_LFS_TYPE, url).trusting(repository)


def _configured_url(config: bytes) -> str:
    sections = gitconfig.sections(config, LFS_CONFIG)
    for wanted, key in _URL_SETTINGS:
        for name, settings in sections:
            if name == wanted and (url := settings.get(key)):
                return url.decode(errors="replace")
    return ""


def _default_url(url: str) -> str:
    if not _is_http(url):
        return url  # An SSH server names its LFS server when it is asked.
    base, mark, query = url.partition("#")[0].partition("?")
    return f"{base.rstrip('/').removesuffix('.git')}.git/info/lfs{mark}{query}"


def _with_login_of(repository: str, url: str) -> str:
    login, mark, _ = split(repository).netloc.rpartition("@")
    if not _is_http(url) or "@" in split(url).netloc:
        return url
    return url.replace("://", f"://{login}{mark}", 1)


def _is_http(url: str) -> bool:
    return split(url).scheme in ("http", "https")
