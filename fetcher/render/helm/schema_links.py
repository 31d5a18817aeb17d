"""Follows a values schema's references as helm does, and loads only what helm would load.

helm first indexes a document: it finds the ids and anchors of all its subschemas, and loads each
custom `$schema`. It then compiles the subschemas that the root leads to, and loads what those refer
to. So an unused definition loads nothing, nor does data such as a `default`.
"""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urljoin

import orjson

from fetcher.backend import Selector
from fetcher.formats.urls import without_secrets
from fetcher.render.budget import Budget
from fetcher.render.helm import schema_drafts as drafts
from fetcher.render.helm.schema_drafts import Pointer
from fetcher.sources.reader import TrackedReader

_OWN_URL = "file:///values.schema.json"
_BYTES_PER_STEP = 8


class BadSchema(Exception):
    """Its text completes a sentence that begins with the name of the chart's schema."""


@dataclass(eq=False)
class Resource:
    """A document's root, or a subschema with an id. References in it are relative to `url`."""

    at: Pointer
    url: str
    draft: int
    anchors: dict[str, Pointer] = field(default_factory=dict)


@dataclass(eq=False)
class Document:
    url: str
    root: Any
    reader: TrackedReader
    """What it refers to is fetched through this, so credentials stay with their origin."""
    nesting: int = 0
    resources: dict[Pointer, Resource] = field(default_factory=dict)
    by_url: dict[str, Resource] = field(default_factory=dict)
    indexed: dict[Pointer, dict[str, Any]] = field(default_factory=dict)
    compiled: set[Pointer] = field(default_factory=set)
    links: dict[tuple[Pointer, str], "Place | str"] = field(default_factory=dict)
    """The target of each reference, by its place and keyword. A URL is one that helm knows."""

    def resource_of(self, at: Pointer) -> Resource:
        while at not in self.resources:
            at = at[:-1]
        return self.resources[at]

    def node(self, at: Pointer) -> Any:
        node = self.root
        try:
            for step in at:
                node = node[int(step) if isinstance(node, list) and step.isdecimal() else step]
        except (LookupError, TypeError):
            raise self.lacks("/".join(("", *at))) from None
        return node

    def lacks(self, fragment: str) -> BadSchema:
        where = without_secrets(self.url) if self.nesting else ""
        return BadSchema(f"refers to {f'{where}#{fragment}'!r}, which does not exist; fix it")


Place = tuple[Document, Pointer]


def absolute(base: str, reference: str) -> str:
    """The URL of the document or resource that a reference names, with no fragment."""
    address = reference.partition("#")[0]
    try:
        return urljoin(base, address) if address else base
    except ValueError:
        raise BadSchema("has an id or a reference that is not a URL; fix it") from None


def parse(content: bytes) -> Any:
    """Numbers keep their digits, since helm compares them exactly. Raises ValueError."""
    text, exact = content.decode(errors="replace"), orjson.Fragment
    try:
        return json.loads(text, parse_int=exact, parse_float=exact, parse_constant=int)
    except RecursionError:
        raise ValueError from None


