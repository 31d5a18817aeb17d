"""One folder of a working copy, as `git add -A` would leave it in the index.

A name may be on disk, in the index, or in both. Each name is settled only when it is asked for, so
a path through a folder costs one `lstat`, whatever else is there. As in Git, a tracked file whose
times and size are those in the index is not read, and a folder exists only if it holds something.
"""

import os
import secrets
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from channels.git.local.config import Config
from channels.git.local.conversion import Conversion
from channels.git.local.files import Blob, Blobs, Kind, open_file, refused
from channels.git.local.index import Index, Tracked, stamp_of
from channels.git.local.repository import Repository
from channels.git.local.rules import Rules
from fetcher.backend import Entry
from fetcher.errors import FetcherError, InvalidManifest, SourceInvalid

_Pending = Callable[[], Blob]
"""A file that is known to be there, and has not been hashed yet."""


@dataclass(frozen=True)
class WorkTree:
    """What all folders of a working copy share."""

    top: Path
    repository: Repository | None
    config: Config
    index: Index
    blobs: Blobs


@dataclass(eq=False)
class Folder(Mapping[str, Entry]):
    work: WorkTree
    path: bytes = b""
    """From the top. It is empty or ends in a slash."""
    parent: "Folder | None" = None
    is_on_disk: bool = True
    is_ignored: bool = False
    tree_id: str = ""
    """Set if a sparse index has this tree in place of the folder's files."""

    def __post_init__(self) -> None:
        self._found: dict[bytes, Folder | _Pending | None] = {}
        self._blobs: dict[bytes, Blob] = {}
        # A hash of the content would need all that is below, so this stands for it.
        self._entry = Entry("folder", f"local-{secrets.token_hex(16)}")

    def __iter__(self) -> Iterator[str]:
        return (_text(name) for name in sorted(self._names) if self._find(name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Entry:
        child = self.child(name)
        return child._entry if isinstance(child, Folder) else child.entry

    @property
    def has_tracked_files(self) -> bool:
        return bool(self._tracked)

    def child(self, text: str) -> "Folder | Blob":
        """Raises KeyError if nothing of this name would be committed."""
        name = text.encode(errors="surrogateescape")
        if (found := self._find(name)) is None:
            raise KeyError(text)
        if isinstance(found, Folder):
            return found
        if name not in self._blobs:
            self._blobs.setdefault(name, found())
        return self._blobs[name]

    def enter(self, name: bytes, is_on_disk: bool = True) -> "Folder":
        """A subfolder, whether or not it holds anything."""
        tracked, path = self._tracked.get(name), self.path + name
        tree_id = tracked.entry.digest if tracked and tracked.entry.kind == "folder" else ""
        is_ignored = self.is_ignored or self._rules.is_ignored(path, True)
        return Folder(self.work, path + b"/", self, is_on_disk, is_ignored, tree_id)

    def _find(self, name: bytes) -> "Folder | _Pending | None":
        if name not in self._found:
            self._found.setdefault(name, self._settle(name) if name in self._names else None)
        return self._found[name]

    def _settle(self, name: bytes) -> "Folder | _Pending | None":
        tracked, status = self._tracked.get(name), self._status(name)
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        if tracked and tracked.entry.kind == "folder":
            if status is None or is_folder or self._is_left_out(name, status):
                folder = self.enter(name, is_folder)
                return folder if folder._holds_anything() else None
            tracked = None
        if tracked and self._is_kept(name, tracked, status is not None):
            return partial(self.work.blobs.staged, tracked.entry, self._shown(name))
        if status is None:
            return None
        if is_folder:
            return self._settle_folder(name, tracked)
        if tracked is None and self._is_left_out(name, status):
            return None
        kind: Kind = "link" if stat.S_ISLNK(status.st_mode) else "file"
        return partial(_or_refused, kind, partial(self._blob, name, tracked, status))

    def _settle_folder(self, name: bytes, tracked: Tracked | None) -> "Folder | _Pending | None":
        """A folder with no tracked files in it. It may be another repository."""
        is_submodule = tracked is not None and tracked.entry.kind == "submodule"
        folder = self.enter(name)
        if folder.is_ignored and not is_submodule:
            return None
        nested = _nested_repository(self._on_disk(name))
        if nested or is_submodule:
            gitlink = partial(self._submodule, name, nested, tracked if is_submodule else None)
            # Discovery would pass over a file that is no manifest, but it has to read a link.
            return partial(_or_refused, "link", gitlink)
        return folder if folder._holds_anything() else None

    def _holds_anything(self) -> bool:
        try:
            return any(True for _ in self)
        except SourceInvalid:
            return True  # The error is raised again for whoever looks inside.

    def _is_left_out(self, name: bytes, status: os.stat_result) -> bool:
        """Whether Git passes over what is not a folder, unless it is tracked."""
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return True
        return self.is_ignored or self._rules.is_ignored(self.path + name, False)

    def _is_kept(self, name: bytes, tracked: Tracked, is_present: bool) -> bool:
        """Whether Git keeps what the index has, whatever is on disk."""
        if tracked.is_unmerged:
            return False
        # In a sparse checkout, Git takes the mark skip-worktree off each file that is present.
        is_unmarked = is_present and self._rules.sparse is not None
        is_marked = tracked.is_assumed or (tracked.is_skipped and not is_unmarked)
        return is_marked or not self._rules.is_checked_out(self.path + name)

    def _blob(self, name: bytes, tracked: Tracked | None, status: os.stat_result) -> Blob:
        blobs, path, shown = self.work.blobs, self._on_disk(name), self._shown(name)
        if tracked and tracked.is_unmerged:
            raise InvalidManifest(f"{shown} has a merge conflict; resolve it, and run git add")
        if not self._rules.is_checked_out(self.path + name):
            raise InvalidManifest(
                f"{shown} is outside the sparse checkout, so Git would not add it; "
                "widen that with git sparse-checkout add"
            )
        if stat.S_ISLNK(status.st_mode):
            return blobs.link(path)
        if not stat.S_ISREG(status.st_mode):
            raise InvalidManifest(f"{shown} is tracked, but is no longer a regular file")
        if tracked and tracked.stamp == stamp_of(status):
            return blobs.staged(tracked.entry, shown, path)
        conversion = Conversion.of(self._rules.attributes_of(self.path + name), self.work.config)
        staged = tracked.entry if tracked and tracked.entry.kind != "submodule" else None
        blob = blobs.added(path, shown, conversion, staged)
        if staged and staged.kind == "link" and not self.work.config.flag("core.symlinks", True):
            return blob._replace(entry=Entry("link", blob.entry.digest))
        return blob

    def _submodule(self, name: bytes, nested: Repository | None, tracked: Tracked | None) -> Blob:
        commit = (nested and nested.ref("HEAD")) or (tracked and tracked.entry.digest)
        if not commit or (tracked and tracked.is_unmerged):
            raise InvalidManifest(
                f"{self._shown(name)} is a repository with no commit, or with a merge conflict; "
                "commit there and run git add, or ignore the folder"
            )
        return Blob(Entry("submodule", commit), bytes)

    @cached_property
    def _tracked(self) -> dict[bytes, Tracked]:
        if not self.tree_id:
            return self.work.index.children(self.path)
        return {
            name.encode(errors="surrogateescape"): Tracked(entry, is_skipped=True)
            for name, entry in self.work.blobs.listing(self.tree_id, _text(self.path))
        }

    @cached_property
    def _names(self) -> set[bytes]:
        try:
            names = os.listdir(self._on_disk(b"")) if self.is_on_disk else []
        except OSError as error:
            raise unreadable(error) from None
        if self._rules.ignore_case:
            # A file keeps the spelling under which it is tracked.
            known = {name.lower() for name in self._tracked}
            names = [name for name in names if name.lower() not in known]
        return {name for name in (*names, *self._tracked) if name.lower() != b".git"}

    @cached_property
    def _rules(self) -> Rules:
        try:
            own = self._rule_file(b".gitignore"), self._rule_file(b".gitattributes")
            if self.parent is not None:
                return self.parent._rules.below(self.path, *own)
            return Rules.at_top(self.work.config, self.work.top, self.work.repository, *own)
        except OSError as error:
            raise unreadable(error) from None

    def _rule_file(self, name: bytes) -> bytes:
        """Git follows no link for these, and takes one that is not checked out from the index."""
        status, tracked = self._status(name), self._tracked.get(name)
        if status and stat.S_ISREG(status.st_mode):
            what = f"the size of {self._shown(name)}"
            self.work.blobs.settings.check("max_file_bytes", status.st_size, what)
            with open_file(self._on_disk(name)) as file:
                return file.read()
        if status is None and tracked and tracked.is_skipped and tracked.entry.kind == "file":
            return self.work.blobs.stored(tracked.entry.digest, self._shown(name))
        return b""

    def _status(self, name: bytes) -> os.stat_result | None:
        try:
            return os.lstat(self._on_disk(name)) if self.is_on_disk else None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise unreadable(error) from None

    def _on_disk(self, name: bytes) -> bytes:
        return os.path.join(bytes(self.work.top), self.path + name)

    def _shown(self, name: bytes) -> str:
        return _text(self.path + name)


def unreadable(error: OSError) -> SourceInvalid:
    return SourceInvalid(f"cannot read {os.fsdecode(error.filename or 'a file')}: {error.strerror}")


def _or_refused(kind: Kind, pending: _Pending) -> Blob:
    try:
        return pending()
    except OSError as error:
        return refused(unreadable(error), kind)
    except FetcherError as error:
        return refused(error, kind)


def _nested_repository(folder: bytes) -> Repository | None:
    try:
        return Repository.of(Path(os.fsdecode(folder)))
    except OSError:
        return None  # The folder is then listed, which reports the error.


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
