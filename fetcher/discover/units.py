"""Finds the units under a Subscription's path: plain files, kustomizations and charts."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fetcher.discover.ignore import IGNORE_FILE, Ignore
from fetcher.errors import ChartNotFound, InvalidManifest, PathNotFound
from fetcher.formats import yamlio
from fetcher.formats.objects import encodable
from fetcher.formats.semver import Version, best
from fetcher.models import Skipped
from fetcher.plan import Plan
from fetcher.plan.targets import Route
from fetcher.sources.reader import BadLink, View, join

_KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_MANIFEST_ENDINGS = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Chart:
    path: str
    name: str
    version: str


@dataclass(frozen=True)
class Kustomization:
    path: str
    file: str


@dataclass
class Units:
    files: list[str] = field(default_factory=list)
    kustomizations: list[Kustomization] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def skip(self, origin: str, reason: str) -> None:
        self.skipped.append(Skipped(origin=encodable(origin) or ".", reason=reason))


def discover(view: View, route: Route, plan: Plan) -> Units:
    kind = view.kind(route.path)
    if kind is None:
        raise PathNotFound(f"{route.source} has no path {route.path!r} at this revision")
    if kind == "file":
        return Units(files=[route.path])
    if route.is_chart and view.kind("Chart.yaml") != "file":
        raise InvalidManifest(f"the archive of {route.selector.chart} has no Chart.yaml")
    units = _Walk(view, route).run()
    if not route.is_chart:
        _select_charts(units, plan)
    return units


class _Walk:
    def __init__(self, view: View, route: Route) -> None:
        self._view, self._route = view, route
        self._ignore = Ignore(view, route.path)
        self._units = Units()

    def run(self) -> Units:
        view, root, count = self._view, self._route.path, 0
        pending = [(root, {view.real_path(root)})]
        while pending:
            folder, above = pending.pop()
            if self._take_as_unit(folder):
                continue
            entries = view.entries(folder)
            count += len(entries)
            view.settings.check("max_files", count, f"the number of files in {root or '.'}")
            for name, entry in reversed(entries.items()):
                path = join(folder, name)
                if self._enters(path, entry.kind) and (real := view.real_path(path)) not in above:
                    pending.append((path, above | {real}))
        self._units.files.sort()
        return self._units

    def _enters(self, path: str, kind: str) -> bool:
        """Take the entry if it is a file to read, and say whether it is a folder to walk."""
        if path.startswith(".git"):
            return False
        if kind != "file" and self._ignore.hides(f"{path}/") and not self._ignore.has_negation:
            return False
        if kind in ("folder", "submodule") or (kind == "link" and self._leads_to_folder(path)):
            return True
        if self._is_manifest(path) and not self._ignore.hides(path):
            self._units.files.append(path)
        return False

    def _leads_to_folder(self, link: str) -> bool:
        try:
            kind = self._view.kind(link)
        except BadLink:
            kind = None
        if kind is None and not self._is_manifest(link):
            self._units.skip(link, "a link that leads to nothing in the source")
        return kind == "folder"

    def _is_manifest(self, path: str) -> bool:
        if path.rpartition("/")[2] == IGNORE_FILE:
            return False
        return self._route.reads_every_file or path.lower().endswith(_MANIFEST_ENDINGS)

    def _take_as_unit(self, folder: str) -> bool:
        markers = (join(folder, name) for name in ("Chart.yaml", *_KUSTOMIZATION_FILES))
        file = next((path for path in markers if self._view.kind(path) == "file"), None)
        if file is None:
            return False
        if folder != self._route.path and self._ignore.hides(f"{folder}/"):
            return True
        if encodable(folder) != folder:
            raise InvalidManifest(f"the name of the folder {folder} is not UTF-8; rename it")
        documents = yamlio.load_all(self._view.read(file), file, self._view.settings, text=True)
        head = documents[0] if documents and isinstance(documents[0], dict) else {}
        if not file.endswith("Chart.yaml"):
            if head.get("kind") == "Component":
                self._units.skip(folder, "a kustomize Component is never built alone")
            else:
                self._units.kustomizations.append(Kustomization(folder, file))
        elif head.get("type") == "library":
            self._units.skip(folder, "a library chart is never rendered alone")
        elif all(head.get(key) and isinstance(head[key], str) for key in ("name", "version")):
            self._units.charts.append(Chart(folder, head["name"], head["version"]))
        else:
            raise InvalidManifest(f"{file}: a chart needs a name and a version")
        return True


def _select_charts(units: Units, plan: Plan) -> None:
    spec, found = plan.subscription.spec, units.charts
    by_name: dict[str, list[Chart]] = {}
    for chart in found:
        if spec.name in ("", chart.name):
            by_name.setdefault(chart.name, []).append(chart)
    picks = (_highest(charts, plan.version) for charts in by_name.values())
    units.charts = [chart for chart in picks if chart]
    # With a packageFilter, spec.name may mean an object and not a chart.
    means_object = spec.package_filter and not by_name and (units.files or units.kustomizations)
    if found and not units.charts and not means_object:
        wanted = " ".join(filter(None, [spec.name, plan.version]))
        raise ChartNotFound(f"no chart under the path is {wanted}; it has {_listed(found)}")
    for chart in found:
        if chart not in units.charts:
            units.skip(chart.path, f"the chart {chart.name} {chart.version} is not selected")


def _highest(charts: list[Chart], constraint: str) -> Chart | None:
    if constraint:
        wanted = best([chart.version for chart in charts], constraint)
        return next((chart for chart in charts if chart.version == wanted), None)
    versions = {chart: version for chart in charts if (version := Version.parse(chart.version))}
    return max(versions, key=versions.__getitem__, default=charts[0])


def _listed(charts: Iterable[Chart]) -> str:
    return ", ".join(sorted({f"{chart.name} {chart.version}" for chart in charts})[:10])
