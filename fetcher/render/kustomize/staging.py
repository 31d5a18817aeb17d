"""Collects the files that kustomize is given, and maps their names back to the user's.

kustomize runs in a temporary folder that has only the staged files. Those of the Subscription's own
source are under `_source`, and those of each remote base are under `_remote-N`, at their paths in
the repository. kustomize refuses to read a file outside a kustomization's folder, so such files,
downloads and charts are copied to `_copies` inside that folder.

Remotes and copies are numbered in the order of first use, so no staged name derives from a URL,
which may contain a secret. Staged names go into the fingerprints of volatile charts, so changing
them changes digests. They also appear in kustomize's errors and origin annotations, where they are
translated back.
"""

import posixpath
import re
from dataclasses import dataclass, field

from fetcher.errors import RenderFailed
from fetcher.formats.paths import join, resolve_path
from fetcher.formats.urls import without_secrets
from fetcher.models import Manifest
from fetcher.render.budget import Budget
from fetcher.render.kustomize.remotes import GitFolder
from fetcher.sources.reader import TrackedReader

SOURCE_ROOT = "_source"
COPIES = "_copies"
"""The subfolder of a kustomization that has its copies of files from elsewhere."""

_STAGED_NAME = re.compile(rf"(?<![\w.-])(?:\.\.?/)*(_remote-\d+|{SOURCE_ROOT})\b(/?)")
_COPY_NAME = re.compile(rf"(?:[^\s'\"]*/)?{COPIES}/(?:charts/)?(\d+)(?:/file)?")
_ORIGIN_ANNOTATIONS = ("config.kubernetes.io/origin", "alpha.config.kubernetes.io/transformations")
_ORIGIN_LINE = re.compile(r"^(- |  |)(path|configuredIn): (.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Folder:
    """A kustomization's folder, with its links resolved."""

    reader: TrackedReader
    root: str
    """The staged folder of its repository: `_source` or `_remote-N`."""
    path: str
    shown: str
    nesting: int = 0

    @property
    def staged(self) -> str:
        return join(self.root, self.path).rstrip("/")

    def error(self, text: str) -> RenderFailed:
        return RenderFailed(f"the kustomization {self.shown}: {text}")

    def locate(self, reference: str) -> str:
        """Resolve a reference to a path in this repository. Refuse one that leaves it."""
        path = resolve_path(self.path, reference)
        if path is None:
            raise self.error(f"{reference!r} leaves its repository; use a path within it, or a URL")
        return path


@dataclass
class Staging:
    """The staged files of one build, by their path in the temporary folder."""

    budget: Budget
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    _remotes: dict[GitFolder, str] = field(default_factory=dict)
    _copies: dict[tuple[str, object], int] = field(default_factory=dict, repr=False)

    def put(self, folder: Folder, name: str, content: bytes) -> None:
        path = join(folder.staged, name)
        self.budget.spend(len(content))
        if self.files.setdefault(path, content) != content:
            raise folder.error(
                f"{self.with_user_names(path)} is needed with two different contents; copy it, "
                "and point one of the references at the copy"
            )

    def root_for(self, remote: GitFolder) -> str:
        return self._remotes.setdefault(remote, f"_remote-{len(self._remotes)}")

    def number_for(self, reference: str, variant: object) -> int:
        return self._copies.setdefault((reference, variant), len(self._copies))

    @property
    def names(self) -> list[object]:
        """The URLs and paths behind the numbered names, as output or errors would show them."""
        remotes = [[without_secrets(remote.url), remote.ref] for remote in self._remotes]
        return [remotes, [shown_reference(reference) for reference, _ in self._copies]]

    def with_user_names(self, text: str) -> str:
        """Replace the staged names in a message from kustomize with the user's paths and URLs."""
        roots = {root: f"{without_secrets(remote.url)}//" for remote, root in self._remotes.items()}
        text = _COPY_NAME.sub(self._original, text)
        return _STAGED_NAME.sub(lambda found: roots.get(found[1], "" if found[2] else "."), text)

    def restore_origins(self, manifest: Manifest, unit: Folder) -> None:
        """Rewrite `buildMetadata` annotations as if kustomize had fetched the remotes itself."""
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
        root, _, inner = posixpath.normpath(join(unit.staged, path)).partition("/")
        remote = next((remote for remote, name in self._remotes.items() if name == root), None)
        if remote is None:
            return f"{lead}{key}: {path}"
        where = [f"repo: {without_secrets(remote.url)}", *[f"ref: {remote.ref}"] * bool(remote.ref)]
        lines = [f"path: {inner}", *where] if key == "path" else [*where, f"{key}: {inner}"]
        return lead + f"\n{' ' * len(lead)}".join(lines)


def shown_reference(reference: str) -> str:
    return without_secrets(reference) if "://" in reference else reference
