"""Applies a Subscription's `patches` to a chart's output, with kustomize.

kustomize does the matching and the merging, so a patch means here what it means in a kustomization.
But it reports no matches, drops objects without a trace, and refuses what a chart may well render:
a hook with the name of another object, or an object with no name. So:

- Each object gets a field that has its position, and each patch also notes its match in that
  field. Objects with no note stay exactly as helm printed them.
- A patch that deletes only sets an annotation, which later targets exclude.
- Objects that share a name go through separate builds.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fetcher.errors import InvalidManifest, InvalidRequest, RenderFailed
from fetcher.formats import yamlio
from fetcher.formats.objects import group_of
from fetcher.models import Manifest, Notice, Skipped
from fetcher.plan.ocm import Patch
from fetcher.plan.packages import Release
from fetcher.render.budget import Budget
from fetcher.render.helm.failures import WITHHELD
from fetcher.render.helm.output import hook_of
from fetcher.render.helm.values import file_beside
from fetcher.render.job import Document, Render
from fetcher.render.kustomize_errors import without_secrets_in
from fetcher.render.plain import check_object
from fetcher.render.sandbox.tools import Tool, Tools, failure_message
from fetcher.sources.reader import TrackedReader

_NOTES = "channelFetcherNotes"
_DELETED = "channel-fetcher.invalid/deleted"
_NAMELESS = "channel-fetcher-nameless"


@dataclass(frozen=True)
class _Step:
    """One document of a patch, with the target that it has or implies."""

    number: int
    """Its item's place among the chart's patches, from 1."""
    content: Any
    target: dict[str, str]
    options: dict[str, bool]


@dataclass(frozen=True, repr=False)
class Patches:
    steps: list[_Step]
    tools: Tools
    kustomize: Tool | None
    """None if there are no steps, since a chart alone does not need it."""

    @property
    def key(self) -> list[object]:
        """What the render's key must cover."""
        return [self.steps, self.kustomize.identity] if self.kustomize else []

    def applied_to(self, render: Render, release: Release, unit: str) -> Render:
        if not self.kustomize:
            return render
        patched: dict[int, Manifest] = {}
        for batch in _batches(render.documents):
            patched |= self._build(self.kustomize, batch, release, unit)
        matched = {int(key) for manifest in patched.values() for key in manifest.pop(_NOTES)["by"]}
        render.warnings += (
            _unmatched(step, unit) for index, step in enumerate(self.steps) if index not in matched
        )
        documents, render.documents = render.documents, []
        for position, document in enumerate(documents):
            if position in patched and (reason := _take(document, patched[position])):
                render.skipped.append(Skipped(origin=document.origin, reason=reason))
            else:
                render.documents.append(document)
        return render

    def _build(
        self, kustomize: Tool, batch: dict[int, Manifest], release: Release, unit: str
    ) -> dict[int, Manifest]:
        """The objects that a patch has matched, by their positions."""
        marked = [_marked(manifest, position) for position, manifest in batch.items()]
        # To kustomize an object without a namespace is in `default`, and not in the release's.
        has_default = any(item["metadata"].get("namespace") == "default" for item in marked)
        home = "" if has_default else release.namespace
        patches = [_item(step, index, home) for index, step in enumerate(self.steps)]
        texts = {
            "kustomization.yaml": yamlio.dump_all(
                [{"resources": ["chart.yaml"], "patches": patches}]
            ),
            "chart.yaml": yamlio.dump_all(marked),
        }
        files = {name: text.encode() for name, text in texts.items()}
        result = self.tools.run(kustomize, ["build", "."], files)
        if not result.ok:
            errors = result.errors
            if not self.tools.reveal_secrets:
                errors = WITHHELD if release.sensitive else without_secrets_in(errors, files)
            raise RenderFailed(
                f"the patches of {unit} cannot be applied: {failure_message(errors)}"
            )
        built = yamlio.load_all(result.output, f"the patched output of {unit}", self.tools.settings)
        return dict(_matched(built, unit))


