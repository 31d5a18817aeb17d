"""Tells a Secret from a ConfigMap when neither has a `kind`, which is how client-go returns them.

A mistake would be silent. A Secret's `data` is base64 and a ConfigMap's is plain, and only a
Secret's values make a result `sensitive`. One name may also belong to one of each.

Most objects have a field that only their kind has: the API server gives every Secret a `type`. Of
any other object there is only its `data` to go by, and it is taken for a kind only if the look of
that agrees with what the Subscription or Channel asks for. A disagreement is an error, since
passing over the object would drop the values of an optional `valuesFrom`.
"""

import base64
from collections.abc import Collection

from fetcher.errors import InvalidRequest
from fetcher.models import Manifest
from fetcher.plan.ocm import DataObject, Reference, parse

_OWN_FIELDS = {"Secret": ("type", "stringData"), "ConfigMap": ("binaryData",)}
# Words such as `true` and `main` are valid base64 by accident. Longer values hardly are.
_LONGEST_WORD = 12


def identify(
    full_name: str, items: list[Manifest], lacking: Collection[Reference]
) -> dict[str, Manifest]:
    """Sort objects of one name by kind. `lacking` is what is named and not yet found."""
    wanted = {kind for kind in _OWN_FIELDS if (kind, full_name) in lacking}
    if not wanted:
        return {}
    found: dict[str, Manifest] = {}
    unmarked = []
    for item in items:
        match [kind for kind, fields in _OWN_FIELDS.items() if any(map(item.get, fields))]:
            case []:
                unmarked.append(item)
            case [kind] if found.setdefault(kind, item) == item:
                pass
            case _:
                raise _ambiguous(full_name)
    if unmarked and (rest := wanted - found.keys()):
        found = _by_data(full_name, unmarked, rest) | found
    return {kind: item for kind, item in found.items() if kind in wanted}


def _by_data(full_name: str, items: list[Manifest], wanted: set[str]) -> dict[str, Manifest]:
    found: dict[str, Manifest] = {}
    for item in items:
        kind = _likely_kind(parse(DataObject, item, f"the reference {full_name}"), wanted)
        if kind is None or found.setdefault(kind, item) != item:
            raise _ambiguous(full_name)
    # Plain data is no Secret's, so that may just not exist. Base64 could be a ConfigMap's too.
    if ("ConfigMap" if "ConfigMap" in wanted else "Secret") not in found:
        raise _ambiguous(full_name)
    return found


def _likely_kind(item: DataObject, wanted: set[str]) -> str | None:
    values = [value for value in item.data.values() if value]
    if values and not _look_encoded(values):
        return "ConfigMap"
    if item.metadata.uid:
        # It is from the API server and has no `type`, unless the caller has left that out.
        return None if values and "Secret" in wanted else "ConfigMap"
    if values:
        return "Secret"
    return next(iter(wanted)) if len(wanted) == 1 else None


def _look_encoded(values: list[str]) -> bool:
    """Whether all are base64, and one of them is too long or too readable for an accident."""
    try:
        decoded = [base64.b64decode("".join(value.split()), validate=True) for value in values]
    except ValueError:
        return False
    is_long_or_padded = any(len(value) > _LONGEST_WORD or "=" in value for value in values)
    return is_long_or_padded or any(content.isascii() for content in decoded)


def _ambiguous(full_name: str) -> InvalidRequest:
    return InvalidRequest(
        f"references: {full_name} has no kind, and may be a Secret or a ConfigMap; "
        "set `kind` on each object of that name"
    )
