"""Refuses a values schema that would have helm fetch a URL or read a file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urljoin

import orjson

from fetcher.errors import RenderFailed
from fetcher.formats.objects import OCM_GROUP
from fetcher.formats.paths import join
from fetcher.formats.urls import without_secrets
from fetcher.render.budget import Budget
from fetcher.sources.reader import TrackedReader
from fetcher.text import without_bom

_SCHEMA_FILE = re.compile(r"(charts/[^/]+/)*values\.schema\.json")
_LOADING_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef", "$schema")
_BUILT_INTO_HELM = re.compile(
    r"https?://json-schema\.org/(draft-0[467]/|draft/(2019-09|2020-12)/)?schema|urn:.*"
)
_OWN_URL = "file:///values.schema.json"
SKIP_HINT = f', or annotate the Subscription with {OCM_GROUP}/skip-schema-validation: "true"'


def bundled_schemas(
    files: Mapping[str, bytes], reader: TrackedReader, folder: str, budget: Budget, hint: str = ""
) -> dict[str, bytes]:
    """Return a self-contained replacement for each of the chart's schemas that needs one."""
    for path in filter(_SCHEMA_FILE.fullmatch, files):
        name = join(folder, path)
        try:
            schema = orjson.loads(without_bom(files[path]).strip() or b"{}")
            outside = next(_outside_references(schema), None)
        except ValueError as error:
            raise RenderFailed(f"{name} is not a valid JSON schema; fix it{hint}") from error
        if outside is not None:
            raise RenderFailed(
                f"{name} refers to {without_secrets(outside)!r}, which is outside it and is not "
                f"loaded; copy that schema into the file{hint}"
            )
    return {}


def _outside_references(schema: Any) -> Iterator[str]:
    bundled = _bundled(schema)
    pending = [(schema, _OWN_URL)]
    while pending:
        node, base = pending.pop()
        if isinstance(node, list):
            pending += ((item, base) for item in node)
        elif isinstance(node, dict):
            base = _base(node, base)
            pending += ((value, base) for value in node.values())
            for target in (node[key] for key in _LOADING_KEYWORDS if key in node):
                url = target.partition("#")[0] if isinstance(target, str) else ""
                if (
                    url
                    and not _BUILT_INTO_HELM.fullmatch(url)
                    and urljoin(base, url) not in bundled
                ):
                    yield url


def _bundled(schema: Any) -> set[str]:
    """The URLs that resolve within the file: its own `$id`, and those of its definitions."""
    if not _honours_id(schema):
        return set()
    base = _base(schema, _OWN_URL)
    definitions = schema.get("definitions" if _is_draft_7_or_older(schema) else "$defs")
    parts = definitions.values() if isinstance(definitions, dict) else ()
    return {base} | {
        _base(part, base) for part in parts if _honours_id(part, _is_draft_7_or_older(schema))
    }


def _is_draft_7_or_older(schema: dict[str, Any]) -> bool:
    return "draft-0" in str(schema.get("$schema"))


def _honours_id(schema: Any, within_old: bool = False) -> bool:
    """Whether a schema's `$id` counts. Draft 4 has none, and up to draft 7 a `$ref` disables it."""
    if not isinstance(schema, dict) or "draft-04" in str(schema.get("$schema")):
        return False
    return "$ref" not in schema or not (within_old or _is_draft_7_or_older(schema))


def _base(node: dict[str, Any], outer: str) -> str:
    own = node.get("$id")
    return urljoin(outer, own.partition("#")[0]) if isinstance(own, str) else outer
