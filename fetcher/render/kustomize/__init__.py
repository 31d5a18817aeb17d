"""Renders a kustomization with `kustomize build`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fetcher.errors import RenderFailed
from fetcher.formats import yamlio
from fetcher.formats.objects import locate
from fetcher.models import Cluster
from fetcher.render.budget import Budget
from fetcher.render.complaint import complaint
from fetcher.render.job import Document, Job, Render, cache_key, fingerprint_of
from fetcher.render.kustomize.charts import Charts
from fetcher.render.kustomize.staging import OWN, Folder, Stage
from fetcher.render.kustomize.walk import Walk
from fetcher.render.plain import objects_in
from fetcher.render.sandbox.tools import Tool, Tools
from fetcher.render.volatile import mark_volatile
from fetcher.sources.reader import TrackedReader


def prepare(
    reader: TrackedReader, path: str, overrides: Mapping[str, Any], cluster: Cluster, tools: Tools
) -> Job:
    kustomize = tools.find("kustomize")
    unit = Folder(reader, OWN, reader.real_path(path), path or ".")
    stage = Stage(Budget(reader.settings, f"the kustomization {unit.shown}"))
    charts = Charts(stage, cluster)
    Walk(stage, charts, tools.blocks_tcp).start(unit, overrides)
    helm = tools.find("helm") if charts.used else None
    identities = kustomize.identity, helm and helm.identity
    key = cache_key(stage.files, "kustomize", identities, path, unit.path, stage.names)
    return Job("kustomize", key, _Build(tools, kustomize, helm, unit, stage, charts))


@dataclass(frozen=True)
class _Build:
    tools: Tools
    kustomize: Tool
    helm: Tool | None
    unit: Folder
    stage: Stage
    charts: Charts

    def __call__(self) -> Render:
        name = f"the kustomization {self.unit.shown}"
        render = mark_volatile(self._once, self.charts.calls, self.charts.fingerprint, name)
        # The digest leaves out such a map or list whole, with whatever a patch has put into it.
        if covered := list(filter(_has_volatile_collection, render.documents)):
            fingerprint = fingerprint_of(self.stage.files)
            for document in covered:
                document.fingerprint = fingerprint
        return render

    def _once(self) -> Render:
        arguments = ["build", f"./{self.unit.staged}"]
        if self.helm:
            arguments += ["--enable-helm", f"--helm-command={self.helm.path}"]
        outcome = self.tools.run(self.kustomize, arguments, self.stage.files, calling=self.helm)
        origin = self.unit.shown
        if not outcome.ok:
            said = self.stage.plain(complaint(outcome.errors))
            raise RenderFailed(f"kustomize cannot build {origin}: {said}")
        documents = yamlio.load_all(outcome.output, f"the output of {origin}", self.tools.settings)
        manifests, skipped = objects_in(documents, origin)
        for manifest in manifests:
            self.stage.restore_origins(manifest, self.unit)
        return Render(
            documents=[Document(manifest=manifest, origin=origin) for manifest in manifests],
            skipped=skipped,
        )


def _has_volatile_collection(document: Document) -> bool:
    places = filter(None, (locate(document.manifest, field.path) for field in document.volatile))
    return any(isinstance(parent[key], dict | list) for parent, key in places)
