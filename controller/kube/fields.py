"""Reads and rewrites an object's `managedFields`.

The API server records which manager set each field. Whoever changes a field takes it from its
earlier managers. Server-side apply removes a field only if nobody else manages it, so an object
that another tool deployed keeps that tool's fields forever, unless they are transferred first.

The record is a tree whose keys are steps: `f:name` for a field, `k:{...}` for the list item with
those keys, `v:value` for an item of a set, and `.` for the parent itself.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import orjson

from fetcher.formats.objects import pointer_to
from fetcher.models import Manifest

FieldPath = tuple[str, ...]
"""The steps from an object's root to one of its fields."""

CONTROL_PLANE = frozenset({"kube-apiserver", "kube-controller-manager", "kube-scheduler"})
"""The managers of Kubernetes itself. Their fields are state, such as a claim's bound volume."""


class HeldField(NamedTuple):
    """A field that a manifest sets, and that another manager holds in the live object."""

    manager: str
    subresource: str
    path: FieldPath
    pointer: str
    """A JSON pointer into the manifest."""
    wanted: Any
    live: Any
    """None if the field is held but not stored, as happens to `false` and to an empty map."""


def managers(live: Manifest) -> set[str]:
    """The object's field managers, except those of subresources such as `status`."""
    return {entry["manager"] for entry in _entries(live)}


def managers_of(live: Manifest, path: FieldPath) -> set[str]:
    """The field managers that set this field, other than through a subresource."""
    return {e["manager"] for e in _entries(live) if path in _leaves(e.get("fieldsV1", {}))}


def managers_of_annotation(live: Manifest, name: str) -> set[str]:
    return managers_of(live, ("f:metadata", "f:annotations", f"f:{name}"))


def held_by_others(live: Manifest, manifest: Manifest, manager: str) -> Iterator[HeldField]:
    """The manifest's fields that managers other than `manager` hold, also if the values agree."""
    for entry in live["metadata"].get("managedFields") or []:
        name, subresource = entry.get("manager", ""), entry.get("subresource", "")
        tree = {} if name == manager else entry.get("fieldsV1", {})
        for path in filter(_is_removable, _leaves(tree)):
            if wanted := find(manifest, path):
                found = find(live, path)
                yield HeldField(name, subresource, path, *wanted, found and found[1])


def find(document: Any, path: FieldPath) -> tuple[str, Any] | None:
    """The JSON pointer and the value of a field, if the document has it."""
    pointer = ""
    for step in path:
        key: str | int | None = None
        if step.startswith("f:") and isinstance(document, dict) and step[2:] in document:
            key = step[2:]
        elif step.startswith("k:") and isinstance(document, list):
            key = _index_of(document, orjson.loads(step[2:]))
        elif step == "." or step.startswith("v:"):
            break
        if key is None:
            return None
        pointer, document = pointer_to(pointer, key), document[key]
    return pointer, document


def transfer_patch(
    live: Manifest,
    previous: Collection[str],
    manager: str,
    stays: Callable[[str], bool] = lambda pointer: False,
) -> Manifest:
    """Build a merge patch that moves the fields of the `previous` managers to `manager`.

    A field is not moved if `stays` is true of its JSON pointer.
    """
    entries: list[Manifest] = []
    moved = [entry for entry in _entries(live) if entry["manager"] in {*previous, manager}]
    taken: Manifest = {}
    for entry in live["metadata"].get("managedFields") or []:
        if entry not in moved:
            entries.append(entry)
            continue
        left: Manifest = {}
        for path in _leaves(entry.get("fieldsV1", {})):
            is_left = (
                entry["manager"] != manager and (found := find(live, path)) and stays(found[0])
            )
            _add(left if is_left else taken, path)
        if left:
            entries.append(entry | {"fieldsV1": left})
    # Finalizers are not taken: the next apply would drop them, and skip their cleanup.
    taken.get("f:metadata", {}).pop("f:finalizers", None)
    if live["kind"] == "Secret":
        for path in _leaves(taken.pop("f:stringData", {})):
            _add(taken, ("f:data", *path))
    if moved:
        entries.append(moved[0] | {"manager": manager, "operation": "Apply", "fieldsV1": taken})
    version = live["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "managedFields": entries}}


def _entries(live: Manifest) -> list[Manifest]:
    entries = live["metadata"].get("managedFields") or []
    return [entry for entry in entries if "manager" in entry and not entry.get("subresource")]


def _leaves(tree: Manifest, parent: FieldPath = ()) -> Iterator[FieldPath]:
    for step, below in tree.items():
        if below:
            yield from _leaves(below, (*parent, step))
        else:
            yield (*parent, step)


def _add(tree: Manifest, path: FieldPath) -> None:
    for step in path:
        tree = tree.setdefault(step, {})


def _is_removable(path: FieldPath) -> bool:
    """Whether the path names a field that a manifest can leave out: no item, and no item's key."""
    in_item = len(path) > 1 and path[-2].startswith("k:")
    return path[-1].startswith("f:") and not (
        in_item and path[-1][2:] in orjson.loads(path[-2][2:])
    )


def _index_of(items: list[Any], keys: Manifest) -> int | None:
    """The item with these keys. One may be missing, since the server defaults a port's protocol."""
    candidates = [
        (sum(key in item for key in keys), index)
        for index, item in enumerate(items)
        if isinstance(item, dict)
        and all(item.get(key, value) == value for key, value in keys.items())
    ]
    matched, index = max(candidates, default=(0, 0))
    return index if matched else None
