"""Reads a revision's files for discovery and the renderers, and records each read in a read set.

A `TrackedReader` is their only way to a tree. It follows links and submodules without leaving the
source, and enforces the limits on size and number. It replaces a Git LFS pointer with its content.
Since every read passes through it, the read set lists all that a result depends on, and no user has
to declare which paths an app uses.

The read set keeps no content. For a file or a listed folder it has the tree's digest. For a path
that was only probed it has the kind, or the fact that nothing was there, because adding a
`kustomization.yaml` changes a result as surely as editing one. If a later revision gives the same
for every path, the same reads would happen and find the same, so the cached result is still right.
"""

import hashlib
from collections.abc import Callable, Hashable, KeysView, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from fetcher.backend import Entry, Selector, Source
from fetcher.errors import FetcherError, InvalidManifest, PathNotFound
from fetcher.formats.paths import join
from fetcher.settings import Settings
from fetcher.sources.lfs import LfsReads
from fetcher.sources.lfs_files import LFS_CONFIG, LfsSelector, lfs_server, parse_pointer
from fetcher.sources.missing import Gathering, Missing
from fetcher.sources.trees import OpenTree, TreeNeed

_MAX_LINKS = 40
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

_Read = tuple[str, bool]
"""A path, and whether its content was read, not only its kind."""


class NotOpenYet(BaseException):
    """A reader reached a source that is not open. The session opens it and runs the work again.

    It derives from BaseException so that no `except Exception` on the way can swallow it.
    """

    def __init__(self, source: Source, selector: Selector) -> None:
        self.source = source
        self.selector = selector


class BadLink(InvalidManifest):
    """A link that leaves the source or leads round in a circle."""

    @property
    def code(self) -> str:
        return "InvalidManifest"


def is_lfs_pointer(content: bytes) -> bool:
    return content.startswith(_LFS_POINTER)


class ReadSet:
    """The paths that were read in one tree, each with what was found there."""

    def __init__(self, found: dict[_Read, str | None] | None = None) -> None:
        self._found = found or {}

    def __len__(self) -> int:
        return len(self._found)

    @property
    def reads(self) -> KeysView[_Read]:
        """Each path, with whether its content was read, and not only its kind."""
        return self._found.keys()

    def record(self, tree: OpenTree, path: str, content: bool) -> str | None:
        """Note a read of the path's kind, or of its content, and return what is there."""
        if (path, content) not in self._found:
            self._found[path, content] = _describe(tree, path, content)
        return self._found[path, content]

    def first_difference(self, tree: OpenTree) -> str | None:
        """A path at which this other revision differs. None if every read would find the same."""
        with Gathering() as step:
            for (path, content), found in self._found.items():
                with step:
                    if _describe(tree, path, content) != found:
                        return path
        return None

    def digest(self) -> str:
        """A hash that is the same for two revisions if the same reads found the same in both."""
        # `ascii` spells out the bytes of a path that is not UTF-8.
        reads = ascii(sorted(self.compacted()._found.items()))
        return f"sha256:{hashlib.sha256(reads.encode()).hexdigest()}"

    def compacted(self) -> "ReadSet":
        """Drop each path below a folder whose digest is in the set, since that covers it."""
        with_digest = {path for path, content in self._found if content}

        def is_covered(path: str) -> bool:
            while path:
                if (path := path.rpartition("/")[0]) in with_digest:
                    return True
            return False

        return ReadSet({read: at for read, at in self._found.items() if not is_covered(read[0])})


def _describe(tree: OpenTree, path: str, content: bool) -> str | None:
    """The kind of the entry at the path, with its digest if `content`. None if there is none."""
    entry = tree.entry(path)
    if entry is None:
        return None
    return f"{entry.kind} {entry.digest}" if content else entry.kind


def _with_all_below(need: Hashable) -> TreeNeed:
    assert isinstance(need, TreeNeed)
    return TreeNeed(need.tree, need.wanted._replace(extent="listings"))


