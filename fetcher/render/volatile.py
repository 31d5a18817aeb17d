"""Renders twice what can come out differently, and marks the fields that do."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from fetcher.formats.objects import json_digest, pointer_to
from fetcher.models import Notice, VolatileField
from fetcher.render.calls import Calls
from fetcher.render.job import Document, Render

_POD_ANNOTATIONS = re.compile(r"/template/metadata/annotations(/|$)")
_NAMED_FIELDS = 20


def mark_volatile(
    render: Callable[[], Render], calls: Calls, fingerprint: str, unit: str, secret: bool = False
) -> Render:
    """The render, with its volatile fields and warnings. With `secret`, these name no content."""
    first = render()
    if calls.vary:
        if calls.clock:
            time.sleep(1.01 - time.time() % 1)
        for document, twin in _pairs(first.documents, render().documents):
            document.volatile = _fields(document, twin, calls.lookup)
            document.fingerprint = fingerprint if document.volatile else ""
    if volatile := [document for document in first.documents if document.volatile]:
        first.warnings.append(_volatile_warning(volatile, unit, secret))
    if calls.lookup:
        first.warnings.append(_lookup_warning(unit))
    return first


def _pairs(first: list[Document], second: list[Document]) -> Iterator[tuple[Document, Document]]:
    """By identity; then, since names can be random too, by place among those of a kind."""
    for key in (_identity, _kind):
        waiting = defaultdict(list)
        for twin in reversed(second):
            waiting[key(twin)].append(twin)
        unpaired = []
        for document in first:
            if twins := waiting[key(document)]:
                yield document, twins.pop()
            else:
                unpaired.append(document)
        first, second = unpaired, [twin for twins in waiting.values() for twin in reversed(twins)]


def _identity(document: Document) -> tuple[str, ...]:
    metadata = document.manifest["metadata"]
    return (*_kind(document), str(metadata.get("namespace")), str(metadata.get("name")))


def _kind(document: Document) -> tuple[str, ...]:
    return document.origin, document.manifest["kind"]


def _fields(document: Document, twin: Document, lookup: bool) -> list[VolatileField]:
    pointers = [
        pointer
        for key, value in sorted(document.manifest.items())
        for pointer in _differences(value, twin.manifest.get(key), pointer_to("", key))
    ]
    return [
        VolatileField(
            path=pointer,
            keep="always" if lookup and not _POD_ANNOTATIONS.search(pointer) else "untilChanged",
        )
        for pointer in pointers
    ]


def _differences(one: Any, other: Any, pointer: str) -> Iterator[str]:
    if one == other:
        return
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        for key in sorted(one):
            yield from _differences(one[key], other[key], pointer_to(pointer, key))
    elif isinstance(one, list) and isinstance(other, list) and _line_up(one, other):
        for index, (item, twin) in enumerate(zip(one, other, strict=True)):
            yield from _differences(item, twin, pointer_to(pointer, index))
    else:
        yield pointer


def _line_up(one: list[Any], other: list[Any]) -> bool:
    """False if items moved: which places differ is then itself a matter of chance."""
    ours, theirs = ([_label(item) for item in items] for items in (one, other))
    if len(ours) != len(theirs):
        return False
    differing = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    return {a for a, _ in differing}.isdisjoint(b for _, b in differing)


def _label(item: Any) -> str:
    return json_digest(item.get("name", item) if isinstance(item, dict) else item)


def _volatile_warning(documents: list[Document], unit: str, secret: bool) -> Notice:
    # A Secret's values may be in names and keys too.
    names = sorted(
        {
            f"those of {document.origin}" if secret else f"{_shown(document)} {field.path}"
            for document in documents
            for field in document.volatile
        }
    )
    more = f", and {len(names) - _NAMED_FIELDS} more" if len(names) > _NAMED_FIELDS else ""
    return Notice(
        code="VolatileFields",
        message=f"{unit} renders fields that differ every time, which the digest leaves out: "
        f"{', '.join(names[:_NAMED_FIELDS])}{more}",
    )


def _shown(document: Document) -> str:
    random = any(field.path in ("/metadata", "/metadata/name") for field in document.volatile)
    name = f"in {document.origin}" if random else document.manifest["metadata"].get("name")
    return f"{document.manifest['kind']} {name}"


def _lookup_warning(unit: str) -> Notice:
    return Notice(
        code="LookupFindsNothing",
        message=f"{unit} can call `lookup`, which finds nothing here; "
        "keep the live value of each volatile field that has `keep: always`",
    )
