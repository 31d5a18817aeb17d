"""Renders a kustomization with `kustomize build`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fetcher.errors import RenderFailed
from fetcher.formats import yamlio
from fetcher.models import Cluster
from fetcher.render.budget import Budget
from fetcher.render.helm.prelude import restored
from fetcher.render.helm.schema import deferred_failure
from fetcher.render.job import Document, Render, RenderJob, Unneeded, cache_key, fingerprint_of
from fetcher.render.kustomize.charts import ChartStager
from fetcher.render.kustomize.staging import SOURCE_ROOT, Folder, Staging
from fetcher.render.kustomize.walk import Walk
from fetcher.render.kustomize_errors import without_secrets_in
from fetcher.render.plain import objects_in
from fetcher.render.sandbox.tools import Tool, Tools, failure_message
from fetcher.render.volatile import mark_volatile, with_volatile_collections
from fetcher.sources.reader import TrackedReader


def prepare(
    reader: TrackedReader,
    path: str,
    overrides: Mapping[str, Any],
    cluster: Cluster,
    tools: Tools,
    also_read: Unneeded,
) -> RenderJob:
    """Stage everything that the kustomization refers to, and return the job that builds it."""
    kustomize = tools.find("kustomize")
    unit = Folder(reader, SOURCE_ROOT, reader.real_path(path), path or ".")
    staging = Staging(Budget(reader.settings, f"the kustomization {unit.shown}"))
    charts = ChartStager(staging, cluster, also_read)
    Walk(staging, charts, tools.blocks_tcp).start(unit, overrides)
    helm = tools.find("helm") if charts.used else None
    identities = kustomize.identity, helm and helm.identity
    key = cache_key(
        staging.files | charts.left_out, "kustomize", identities, path, unit.path, staging.names
    )
    run = _Build(tools, kustomize, helm, unit, staging, charts)
    is_partial = any(chart.is_partial for chart, _ in charts.used)
    encrypted = next(filter(None, (chart.encrypted for chart, _ in charts.used)), "")
    return RenderJob("kustomize", key, run, is_partial=is_partial, encrypted=encrypted)


@dataclass(frozen=True)
class _Build:
    tools: Tools
    kustomize: Tool
    helm: Tool | None
    unit: Folder
    staging: Staging
    charts: ChartStager

    def __call__(self) -> Render:
        name = f"the kustomization {self.unit.shown}"
        render = mark_volatile(self._render_once, self.charts.calls, self.charts.fingerprint, name)
        # The fingerprint of these must cover every staged file, and not only the charts.
        if covered := list(with_volatile_collections(render.documents)):
            fingerprint = fingerprint_of(self.staging.files | self.charts.left_out)
            for document in covered:
                document.fingerprint = fingerprint
        return render

    def _render_once(self) -> Render:
        arguments = ["build", f"./{self.unit.staged}"]
        if self.helm:
            arguments += ["--enable-helm", f"--helm-command={self.helm.path}"]
        result = self.tools.run(self.kustomize, arguments, self.staging.files, calling=self.helm)
        origin = self.unit.shown
        if not result.ok:
            errors = result.errors
            if not self.tools.reveal_secrets:
                errors = without_secrets_in(errors, self.staging.files)
            message = self.staging.with_user_names(failure_message(errors))
            raise deferred_failure(self.staging.files, message) or RenderFailed(
                f"kustomize cannot build {origin}: {message}"
            )
        output = restored(result.output) if self.helm else result.output
        documents = yamlio.load_all(output, f"the output of {origin}", self.tools.settings)
        manifests, skipped = objects_in(documents, origin)
        for manifest in manifests:
            self.staging.restore_origins(manifest, self.unit)
        return Render(
            documents=[Document(manifest=manifest, origin=origin) for manifest in manifests],
            skipped=skipped,
        )
