"""Stages the charts of `helmCharts`, so that kustomize runs helm but never has it pull."""

import re
from dataclasses import dataclass, field
from typing import Any

from fetcher.formats import gojson
from fetcher.formats.paths import relative_to
from fetcher.models import Cluster
from fetcher.render.calls import Calls, calls_of
from fetcher.render.helm.chart import Chart, load_chart, repository_reader
from fetcher.render.helm.metadata import Dependency
from fetcher.render.helm.schema import check_schemas
from fetcher.render.job import fingerprint_of
from fetcher.render.kustomize import files
from fetcher.render.kustomize.fields import rewrite, take
from fetcher.render.kustomize.staging import COPIES, Folder, Stage

_HOME = f"{COPIES}/charts"
_RELEASE_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_OLD_SPELLINGS = {
    "chartName": "name",
    "chartVersion": "version",
    "chartRepoUrl": "repo",
    "chartHome": "chartHome",
    "values": "valuesFile",
    "valuesLocal": "valuesInline",
    "valuesMerge": "valuesMerge",
    "releaseName": "releaseName",
}


@dataclass
class Charts:
    stage: Stage
    cluster: Cluster
    used: list[tuple[Chart, bytes]] = field(default_factory=list, repr=False)
    """Each chart, with the text of all its values."""

    @property
    def calls(self) -> Calls:
        found = [calls_of(chart.files, values).names for chart, values in self.used]
        return Calls(frozenset().union(*found))

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(
            {}, [fingerprint_of(c.files, values.hex()) for c, values in self.used]
        )

    def add_all(self, folder: Folder, kustomization: dict[str, Any]) -> None:
        # `configHome` is dropped with the rest: it would have helm load plugins from the source.
        shared = take(kustomization, "helmGlobals")
        home = _text(folder, shared, "chartHome") if isinstance(shared, dict) else ""
        entries = _maps(folder, take(kustomization, "helmCharts"))
        for old in _maps(folder, take(kustomization, "helmChartInflationGenerator")):
            entries.append({new: take(old, name) for name, new in _OLD_SPELLINGS.items()})
        for entry in entries:
            self.add(folder, entry, home)
        if entries:
            kustomization.update(helmCharts=entries, helmGlobals={"chartHome": _HOME})

    def add_plugin(self, folder: Folder, config: dict[str, Any]) -> None:
        self.add(folder, config, "")
        config["chartHome"] = _HOME

    def add(self, folder: Folder, entry: dict[str, Any], home: str) -> None:
        """Stage one entry's chart and values, and point the entry at them."""
        home = _text(folder, entry, "chartHome") or home or "charts"
        wanted = Dependency(*(_text(folder, entry, name) for name in ("name", "version", "repo")))
        chart = self._load(folder, wanted, home, devel=take(entry, "devel") is True)
        check_schemas(chart.files, wanted.name)
        for unwanted in ("configHome", "debug"):
            take(entry, unwanted)
        # It becomes a bare argument of helm's, where anything else could pass for a flag.
        release = entry["releaseName"] = _text(folder, entry, "releaseName")
        if release and not _RELEASE_NAME.fullmatch(release):
            raise folder.fault(f"{release!r} is no valid `releaseName`")
        self.used.append((chart, self._values(folder, entry)))
        entry["name"] = str(self.stage.number_for(wanted.name, (wanted, home)))
        for path, content in chart.files.items():
            # Its rules have been applied, and must not hide the dependencies added since.
            kept = b"" if path == ".helmignore" else content
            self.stage.put(folder, f"{_HOME}/{entry['name']}/{path}", kept)
        entry["kubeVersion"] = take(entry, "kubeVersion") or self.cluster.kube_version
        entry["apiVersions"] = take(entry, "apiVersions") or sorted(set(self.cluster.api_versions))

    def _load(self, folder: Folder, wanted: Dependency, home: str, devel: bool) -> Chart:
        """A chart that is under `chartHome` already is used as it is, as kustomize does."""
        if not wanted.name:
            raise folder.fault("an entry of `helmCharts` has no `name`")
        if wanted.repository and wanted.version:
            home = f"{home}/{wanted.name}-{wanted.version}"
        # A home such as /tmp/charts is only where kustomize would pull the chart to.
        local = f"{home}/{wanted.name}"
        path = relative_to(folder.path, local) if wanted.repository else folder.locate(local)
        if path is not None and folder.reader.kind(path) == "folder":
            return load_chart(folder.reader, path, self.stage.budget)
        if not wanted.repository:
            raise folder.fault(f"the chart {wanted.name!r} is not at {path} and has no `repo`")
        if devel and not wanted.version:
            wanted = Dependency(wanted.name, ">0.0.0-0", wanted.repository)
        remote = repository_reader(folder.reader, wanted, f"the kustomization {folder.shown}")
        return load_chart(remote, "", self.stage.budget)

    def _values(self, folder: Folder, entry: dict[str, Any]) -> bytes:
        contents: list[bytes] = []

        def place(reference: str) -> str:
            contents.append(files.read(folder, reference))
            return files.place(self.stage, folder, reference, contents[-1], changed=False)

        rewrite(entry, "valuesFile", place)
        rewrite(entry, "additionalValuesFiles.*", place)
        inline = entry["valuesInline"] = take(entry, "valuesInline")
        return b"\n".join([*contents, gojson.encode(inline)])


def _maps(folder: Folder, entries: Any) -> list[dict[str, Any]]:
    if not isinstance(entries or [], list) or not all(isinstance(e, dict) for e in entries or []):
        raise folder.fault("`helmCharts` must be a list of maps")
    return list(entries or [])


def _text(folder: Folder, node: dict[str, Any], name: str) -> str:
    value = take(node, name)
    if not isinstance(value, str | None):
        raise folder.fault(f"a chart's `{name}` must be a string, so quote it")
    return value or ""
