"""Merges a manifest into a live object on the client. It does no I/O.

The rules are those of server-side apply: the manifest's values win, what only we hold and the
manifest lacks is removed, and everything else stays. Unlike the server, the merge passes on
whatever it does not understand, such as unknown fields and items with the same key.

If the server refuses the result, the merge is repeated with that refusal. It then also removes
defaults and other managers' fields that are in the manifest's way, and keeps immutable values that
the cluster filled in where the manifest has an empty one.
"""

from collections import Counter
from typing import Any

from controller.kube.lenient.empty import is_idle
from controller.kube.lenient.holders import Holders
from controller.kube.lenient.refusal import Refusal
from fetcher.models import Manifest

_REMOVED = object()


class Merge:
    """The merged object in `result`, and in `warnings` what a user would not expect of it."""

    def __init__(
        self, manifest: Manifest, live: Manifest, holders: Holders, refusal: Refusal
    ) -> None:
        self.warnings: list[str] = []
        self._refusal = refusal
        self.result: Manifest = self._merge(manifest, live, holders, "")

    def _merge(self, wanted: Any, live: Any, holders: Holders, path: str) -> Any:
        if self._is_filled_in(wanted, live, holders, path):
            self.warnings.append(f"{path} is empty in the manifest, and keeps its immutable value")
            return live
        if isinstance(wanted, dict) and isinstance(live, dict) and not holders.whole:
            return self._merge_maps(wanted, live, holders, path)
        if isinstance(wanted, list) and isinstance(live, list):
            if holders.itemized:
                return self._merge_lists(wanted, live, holders, f"{path}[]")
            if holders.nobody and not wanted:
                # Admission has added these items, as it adds a token's volume to a Pod.
                return live
        return wanted

    def _merge_maps(
        self, wanted: Manifest, live: Manifest, holders: Holders, path: str
    ) -> Manifest:
        merged, rivals = {}, self._refusal.rival_keys(wanted, live, path)
        for key in live | wanted:
            below, field = holders.at(f"f:{key}"), f"{path}.{key}".removeprefix(".")
            if key in wanted and not is_idle(wanted[key], below):
                merged[key] = self._merge(wanted[key], live.get(key), below, field)
            elif key in live:
                # A field that nobody holds is a default. A null in the manifest asks for removal.
                unwanted = (below.nobody or key in wanted) and self._refusal.names(field)
                merged[key] = self._leftover(live[key], below, field, unwanted or key in rivals)
        return {key: value for key, value in merged.items() if value is not _REMOVED}

    def _merge_lists(
        self, wanted: list[Any], live: list[Any], holders: Holders, path: str
    ) -> list[Any]:
        """The manifest's items in its order. Any other item stays behind its predecessor."""
        wanted_ids, live_ids = _identify(wanted, holders), _identify(live, holders)
        places = {identity: place for place, identity in enumerate(wanted_ids)}
        live_items = dict(zip(live_ids, live, strict=True))
        groups: list[list[Any]] = [[]]
        for (step, _), item in zip(wanted_ids, wanted, strict=True):
            # Nothing says which live item belongs to which duplicate, so they replace them all.
            duplicated = (step, 1) in places or (step, 1) in live_items
            old = None if duplicated else live_items.get((step, 0))
            groups.append([self._merge(item, old, holders.at(step), path)])
        group = groups[0]
        for (step, number), item in live_items.items():
            if (step, number) in places:
                group = groups[places[step, number] + 1]
            elif (step, 0) not in places:
                is_rival = self._refusal.is_rival_item(wanted, item, path)
                group.append(self._leftover(item, holders.at(step), path, is_rival))
        return [item for group in groups for item in group if item is not _REMOVED]

    def _leftover(self, live: Any, holders: Holders, path: str, in_the_way: bool) -> Any:
        """What remains of a value that the manifest lacks."""
        others, is_item = holders.others, path.endswith("[]")
        if is_item and others and "." not in others:
            # An item goes with its last holder, even if others have set fields in it.
            others = None
        if holders.ours is not None and others is None:
            return _REMOVED
        if in_the_way:
            if not holders.nobody:
                self.warnings.append(f"{path} was removed, since it conflicts with the manifest")
            return _REMOVED
        if holders.ours and isinstance(live, dict | list) and not is_item:
            return self._merge(type(live)(), live, holders, path)
        return live

    def _is_filled_in(self, wanted: Any, live: Any, holders: Holders, path: str) -> bool:
        """Whether the cluster chose an immutable value, like the volume that a claim is bound to.

        Unless another manager set the field, an empty string may be a change that the user means.
        """
        is_empty = wanted is None or (wanted == "" and holders.others is not None)
        is_set = bool(live) and not isinstance(live, dict | list)
        return is_empty and is_set and self._refusal.is_immutable(path)


def _identify(items: list[Any], holders: Holders) -> list[tuple[str, int]]:
    """Each item's step, and the number of items before it that have the same one."""
    seen, identities = Counter[str](), []
    for step in map(holders.step_to, items):
        identities.append((step, seen[step]))
        seen[step] += 1
    return identities
