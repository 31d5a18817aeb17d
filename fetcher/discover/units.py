"""Finds the units under a Subscription's path: plain files, kustomizations and charts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fetcher.discover.ignore import IGNORE_FILE, KubernetesIgnore
from fetcher.errors import (
    ChartNotFound,
    InvalidManifest,
    InvalidRequest,
    PathNotFound,
    RequestError,
)
from fetcher.formats import yamlio
from fetcher.formats.paths import join
from fetcher.formats.semver import Version, best
from fetcher.models import Manifest, ReleaseInfo, Skipped
from fetcher.plan import Plan
from fetcher.plan.ocm import PackageFilter
from fetcher.plan.targets import ChannelTarget
from fetcher.sources.missing import Gathering, Step
from fetcher.sources.reader import BadLink, TrackedReader
from fetcher.text import encodable

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MANIFEST_ENDINGS = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class ChartUnit:
    path: str
    name: str
    version: str
    keywords: tuple[str, ...]


@dataclass(frozen=True)
class KustomizationUnit:
    path: str


@dataclass
class Units:
    files: list[str] = field(default_factory=list)
    kustomizations: list[KustomizationUnit] = field(default_factory=list)
    charts: list[ChartUnit] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    in_artifact: bool = False

    def skip(self, origin: str, reason: str, release: ReleaseInfo | None = None) -> None:
        origin = encodable(origin) or "."
        self.skipped.append(Skipped(origin=origin, reason=reason, filtered_release=release))


def discover(reader: TrackedReader, target: ChannelTarget, plan: Plan) -> Units:
    if target.is_chart and target.path:
        raise InvalidRequest(
            f"{target.selector.chart} in {target.source} is a Helm chart, so the annotation "
            "oci-path cannot be used; remove it"
        )
    kind = reader.kind(target.path)
    if kind is None:
        raise missing_path(target)
    if kind == "file":
        return Units(files=[target.path], in_artifact=target.is_artifact)
    if target.is_chart and reader.kind("Chart.yaml") != "file":
        raise InvalidManifest(f"the archive of {target.selector.chart} has no Chart.yaml")
    wanted_chart = "" if target.is_artifact else plan.subscription.spec.name
    units = _UnitFinder(reader, target, wanted_chart).run()
    units.in_artifact = target.is_artifact
    if not target.is_chart:
        _select_charts(units, plan)
    return units


def missing_path(target: ChannelTarget) -> PathNotFound:
    return PathNotFound(f"{target.source} has no path {target.path!r} at this revision")


class _UnitFinder:
    def __init__(self, reader: TrackedReader, target: ChannelTarget, wanted_chart: str) -> None:
        self._reader, self._target, self._wanted_chart = reader, target, wanted_chart
        self._ignore = KubernetesIgnore(reader, target.path)
        self._units = Units()
        self._entry_count = 0

    def run(self) -> Units:
        root = self._target.path
        pending = [(root, {self._reader.real_path(root)})]
        with Gathering() as step:
            while pending:
                with step:
                    folder, above = pending.pop()
                    if not self._take_as_unit(folder):
                        pending += self._walk(folder, above, step)
        self._units.files.sort()
        return self._units

    def _walk(self, folder: str, above: set[str], step: Step) -> Iterator[tuple[str, set[str]]]:
        """Visit a folder's entries. Yield each subfolder, with the real paths that lead to it."""
        reader = self._reader
        entries = reader.entries(folder)
        self._entry_count += len(entries)
        what = f"the number of files in {self._target.path or '.'}"
        reader.settings.check("max_files", self._entry_count, what)
        for name, entry in reversed(entries.items()):
            path = join(folder, name)
            with step:
                if (
                    self._visit_entry(path, entry.kind)
                    and (real := reader.real_path(path)) not in above
                ):
                    yield path, above | {real}

    def _visit_entry(self, path: str, kind: str) -> bool:
        """Record the entry if it is a manifest file. Return whether it is a folder to walk."""
        if path.startswith(".git") and "/" not in path:
            return False
        if kind != "file" and self._ignore.ignores(f"{path}/") and not self._ignore.has_negation:
            return False
        if kind in ("folder", "submodule") or (kind == "link" and self._leads_to_folder(path)):
            return True
        if self._is_manifest(path) and not self._ignore.ignores(path):
            self._units.files.append(path)
        return False

    def _leads_to_folder(self, link: str) -> bool:
        try:
            kind = self._reader.kind(link)
        except BadLink:
            kind = None
        if kind is None and not self._is_manifest(link):
            self._units.skip(link, "a link that leads to nothing in the source")
        return kind == "folder"

    def _is_manifest(self, path: str) -> bool:
        if path.rpartition("/")[2] == IGNORE_FILE:
            return False
        return self._target.reads_every_file or path.lower().endswith(MANIFEST_ENDINGS)

    def _take_as_unit(self, folder: str) -> bool:
        """Record the folder if it is a chart or a kustomization.

        If so, return True: it is not walked.
        """
        markers = (join(folder, name) for name in ("Chart.yaml", *KUSTOMIZATION_NAMES))
        file = next((path for path in markers if self._reader.kind(path) == "file"), None)
        if file is None:
            return False
        if folder != self._target.path and self._ignore.ignores(f"{folder}/"):
            return True
        if encodable(folder) != folder:
            raise InvalidManifest(f"the name of the folder {folder} is not UTF-8; rename it")
        content = self._reader.read(file)
        if file.endswith("Chart.yaml"):
            self._take_chart(folder, file, content)
        elif folder != self._target.path and self._is_component(content, file):
            self._units.skip(folder, "a kustomize Component is built only if the path names it")
        else:
            self._units.kustomizations.append(KustomizationUnit(folder))
        return True

    def _take_chart(self, folder: str, file: str, content: bytes) -> None:
        try:
            documents = yamlio.load_all(content, file, self._reader.settings, text=True)
            head = documents[0] if documents and isinstance(documents[0], dict) else {}
            if head.get("type") == "library":
                self._units.skip(folder, "a library chart is never rendered alone")
            else:
                self._units.charts.append(_chart_unit(folder, file, head))
        except InvalidManifest as error:
            # Removing the zero bytes lets the name match in UTF-16 text too.
            may_be_wanted = self._wanted_chart.encode() in content.replace(b"\0", b"")
            if may_be_wanted or folder == self._target.path:
                raise
            self._units.skip(folder, f"a broken chart that spec.name does not name: {error.detail}")

    def _is_component(self, content: bytes, file: str) -> bool:
        head = yamlio.load_first(content, file, self._reader.settings)
        return isinstance(head, dict) and head.get("kind") == "Component"


