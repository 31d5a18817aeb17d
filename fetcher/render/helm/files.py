"""Reads the files in a chart's folder.

Helm loads every file, and fails if it cannot. Here a file that is not at hand, such as an icon in
Git LFS or a link that leads nowhere, is set aside. It is read later, which may fail, only if the
render needs it (needs.py).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from fetcher.errors import FetcherError, RenderFailed, TransientError
from fetcher.formats.paths import join
from fetcher.render.budget import Budget
from fetcher.sources.missing import Gathering
from fetcher.sources.reader import BadLink, TrackedReader, is_lfs_pointer

ChartFiles = dict[str, bytes]


@dataclass
class ChartFolder:
    """What was found in a chart's folder, by the path from there."""

    files: ChartFiles = field(default_factory=dict, repr=False)
    set_aside: dict[str, Callable[[], ChartFiles]] = field(default_factory=dict)
    """For all that is not at hand, the call that reads it or raises. A folder's path ends in /."""
    is_partial: bool = False
    """Something in another source was left out without an attempt to fetch it."""

    def add(self, folder: str, other: "ChartFolder") -> None:
        self.files.update(_below(folder, other.files))
        for path, read in other.set_aside.items():
            self.set_aside[join(folder, path)] = partial(_read_below, folder, read)
        self.is_partial |= other.is_partial

    def set_aside_broken(self, path: str, error: FetcherError) -> None:
        self.set_aside[path] = partial(_raise, error)

    def drop(self, path: str) -> None:
        """Forget a file, or a folder with all that is in it."""
        for table in (self.files, self.set_aside):
            for inner in [name for name in table if f"{name}/".startswith(f"{path}/")]:
                del table[inner]

    def require(self, is_needed: Callable[[str], bool]) -> bool:
        """Read those of the files set aside that are needed. Return whether there were any."""
        needed = sorted(filter(is_needed, self.set_aside))
        with Gathering() as step:
            for path in needed:
                with step:
                    self.files.update(self.set_aside.pop(path)())
        return bool(needed)


def _below(folder: str, files: ChartFiles) -> ChartFiles:
    return {join(folder, path): content for path, content in files.items()}


def _read_below(folder: str, read: Callable[[], ChartFiles]) -> ChartFiles:
    return _below(folder, read())


@dataclass(frozen=True)
class FolderReader:
    reader: TrackedReader
    root: str
    ignores: Callable[[str, bool], bool]
    """Takes a path from `root`, and whether it is a folder."""
    budget: Budget
    opens_submodules: bool

    def read(self, folder: str = "") -> ChartFolder:
        found, reader, count = ChartFolder(), self.reader, 0
        pending = [(folder, {reader.real_path(join(self.root, folder))})]
        with Gathering() as step:
            while pending:
                parent, above = pending.pop()
                entries = {}
                with step:
                    entries = reader.entries(join(self.root, parent).rstrip("/"))
                for name, entry in entries.items():
                    # Ignored entries count too, since the budget alone would not bound this walk.
                    count += 1
                    reader.settings.check(
                        "max_files", count, f"the number of files in {self.root or '.'}"
                    )
                    path = join(parent, name)
                    if self.ignores(path, entry.kind in ("folder", "submodule")):
                        continue
                    if entry.kind == "submodule" and not self.opens_submodules:
                        found.set_aside[f"{path}/"] = partial(self._read_submodule, path)
                        found.is_partial = True
                        continue
                    with step:
                        if real := self._take(found, path, above):
                            pending.append((path, above | {real}))
        return found

    def _take(self, found: ChartFolder, path: str, above: set[str]) -> str | None:
        """Add a file to `found`. For a folder that is to be walked, return its real path."""
        reader, whole, content = self.reader, join(self.root, path), b""
        kind: str | None = "folder"
        try:
            if (kind := reader.kind(whole)) == "folder":
                if (real := reader.real_path(whole)) in above:
                    raise BadLink(f"the link {whole} leads to a folder above it; remove it")
                self.budget.spend(0)
                return None if self.ignores(path, True) else real
            # In an archive, helm reads a backslash as a path separator, and would find files at
            # paths that were not checked.
            if "\\" in path:
                raise RenderFailed(f"{whole} has a backslash in its name; rename it")
            content = reader.stored(whole)
        except TransientError:
            raise
        except FetcherError as error:
            # Any other error than a bad link comes from a submodule, if the kind is not known yet.
            is_folder = kind == "folder" and not isinstance(error, BadLink)
            found.set_aside_broken(f"{path}/" if is_folder else path, error)
        else:
            if is_lfs_pointer(content):
                found.set_aside[path] = partial(self._read_large_file, path)
            else:
                found.files[path] = content
        self.budget.spend(len(content))
        return None

    def _read_large_file(self, path: str) -> ChartFiles:
        self.budget.spend(len(content := self.reader.read(join(self.root, path))), files=0)
        return {path: content}

    def _read_submodule(self, path: str) -> ChartFiles:
        found = replace(self, opens_submodules=True).read(path)
        found.require(lambda _: True)
        return found.files


def _raise(error: FetcherError) -> ChartFiles:
    raise error
