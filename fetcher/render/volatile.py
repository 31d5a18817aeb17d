"""Finds the fields of a chart's output that change on every render, such as random passwords.

If such fields went into the digest, every new render would look like a change and restart pods.
They are marked as volatile instead. The digest leaves them out, and covers a fingerprint of the
chart's files and values in their place.

Detection has two steps. `find_calls` scans the templates for functions whose result can vary:
random values, the clock, and map order. Only if it finds one does `mark_volatile` render a second
time, pair up the objects of the two renders, and record the JSON pointer of each field that
differs. A field on which the two renders happen to agree is missed.

A chart that calls `lookup` usually does so to reuse a value that it generated earlier. `lookup`
finds nothing here, so that chart's volatile fields are marked `keep: always`, except for the
annotations of pod templates.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fetcher.formats.objects import json_digest, locate, pointer_to
from fetcher.models import Notice, VolatileField
from fetcher.render.job import Document, Render

_POD_ANNOTATIONS = re.compile(r"/template/metadata/annotations(/|$)")
_NAMED_FIELDS = 20

_RANDOM = """randAlphaNum randAlpha randAscii randNumeric randBytes randInt shuffle uuidv4 bcrypt
    htpasswd encryptAES genPrivateKey genCA genCAWithKey genSelfSignedCert genSelfSignedCertWithKey
    genSignedCert genSignedCertWithKey"""
_MAP_ORDER = "keys values"
# The date formatters are included, because they use the current time if they are not given one.
_CLOCK = "now ago date dateInZone date_in_zone htmlDate htmlDateInZone durationRound"
_NAMES = "|".join(f"{_RANDOM} {_MAP_ORDER} {_CLOCK} lookup tpl".split())
_CALL = re.compile(rf"(?<![\w.$])(?:{_NAMES})(?!\w)".encode())

# Every part also matches at the end of the text, so that an unclosed quote or comment cannot make
# the search quadratic.
_QUOTED = rb"""/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?|`[^`]*+`?|'\\?.'"""
_ACTION = re.compile(rb"\{\{((?:[^}\"`'/]++|%b|(?!\}\}).)*+)" % _QUOTED, re.DOTALL)
_LITERAL = re.compile(_QUOTED, re.DOTALL)
_BRACES = re.compile(rb"\{\{(.*?)(?:\}\}|\Z)", re.DOTALL)
_TEMPLATE = re.compile(r"(charts/[^/]+/)*templates/")


@dataclass(frozen=True)
class TemplateCalls:
    """The functions of interest that a chart's templates can call."""

    names: frozenset[str] = frozenset()

    @property
    def can_differ(self) -> bool:
        return bool(self.names - {"lookup", "tpl"})

    @property
    def reads_clock(self) -> bool:
        return not self.names.isdisjoint(_CLOCK.split())

    @property
    def uses_lookup(self) -> bool:
        return "lookup" in self.names


def is_template(path: str) -> bool:
    return _TEMPLATE.match(path) is not None


def find_calls(files: Mapping[str, bytes], values: bytes) -> TemplateCalls:
    """Scan a chart, with its subcharts unpacked, for calls. `values` is YAML or JSON text.

    If the chart calls `tpl`, any value or file could be a template, so those are scanned too.
    """
    templates = {path: text for path, text in files.items() if is_template(path)}
    names = {name for text in templates.values() for name in _in_template(text)}
    if b"tpl" in names:
        others = (files[path] for path in files.keys() - templates if not path.endswith(".md"))
        names.update(name for text in (values, *others) for name in _in_quoted_text(text))
    return TemplateCalls(frozenset(name.decode() for name in names))


def _in_template(text: bytes) -> Iterator[bytes]:
    code = (_LITERAL.sub(_as_code, action) for action in _ACTION.findall(text))
    yield from _CALL.findall(b" ".join(code))


def _as_code(literal: re.Match[bytes]) -> bytes:
    """Replace a string or comment with the calls in it. A string may be a template for `tpl`."""
    names = () if literal[0].startswith(b"/*") else _in_quoted_text(literal[0])
    return b" %b " % b" ".join(names)


def _in_quoted_text(text: bytes) -> list[bytes]:
    actions = b" ".join(_BRACES.findall(text))
    return _CALL.findall(re.sub(rb"\\[nrt]", b" ", actions))


def mark_volatile(
    render: Callable[[], Render],
    calls: TemplateCalls,
    fingerprint: str,
    unit: str,
    sensitive: bool = False,
) -> Render:
    """Call `render`, twice if needed, and return the first result with volatile fields marked.

    If `sensitive` is true, the warnings name only templates, and not objects or fields.
    """
    first = render()
    if calls.can_differ:
        if calls.reads_clock:
            time.sleep(1.01 - time.time() % 1)
        for document, twin in _pairs(first.documents, render().documents):
            document.volatile = _fields(document, twin, calls.uses_lookup)
            document.fingerprint = fingerprint if document.volatile else ""
    if volatile := [document for document in first.documents if document.volatile]:
        first.warnings.append(_volatile_warning(volatile, unit, sensitive))
    if calls.uses_lookup:
        first.warnings.append(_lookup_warning(unit))
    return first


def with_volatile_collections(documents: list[Document]) -> Iterator[Document]:
    """Those with a volatile map or list. The digest leaves out what a patch puts into one too."""
    for document in documents:
        places = filter(None, (locate(document.manifest, it.path) for it in document.volatile))
        if any(isinstance(parent[key], dict | list) for parent, key in places):
            yield document


def _pairs(first: list[Document], second: list[Document]) -> Iterator[tuple[Document, Document]]:
    """Pair the objects of two renders by identity, and the rest by their order within a kind.

    The second pass is for objects whose names are random.
    """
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
    elif isinstance(one, list) and isinstance(other, list) and _items_kept_order(one, other):
        for index, (item, twin) in enumerate(zip(one, other, strict=True)):
            yield from _differences(item, twin, pointer_to(pointer, index))
    else:
        yield pointer


def _items_kept_order(one: list[Any], other: list[Any]) -> bool:
    """Whether two lists can be compared item by item.

    If items moved, it is a matter of chance which positions differ, so the whole list is volatile.
    """
    ours, theirs = ([_label(item) for item in items] for items in (one, other))
    if len(ours) != len(theirs):
        return False
    differing = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    return {a for a, _ in differing}.isdisjoint(b for _, b in differing)


def _label(item: Any) -> str:
    return json_digest(item.get("name", item) if isinstance(item, dict) else item)


def _volatile_warning(documents: list[Document], unit: str, sensitive: bool) -> Notice:
    # A Secret's values may appear in object names and map keys too.
    names = sorted(
        {
            f"those of {document.origin}" if sensitive else f"{_shown(document)} {field.path}"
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