def _chart_unit(folder: str, file: str, head: Manifest) -> ChartUnit:
    if not all(head.get(key) and isinstance(head[key], str) for key in ("name", "version")):
        raise InvalidManifest(f"{file}: a chart needs a name and a version")
    keywords = head["keywords"] if isinstance(head.get("keywords"), list) else []
    return ChartUnit(folder, head["name"], head["version"], tuple(map(str, keywords)))


def _select_charts(units: Units, plan: Plan) -> None:
    """Keep the highest version of each chart that the Subscription selects, and skip the rest."""
    spec, found = plan.subscription.spec, units.charts
    selector = (spec.package_filter or PackageFilter()).label_selector.selector()
    # In an artifact, the name and the version have selected the artifact itself.
    name, version = ("", "") if units.in_artifact else (spec.name, plan.version)
    named = [chart for chart in found if name in ("", chart.name)]
    labelled = [c for c in named if selector.matches(dict.fromkeys(c.keywords, "true"))]
    units.charts, unfiltered = (_highest_of_each(c, version) for c in (labelled, named))
    # With a packageFilter, the name and the labels may be meant for objects and not for charts.
    means_object = spec.package_filter and not labelled and (units.files or units.kustomizations)
    if found and not units.charts and not means_object:
        labels = "with the keywords of the labelSelector" if selector.requirements else ""
        wanted = " ".join(filter(None, [name or "a chart", version, labels]))
        raise ChartNotFound(
            f"no chart under the path matches {wanted}; the path has {_listed(found)}"
        )
    for chart in found:
        shown = f"the chart {chart.name} {chart.version}"
        if chart in unfiltered and chart not in units.charts:
            reason = f"the keywords of {shown} do not match spec.packageFilter.labelSelector"
            units.skip(chart.path, reason, _release_of(chart, plan))
        elif chart not in units.charts:
            units.skip(chart.path, f"{shown} is not selected")


def _release_of(chart: ChartUnit, plan: Plan) -> ReleaseInfo | None:
    try:
        release = plan.release(chart.name, [])
    except RequestError:
        return None  # Its overrides are wrong, so the chart would not have been delivered anyway.
    return ReleaseInfo(name=release.name, namespace=release.namespace)


def _highest_of_each(charts: list[ChartUnit], constraint: str) -> list[ChartUnit]:
    by_name: dict[str, list[ChartUnit]] = {}
    for chart in charts:
        by_name.setdefault(chart.name, []).append(chart)
    return [pick for versions in by_name.values() if (pick := _highest(versions, constraint))]


def _highest(charts: list[ChartUnit], constraint: str) -> ChartUnit | None:
    if constraint:
        wanted = best([chart.version for chart in charts], constraint)
        return next((chart for chart in charts if chart.version == wanted), None)
    versions = {chart: version for chart in charts if (version := Version.parse(chart.version))}
    return max(versions, key=versions.__getitem__, default=charts[0])


def _listed(charts: Iterable[ChartUnit]) -> str:
    return ", ".join(sorted({f"{chart.name} {chart.version}" for chart in charts})[:10])
