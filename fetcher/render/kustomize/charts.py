"""Stages the charts in `helmCharts`, so that kustomize runs helm but never pulls a chart."""

import re
from dataclasses import dataclass, field
from typing import Any

from fetcher.formats import gojson
from fetcher.formats.paths import resolve_path
from fetcher.models import Cluster
from fetcher.render.helm.chart import Chart, load_chart, repository_reader
from fetcher.render.helm.metadata import Dependency
from fetcher.render.helm.schema import bundled_schemas
from fetcher.render.job import fingerprint_of
from fetcher.render.kustomize import files
from fetcher.render.kustomize.fields import pop_field, rewrite
from fetcher.render.kustomize.staging import COPIES, Folder, Staging
from fetcher.render.volatile import TemplateCalls, find_calls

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
class ChartStager:
    staging: Staging
    cluster: Cluster
    used: list[tuple[Chart, bytes]] = field(default_factory=list, repr=False)
    """Each staged chart, with the text of all its values."""

    @property
    def calls(self) -> TemplateCalls:
        found = [find_calls(chart.files, values).names for chart, values in self.used]
        return TemplateCalls(frozenset().union(*found))

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(
            {}, [fingerprint_of(c.files, values.hex()) for c, values in self.used]
        )

    def add_all(self, folder: Folder, kustomization: dict[str, Any]) -> None:
        # Only `chartHome` is kept from `helmGlobals`. Its `configHome` would let helm load plugins
        # from the source.
        shared = pop_field(kustomization, "helmGlobals")
        home = _text(folder, shared, "chartHome") if isinstance(shared, dict) else ""
        entries = _maps(folder, pop_field(kustomization, "helmCharts"))
        for old in _maps(folder, pop_field(kustomization, "helmChartInflationGenerator")):
            entries.append({new: pop_field(old, name) for name, new in _OLD_SPELLINGS.items()})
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
        chart = self._load(folder, wanted, home, devel=pop_field(entry, "devel") is True)
        schemas = bundled_schemas(chart.files, folder.reader, wanted.name, self.staging.budget)
        for unwanted in ("configHome", "debug"):
            pop_field(entry, unwanted)
        # The name becomes a positional argument of helm, so it must not look like a flag.
        release = entry["releaseName"] = _text(folder, entry, "releaseName")
        if release and not _RELEASE_NAME.fullmatch(release):
            raise folder.error(f"{release!r} is not a valid `releaseName`")
        self.used.append((chart, self._values(folder, entry)))
        entry["name"] = str(self.staging.number_for(wanted.name, (wanted, home)))
        for path, content in (chart.files | schemas).items():
            # .helmignore is emptied: it has been applied, and must not hide the dependencies that
            # were added afterwards.
            kept = b"" if path == ".helmignore" else content
            self.staging.put(folder, f"{_HOME}/{entry['name']}/{path}", kept)
        entry["kubeVersion"] = pop_field(entry, "kubeVersion") or self.cluster.kube_version
        entry["apiVersions"] = pop_field(entry, "apiVersions") or sorted(
            set(self.cluster.api_versions)
        )

    def _load(self, folder: Folder, wanted: Dependency, home: str, devel: bool) -> Chart:
        """Like kustomize, load a chart from `chartHome` if it is there, else from its `repo`."""
        if not wanted.name:
            raise folder.error("an entry of `helmCharts` has no `name`")
        if wanted.repository and wanted.version:
            home = f"{home}/{wanted.name}-{wanted.version}"
        # With a `repo`, a `chartHome` outside the source (such as /tmp/charts) is not an error: it
        # is only where kustomize would download the chart.
        local = f"{home}/{wanted.name}"
        path = resolve_path(folder.path, local) if wanted.repository else folder.locate(local)
        if path is not None and folder.reader.kind(path) == "folder":
            return load_chart(folder.reader, path, self.staging.budget)
        if not wanted.repository:
            raise folder.error(f"the chart {wanted.name!r} is not at {path} and has no `repo`")
        if devel and not wanted.version:
            wanted = Dependency(wanted.name, ">0.0.0-0", wanted.repository)
        remote = repository_reader(folder.reader, wanted, f"the kustomization {folder.shown}")
        return load_chart(remote, "", self.staging.budget)

    def _values(self, folder: Folder, entry: dict[str, Any]) -> bytes:
        contents: list[bytes] = []

        def add_values_file(reference: str) -> str:
            contents.append(files.read(folder, reference))
            return files.add(self.staging, folder, reference, contents[-1], changed=False)

        rewrite(entry, "valuesFile", add_values_file)
        rewrite(entry, "additionalValuesFiles.*", add_values_file)
        inline = entry["valuesInline"] = pop_field(entry, "valuesInline")
        return b"\n".join([*contents, gojson.encode(inline)])


def _maps(folder: Folder, entries: Any) -> list[dict[str, Any]]:
    if not isinstance(entries or [], list) or not all(isinstance(e, dict) for e in entries or []):
        raise folder.error("`helmCharts` must be a list of maps")
    return list(entries or [])


def _text(folder: Folder, node: dict[str, Any], name: str) -> str:
    value = pop_field(node, name)
    if not isinstance(value, str | None):
        raise folder.error(f"a chart's `{name}` must be a string, so quote it")
    return value or ""