@dataclass(frozen=True, eq=False)
class TrackedReader:
    """Reads one source at one revision. Paths are from its root, which is ``""``."""

    source: Source
    selector: Selector
    tree: OpenTree
    settings: Settings
    open_other: Callable[[Source, Selector], "TrackedReader"]
    read_set: ReadSet = field(default_factory=ReadSet)

    @property
    def revision_key(self) -> str:
        return self.tree.revision_key

    def remote(self, type: str, url: str, selector: Selector) -> "TrackedReader":
        """A reader of another source, which this one's content names. Callers bound the nesting.

        It raises the source's error if that cannot be opened.
        """
        return self.open_other(self.source.towards(type, url), selector)

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        place = self._find(path)
        return place.kind if place else None

    def real_path(self, path: str) -> str:
        """The path with its links resolved. Raises PathNotFound if it does not exist."""
        return self._require(path).shown

    def entries(self, folder: str) -> dict[str, Entry]:
        """A folder's children, sorted by name. Links among them are listed, not followed."""
        place = self._require(folder, "folder")
        place.reader._record(place.path, content=True)
        listing = place.reader._listing(place.path)
        for name in listing:
            if name in ("", ".", "..") or "/" in name or "\0" in name:
                raise InvalidManifest(f"{folder or '.'} holds an entry named {name!r}; remove it")
        return dict(sorted(listing.items()))

    def read(self, path: str) -> bytes:
        """A file's content. For one that is kept in Git LFS, that is what its pointer names."""
        place = self._require(path, "file")
        content = self._stored_at(place, path)
        if not is_lfs_pointer(content):
            return content
        try:
            return place.reader._from_lfs(content)
        except FetcherError as error:
            detail = f"{path} is a Git LFS pointer, and {error.detail}"
            raise type(error)(detail, retry_after=error.retry_after) from None

    def stored(self, path: str) -> bytes:
        """A file as the source stores it. For one that is kept in Git LFS, that is its pointer."""
        return self._stored_at(self._require(path, "file"), path)

    def note(self, path: str, list_folder: bool = False) -> None:
        """Record what is at this very path, with its digest. No link is followed or file read."""
        reached, kind = "", self._record("", content=False)
        for name in (name for name in path.split("/") if name not in ("", ".")):
            if kind != "folder":
                return
            kind = self._record(reached := join(reached, name), content=False)
        if kind != "folder" or list_folder:
            self._record(reached, content=True)
        if kind == "folder" and list_folder:
            self._listing(reached)

    def _stored_at(self, place: "_Place", path: str) -> bytes:
        content = place.reader._content(place.path)
        self.settings.check("max_file_bytes", len(content), f"the size of {path}")
        return content

    def _from_lfs(self, text: bytes) -> bytes:
        if self.source.type != "git":
            raise InvalidManifest(
                f"{self.source} is not a Git repository, so it has no LFS server; "
                "publish the file itself"
            )
        pointer = parse_pointer(text)
        self.settings.check("max_file_bytes", pointer.size, "the size of its content")
        if pointer.is_empty:
            return b""
        selector = LfsSelector(digest=pointer.name, owner=(self.source.identity, self.selector))
        # Opening the server pins it, so content from the cache needs the same access as a download.
        self.open_other(self._lfs_server, selector)
        return LfsReads.current().read(self._lfs_server, selector, pointer)

    @cached_property
    def _lfs_server(self) -> Source:
        config = self.stored(LFS_CONFIG) if self.kind(LFS_CONFIG) == "file" else b""
        return lfs_server(self.source, config)

    def _record(self, path: str, content: bool) -> str | None:
        try:
            return self.read_set.record(self.tree, path, content)
        except Missing as missing:
            raise self._widened(missing, path) from None

    def _listing(self, folder: str) -> Mapping[str, Entry]:
        try:
            return self.tree.listing(folder)
        except Missing as missing:
            raise self._widened(missing, folder) from None

    def _widened(self, missing: Missing, path: str) -> Missing:
        """Within a folder that is being walked, ask for all levels of listings at once."""
        while (path, True) not in self.read_set.reads:
            if not path:
                return missing
            path = path.rpartition("/")[0]
        return Missing(list(map(_with_all_below, missing.needs)))

    def _content(self, path: str) -> bytes:
        self._record(path, content=True)
        return self.tree.read(path)

    def _require(self, path: str, kind: str | None = None) -> "_Place":
        place = self._find(path)
        if place is None or kind not in (None, place.kind):
            raise PathNotFound(f"{self.source} has no {kind or 'file or folder'} {path!r}")
        return place

    def _find(self, path: str) -> "_Place | None":
        """Walk the path step by step, as a file system does, through links and submodules."""
        trail = [_Place(self, "", "", "folder", 0)]
        steps = path.split("/")[::-1]
        links = 0
        while steps:
            name, here = steps.pop(), trail[-1]
            if name in ("", "."):
                continue
            if here.kind != "folder":
                return None
            if name == "..":
                trail.pop()
            elif (child := here.child(name)) is None:
                return None
            elif isinstance(child, _Place):
                trail.append(child)
            elif child.startswith("/") or (links := links + 1) > _MAX_LINKS:
                trail.clear()
            else:
                steps += child.split("/")[::-1]
            if not trail:
                raise BadLink(
                    f"{path} is, or is behind, a link that leaves the source or is circular; "
                    "remove it, or list it in an ignore file"
                )
        return trail[-1]


@dataclass(frozen=True, slots=True)
class _Place:
    """A file or a folder that a path led to."""

    reader: TrackedReader
    path: str
    """The path within `reader`, which may be a submodule's."""
    shown: str
    """The path from the root of the outermost source."""
    kind: Literal["file", "folder"]
    nesting: int

    def child(self, name: str) -> "_Place | str | None":
        """The child of this name, or its target if it is a link, or None if there is none."""
        reader, path, shown = self.reader, join(self.path, name), join(self.shown, name)
        match reader._record(path, content=False):
            case "file" | "folder" as kind:
                return _Place(reader, path, shown, kind, self.nesting)
            case "link":
                return reader._content(path).decode(errors="surrogateescape")
            case "submodule":
                reader.settings.check("max_nesting", self.nesting + 1, f"the nesting of {shown}")
                reader._record(".gitmodules", content=True)
                url = reader._content(path).decode(errors="replace")
                commit = reader.tree.listing(self.path)[name].digest
                inner = reader.remote("git", url, Selector(commit=commit))
                return _Place(inner, "", shown, "folder", self.nesting + 1)
        return None