class Linker:
    def __init__(self, root: Any, reader: TrackedReader, budget: Budget) -> None:
        self.own = Document(_OWN_URL, root, reader)
        self.loaded = {_OWN_URL: self.own}
        self._budget = budget

    def link(self) -> None:
        self._measure(self.own.root, "a values schema")
        self._index(self.own, ())
        pending: deque[Place] = deque([(self.own, ())])
        while pending:
            document, at = pending.popleft()
            if at not in document.compiled:
                document.compiled.add(at)
                pending += self._compile(document, at)

    def _compile(self, document: Document, at: Pointer) -> list[Place]:
        """Resolve one subschema's references, and return the subschemas that it brings in."""
        self._index(document, at)
        resource, schema = document.resource_of(at), document.indexed.get(at, {})
        inner = (steps for steps, _ in drafts.subschemas(schema, resource.draft))
        used = [at + steps for steps in inner if drafts.is_used(steps[0], schema, resource.draft)]
        if at == resource.at and resource.draft > 2019:
            used += (p for p in resource.anchors.values() if "$dynamicAnchor" in document.node(p))
        places = [(document, pointer) for pointer in (resource.at, *used)]
        for keyword, since in drafts.REFERENCES.items():
            if since <= resource.draft and isinstance(reference := schema.get(keyword), str):
                target = document.links[at, keyword] = self._resolve(document, resource, reference)
                places += [] if isinstance(target, str) else [target]
        return places

    def _resolve(self, document: Document, base: Resource, reference: str) -> Place | str:
        url, fragment = absolute(base.url, reference), reference.partition("#")[2]
        resource = document.resources[()] if url == document.url else document.by_url.get(url)
        if resource is None:
            if needs_no_loading(url):
                return f"{url}#{fragment}"
            document = self._load(url, document)
            self._index(document, ())
            resource = document.resources[()]
        fragment = unquote(fragment)
        if fragment[:1] in ("", "/"):
            steps = (step.replace("~1", "/").replace("~0", "~") for step in fragment.split("/")[1:])
            return document, (*resource.at, *steps)
        if fragment not in resource.anchors:
            raise document.lacks(fragment)
        return document, resource.anchors[fragment]

    def _index(self, document: Document, start: Pointer) -> None:
        if start in document.indexed:
            return
        outer = document.resources.setdefault((), Resource((), document.url, drafts.LATEST))
        pending = [(start, document.node(start), document.resource_of(start) if start else outer)]
        while pending:
            at, schema, resource = pending.pop()
            if not isinstance(schema, dict) or at in document.indexed:
                continue
            document.indexed[at] = schema
            resource = self._enter(document, at, resource)
            for anchor in drafts.anchors_of(schema, resource.draft):
                resource.anchors[anchor] = at
            inner = drafts.subschemas(schema, resource.draft)
            pending += ((at + steps, item, resource) for steps, item in inner)

    def _enter(self, document: Document, at: Pointer, outer: Resource) -> Resource:
        """The resource that a subschema belongs to, which is a new one if it has an id."""
        schema = document.indexed[at]
        draft = self._draft(document, schema, outer.draft)
        if at and not drafts.id_of(schema, draft).partition("#")[0]:
            draft = outer.draft  # `$schema` counts only beside an id.
        own = drafts.id_of(schema, draft).partition("#")[0]
        if at and not own:
            return outer
        resource = document.resources[at] = Resource(at, absolute(outer.url, own), draft)
        if document.by_url.setdefault(resource.url, resource) is not resource:
            raise BadSchema(f"has the id {without_secrets(resource.url)!r} twice; fix it")
        return resource

    def _draft(self, document: Document, schema: Any, default: int) -> int:
        """helm reads a custom `$schema` only to learn the draft and the vocabularies."""
        chain: list[Document] = []
        while isinstance(schema, dict) and isinstance(named := schema.get("$schema"), str):
            if needs_no_loading(url := named.partition("#")[0]):
                default = drafts.built_in_draft(url) or default
                break
            if (document := self._load(url, document)) in chain:
                raise BadSchema("has a `$schema` that leads back to itself; name a draft")
            chain.append(document)
            schema = document.root
        if chain and not drafts.has_usual_vocabularies(chain[0].root, default):
            raise BadSchema("has a `$schema` with a `$vocabulary` of its own; name a draft")
        return default

    def _load(self, url: str, referrer: Document) -> Document:
        if url in self.loaded:
            return self.loaded[url]
        shown, nesting = without_secrets(url), referrer.nesting + 1
        if not url.lower().startswith(("http://", "https://")):
            raise BadSchema(
                f"refers to {shown!r}, which is outside "
                "it and is not an http or https URL; copy that schema into the file"
            )
        self._budget.settings.check("max_nesting", nesting, f"the nesting of schemas at {shown}")
        reader = referrer.reader.remote("remote:file", url, Selector())
        content = reader.read("content")
        self._budget.spend(len(content))
        try:
            self.loaded[url] = Document(url, parse(content), reader, nesting)
        except ValueError:
            raise BadSchema(f"refers to {shown}, which is not JSON; check the URL") from None
        self._measure(self.loaded[url].root, shown)
        return self.loaded[url]

    def _measure(self, root: Any, name: str) -> None:
        """Each node gets a pointer, so a small file that is deep and wide takes much memory."""
        level, depth = [root], 0
        while level := [node for node in level if isinstance(node, dict | list)]:
            depth += 1
            self._budget.settings.check("max_yaml_depth", depth, f"the nesting of {name}")
            level = [item for n in level for item in (n.values() if isinstance(n, dict) else n)]
            self._budget.spend(_BYTES_PER_STEP * depth * len(level), files=0)


def needs_no_loading(url: str) -> bool:
    """Helm 4 takes a URN that it cannot resolve for a schema that allows anything."""
    return url.startswith("urn:") or drafts.built_in_draft(url) is not None
