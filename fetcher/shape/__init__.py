"""The last stage: what was rendered becomes the result, and gets its digest."""

from dataclasses import dataclass
from typing import Any

import orjson

from fetcher.errors import EmptyResult
from fetcher.formats.objects import json_digest, locate, object_id
from fetcher.models import Notice
from fetcher.plan import Plan
from fetcher.render.job import Document, Render, encoding_json
from fetcher.settings import Settings
from fetcher.shape import steps


@dataclass(frozen=True)
class Shaped:
    digest: str
    result: bytes
    """A `Result` as JSON, so that an answer from the cache serialises nothing."""
    warnings: tuple[Notice, ...]


def shape(render: Render, plan: Plan, settings: Settings) -> Shaped:
    settings.check("max_objects", len(render.documents), "the number of objects")
    steps.complete(render, plan)
    written = {
        id(d): d.manifest["metadata"].get("namespace") or plan.namespace for d in render.documents
    }
    steps.filter_objects(render, plan)
    steps.override(render, plan, settings)
    steps.place(render, plan)
    steps.allow_and_deny(render, plan)
    steps.stamp(render, plan, settings)
    with encoding_json():
        steps.drop_duplicates(render, written)
        steps.warn_of_removed_apis(render, plan)
        steps.order(render)
        result = _serialise(render)
    if not plan.allow_empty and all(document.events for document in render.documents):
        raise _empty(render)
    settings.check("max_result_bytes", len(result), "the size of the result")
    digest = json_digest(sorted(map(_digest_of, render.documents)))
    warnings = {(notice.code, notice.message): notice for notice in render.warnings}
    return Shaped(f"sha256:{digest}", result, tuple(warnings.values()))


def _empty(render: Render) -> EmptyResult:
    reasons = "".join(f"; skipped {item.origin}: {item.reason}" for item in render.skipped[:3])
    return EmptyResult(
        "the Subscription selects no resources, so a caller would delete them all; "
        f"check its path and filter, or set allowEmpty{reasons}"
    )


def _serialise(render: Render) -> bytes:
    documents = render.documents
    result = {
        "resources": [_on_the_wire(document) for document in documents if not document.events],
        "hooks": [_on_the_wire(document) for document in documents if document.events],
        "skipped": render.skipped,
    }
    return orjson.dumps(result, default=vars)


def _on_the_wire(document: Document) -> dict[str, Any]:
    hook = {"events": document.events, "weight": document.weight} if document.events else {}
    return {
        "id": object_id(document.manifest),
        "origin": document.origin or ".",
        "prune": document.prune,
        "volatile": document.volatile,
        "release": document.release,
        "sensitive": document.sensitive,
        **hook,
        "manifest": document.manifest,
    }


def _digest_of(document: Document) -> str:
    """Masks the volatile fields in place, so it comes after serialising."""
    for field in document.volatile:
        if found := locate(document.manifest, field.path):
            container, key = found
            container[key] = None
    volatile = sorted((field.path, field.keep) for field in document.volatile)
    stand_in = document.fingerprint if volatile else ""
    traits = [document.prune, document.events, document.weight, volatile, stand_in]
    return json_digest([document.manifest, traits])
