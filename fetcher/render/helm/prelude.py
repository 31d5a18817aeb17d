"""Makes a chart see the release's revision and the cluster's APIs as it would in `helm install`.

`helm template` always says revision 1, and adds the given API versions to a built-in list that has
every version Kubernetes ever served. No flag changes either. So a prelude is added to the chart: a
template that prints nothing, and edits the objects that all later templates get. Helm renders the
deepest path first, so the prelude's path is deeper than any other.

`.Capabilities` is a Go struct, which a template cannot edit, so a map takes its place. Its
`APIVersions` is the end of helm's own list, which keeps the method `Has`. `KubeVersion` would lose
its methods in a map, so it becomes a map too, with a key for each. A template that uses it as a
whole, and not by a key, is pointed to helm's own. Where that is not seen, as in a value for `tpl`,
the map may get printed, and `restored` puts the version in its place.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from fetcher.render.helm.files import ChartFiles
from fetcher.render.volatile import is_template

_REVISION = b"""{{- $_ := set .Release "Revision" %d -}}"""
_CAPABILITIES = b"""
{{- define "channel-fetcher.capabilities" -}}
  {{- $_ := set .chart "Capabilities" .capabilities -}}
  {{- range .chart.Subcharts -}}
    {{- template "channel-fetcher.capabilities" dict "chart" . "capabilities" $.capabilities -}}
  {{- end -}}
{{- end -}}
{{- $helm := .Capabilities -}}
{{- $kube := $helm.KubeVersion -}}
{{- $version := dict "Version" $kube.Version "Major" $kube.Major "Minor" $kube.Minor
    "GitVersion" $kube.GitVersion "String" $kube.String -}}
{{- $served := slice $helm.APIVersions (sub (len $helm.APIVersions) %d) -}}
{{- template "channel-fetcher.capabilities" dict "chart" . "capabilities" (dict
    "APIVersions" $served "KubeVersion" $version "HelmVersion" $helm.HelmVersion "Helm" $helm) -}}
"""
_ACTION = re.compile(rb"\{\{.*?(?:\}\}|\Z)", re.DOTALL)
_WHOLE_VERSION = re.compile(
    rb"(?<=\.Capabilities)(?<!Values\.Capabilities)(?=\.KubeVersion(?![.\w]))"
)
_PRINTED_MAP = re.compile(
    rb"map\[GitVersion:\S+\s+Major:\S*\s+Minor:\S*\s+String:(\S+)\s+Version:\S+?\]"
)


@dataclass(frozen=True)
class Prelude:
    revision: int = 1
    api_versions: Collection[str] = ()
    """The `--api-versions` that helm gets, if the chart is to see no others."""

    def added_to(self, files: ChartFiles) -> ChartFiles:
        text = _REVISION % self.revision if self.revision != 1 else b""
        if self.api_versions:
            # Helm splits the flag's value at commas.
            text += _CAPABILITIES % sum(version.count(",") + 1 for version in self.api_versions)
            files = files | {path: _adapted(files[path]) for path in filter(is_template, files)}
        depth = max(path.count("/") for path in files)
        return files | {f"templates/{'-/' * depth}prelude.yaml": text} if text else files


def _adapted(template: bytes) -> bytes:
    if b".Capabilities.KubeVersion" not in template:
        return template
    return _ACTION.sub(lambda action: _WHOLE_VERSION.sub(b".Helm", action[0]), template)


def restored(output: bytes) -> bytes:
    """Remove the prelude's traces from what helm or kustomize printed."""
    output = output.replace(b".Capabilities.Helm.KubeVersion", b".Capabilities.KubeVersion")
    return _PRINTED_MAP.sub(rb"\1", output)


def asks_for_apis(files: ChartFiles, values: bytes) -> bool:
    """Whether a chart can tell the cluster's list from helm's. Under `tpl`, any text could."""
    return any(b"APIVersions" in text for text in (values, *files.values()))
