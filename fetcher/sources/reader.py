"""A revision as renderers see it: links and submodules followed, limits kept, reads noted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fetcher.backend import Entry, Revision, Selector, Source, Tree
from fetcher.errors import InvalidManifest, PathNotFound
from fetcher.formats.paths import join
from fetcher.settings import Settings

_MAX_LINKS = 40
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

Facts = dict[tuple[str, bool], str | None]
"""By path, and by whether its content mattered: the digest or the kind that was found there."""


class NotOpenYet(BaseException):
    """Work reached a source that is not fetched. The pipeline fetches it and starts the work over.

    No thread waits for the network that way. It is no Exception, so that nothing swallows it.
    """

    def __init__(self, source: Source, selector: Selector) -> None:
        self.source = source
        self.selector = selector


class BadLink(InvalidManifest):
    """A link that leaves the source or never ends."""

    @property
    def code(self) -> str:
        return "InvalidManifest"


class Snapshot:
    """An open revision, shared by all requests for it."""

    def __init__(self, revision: Revision, tree: Tree) -> None:
        self.key = revision.key
        self.tree = tree
        self._listings: dict[str, Mapping[str, Entry]] = {}

    def listing(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._listings:
            self._listings[folder] = self.tree.list(folder)
        return self._listings[folder]

    def entry(self, path: str) -> Entry | None:
        """What stands at the path itself, with no link followed."""
        entry: Entry | None = Entry("folder", self.key)
        folder = ""
        for name in filter(None, path.split("/")):
            if entry is None or entry.kind != "folder":
                return None
            entry = self.listing(folder).get(name)
            folder = join(folder, name)
        return entry

    def fact(self, path: str, content: bool) -> str | None:
        entry = self.entry(path)
        if entry is None:
            return None
        return f"{entry.kind} {entry.digest}" if content else entry.kind

    def bears_out(self, facts: Facts) -> bool:
        return all(self.fact(*about) == found for about, found in facts.items())


def essential(facts: Facts) -> Facts:
    """Without those that a folder's digest implies. Checking the rest loads few folders."""
    whole = {path for path, content in facts if content}

    def is_implied(path: str) -> bool:
        while path:
            if (path := path.rpartition("/")[0]) in whole:
                return True
        return False

    return {about: found for about, found in facts.items() if not is_implied(about[0])}


@dataclass(frozen=True, eq=False)
class TrackedReader:
    """Paths are from the source's root, with `/`; the root is ``""``.

    Every read goes into `facts`. While a later revision bears them out, the answer stands.
    """

    source: Source
    snapshot: Snapshot
    settings: Settings
    opened: Callable[[Source, Selector], "TrackedReader"]
    facts: Facts = field(default_factory=dict)

    @property
    def revision_key(self) -> str:
        return self.snapshot.key

    def remote(self, type: str, url: str, selector: Selector) -> "TrackedReader":
        """Another source that this one's content names. Callers bound the nesting."""
        return self.opened(self.source.towards(type, url), selector)

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        place = self._find(path)
        return place.kind if place else None

    def real_path(self, path: str) -> str:
        """The path with its links resolved. It must exist."""
        return self._need(path).shown

    def entries(self, folder: str) -> dict[str, Entry]:
        """A folder's children by name, in order. No link among them has been followed."""
        place = self._need(folder, "folder")
        place.reader._note(place.path, content=True)
        listing = place.reader.snapshot.listing(place.path)
        for name in listing:
            if name in ("", ".", "..") or "/" in name or "\0" in name:
                raise InvalidManifest(f"{folder or '.'} holds an entry named {name!r}; remove it")
        return dict(sorted(listing.items()))

    def read(self, path: str) -> bytes:
        place = self._need(path, "file")
        content = place.reader._content(place.path)
        self.settings.check("max_file_bytes", len(content), f"the size of {path}")
        if content.startswith(_LFS_POINTER):
            raise InvalidManifest(
                f"{path} is a Git LFS pointer, and LFS content is not fetched; "
                "commit the file itself, or have it ignored"
            )
        return content

    def files(
        self, folder: str, skip: Callable[[str, bool], bool] = lambda path, is_folder: False
    ) -> dict[str, bytes]:
        """Every file below a folder, by its path from there. `skip` sees such paths too."""
        files: dict[str, bytes] = {}
        size = count = 0
        pending = [("", {self.real_path(folder)})]
        while pending:
            parent, above = pending.pop()
            for name, entry in self.entries(join(folder, parent).rstrip("/")).items():
                inner = join(parent, name)
                path = join(folder, inner)
                count += 1
                self.settings.check("max_files", count, f"the number of files in {folder or '.'}")
                if skip(inner, entry.kind in ("folder", "submodule")):
                    continue
                if self.kind(path) != "folder":
                    files[inner] = self.read(path)
                    size += len(files[inner])
                    self.settings.check("max_unpacked_bytes", size, f"the size of {folder or '.'}")
                elif (real := self.real_path(path)) in above:
                    raise BadLink(f"the link {path} leads to a folder above it; remove it")
                elif not skip(inner, True):
                    pending.append((inner, above | {real}))
        return files

    def _note(self, path: str, content: bool) -> str | None:
        if (path, content) not in self.facts:
            self.facts[path, content] = self.snapshot.fact(path, content)
        return self.facts[path, content]

    def _content(self, path: str) -> bytes:
        self._note(path, content=True)
        return self.snapshot.tree.read(path)

    def _need(self, path: str, kind: str | None = None) -> "_Place":
        place = self._find(path)
        if place is None or kind not in (None, place.kind):
            raise PathNotFound(f"{self.source} has no {kind or 'file or folder'} {path!r}")
        return place

    def _find(self, path: str) -> "_Place | None":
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
                    f"{path} is, or is behind, a link that leaves the source or never ends; "
                    "remove it, or have it ignored"
                )
        return trail[-1]


@dataclass(frozen=True, slots=True)
class _Place:
    reader: TrackedReader
    path: str
    """Within `reader`, which may be a submodule's."""
    shown: str
    kind: Literal["file", "folder"]
    nesting: int

    def child(self, name: str) -> "_Place | str | None":
        """The place of this name, or the target of the link that has it."""
        reader, path, shown = self.reader, join(self.path, name), join(self.shown, name)
        match reader._note(path, content=False):
            case "file" | "folder" as kind:
                return _Place(reader, path, shown, kind, self.nesting)
            case "link":
                return reader._content(path).decode(errors="surrogateescape")
            case "submodule":
                reader.settings.check("max_nesting", self.nesting + 1, f"the nesting of {shown}")
                reader._note(".gitmodules", content=True)
                url = reader._content(path).decode(errors="replace")
                commit = reader.snapshot.listing(self.path)[name].digest
                inner = reader.remote("git", url, Selector(commit=commit))
                return _Place(inner, "", shown, "folder", self.nesting + 1)
        return None
