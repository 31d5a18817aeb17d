"""Fields that differ from one render to the next."""

import base64
import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from controller.kube.kinds import SECRET, ObjectId
from fetcher.formats.objects import json_digest, locate, pointer_to
from fetcher.models import Hook, Manifest, Resource

R = TypeVar("R", bound=Resource)

_COVER_NAME = frozenset({"/metadata", "/metadata/name"})
_SET_BY_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def slots(resources: Sequence[Resource]) -> list[str | None]:
    """For each object with a volatile name, a key that is the same in every render."""
    seen: Counter[str] = Counter()
    found: list[str | None] = []
    for resource in resources:
        if any(field.path in _COVER_NAME for field in resource.volatile):
            timing = [resource.events, resource.weight] if isinstance(resource, Hook) else []
            place = json_digest([resource.origin, list(ObjectId.parse(resource.id)[:3]), timing])
            seen[place] += 1
            found.append(f"{place[:32]}-{seen[place]}")
        else:
            found.append(None)
    return found


def keeps_name(resource: Resource, renew: bool) -> bool:
    return not _COVER_NAME.isdisjoint(_standing(resource, renew))


def renamed(resource: R, id: str) -> R:
    metadata = resource.manifest["metadata"] | {"name": ObjectId.parse(id).name}
    manifest = resource.manifest | {"metadata": metadata}
    return resource.model_copy(update={"id": id, "manifest": manifest})


def to_apply(resource: Resource, live: Manifest | None, renew: bool) -> Manifest:
    """A manifest with the live values that stand. Its root and metadata are the caller's own."""
    standing = _standing(resource, renew) if live else []
    manifest = copy.deepcopy(resource.manifest) if standing else dict(resource.manifest)
    if ObjectId.parse(resource.id).is_a(SECRET):
        _encode_string_data(manifest)
        standing = [path.replace("/stringData", "/data", 1) for path in standing]
    for path in standing:
        if (place := locate(manifest, path)) and (held := _counterpart(manifest, live, path)):
            place[0][place[1]] = copy.deepcopy(held[0][held[1]])
    metadata = {k: v for k, v in manifest["metadata"].items() if k not in _SET_BY_SERVER}
    return manifest | {"metadata": metadata}


def _standing(resource: Resource, renew: bool) -> list[str]:
    return [field.path for field in resource.volatile if field.keep == "always" or not renew]


def _encode_string_data(secret: Manifest) -> None:
    """Applied as `stringData`, a key would never leave the Secret again."""
    strings, data = secret.get("stringData"), secret.get("data") or {}
    if not isinstance(strings, dict) or not isinstance(data, dict):
        return
    if all(isinstance(text, str | None) for text in strings.values()):
        encoded = {k: base64.b64encode((v or "").encode()).decode() for k, v in strings.items()}
        secret["data"] = data | encoded
        del secret["stringData"]


def _counterpart(manifest: Any, live: Any, path: str) -> tuple[Any, str | int] | None:
    """The live field for `path`. Named list items go by name: webhooks insert their own."""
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
        if not (held := locate(live, pointer_to("", key))):
            return None
        live = held[0][held[1]]
    return held if path else None
