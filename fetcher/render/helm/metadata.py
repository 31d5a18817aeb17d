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
    alias: str = ""
    condition: str = ""
    tags: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """The name that its values and its templates go by."""
        return self.alias or self.name

    @property
    def names_local_repository(self) -> bool:
        """Whether `repository` is a name from `helm repo add`, whose URL only a lock file has."""
        return self.repository.startswith(("@", "alias:"))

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

    def defaults(self) -> dict[str, Any]:
        """The chart's own values. Several documents are refused: Helm 3 and 4 differ on them."""
        where = join(self.folder, "values.yaml")
        documents = yamlio.load_all(self.files.get("values.yaml", b""), where, self.settings)
        if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
            raise RenderFailed(f"{where} must be one map")
        return documents[0] if documents else {}

    def dependencies(self, *names: str) -> list[Dependency] | None:
        """The dependencies in the first of these files that has a `dependencies` key, or None."""
        for name in filter(self.files.__contains__, names):
            if (entries := self.document(name).get("dependencies")) is None:
                continue
            if not isinstance(entries, list) or not all(map(_has_name, entries)):
                where = join(self.folder, name)
                raise RenderFailed(f"{where}: `dependencies` must be a list, each with a `name`")
            return list(map(_dependency, entries))
        return None

    def wanted(self) -> list[Dependency]:
        return self.dependencies("requirements.yaml", "Chart.yaml") or []

    def locked(self, wanted: Dependency, index: int) -> Dependency:
        """Return `wanted`, the chart's dependency at `index`, with its locked version and URL."""
        lock = self.dependencies("Chart.lock", "requirements.lock")
        if lock is None:
            return wanted
        # The lock file has the same order as the dependencies. Trying the same index first
        # distinguishes two aliases of one chart.
        for entry in (*lock[index : index + 1], *lock):
            same_url = entry.repository.rstrip("/") == wanted.repository.rstrip("/")
            same_repository = same_url or wanted.names_local_repository
            if entry.name == wanted.name and same_repository and wanted.accepts(entry.version):
                repository = wanted.repository if same_url else entry.repository
                return replace(wanted, version=entry.version, repository=repository)
        name = "Chart.lock" if "Chart.lock" in self.files else "requirements.lock"
        raise RenderFailed(
            f"{join(self.folder, name)} is out of date: it has no version of {wanted.name!r} from "
            f"its repository that meets {wanted.version!r}; run `helm dependency update`"
        )


def _dependency(entry: dict[str, Any]) -> Dependency:
    fields = ("name", "version", "repository", "alias", "condition")
    texts = {field: str(entry.get(field) or "").strip() for field in fields}
    tags = entry["tags"] if isinstance(entry.get("tags"), list) else []
    return Dependency(**texts, tags=tuple(map(str, tags)))


def _has_name(entry: object) -> bool:
    return isinstance(entry, dict) and bool(entry.get("name"))
