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
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fetcher.errors import RenderFailed
from fetcher.formats import yamlio
from fetcher.formats.objects import json_digest
from fetcher.models import Manifest, Notice, Skipped
from fetcher.plan.packages import Release
from fetcher.render.helm.failures import WITHHELD
from fetcher.render.helm.output import hook_of
from fetcher.render.helm.patch_steps import Step
from fetcher.render.job import Document, Render
from fetcher.render.kustomize_errors import without_secrets_in
from fetcher.render.plain import check_object
from fetcher.render.sandbox.tools import Tool, Tools, failure_message

_NOTES = "channelFetcherNotes"
_DELETED = "channel-fetcher.invalid/deleted"
_NAMELESS = "channel-fetcher-nameless"
# kustomize leaves an object with this annotation out of its output.
_LOCAL = "config.kubernetes.io/local-config"


@dataclass(frozen=True, repr=False)
class Patches:
    steps: list[Step]
    tools: Tools
    kustomize: Tool

    @property
    def key(self) -> list[object]:
        """What the render's key must cover."""
        return [self.steps, self.kustomize.identity]

    def applied_to(self, render: Render, release: Release, unit: str) -> Render:
        documents, render.documents = render.documents, []
        marked = [_marked(it.manifest, at, release.namespace) for at, it in enumerate(documents)]
        items = [_item(step, at, marked, release.namespace) for at, step in enumerate(self.steps)]
        built: dict[int, Manifest] = {}
        for batch in _batches(marked):
            built |= self._build(batch, items, release.sensitive, unit)
        # kustomize has the references to a renamed object follow it.
        any_renamed = any(_name(item) != _name(marked[at]) for at, item in built.items())
        matched: set[int] = set()
        for position, document in enumerate(documents):
            manifest = built.get(position)
            notes = manifest.pop(_NOTES) if manifest else {}
            matched.update(by := [at for at in range(len(items)) if str(at) in notes])
            if not manifest or _DELETED in _annotations(manifest):
                render.skipped.append(Skipped(origin=document.origin, reason="a patch deletes it"))
                continue
            if by or any_renamed:
                _take(document, manifest, [self.steps[at] for at in by], release.namespace)
            render.documents.append(document)
        unmatched = (step for at, step in enumerate(self.steps) if at not in matched)
        render.warnings += (_warning(step, unit) for step in unmatched)
        return render

    def _build(
        self, batch: list[Manifest], items: list[Manifest], sensitive: bool, unit: str
    ) -> dict[int, Manifest]:
        """Returns the objects by their positions."""
        kustomization = {"resources": ["chart.yaml"], "patches": items}
        documents = {"kustomization.yaml": [kustomization], "chart.yaml": batch}
        files = {name: yamlio.dump_all(content).encode() for name, content in documents.items()}
        result = self.tools.run(self.kustomize, ["build", "."], files)
        if not result.ok:
            errors = result.errors
            if not self.tools.reveal_secrets:
                errors = WITHHELD if sensitive else without_secrets_in(errors, files)
            raise RenderFailed(
                f"the patches of {unit} cannot be applied: {failure_message(errors)}"
            )
        output = yamlio.load_all(
            result.output, f"the patched output of {unit}", self.tools.settings
        )
        built = {_position(manifest): manifest for manifest in output}
        if len(built) < len(output) or built.keys() - map(_position, batch):
            raise RenderFailed(f"a patch of {unit} replaces a whole object; patch its fields")
        for manifest in output:
            check_object(manifest, f"an object of {unit}, once patched")
        return built


def _marked(manifest: Manifest, position: int, namespace: str) -> Manifest:
    """The object as kustomize gets it. Without a namespace it would count as in `default`."""
    metadata = manifest["metadata"] | {
        "name": _name(manifest) or f"{_NAMELESS}-{position}",
        "namespace": manifest["metadata"].get("namespace") or namespace,
    }
    if _LOCAL in (annotations := _annotations(manifest)):
        metadata["annotations"] = {key: annotations[key] for key in annotations if key != _LOCAL}
    return manifest | {"metadata": metadata, _NOTES: {"position": position}}


def _item(step: Step, index: int, marked: list[Manifest], namespace: str) -> Manifest:
    """What the kustomization's `patches` get for one step."""
    selector = ",".join(filter(None, [step.target.get("annotationSelector"), f"!{_DELETED}"]))
    target, content = step.target | {"annotationSelector": selector}, step.content
    if isinstance(content, list):
        content = [*content, {"op": "add", "path": f"/{_NOTES}/{index}", "value": True}]
    else:
        alike = (
            it for it in marked if (it["kind"], _name(it)) == (content["kind"], _name(content))
        )
        if step.is_by_name and len({it["metadata"]["namespace"] for it in alike}) > 1:
            target.setdefault("namespace", re.escape(namespace))
        if content.get("$patch") == "delete":
            metadata = {"name": _name(content), "annotations": {_DELETED: "true"}}
            content = {"kind": content["kind"], "metadata": metadata}
        content = content | {_NOTES: {str(index): True}}
    return {"target": target, "patch": yamlio.dump_all([content]), "options": step.options}


def _batches(manifests: list[Manifest]) -> Iterable[list[Manifest]]:
    """Divide the manifests so that no two in a batch have the same kind, namespace and name."""
    batches: dict[int, list[Manifest]] = {}
    seen: Counter[tuple[str, ...]] = Counter()
    for manifest in manifests:
        seen[key := (manifest["kind"], manifest["metadata"]["namespace"], _name(manifest))] += 1
        batches.setdefault(seen[key], []).append(manifest)
    return batches.values()


def _take(document: Document, manifest: Manifest, steps: list[Step], namespace: str) -> None:
    """Give the document its patched manifest, less what `_marked` has put in."""
    before, metadata = document.manifest, manifest["metadata"]
    if _name(manifest).startswith(_NAMELESS):
        del metadata["name"]
    if metadata.get("namespace") == namespace and not before["metadata"].get("namespace"):
        del metadata["namespace"]
    if _LOCAL in _annotations(before):
        metadata["annotations"] = _annotations(manifest) | {_LOCAL: _annotations(before)[_LOCAL]}
    # Where a patch has a target, kustomize writes the word in place of removing the key.
    for field, key in (removed for step in steps for removed in step.removed_keys):
        if (metadata.get(field) or {}).get(key) == "null":
            del metadata[field][key]
    # The items of a List are hooks by the List's annotation, and not by their own.
    if hook_of(manifest) != hook_of(before) and not document.from_crds:
        events, document.weight = hook_of(manifest)
        if events is None:
            raise RenderFailed(f"a patch makes a test of {document.origin}; delete it instead")
        document.events = events
    document.manifest = manifest
    document.patched_by = json_digest([replace(step, number=0) for step in steps]) if steps else ""


def _position(manifest: Manifest) -> int:
    match manifest.get(_NOTES):
        case {"position": int(position)}:
            return position
    return -1


def _name(manifest: Manifest) -> str:
    return str(manifest["metadata"].get("name") or "")


def _annotations(manifest: Manifest) -> Manifest:
    return manifest["metadata"].get("annotations") or {}


def _warning(step: Step, unit: str) -> Notice:
    fields = (f"{field} {value}" for field, value in step.target.items() if value != "^$")
    shown = ", ".join(fields).replace("\\", "") or "any"
    message = f"item {step.number} of the patches of {unit} matches no object"
    return Notice(code="PatchUnmatched", message=f"{message}; it asks for {shown}")
