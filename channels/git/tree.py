"""A commit's files, read from the store as they are asked for.

What the store lacks is fetched on demand if the server allows that (partial.py).
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from channels.git.database import StoreBroken
from channels.git.objects import TREE_GROWTH, GitObject, ObjectKind
from channels.git.store import GitStore, TooLarge
from channels.git.stream import Malformed
from fetcher.backend import CacheDamaged, Entry, NotFetched, Source, Unfetched, Wanted
from fetcher.errors import InvalidManifest, LimitExceeded, SourceInvalid
from fetcher.formats import gitconfig
from fetcher.settings import Settings

_ENTRY_BYTES = 250
# No object has this digest. It marks a name that a folder gives to two different entries.
_AMBIGUOUS = "ambiguous"
_SERVER = re.compile(r"^([^/]*://[^/]*/?|[^/]*:/?|)")

FetchParts = Callable[[Collection[Wanted]], Unfetched]


class ObjectSource(Protocol):
    """What a tree needs of a `GitStore`. A repository on disk offers the same."""

    @property
    def memory(self) -> int: ...

    def get(self, id: str, limit: int) -> GitObject | None: ...

    def discard(self) -> None: ...


class GitTree:
    """The `Tree` of a commit. It needs no lock: threads that list one folder get equal listings."""

    def __init__(self, store: ObjectSource, root: str, source: Source, settings: Settings) -> None:
        self._store, self._root = store, root
        self._source, self._settings = source, settings
        self._listings: dict[str, Mapping[str, Entry]] = {}
        self._entries = 0

    @property
    def size(self) -> int:
        return self._store.memory + self._entries * _ENTRY_BYTES

    def list(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._listings:
            listing = self._listings[folder] = self._parse(folder)
            self._entries += len(listing)
        return self._listings[folder]

    def read(self, path: str) -> bytes:
        entry = self._entry(path)
        if entry.kind == "submodule":
            return self._submodule_url(path).encode()
        if entry.digest == _AMBIGUOUS:
            raise InvalidManifest(f"the commit has two entries named {path}; remove one")
        smaller = self._settings.max_file_bytes <= self._settings.max_git_object_bytes
        limit = "max_file_bytes" if smaller else "max_git_object_bytes"
        blob = self._load(Wanted(entry.digest, "file"), limit, f"the size of {path}")
        if blob.kind != ObjectKind.blob:
            raise SourceInvalid(f"{self._source} sent a {blob.kind.name} for the file {path}")
        return blob.content

    def _parse(self, folder: str) -> dict[str, Entry]:
        id, shown = self._entry(folder).digest if folder else self._root, folder or "."
        what = f"the listing of {shown}"
        tree = self._load(Wanted(id, "listing"), "max_git_object_bytes", what, TREE_GROWTH)
        listing: dict[str, Entry] = {}
        try:
            for name, entry in tree.entries(len(id)):
                if (first := listing.setdefault(name, entry)) != entry:
                    # Either could be a folder of manifests. As a link, it fails any walk as well.
                    both_files = first.kind == entry.kind == "file"
                    listing[name] = Entry("file" if both_files else "link", _AMBIGUOUS)
        except Malformed as error:
            raise SourceInvalid(f"{self._source} sent {error} for {shown}") from error
        return listing

    def _entry(self, path: str) -> Entry:
        folder, _, name = path.rpartition("/")
        return self.list(folder)[name]

    def _load(self, part: Wanted, limit: str, what: str, growth: int = 1) -> GitObject:
        try:
            found = self._store.get(part.digest, getattr(self._settings, limit) // growth)
        except TooLarge:
            named = self._settings.named(limit)
            raise LimitExceeded(f"{what} is over the limit {named}") from None
        except StoreBroken as error:
            raise CacheDamaged from error
        if found is None:
            raise self._absent(part)
        return found

    def _absent(self, part: Wanted) -> Exception:
        self._store.discard()
        return CacheDamaged()

    def _submodule_url(self, path: str) -> str:
        listed = self.list("").get(".gitmodules")
        text = self.read(".gitmodules") if listed and listed.kind == "file" else b""
        return submodule_url(text, path, self._source.url)


class PartialGitTree(GitTree):
    """The `PartialTree` of a commit."""

    def __init__(
        self, store: GitStore, root: str, source: Source, settings: Settings, fetch: FetchParts
    ) -> None:
        super().__init__(store, root, source, settings)
        self._fetch = fetch

    def fetch(self, wanted: Collection[Wanted]) -> Unfetched:
        try:
            return self._fetch(wanted)
        except StoreBroken as error:
            raise CacheDamaged from error

    def _absent(self, part: Wanted) -> Exception:
        return NotFetched(part)


def submodule_url(gitmodules: bytes, path: str, parent: str) -> str:
    """The absolute URL of the submodule at this path, in a repository whose URL is `parent`."""
    # dulwich's own `parse_submodules` misses `[Submodule]`, whereas Git ignores the case.
    sections = gitconfig.sections(gitmodules, ".gitmodules")
    modules = (settings for name, settings in sections if name[0] == b"submodule")
    urls = {
        place.rstrip(b"/"): module.get(b"url")
        for module in modules
        if (place := module.get(b"path")) and module.get(b"url")
    }
    url = urls.get(path.encode(errors="surrogateescape"))
    if not url:
        raise InvalidManifest(
            f"{path} is a submodule with no URL in .gitmodules; add one, or ignore the folder"
        )
    return _absolute(url.decode(errors="replace"), parent, path)


def _absolute(url: str, parent: str, path: str) -> str:
    """Resolve a submodule's URL against its parent's URL, which Git treats as a folder.

    Unlike in Git, `..` can never replace the host.
    """
    if not url.startswith(("./", "../")):
        return url
    parent, mark, query = parent.partition("?")
    _, server, rest = _SERVER.split(parent, maxsplit=1)
    segments = [segment for segment in rest.split("/") if segment]
    for segment in url.split("/"):
        if segment == ".." and not segments:
            raise InvalidManifest(
                f"the URL of the submodule {path} has more `..` than the repository's URL has "
                "folders; correct .gitmodules"
            )
        if segment == "..":
            segments.pop()
        elif segment not in ("", "."):
            segments.append(segment)
    slash = "" if server.endswith(("/", ":")) else "/"
    return server + slash + "/".join(segments) + mark + query
