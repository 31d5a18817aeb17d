"""Renders a chart with `helm template`."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fetcher.errors import InvalidRequest, RenderFailed
from fetcher.formats.objects import json_digest
from fetcher.models import Cluster, ReleaseInfo
from fetcher.plan.packages import Release
from fetcher.render.budget import Budget
from fetcher.render.helm import crds
from fetcher.render.helm.archive import pack
from fetcher.render.helm.chart import Chart, load_chart
from fetcher.render.helm.failures import without_values
from fetcher.render.helm.files import ChartFiles
from fetcher.render.helm.output import OutputReader
from fetcher.render.helm.patch_steps import read_steps
from fetcher.render.helm.patches import Patches
from fetcher.render.helm.prelude import Prelude, asks_for_apis, restored
from fetcher.render.helm.schema import SKIP_HINT, bundled_schemas, deferred_failure
from fetcher.render.helm.values import merged_values
from fetcher.render.job import Render, RenderJob, Unneeded, cache_key, fingerprint_of
from fetcher.render.sandbox.tools import Tool, Tools, failure_message
from fetcher.render.volatile import (
    find_calls,
    is_template,
    mark_volatile,
    with_volatile_collections,
)
from fetcher.sources.reader import TrackedReader

_ARCHIVE = "chart.tgz"


def prepare(
    reader: TrackedReader,
    path: str,
    release: Release,
    cluster: Cluster,
    tools: Tools,
    also_read: Unneeded,
) -> RenderJob:
    """Read the chart and its values, and return the job that renders them."""
    helm = tools.find("helm")
    budget = Budget(reader.settings, f"the chart {path}".strip())
    merged = merged_values(reader, path, release.values, _is_helm_3(helm))
    chart, values = load_chart(reader, path, merged, budget, also_read), merged.text
    files = chart.for_helm
    schemas = {} if release.skip_schema else bundled_schemas(files, reader, path, budget, SKIP_HINT)
    is_complete = cluster.api_versions_complete and asks_for_apis(files, values)
    fingerprint = fingerprint_of(chart.files, values.decode())
    steps = read_steps(reader, path, release.patches, budget)
    patches = Patches(steps, tools, tools.find("kustomize")) if steps else None
    run = _Template(
        tools,
        helm,
        path,
        chart,
        files | schemas,
        release,
        cluster,
        is_complete,
        values,
        fingerprint,
        patches,
    )
    context = run.arguments(cluster.api_versions), release.revision, is_complete, release.sensitive
    key = cache_key(
        schemas,
        "helm",
        helm.identity,
        path,
        fingerprint,
        context,
        *(patches.key if patches else ()),
    )
    return RenderJob(
        "helm", key, run, release.sensitive, chart.is_partial, chart.encrypted, merged.warnings
    )


def _is_helm_3(helm: Tool) -> bool:
    return helm.identity.startswith("v3.")


@dataclass(frozen=True)
class _Template:
    tools: Tools
    helm: Tool
    path: str
    chart: Chart
    files: ChartFiles = field(repr=False)
    """What helm is given."""
    release: Release
    cluster: Cluster
    is_complete: bool
    """The chart is to see only the cluster's API versions."""
    values: bytes = field(repr=False)
    fingerprint: str
    patches: Patches | None

    def arguments(self, api_versions: Collection[str]) -> list[str]:
        release, kube_version = self.release, self.cluster.kube_version
        # Without --namespace, helm would use the namespace of a kubeconfig.
        flags = [f"--namespace={release.namespace}", "--include-crds", "--values=-"]
        flags += [f"--api-versions={version}" for version in sorted(set(api_versions) - {""})]
        flags += [f"--kube-version={kube_version}"] if kube_version else []
        flags += ["--is-upgrade"] if release.is_upgrade else []
        flags += ["--skip-schema-validation"] if release.skip_schema else []
        if not all(word.isprintable() for word in (*flags, release.name)):
            raise InvalidRequest(
                "the release's name or namespace, or a version in `cluster`, contains a control "
                "character"
            )
        return ["template", *flags, "--", release.name, f"./{_ARCHIVE}"]

    def __call__(self) -> Render:
        api_versions = set(self.cluster.api_versions) - {""}
        if self.is_complete:
            api_versions |= self._own_apis(api_versions)
        calls = find_calls(self.chart.files, self.values)
        unit, sensitive = f"the chart {self.chart.name}", self.release.sensitive

        def render_once() -> Render:
            render = self._render(self.files, api_versions)
            return self.patches.applied_to(render, self.release, unit) if self.patches else render

        render = mark_volatile(render_once, calls, self.fingerprint, unit, sensitive)
        for document in with_volatile_collections(render.documents):
            if document.patched_by:
                document.fingerprint = json_digest([self.fingerprint, document.patched_by])
        if crds.have_duplicates(render.documents):
            # Helm 3 keeps a CRD that exists, whereas Helm 4 applies over it.
            last_wins = not _is_helm_3(self.helm)
            render.documents = crds.by_precedence(
                render.documents, self.files, self.path, self.tools.settings, last_wins
            )
        return render

    def _own_apis(self, api_versions: set[str]) -> set[str]:
        """The APIs from the `crds/` of the charts that are on, which only helm can tell."""
        if not any(map(crds.is_crd_file, self.files)):
            return set()
        # The templates are left out, because they may refuse to render without these APIs.
        files = {path: content for path, content in self.files.items() if not is_template(path)}
        return set(crds.apis_of(self._render(files, api_versions).documents))

    def _render(self, files: ChartFiles, api_versions: set[str]) -> Render:
        sensitive = self.release.sensitive
        withhold = sensitive and not self.tools.reveal_secrets
        prelude = Prelude(self.release.revision, api_versions if self.is_complete else ())
        archive = {_ARCHIVE: pack(prelude.added_to(files))}
        result = self.tools.run(self.helm, self.arguments(api_versions), archive, self.values)
        if not result.ok:
            message = failure_message(result.errors)
            raise deferred_failure(files, message) or RenderFailed(
                without_values(message, self.path, files)
                if withhold
                else f"helm cannot render {self.path or self.chart.name}: {message}"
            )
        release = ReleaseInfo(name=self.release.name, namespace=self.release.namespace)
        reader = OutputReader(self.path, files, release, self.tools.settings, sensitive, withhold)
        return reader.read(restored(result.output) if self.is_complete else result.output)
