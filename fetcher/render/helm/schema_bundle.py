"""Joins a values schema and the documents that it refers to into one that needs no other.

Each document goes under `$defs`, and keeps its own draft. Ids are replaced, because two documents
may claim the same one and a URL may contain a secret. Each reference that helm uses then points
into the bundle, and each other one points nowhere, so helm has nothing left to load.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import orjson

from fetcher.formats.urls import without_secrets
from fetcher.render.helm import schema_drafts as drafts
from fetcher.render.helm.schema_drafts import Pointer
from fetcher.render.helm.schema_links import (
    Document,
    Linker,
    Place,
    Resource,
    absolute,
    needs_no_loading,
)

_NOWHERE = "#/not-loaded"
# Go and Python resolve URLs of this form alike.
_SIMPLE_URL = re.compile(r"(?a)urn:[\w.:-]+|(https?://[\w.:-]++|file://)?/?([\w.-]++/)*+[\w.-]*+")


def is_self_contained(linker: Linker) -> bool:
    """Whether even the references that helm does not use stay within the chart's own schema."""
    document = linker.own
    ids = (drafts.id_of(document.node(r.at), r.draft) for r in document.by_url.values())
    if len(linker.loaded) > 1 or not all(_SIMPLE_URL.fullmatch(i.partition("#")[0]) for i in ids):
        return False
    for at, node, keyword in _reference_sites(document):
        address = node[keyword].partition("#")[0]
        if address and not needs_no_loading(address):
            if keyword == "$schema" or not _SIMPLE_URL.fullmatch(address):
                return False
            if absolute(document.resource_of(at).url, address) not in document.by_url:
                return False
    return True


class Bundle:
    def __init__(self, linker: Linker) -> None:
        self._documents = [document for document in linker.loaded.values() if document.compiled]
        self._ids: dict[Document | Resource, str] = {}

    def encode(self) -> bytes:
        """It changes the documents, so call it once."""
        parts = {
            f"{number} {without_secrets(document.url)}": self._embedded(document)
            for number, document in enumerate(self._documents)
        }
        start = self._pointer_to((self._documents[0], ()))
        return orjson.dumps({"$schema": drafts.URLS[drafts.LATEST], "$ref": start, "$defs": parts})

    def _embedded(self, document: Document) -> Any:
        for at, node, keyword in list(_reference_sites(document)):
            node[keyword] = self._rewritten(document, at, keyword, node[keyword])
        for schema in document.indexed.values():
            # These are most of a Kubernetes schema, and helm takes no file over 5 MiB.
            if isinstance(schema.get("description"), str):
                del schema["description"]
        for resource in document.by_url.values():
            schema = document.node(resource.at)
            _, mark, fragment = drafts.id_of(schema, resource.draft).partition("#")
            schema[drafts.id_keyword(resource.draft)] = self._id(resource) + mark + fragment
        draft = document.resources[()].draft
        head = {"$schema": drafts.URLS[draft]}
        if not _needs_wrapper(document):
            return head | document.root
        own = {drafts.id_keyword(draft): self._id(document)}
        return head | own | {"definitions": {"root": document.root}}

    def _rewritten(self, document: Document, at: Pointer, keyword: str, reference: str) -> str:
        if keyword == "$schema":
            known = needs_no_loading(reference.partition("#")[0])
            return reference if known else drafts.URLS[document.resource_of(at).draft]
        target = document.links.get((at, keyword), _NOWHERE)
        if isinstance(target, str):
            return target
        anchor, (other, place) = reference.partition("#")[2], target
        # Only a reference by name is dynamic.
        if (
            keyword == "$dynamicRef"
            and other.indexed.get(place, {}).get("$dynamicAnchor") == anchor
        ):
            return f"{self._id(other.resource_of(place))}#{anchor}"
        return self._pointer_to(target)

    def _pointer_to(self, target: Place) -> str:
        document, at = target
        pointer = "".join("/" + quote(step.replace("~", "~0").replace("/", "~1")) for step in at)
        if _needs_wrapper(document):
            return f"{self._id(document)}#/definitions/root{pointer}"
        return f"{self._id(document.resources[()])}#{pointer}"

    def _id(self, owner: Document | Resource) -> str:
        """helm has no loader for this scheme."""
        return self._ids.setdefault(owner, f"bundle://schema/{len(self._ids)}")


def _needs_wrapper(document: Document) -> bool:
    """A document needs an id to keep its draft, and up to draft 7 a `$ref` would disable that."""
    return not isinstance(document.root, dict) or document.resources[()].draft <= 7


def _reference_sites(document: Document) -> Iterator[tuple[Pointer, dict[str, Any], str]]:
    """All that looks like a reference, except in the data with which values are compared."""
    pending: list[tuple[Pointer, Any, bool]] = [((), document.root, False)]
    while pending:
        at, node, is_data = pending.pop()
        if isinstance(node, list):
            pending += (((*at, str(index)), item, is_data) for index, item in enumerate(node))
        elif isinstance(node, dict):
            is_schema = at in document.indexed
            for key, item in node.items():
                if isinstance(item, dict | list):
                    inside = key in ("const", "enum") if is_schema else is_data
                    pending.append(((*at, key), item, inside))
                elif isinstance(item, str) and (key == "$schema" or key in drafts.REFERENCES):
                    yield from [(at, node, key)] if is_schema or not is_data else []
