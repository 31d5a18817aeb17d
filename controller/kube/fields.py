"""Reads and rewrites an object's `managedFields`.

Server-side apply removes a field only if nobody else manages it. So an object that another tool
deployed keeps that tool's fields forever, unless they are transferred first.
"""

from collections.abc import Collection

from fetcher.models import Manifest


def managers(live: Manifest) -> set[str]:
    """The object's field managers, except those of subresources such as `status`."""
    return {entry["manager"] for entry in _entries(live)}


def managers_of_annotation(live: Manifest, name: str) -> set[str]:
    """The field managers that set this annotation."""
    return {
        entry["manager"]
        for entry in _entries(live)
        if f"f:{name}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:annotations", {})
    }


def transfer_patch(live: Manifest, previous: Collection[str], manager: str) -> Manifest:
    """Build a merge patch that moves all fields of the `previous` managers to `manager`."""
    moved = [entry for entry in _entries(live) if entry["manager"] in {*previous, manager}]
    fields: Manifest = {}
    for entry in moved:
        _merge_into(fields, entry.get("fieldsV1", {}))
    # Finalizers are not taken: the next apply would drop them, and skip their cleanup.
    fields.get("f:metadata", {}).pop("f:finalizers", None)
    if live["kind"] == "Secret" and "f:stringData" in fields:
        _merge_into(fields, {"f:data": fields.pop("f:stringData")})
    taken = moved[0] | {"manager": manager, "operation": "Apply", "fieldsV1": fields}
    others = [entry for entry in live["metadata"]["managedFields"] if entry not in moved]
    version = live["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "managedFields": [*others, taken]}}


def _entries(live: Manifest) -> list[Manifest]:
    entries = live["metadata"].get("managedFields") or []
    return [entry for entry in entries if "manager" in entry and not entry.get("subresource")]


def _merge_into(fields: Manifest, more: Manifest) -> None:
    for name, below in more.items():
        _merge_into(fields.setdefault(name, {}), below)
