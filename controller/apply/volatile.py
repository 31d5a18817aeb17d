"""Keeps the live values of volatile fields: those that differ from one render to the next.

A chart that calls `randAlphaNum` or `now` renders differently each time. Applying every render as
it is would restart pods and replace passwords on each pass. The service lists such fields, and this
module copies their values from the live object into the manifest before it is applied.

A field with `keep: always` never changes once it is set. One with `keep: untilChanged` takes the
rendered value when the caller passes `renew`, which it does while rolling out a new digest.

If an object's name is volatile, its id cannot be used to find it again. It then gets a slot: a key
made from its origin, its kind and namespace, and its position among such objects, which is the same
in every render. The inventory records which name each slot has in the cluster.
"""

import base64
import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from controller.kube.kinds import SECRET, ObjectId
from fetcher.formats.objects import json_digest, locate, pointer_to
from fetcher.models import Hook, Manifest, Resource

R = TypeVar("R", bound=Resource)

_NAME_PATHS = frozenset({"/metadata", "/metadata/name"})
_SET_BY_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def slots(resources: Sequence[Resource]) -> list[str | None]:
    """The slot of each resource, or None for one whose name is not volatile."""
    seen: Counter[str] = Counter()
    found: list[str | None] = []
    for resource in resources:
        if any(field.path in _NAME_PATHS for field in resource.volatile):
            timing = [resource.events, resource.weight] if isinstance(resource, Hook) else []
            place = json_digest([resource.origin, list(ObjectId.parse(resource.id)[:3]), timing])
            seen[place] += 1
            found.append(f"{place[:32]}-{seen[place]}")
        else:
            found.append(None)
    return found


def keeps_name(resource: Resource, renew: bool) -> bool:
    """Whether the object's name is volatile, and the name in the cluster is to be kept."""
    return not _NAME_PATHS.isdisjoint(_kept_paths(resource, renew))


def renamed(resource: R, id: str) -> R:
    """A copy of the resource with this id, and with the name that the id holds."""
    metadata = resource.manifest["metadata"] | {"name": ObjectId.parse(id).name}
    manifest = resource.manifest | {"metadata": metadata}
    return resource.model_copy(update={"id": id, "manifest": manifest})


def to_apply(resource: Resource, live: Manifest | None, renew: bool) -> Manifest:
    """Build the manifest to apply, with the live value in each volatile field that is kept.

    The caller may change the result's top level and its `metadata`. Deeper levels may be shared
    with `resource`.
    """
    kept = _kept_paths(resource, renew) if live else []
    manifest = copy.deepcopy(resource.manifest) if kept else dict(resource.manifest)
    if ObjectId.parse(resource.id).is_a(SECRET):
        _encode_string_data(manifest)
        kept = [path.replace("/stringData", "/data", 1) for path in kept]
    for path in kept:
        if (place := locate(manifest, path)) and (found := locate_live(manifest, live, path)):
            place[0][place[1]] = copy.deepcopy(found[0][found[1]])
    metadata = {k: v for k, v in manifest["metadata"].items() if k not in _SET_BY_SERVER}
    return manifest | {"metadata": metadata}


def stable_content(resource: Resource) -> Manifest:
    """The manifest with its volatile fields blanked, which is the same in every render."""
    manifest = copy.deepcopy(resource.manifest) if resource.volatile else resource.manifest
    for field in resource.volatile:
        if place := locate(manifest, field.path):
            place[0][place[1]] = None
    return manifest


def _kept_paths(resource: Resource, renew: bool) -> list[str]:
    return [field.path for field in resource.volatile if field.keep == "always" or not renew]


def _encode_string_data(secret: Manifest) -> None:
    """Move `stringData` into `data`. A key applied as `stringData` could never be removed."""
    strings, data = secret.get("stringData"), secret.get("data") or {}
    if not isinstance(strings, dict) or not isinstance(data, dict):
        return
    if all(isinstance(text, str | None) for text in strings.values()):
        encoded = {k: base64.b64encode((v or "").encode()).decode() for k, v in strings.items()}
        secret["data"] = data | encoded
        del secret["stringData"]


def locate_live(manifest: Any, live: Any, path: str) -> tuple[Any, str | int] | None:
    """Locate the live field that corresponds to `path` in the manifest.

    List items that have a name are matched by it, because webhooks insert items of their own.
    """
    for step in path.split("/")[1:]:
        if not (place := locate(manifest, f"/{step}")):
            return None
        key, manifest = place[1], place[0][place[1]]
        if isinstance(live, list) and isinstance(manifest, dict) and "name" in manifest:
            names = [item.get("name") if isinstance(item, dict) else None for item in live]
            if manifest["name"] in names:
                key = names.index(manifest["name"])
            elif not path.endswith(f"/{step}/name"):
                return None
        if not (found := locate(live, pointer_to("", key))):
            return None
        live = found[0][found[1]]
    return found if path else None
