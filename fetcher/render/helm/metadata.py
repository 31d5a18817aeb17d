"""Reads a chart's metadata files: Chart.yaml, requirements.yaml and their lock files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fetcher.errors import RenderFailed
from fetcher.formats import yamlio
from fetcher.formats.paths import join
from fetcher.formats.semver import Constraint, Version
from fetcher.settings import Settings


@dataclass(frozen=True)
class Dependency:
    name: str
    version: str
    repository: str

    def accepts(self, version: str) -> bool:
        if self.version in ("", version):
            return True
        try:
            parsed = Version.parse(version)
            return parsed is not None and Constraint(self.version).allows(parsed)
        except ValueError:
            return False


@dataclass(frozen=True)
class ChartMetadata:
    files: Mapping[str, bytes]
    folder: str
    """The chart's folder, as error messages show it."""
    settings: Settings

    def document(self, name: str) -> dict[str, Any]:
        where = join(self.folder, name)
        documents = yamlio.load_all(self.files.get(name, b""), where, self.settings, text=True)
        if documents and not isinstance(documents[0], dict):
            raise RenderFailed(f"{where} must be a map")
        return documents[0] if documents else {}

    def dependencies(self, *names: str) -> list[Dependency] | None:
        """The dependencies in the first of these files that has a `dependencies` key, or None."""
        for name in filter(self.files.__contains__, names):
            if (entries := self.document(name).get("dependencies")) is None:
                continue
            if not isinstance(entries, list) or not all(map(_has_name, entries)):
                where = join(self.folder, name)
                raise RenderFailed(f"{where}: `dependencies` must be a list, each with a `name`")
            fields = ("name", "version", "repository")
            return [Dependency(*(str(e.get(f) or "").strip() for f in fields)) for e in entries]
        return None

    def locked(self, wanted: Dependency, index: int) -> Dependency:
        """Return `wanted`, the chart's dependency at `index`, with its locked version."""
        lock = self.dependencies("Chart.lock", "requirements.lock")
        if lock is None:
            return wanted
        # The lock file has the same order as the dependencies. Trying the same index first
        # distinguishes two aliases of one chart.
        for entry in (*lock[index : index + 1], *lock):
            same_repository = entry.repository.rstrip("/") == wanted.repository.rstrip("/")
            if entry.name == wanted.name and same_repository and wanted.accepts(entry.version):
                return replace(wanted, version=entry.version)
        name = "Chart.lock" if "Chart.lock" in self.files else "requirements.lock"
        raise RenderFailed(
            f"{join(self.folder, name)} is out of date: it has no version of {wanted.name!r} from "
            f"its repository that meets {wanted.version!r}; run `helm dependency update`"
        )


def _has_name(entry: object) -> bool:
    return isinstance(entry, dict) and bool(entry.get("name"))
