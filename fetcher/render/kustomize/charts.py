"""Stages the charts in `helmCharts`, so that kustomize runs helm but never pulls a chart."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from fetcher.errors import InvalidManifest
from fetcher.formats import gojson, sops, yamlio
from fetcher.formats.paths import join, resolve_path
from fetcher.models import Cluster, Manifest
from fetcher.render.helm.chart import Chart, load_chart, repository_reader
from fetcher.render.helm.metadata import Dependency
from fetcher.render.helm.prelude import Prelude, asks_for_apis
from fetcher.render.helm.schema import bundled_schemas
from fetcher.render.helm.values import Values, merge
from fetcher.render.job import Unneeded, fingerprint_of
from fetcher.render.kustomize import files
from fetcher.render.kustomize.fields import pop_field, rewrite
from fetcher.render.kustomize.staging import COPIES, Folder, Staging
from fetcher.render.volatile import TemplateCalls, find_calls
from fetcher.sources.missing import Gathering
from fetcher.sources.reader import TrackedReader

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
    also_read: Unneeded
    used: list[tuple[Chart, bytes]] = field(default_factory=list, repr=False)
    """Each staged chart, with the text of all its values."""
    left_out: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The charts' files that were read but not staged, by the path that they would have had."""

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
        with Gathering() as step:
            for entry in entries:
                with step:
                    self.add(folder, entry, home)
        if entries:
            kustomization.update(helmCharts=entries, helmGlobals={"chartHome": _HOME})

    def add_plugin(self, folder: Folder, config: dict[str, Any]) -> None:
        self.add(folder, config, "")
        config["chartHome"] = _HOME

    def add(self, folder: Folder, entry: dict[str, Any], home: str) -> None:
        """Stage one entry's chart and values, and point the entry at them."""
        home = _text(folder, entry, "chartHome") or home or "charts"
        name, version, repo = (_text(folder, entry, key) for key in ("name", "version", "repo"))
        wanted = Dependency(name, version, repo)
        reader, path = _locate(folder, wanted, home, devel=pop_field(entry, "devel") is True)
        values = self._values(folder, entry)
        chart = load_chart(reader, path, values, self.staging.budget, self.also_read)
        contents = chart.for_helm
        contents |= bundled_schemas(contents, folder.reader, wanted.name, self.staging.budget)
        for unwanted in ("configHome", "debug"):
            pop_field(entry, unwanted)
        # The name becomes a positional argument of helm, so it must not look like a flag.
        release = entry["releaseName"] = _text(folder, entry, "releaseName")
        if release and not _RELEASE_NAME.fullmatch(release):
            raise folder.error(f"{release!r} is not a valid `releaseName`")
        self.used.append((chart, values.text))
        own_apis, cluster = pop_field(entry, "apiVersions"), self.cluster
        entry["apiVersions"] = own_apis or sorted(set(cluster.api_versions))
        entry["kubeVersion"] = pop_field(entry, "kubeVersion") or cluster.kube_version
        if cluster.api_versions_complete and not own_apis and asks_for_apis(contents, values.text):
            contents = Prelude(api_versions=set(cluster.api_versions) - {""}).added_to(contents)
        entry["name"] = str(self.staging.number_for(wanted.name, (wanted, home)))
        for path in chart.unneeded:
            self.left_out[join(folder.staged, f"{_HOME}/{entry['name']}/{path}")] = chart.files[
                path
            ]
        for path, content in contents.items():
            # .helmignore is emptied: it has been applied, and must not hide the dependencies that
            # were added afterwards.
            kept = b"" if path == ".helmignore" else content
            self.staging.put(folder, f"{_HOME}/{entry['name']}/{path}", kept)

    def _values(self, folder: Folder, entry: dict[str, Any]) -> Values:
        contents: list[bytes] = []

        def add_values_file(reference: str) -> str:
            with step:
                contents.append(files.read(folder, reference))
                return files.add(self.staging, folder, reference, contents[-1], changed=False)
            return reference

        with Gathering() as step:
            rewrite(entry, "valuesFile", add_values_file)
            below_inline = len(contents)
            rewrite(entry, "additionalValuesFiles.*", add_values_file)
        inline = entry["valuesInline"] = pop_field(entry, "valuesInline")
        contents.append(gojson.encode(inline))
        layers = [*contents[:below_inline], contents[-1], *contents[below_inline:-1]]
        is_layered = pop_field(dict(entry), "valuesMerge") in (None, "", "override")
        merged = _merged(layers, folder) if is_layered else None
        is_encrypted = any(map(sops.has_metadata, contents))
        encrypted = f"a values file of the kustomization {folder.shown}" if is_encrypted else ""
        return Values(b"\n".join(contents), merged, encrypted)


def _merged(layers: list[bytes], folder: Folder) -> Manifest | None:
    """The values that helm will get, or None if that is for kustomize and helm to find out."""
    with suppress(InvalidManifest):
        documents = [yamlio.load(layer, folder.shown, folder.reader.settings) for layer in layers]
        if all(isinstance(document, dict | None) for document in documents):
            merged: Manifest = reduce(merge, filter(None, documents), {})
            return merged
    return None


def _locate(
    folder: Folder, wanted: Dependency, home: str, devel: bool
) -> tuple[TrackedReader, str]:
    """Like kustomize, take a chart from `chartHome` if it is there, else from its `repo`."""
    if not wanted.name:
        raise folder.error("an entry of `helmCharts` has no `name`")
    if wanted.repository and wanted.version:
        home = f"{home}/{wanted.name}-{wanted.version}"
    # With a `repo`, a `chartHome` outside the source (such as /tmp/charts) is not an error: it is
    # only where kustomize would download the chart.
    local = f"{home}/{wanted.name}"
    path = resolve_path(folder.path, local) if wanted.repository else folder.locate(local)
    if path is not None and folder.reader.kind(path) == "folder":
        return folder.reader, path
    if not wanted.repository:
        raise folder.error(f"the chart {wanted.name!r} is not at {path} and has no `repo`")
    if devel and not wanted.version:
        wanted = Dependency(wanted.name, ">0.0.0-0", wanted.repository)
    return repository_reader(folder.reader, wanted, f"the kustomization {folder.shown}"), ""


def _maps(folder: Folder, entries: Any) -> list[dict[str, Any]]:
    if not isinstance(entries or [], list) or not all(isinstance(e, dict) for e in entries or []):
        raise folder.error("`helmCharts` must be a list of maps")
    return list(entries or [])


def _text(folder: Folder, node: dict[str, Any], name: str) -> str:
    value = pop_field(node, name)
    if not isinstance(value, str | None):
        raise folder.error(f"a chart's `{name}` must be a string, so quote it")
    return value or ""
