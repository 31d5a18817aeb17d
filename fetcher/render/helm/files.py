"""Reads the files in a chart's folder, and decides which of them a render can need.

Helm loads every file, and fails if it cannot. Here a file that is not at hand, such as an icon in
Git LFS or a link that leads nowhere, is set aside. It is read later, which may fail, only if Helm
itself uses it or if a template can reach it through `.Files`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from fetcher.errors import FetcherError, RenderFailed, TransientError
from fetcher.formats.paths import join
from fetcher.render.budget import Budget
from fetcher.sources.reader import BadLink, TrackedReader, is_lfs_pointer

ChartFiles = dict[str, bytes]

_SUBCHARTS = re.compile(r"(charts/[^/]+/)*")
_USED_BY_HELM = re.compile(
    r"(Chart|values|requirements)\.(yaml|lock|schema\.json)|(templates|crds)(/.*)?"
    r"|charts(/[^/._][^/]*(?<!\.prov))?"
)
# Helm would misread these names in the archive that it is given. It takes a backslash for a path
# separator, and would then find files at paths that were not checked.
_UNFIT_NAME = re.compile(r".*\\|(charts/[^/]+/)*(\.\.|[a-zA-Z]:/)", re.DOTALL)
_USE_OF_FILES = re.compile(
    rb"""(?:\.Files\b|"Files\\?"\s*\)?\s*(?:\||\)|-?\}\}))
    (?:\.(?:Get|GetBytes|GetString|Lines|Glob)\s+
       (?:(?P<printf>\(\s*printf\s+)?\\?["`](?P<text>[^"`\\\n]*)\\?["`]|(?P<variable>\$\w+)(?![\w.])))?""",
    re.VERBOSE,
)
_GLOB_LOOP = re.compile(rb"range\s+(\$\w+)\s*,\s*\$\w+\s*:=\s*\(?\s*[\w$.]{0,99}\.Files\.Glob\s")
_WILDCARD = re.compile(r"[*?\[\]{}]")


@dataclass
class ChartFolder:
    """What was found in a chart's folder, by the path from there."""

    files: ChartFiles = field(default_factory=dict, repr=False)
    set_aside: dict[str, Callable[[], ChartFiles]] = field(default_factory=dict)
    """For each file or submodule that is not at hand, the call that reads it or raises."""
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
        for path in needed:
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
        found, reader = ChartFolder(), self.reader
        pending = [(folder, {reader.real_path(join(self.root, folder))})]
        while pending:
            parent, above = pending.pop()
            for name, entry in reader.entries(join(self.root, parent).rstrip("/")).items():
                path = join(parent, name)
                if self.ignores(path, entry.kind in ("folder", "submodule")):
                    continue
                if entry.kind == "submodule" and not self.opens_submodules:
                    found.set_aside[path] = partial(self._read_submodule, path)
                    found.is_partial = True
                elif real := self._take(found, path, above):
                    pending.append((path, above | {real}))
        return found

    def _take(self, found: ChartFolder, path: str, above: set[str]) -> str | None:
        """Add a file to `found`. For a folder that is to be walked, return its real path."""
        reader, whole, content = self.reader, join(self.root, path), b""
        try:
            if reader.kind(whole) == "folder":
                if (real := reader.real_path(whole)) in above:
                    raise BadLink(f"the link {whole} leads to a folder above it; remove it")
                self.budget.spend(0)
                return None if self.ignores(path, True) else real
            if _UNFIT_NAME.match(path):
                raise RenderFailed(f"{whole} has a backslash or begins with `..`; rename it")
            content = reader.stored(whole)
        except TransientError:
            raise
        except FetcherError as error:
            found.set_aside_broken(path, error)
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


def is_used_by_helm(path: str) -> bool:
    return _USED_BY_HELM.fullmatch(_SUBCHARTS.sub("", path, count=1)) is not None


class Reachable:
    """Tells which files a chart's templates can read through `.Files`.

    It errs towards yes. A call whose argument is neither a literal, a `printf` of one, nor a name
    from a loop over `.Files.Glob` can read every file.
    """

    def __init__(self, files: ChartFiles, values: bytes) -> None:
        # Under `tpl`, any value or file could be a template.
        texts = [values, *(text for path, text in files.items() if not path.endswith(".md"))]
        self._ends = {
            (parts[0], parts[-1] if len(parts) > 1 else None)
            for parts in map(_WILDCARD.split, _patterns(texts))
        }

    def __call__(self, path: str) -> bool:
        own = _SUBCHARTS.sub("", path, count=1)
        # What could not be read may have been a folder.
        may_be_folder = "." not in own.rpartition("/")[2]
        return is_used_by_helm(path) or any(
            start.startswith(f"{own}/")
            or (
                own == start
                if end is None
                else own.startswith(start) and (may_be_folder or own.endswith(end))
            )
            for start, end in self._ends
        )


def _patterns(texts: Iterable[bytes]) -> Iterator[str]:
    for text in (text for text in texts if b"Files" in text):
        looped = set(_GLOB_LOOP.findall(text))
        for use in _USE_OF_FILES.finditer(text):
            if use["text"] is not None:
                pattern = use["text"].decode(errors="replace")
                yield re.sub(r"%[^a-zA-Z]*[a-zA-Z]", "*", pattern) if use["printf"] else pattern
            elif use["variable"] not in looped:
                yield "*"
