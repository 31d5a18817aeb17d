"""Reads from `managedFields` who holds each field of an object, and writes the manager's entry.

An entry is a tree of steps. `f:name` leads to a field, `k:{"name":"x"}` to an item of a keyed list,
and `v:"x"` to a member of a set. The step `.` says that the node itself is held, not only what is
below it. So the trees also show the schema as far as a merge needs it: which lists have keys and
what those are, and which maps and lists are held only as a whole.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fetcher.models import Manifest

_HELD_METADATA = ("annotations", "finalizers", "labels", "ownerReferences")


@dataclass(frozen=True)
class Holders:
    """The trees below one place in an object. A tree is None if its managers hold nothing there."""

    ours: Manifest | None
    others: Manifest | None

    @classmethod
    def of(cls, live: Manifest, manager: str) -> "Holders":
        entries, ours = live["metadata"].get("managedFields") or [], entries_of(live, manager)
        return cls(_union(ours), _union(entry for entry in entries if entry not in ours))

    def at(self, step: str) -> "Holders":
        return Holders((self.ours or {}).get(step), (self.others or {}).get(step))

    @property
    def nobody(self) -> bool:
        return self.ours is None and self.others is None

    @property
    def whole(self) -> bool:
        """Whether the value is held as one piece, like a scalar or a selector."""
        return not (self.nobody or self.ours or self.others)

    @cached_property
    def itemized(self) -> bool:
        """Whether the value is a list whose items are held one by one."""
        return any(step.startswith(("k:", "v:")) for step in self._steps)

    def step_to(self, item: Any) -> str:
        """The step to an item of an itemized list. Duplicates have the same step."""
        if not self._keys:
            return _step("v:", item)
        given = {k: v for k, v in item.items() if v is not None} if isinstance(item, dict) else {}
        # A manifest may leave a part of the key to a default, which is nearly always this one.
        given["protocol"] = given.get("protocol") or "TCP"
        key = {name: given[name] for name in self._keys[0] if name in given}
        if 0 < len(key) < len(self._keys[0]):
            key = next((known for known in self._keys if known | key == known), key)
        return _step("k:", dict.fromkeys(self._keys[0], "") | key)

    @property
    def _steps(self) -> list[str]:
        return [*(self.ours or {}), *(self.others or {})]

    @cached_property
    def _keys(self) -> list[Manifest]:
        return [json.loads(step[2:]) for step in self._steps if step.startswith("k:")]


def entries_of(live: Manifest, manager: str, operation: str | None = None) -> list[Manifest]:
    """The manager's entries, or only those of one operation."""
    return [
        entry
        for entry in live["metadata"].get("managedFields") or []
        if entry.get("manager") == manager and not entry.get("subresource")
        if operation in (None, entry.get("operation"))
    ]


def with_apply_entry(stored: Manifest, manifest: Manifest, manager: str) -> list[Manifest] | None:
    """The `managedFields` in which one Apply entry holds what the manifest set in `stored`.

    Returns None if they are like that already.
    """
    entries = stored["metadata"].get("managedFields") or []
    holders, ours = Holders.of(stored, manager), entries_of(stored, manager)
    content = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind")}
    content["metadata"] = {key: manifest["metadata"].get(key) for key in _HELD_METADATA}
    if holders.at("f:status").ours is None:
        # Most kinds ignore the status in a manifest, and their controllers keep changing it.
        content.pop("status", None)
    tree = _tree(content, stored, holders) or {}
    if tree == (holders.ours or {}) and not entries_of(stored, manager, "Update"):
        return None
    entry = (ours[-1] if ours else {}) | {"manager": manager, "operation": "Apply"}
    entry |= {"apiVersion": manifest["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": tree}
    return [entry, *(other for other in entries if other not in ours)]


def _tree(wanted: Any, stored: Any, holders: Holders) -> Manifest | None:
    """The tree of the fields that `wanted` sets, without those that the server has dropped."""
    if wanted == []:
        # The server's own entries omit an empty keyed list. It would remove one that is listed.
        return None
    if stored is None:
        # The server does not store false, 0 or "" in most fields, but they have been set.
        return {} if wanted in ("", 0) or holders.ours is not None else None
    if isinstance(wanted, dict) and isinstance(stored, dict) and not holders.whole:
        below = {
            f"f:{key}": _tree(value, stored.get(key), holders.at(f"f:{key}"))
            for key, value in wanted.items()
        }
    elif isinstance(wanted, list) and isinstance(stored, list) and holders.itemized:
        below = _item_trees(wanted, stored, holders)
    else:
        # What stands in the place of an empty value was filled in by the cluster.
        filled = not wanted and stored and (wanted is not None or holders.ours != {})
        return None if filled else {}
    tree = {step: child for step, child in below.items() if child is not None}
    return tree if tree or not stored else None


def _item_trees(
    wanted: list[Any], stored: list[Any], holders: Holders
) -> dict[str, Manifest | None]:
    items = {holders.step_to(item): item for item in stored}
    counts = Counter(map(holders.step_to, stored))
    trees: dict[str, Manifest | None] = {}
    for item in wanted:
        if (step := holders.step_to(item)) in items:
            # The server treats all items of one key as a single value.
            below = _tree(item, items[step], holders.at(step)) if counts[step] == 1 else None
            trees[step] = {".": {}} | below if below else {}
    return trees


def _union(entries: Iterable[Manifest]) -> Manifest | None:
    def add(tree: Manifest, more: Manifest) -> None:
        for step, below in more.items():
            if step.startswith(("k:", "v:")):
                # Go and Python escape different characters in JSON.
                step = _step(step[:2], json.loads(step[2:]))
            add(tree.setdefault(step, {}), below)

    union: Manifest = {}
    for entry in entries:
        add(union, entry.get("fieldsV1") or {})
    return union or None


def _step(prefix: str, value: Any) -> str:
    return prefix + json.dumps(value, sort_keys=True, separators=(",", ":"))
