"""Leaves an object's replicas to the HorizontalPodAutoscaler that targets it.

Who holds the field does not tell whose it is, since `kubectl scale` writes it just as an autoscaler
does. So whenever a write would change the replicas, the autoscalers are looked up.
"""

from collections.abc import Sequence
from contextlib import suppress

from controller.apply.foreign_fields import ForeignFields
from controller.kube import fields
from controller.kube.api import Api, ignoring
from controller.kube.kinds import AUTOSCALER, ObjectId
from controller.kube.watches import mark_of
from controller.objects import key_of
from fetcher.formats.objects import locate
from fetcher.models import Manifest

_REPLICAS = "/spec/replicas"


async def leave_to_autoscaler(
    api: Api, foreign: ForeignFields, planned: Sequence[Manifest]
) -> dict[str, str]:
    """Take the replicas out of the manifest if an autoscaler has them. Return its id and mark.

    `planned` has the autoscalers of the answer, which are applied after their targets.
    """
    live, manifest = foreign.live.manifest, foreign.manifest
    running, spec = locate(live, _REPLICAS), manifest.get("spec")
    # A custom resource may keep its replicas in another field.
    pointers = {held.pointer for held in foreign.held if held.subresource == "scale"}
    is_ours_alone = _REPLICAS not in pointers and fields.managers_of(
        live, ("f:spec", "f:replicas")
    ) == {foreign.manager}
    scaled = {
        pointer: values
        for pointer in (pointers if is_ours_alone else {*pointers, _REPLICAS})
        if (wanted := locate(manifest, pointer)) and (found := locate(live, pointer))
        if (values := (wanted[0][wanted[1]], found[0][found[1]]))[0] != values[1]
    }
    # A source drops the field when it gains an autoscaler, which would reset it to 1.
    is_dropped = is_ours_alone and isinstance(spec, dict) and spec.get("replicas") is None
    if not (scaled or is_dropped):
        return {}
    target = foreign.live.target
    listed: list[Manifest] = []
    with ignoring(403, 404):
        listed = (await api.get(AUTOSCALER.collection(target.namespace)))["items"] or []
    autoscaler = next((item for item in [*listed, *planned] if _target_of(item) == target), None)
    # An ordinary autoscaler is switched off by zero replicas, and never sets that itself.
    is_switched_off = any(0 in values for values in scaled.values())
    if autoscaler is None or (is_switched_off and not _scales_to_zero(autoscaler)):
        return {}
    for pointer in scaled:
        foreign.leave_out(pointer)
    if is_dropped and running:
        manifest.setdefault("spec", {})["replicas"] = running[0][running[1]]
    scaler = ObjectId(AUTOSCALER.group, AUTOSCALER.name, *key_of(autoscaler))
    return {scaler.id: mark_of(scaler, autoscaler) or ""}


def _target_of(autoscaler: Manifest) -> ObjectId | None:
    with suppress(
        AttributeError, KeyError, TypeError
    ):  # The server has yet to check a planned one.
        reference = autoscaler["spec"]["scaleTargetRef"]
        group = reference.get("apiVersion", "apps/v1").rpartition("/")[0]
        return ObjectId(group, reference["kind"], key_of(autoscaler)[0], reference["name"])
    return None


def _scales_to_zero(autoscaler: Manifest) -> bool:
    """KEDA scales between zero and one by itself, and leaves the rest to an autoscaler it owns."""
    owners = autoscaler["metadata"].get("ownerReferences") or []
    is_kedas = any(owner.get("kind") == "ScaledObject" for owner in owners)
    return is_kedas or autoscaler["spec"].get("minReplicas") == 0
