"""The shaping steps that change nothing: they refuse a result, or warn of something in it."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from fetcher.formats import sops
from fetcher.formats.objects import group_of
from fetcher.models import Manifest
from fetcher.plan import kustomizations, typos
from fetcher.plan.ocm import PackageOverrides
from fetcher.render.job import encoding_json
from fetcher.shape import kinds
from fetcher.shape.steps import Shaping, describe

_NAMES_SHOWN = 10


def warn_of_unused_overrides(shaping: Shaping) -> None:
    """Warn of each entry of `spec.packageOverrides` that is, wholly or partly, for nothing."""
    subscription, units = shaping.plan.subscription, shaping.units
    if not subscription.spec.package_overrides:
        return
    charts = {chart.name for chart in units.charts}
    objects = {d.manifest["metadata"]["name"] for d in shaping.documents if not d.release}
    folders = [unit.path for unit in units.kustomizations]
    files = [f"{folder or '.'}/kustomization.yaml" for folder in folders]
    present = "; ".join(
        f"the {what} {_listed(names)}"
        for what, names in (("charts", charts), ("kustomizations", files), ("objects", objects))
        if names
    )
    for entry in subscription.spec.package_overrides:
        name = entry.package_name
        if name in charts:
            fault = _unused_for_chart(entry, shaping.plan.packages[name].alias)
        elif name in objects or any(kustomizations.is_for(entry, folder) for folder in folders):
            fault = _unused_for_objects(entry, name in objects)
        else:
            fault = f"matches nothing; the source has {present or 'nothing at this path'}"
        if fault:
            shaping.warn("OverrideIgnored", f"the packageOverrides entry {name} {fault}")


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _NAMES_SHOWN} more" if len(ordered) > _NAMES_SHOWN else ""
    return ", ".join(ordered[:_NAMES_SHOWN]) + more


def _unused_for_chart(entry: PackageOverrides, alias: str) -> str | None:
    if entry.package_alias in ("", alias):
        return None
    return (
        f"has a second packageAlias, {entry.package_alias}; the chart is rendered once, as {alias}"
    )


def _unused_for_objects(entry: PackageOverrides, is_object: bool) -> str | None:
    if entry.package_alias or any(item.is_for_chart for item in entry.package_overrides):
        return (
            "is not for a chart, so its packageAlias, valuesFile and valuesFrom have no effect, "
            "nor have its patches"
        )
    if not is_object and len(entry.package_overrides) != 1:
        return "needs one item in packageOverrides; as in OCM, a kustomization takes only the first"
    return None


def warn_of_unused_filters(shaping: Shaping) -> None:
    """Warn of a name or a version that could select only charts, where there are none."""
    plan, spec = shaping.plan, shaping.plan.subscription.spec
    if shaping.units.charts or shaping.units.in_artifact:
        return
    if spec.name and spec.package_filter is None:
        message = "spec.name has no effect: there is no chart, and objects need a packageFilter too"
        shaping.warn(typos.CODE, message)
    if plan.version:
        shaping.warn(typos.CODE, "spec.packageFilter.version has no effect: there is no chart")


def warn_of_misspelled_annotations(shaping: Shaping) -> None:
    for document in shaping.documents:
        for fault in typos.in_object(document.manifest["metadata"].get("annotations") or {}):
            shaping.warn(typos.CODE, f"on {describe(document)}, the annotation {fault}")


def refuse_ciphertext(shaping: Shaping) -> None:
    """Refuse an object that SOPS encrypted, or that got an encrypted value."""
    if shaping.plan.allows_ciphertext:
        return
    for document in shaping.documents:
        if _holds_ciphertext(document.manifest):
            # The name and the kind may be ciphertext too.
            raise sops.refusal(f"a value in {document.origin}")


def _holds_ciphertext(manifest: Manifest) -> bool:
    identity = [manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"]]
    # A custom resource may carry ciphertext for an operator that decrypts it.
    checked = manifest if kinds.is_built_in(group_of(manifest)) else identity
    if sops.is_encrypted(checked):
        return True
    if kinds.kind_of(manifest) == "Secret.":
        texts = [*_strings(manifest), *_decoded(manifest.get("data"))]
        return any(map(sops.CIPHERTEXT.search, texts))
    with encoding_json():
        may_hold = sops.CIPHERTEXT.search(orjson.dumps(checked))
    # Elsewhere, a whole encrypted file is there for the application to decrypt.
    texts = [text for text in _strings(checked) if b"sops" not in text] if may_hold else []
    return any(map(sops.CIPHERTEXT.search, texts))


def _strings(value: Any) -> Iterator[bytes]:
    if isinstance(value, str):
        yield value.strip().encode()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _decoded(data: Any) -> Iterator[bytes]:
    for text in _strings(data):
        with suppress(ValueError):
            yield base64.b64decode(text)


def warn_of_removed_apis(shaping: Shaping) -> None:
    """Warn of each object whose `apiVersion` the cluster's Kubernetes version no longer serves."""
    for document in shaping.documents:
        if release := kinds.removed_in(document.manifest, shaping.plan.cluster.kube_version):
            api_version = document.manifest["apiVersion"]
            message = f"{describe(document)} has {api_version}, which Kubernetes {release} removed"
            shaping.warn("RemovedApi", message)
