"""Tells a Secret from a ConfigMap when neither has a `kind`, which is how client-go returns them.

A mistake would be silent. A Secret's `data` is base64 and a ConfigMap's is plain, and only a
Secret's values make a result `sensitive`. One name may also belong to one of each.

An object from the API server leaves no doubt, since a Secret always has a `type` there. One that a
caller has built is taken for the kind that the request names, if that is only one. Any doubt is an
error, since passing over the object would drop the values of an optional `valuesFrom`.
"""

from collections.abc import Collection

from fetcher.errors import InvalidRequest
from fetcher.models import Manifest
from fetcher.plan.ocm import Reference

_OWN_FIELDS = {"Secret": ("type", "stringData"), "ConfigMap": ("binaryData",)}


def identify(
    full_name: str, items: list[Manifest], lacking: Collection[Reference]
) -> dict[str, Manifest]:
    """Sort objects of one name by kind. `lacking` is what is named and not yet found."""
    wanted = {kind for kind in _OWN_FIELDS if (kind, full_name) in lacking}
    if not wanted:
        return {}
    found: dict[str, Manifest] = {}
    for item in items:
        kinds = {kind for kind, fields in _OWN_FIELDS.items() if any(map(item.get, fields))}
        if not kinds:
            kinds = wanted & {"ConfigMap"} if item["metadata"].get("uid") else wanted
        if len(kinds) != 1 or found.setdefault(min(kinds), item) != item:
            raise InvalidRequest(
                f"references: {full_name} has no kind, and may be a Secret or a ConfigMap; "
                "set `kind` on each object of that name"
            )
    return {kind: item for kind, item in found.items() if kind in wanted}
