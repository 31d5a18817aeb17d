"""Renders a chart with `helm template`."""

from dataclasses import dataclass, field, replace

from fetcher.errors import InvalidRequest, RenderFailed
from fetcher.models import Cluster, ReleaseInfo
from fetcher.plan.packages import Release
from fetcher.render.budget import Budget
from fetcher.render.helm.archive import pack
from fetcher.render.helm.chart import Chart, load_chart
from fetcher.render.helm.failures import without_values
from fetcher.render.helm.output import OutputReader
from fetcher.render.helm.schema import SKIP_HINT, bundled_schemas
from fetcher.render.helm.values import merged_values
from fetcher.render.job import Render, RenderJob, cache_key, fingerprint_of
from fetcher.render.sandbox.tools import Tool, Tools, failure_message
from fetcher.render.volatile import find_calls, mark_volatile
from fetcher.sources.reader import TrackedReader

_ARCHIVE = "chart.tgz"


def prepare(
    reader: TrackedReader, path: str, release: Release, cluster: Cluster, tools: Tools
) -> RenderJob:
    """Read the chart and its values, and return the job that renders them."""
    helm = tools.find("helm")
    budget = Budget(reader.settings, f"the chart {path}".strip())
    chart = load_chart(reader, path, budget)
    values = merged_values(reader, path, release.values)
    fingerprint = fingerprint_of(chart.files, values.decode())
    arguments = _arguments(release, cluster)
    schemas = (
        {} if release.skip_schema else bundled_schemas(chart.files, reader, path, budget, SKIP_HINT)
    )
    chart = replace(chart, files=chart.files | schemas)
    key = cache_key(schemas, "helm", helm.identity, path, fingerprint, arguments, release.sensitive)
    run = _Template(tools, helm, path, chart, release, arguments, values, fingerprint)
    return RenderJob("helm", key, run, release.sensitive)


def _arguments(release: Release, cluster: Cluster) -> list[str]:
    # Without --namespace, helm would use the namespace of a kubeconfig.
    flags = [f"--namespace={release.namespace}", "--include-crds", "--values=-"]
    flags += [f"--api-versions={version}" for version in sorted(set(cluster.api_versions) - {""})]
    flags += [f"--kube-version={cluster.kube_version}"] if cluster.kube_version else []
    flags += ["--is-upgrade"] if release.is_upgrade else []
    flags += ["--skip-schema-validation"] if release.skip_schema else []
    if not all(word.isprintable() for word in (*flags, release.name)):
        raise InvalidRequest(
            "the release's name or namespace, or a version in `cluster`, contains a control "
            "character"
        )
    return ["template", *flags, "--", release.name, f"./{_ARCHIVE}"]


@dataclass(frozen=True)
class _Template:
    tools: Tools
    helm: Tool
    path: str
    chart: Chart
    release: Release
    arguments: list[str]
    values: bytes = field(repr=False)
    fingerprint: str

    def __call__(self) -> Render:
        calls = find_calls(self.chart.files, self.values)
        unit = f"the chart {self.chart.name}"
        return mark_volatile(
            self._render_once, calls, self.fingerprint, unit, self.release.sensitive
        )

    def _render_once(self) -> Render:
        files, sensitive = self.chart.files, self.release.sensitive
        withhold = sensitive and not self.tools.reveal_secrets
        result = self.tools.run(self.helm, self.arguments, {_ARCHIVE: pack(files)}, self.values)
        if not result.ok:
            message = failure_message(result.errors)
            raise RenderFailed(
                without_values(message, self.path, files)
                if withhold
                else f"helm cannot render {self.path or self.chart.name}: {message}"
            )
        release = ReleaseInfo(name=self.release.name, namespace=self.release.namespace)
        reader = OutputReader(self.path, files, release, self.tools.settings, sensitive, withhold)
        return reader.read(result.output)
