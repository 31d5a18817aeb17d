"""Compares two results object by object, with secrets masked and volatile values left out."""

import copy
import difflib
from typing import Any

from api.cli.review.model import Change, ObjectChange, Removal
from fetcher.formats import yamlio
from fetcher.formats.objects import locate
from fetcher.models import Hook, Manifest, Resource, Result

_ABSENT = object()
_LAST_APPLIED = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration"
_SECRET_FIELDS = ("/data", "/stringData", _LAST_APPLIED)


def changes(before: Result, after: Result) -> list[ObjectChange]:
    old, new = _by_name(before), _by_name(after)
    found = []
    for name in sorted(old | new):
        was, now = old.get(name), new.get(name)
        if _text(was) != _text(now) and (lines := _unified(name, was, now)):
            change: Change = "changed" if was and now else "added" if now else "removed"
            found.append(ObjectChange(name=name, change=change, diff=lines))
    return found


def removals(before: Result, after: Result) -> list[Removal]:
    """The resources that only `before` has. As in a controller, their ids decide."""
    names, ids = _by_name(after).keys(), {item.id for item in after.resources}
    return [
        Removal(name=name, id=item.id, outcome="deleted" if item.prune else "kept")
        for name, item in sorted(_by_name(before).items())
        if not isinstance(item, Hook)
        and (name not in names if _has_random_name(item) else item.id not in ids)
    ]


def _text(item: Resource | None) -> str:
    """Objects are compared as text, since to Python 1 equals true."""
    return item.model_dump_json() if item else ""


def _unified(name: str, old: Resource | None, new: Resource | None) -> list[str]:
    before, after = (
        yamlio.dump_all([manifest], sort_keys=True).split("\n")[1:-1] if manifest else []
        for manifest in _comparable(old, new)
    )
    labels = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
    return list(difflib.unified_diff(before, after, *labels, lineterm=""))


def _has_random_name(item: Resource) -> bool:
    return any(field.path == "/metadata/name" for field in item.volatile)


def _by_name(result: Result) -> dict[str, Resource]:
    found: dict[str, Resource] = {}
    for item in [*result.resources, *result.hooks]:
        name = item.id.lstrip("/")
        # A random name would match nothing on the other side, and one that was rendered from a
        # Secret's values must not be shown.
        if item.sensitive or _has_random_name(item):
            name = f"{item.manifest['kind']} of {item.origin}"
        if isinstance(item, Hook):
            name += f" ({','.join(item.events)})"
        while name in found:
            name += "'"
        found[name] = item
    return found


def _comparable(old: Resource | None, new: Resource | None) -> list[Manifest]:
    items = [item for item in (old, new) if item]
    manifests = [copy.deepcopy(item.manifest) if item else {} for item in (old, new)]
    for manifest, item in zip(manifests, (old, new), strict=True):
        for field in item.volatile if item else ():
            if place := locate(manifest, field.path):
                place[0][place[1]] = "(volatile)"
    for pointer in _secret_fields(items):
        places = [locate(manifest, pointer) for manifest in manifests]
        values = [place[0][place[1]] if place else _ABSENT for place in places]
        for place, own, other, side in zip(
            places, values, values[::-1], ("before", "after"), strict=True
        ):
            if place:
                place[0][place[1]] = _masked(own, other, side)
    return manifests


def _secret_fields(items: list[Resource]) -> set[str]:
    """The fields to mask.

    A template may put a Secret's value anywhere, so if the object was rendered with one, every
    field but `apiVersion` and `kind` is masked.
    """
    if any(item.sensitive for item in items):
        return {f"/{key}" for item in items for key in item.manifest} - {"/apiVersion", "/kind"}
    return set(_SECRET_FIELDS) if items[0].id.startswith("/Secret/") else set()


def _masked(own: Any, other: Any, side: str) -> Any:
    """Mask a value as `kubectl diff` does: a change is marked, but no value is shown."""
    if isinstance(own, dict):
        others = other if isinstance(other, dict) else {}
        return {key: _masked(item, others.get(key, _ABSENT), side) for key, item in own.items()}
    if isinstance(own, list):
        padded = (other if isinstance(other, list) else []) + [_ABSENT] * len(own)
        return [_masked(item, twin, side) for item, twin in zip(own, padded, strict=False)]
    return "***" if other is _ABSENT or repr(own) == repr(other) else f"*** ({side})"