def read_patches(
    reader: TrackedReader, chart: str, patches: Iterable[Patch], tools: Tools, budget: Budget
) -> Patches:
    steps: list[_Step] = []
    for number, patch in enumerate(patches, 1):
        what = f"item {number} of patches"
        documents = [patch.patch]
        if patch.path:
            text = reader.read(
                path := file_beside(reader, chart, patch.path, f"the path in {what},")
            )
            budget.spend(len(text))
            documents = yamlio.load_all(text, path, reader.settings)
        elif isinstance(patch.patch, str):
            try:
                documents = yamlio.load_all(patch.patch.encode(), what, reader.settings)
            except InvalidManifest as error:
                raise InvalidRequest(error.detail) from None
        if not any(documents):
            raise InvalidRequest(f"{what} is empty")
        options = patch.options.model_dump(exclude_defaults=True)
        steps += (_Step(number, it, _target(patch, it, what), options) for it in documents if it)
    return Patches(steps, tools, tools.find("kustomize") if steps else None)


def _target(patch: Patch, content: Any, what: str) -> dict[str, str]:
    given = patch.target.model_dump(exclude_defaults=True) if patch.target else None
    match content:
        case [*operations] if all(isinstance(it, dict) and "op" in it for it in operations):
            if given is None:
                raise InvalidRequest(f"{what} is a JSON patch, and so needs a target")
            return given
        case {"apiVersion": str(), "kind": str(kind), "metadata": {"name": str(name)} as metadata}:
            if given is not None:
                return given
            own = {"kind": kind, "name": name, "namespace": str(metadata.get("namespace") or "")}
            # The fields of a target are regular expressions, and an empty one matches anything.
            exact = {field: re.escape(value) for field, value in own.items() if value}
            return exact | {"group": re.escape(group_of(content)) or "^$"}
    raise InvalidRequest(
        f"{what} must be a list of JSON patch operations, or a strategic merge patch with "
        "apiVersion, kind and metadata.name"
    )


def _item(step: _Step, index: int, home: str) -> Manifest:
    """What the kustomization's `patches` get for one step."""
    selector = ",".join(filter(None, [step.target.get("annotationSelector"), f"!{_DELETED}"]))
    target, content = step.target | {"annotationSelector": selector}, step.content
    if home and target.get("namespace") in (home, re.escape(home)):
        target["namespace"] += "|default"
    if isinstance(content, list):
        content = [*content, {"op": "add", "path": f"/{_NOTES}/by/{index}", "value": True}]
    else:
        if content.get("$patch") == "delete":
            metadata = {"name": content["metadata"]["name"], "annotations": {_DELETED: "true"}}
            content = {key: content[key] for key in ("apiVersion", "kind")} | {"metadata": metadata}
        content = content | {_NOTES: {"by": {str(index): True}}}
    return {"target": target, "patch": yamlio.dump_all([content]), "options": step.options}


def _batches(documents: list[Document]) -> Iterable[dict[int, Manifest]]:
    """Divide the manifests so that no two in a batch have the same kind and name."""
    batches: dict[int, dict[int, Manifest]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for position, manifest in enumerate(document.manifest for document in documents):
        seen[key := (manifest["kind"], manifest["metadata"].get("name") or str(position))] += 1
        batches.setdefault(seen[key], {})[position] = manifest
    return batches.values()


def _marked(manifest: Manifest, position: int) -> Manifest:
    name = manifest["metadata"].get("name") or f"{_NAMELESS}-{position}"
    notes = {"position": position, "by": {"none": True}}
    return manifest | {"metadata": manifest["metadata"] | {"name": name}, _NOTES: notes}


def _matched(built: list[Any], unit: str) -> Iterator[tuple[int, Manifest]]:
    for manifest in built:
        match manifest.get(_NOTES):
            case {"position": int(position), "by": {"none": True} as by}:
                del by["none"]
                if by:
                    yield position, manifest
            case _:
                raise RenderFailed(f"a patch of {unit} replaces a whole object; patch its fields")


def _take(document: Document, manifest: Manifest) -> str | None:
    """Give the document its patched manifest. Returns why it is left out, if it is."""
    check_object(manifest, f"{document.origin}, once patched")
    if _DELETED in (manifest["metadata"].get("annotations") or {}):
        return "a patch deletes it"
    if manifest["metadata"].get("name", "").startswith(_NAMELESS):
        del manifest["metadata"]["name"]
    events, weight = ([], 0) if document.from_crds else hook_of(manifest)
    if events is None:
        return "a test hook"
    document.manifest, document.events, document.weight = manifest, events, weight
    return None


def _unmatched(step: _Step, unit: str) -> Notice:
    fields = (f"{field} {value}" for field, value in step.target.items() if value != "^$")
    shown = ", ".join(fields).replace("\\", "") or "any"
    message = f"item {step.number} of the patches of {unit} matches no object"
    return Notice(code="PatchUnmatched", message=f"{message}; it asks for {shown}")
