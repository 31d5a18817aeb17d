"""The files that kustomize gets to see, and the way back from their names to the user's."""

import posixpath
import re
from dataclasses import dataclass, field

from fetcher.errors import RenderFailed
from fetcher.formats.paths import join, relative_to
from fetcher.formats.urls import without_secrets
from fetcher.models import Manifest
from fetcher.render.budget import Budget
from fetcher.render.kustomize.remotes import GitFolder
from fetcher.sources.reader import TrackedReader

OWN = "_source"
COPIES = "_copies"
"""In a kustomization's folder: what it names elsewhere, since kustomize reads no file outside."""

_STAGED_NAME = re.compile(rf"(?<![\w.-])(?:\.\.?/)*(_remote-\d+|{OWN})\b(/?)")
_COPY_NAME = re.compile(rf"(?:[^\s'\"]*/)?{COPIES}/(?:charts/)?(\d+)(?:/file)?")
_ORIGIN_ANNOTATIONS = ("config.kubernetes.io/origin", "alpha.config.kubernetes.io/transformations")
_ORIGIN_LINE = re.compile(r"^(- |  |)(path|configuredIn): (.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Folder:
    """A kustomization's folder, with its links resolved."""

    reader: TrackedReader
    top: str
    """Where its repository is staged."""
    path: str
    shown: str
    nesting: int = 0

    @property
    def staged(self) -> str:
        return join(self.top, self.path).rstrip("/")

    def fault(self, text: str) -> RenderFailed:
        return RenderFailed(f"the kustomization {self.shown}: {text}")

    def locate(self, reference: str) -> str:
        """The path in the repository of what it names."""
        path = relative_to(self.path, reference)
        if path is None:
            raise self.fault(f"{reference!r} leaves its repository; use a path within it, or a URL")
        return path


@dataclass
class Stage:
    """Names are numbered in the order of their use, so none derives from a URL's secrets."""

    budget: Budget
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    _remotes: dict[GitFolder, str] = field(default_factory=dict)
    _copies: dict[tuple[str, object], int] = field(default_factory=dict, repr=False)

    def put(self, folder: Folder, name: str, content: bytes) -> None:
        path = join(folder.staged, name)
        self.budget.spend(len(content))
        if self.files.setdefault(path, content) != content:
            raise folder.fault(f"{self.plain(path)} is used in two ways that conflict; copy it")

    def top_for(self, remote: GitFolder) -> str:
        return self._remotes.setdefault(remote, f"_remote-{len(self._remotes)}")

    def number_for(self, reference: str, variant: object) -> int:
        return self._copies.setdefault((reference, variant), len(self._copies))

    @property
    def names(self) -> list[object]:
        """What the numbers stand for, as far as the output or an error can show it."""
        remotes = [[without_secrets(remote.url), remote.ref] for remote in self._remotes]
        return [remotes, [shown_reference(reference) for reference, _ in self._copies]]

    def plain(self, text: str) -> str:
        """A message of kustomize's, in the user's own names."""
        tops = {top: f"{without_secrets(remote.url)}//" for remote, top in self._remotes.items()}
        text = _COPY_NAME.sub(self._original, text)
        return _STAGED_NAME.sub(lambda found: tops.get(found[1], "" if found[2] else "."), text)

    def restore_origins(self, manifest: Manifest, unit: Folder) -> None:
        """Have `buildMetadata` annotations say what they would with kustomize's own fetching."""
        annotations = manifest["metadata"].get("annotations") or {}
        for name in _ORIGIN_ANNOTATIONS:
            if isinstance(text := annotations.get(name), str):
                annotations[name] = _ORIGIN_LINE.sub(lambda line: self._origin(line, unit), text)

    def _original(self, found: re.Match[str]) -> str:
        references = [reference for reference, _ in self._copies]
        number = int(found[1][:9])
        return shown_reference(references[number]) if number < len(references) else found[0]

    def _origin(self, line: re.Match[str], unit: Folder) -> str:
        lead, key, path = line.groups()
        if copy := _COPY_NAME.fullmatch(path):
            original = self._original(copy)
            if "://" in original:
                return f"{lead}{key}: {original}"
            path = posixpath.normpath(posixpath.join(path.rpartition(COPIES)[0], original))
        top, _, inner = posixpath.normpath(join(unit.staged, path)).partition("/")
        remote = next((remote for remote, name in self._remotes.items() if name == top), None)
        if remote is None:
            return f"{lead}{key}: {path}"
        where = [f"repo: {without_secrets(remote.url)}", *[f"ref: {remote.ref}"] * bool(remote.ref)]
        lines = [f"path: {inner}", *where] if key == "path" else [*where, f"{key}: {inner}"]
        return lead + f"\n{' ' * len(lead)}".join(lines)


def shown_reference(reference: str) -> str:
    return without_secrets(reference) if "://" in reference else reference
