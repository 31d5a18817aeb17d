"""The last stage: turns what was rendered into the result, and computes its digest.

Renders are cached and shared between Subscriptions, so the rules of one Subscription are applied
here, to its own copy. `shape` lists the steps in order. To add one, write a function that takes
a `Shaping`, in steps.py if it changes objects and in checks.py if not, and call it from `shape`.

The order matters. Overrides come before namespaces are assigned, so that an override cannot move an
object out of its namespace. Duplicates are found after both, when each object's identity is final.

The digest covers each object and how it is to be applied, but not its origin or the revision, so a
commit that changes no object keeps the digest. Volatile fields are masked, and the fingerprint of
the chart's inputs is hashed in their place.
"""

from dataclasses import dataclass
from typing import Any

import orjson

from fetcher.cache.memory import compact
from fetcher.discover.units import Units
from fetcher.errors import EmptyResult
from fetcher.formats.objects import json_digest, locate, object_id
from fetcher.models import Notice, Polling
from fetcher.plan import Plan
from fetcher.render.job import Document, Render, encoding_json
from fetcher.settings import Settings
from fetcher.shape import checks, steps
from fetcher.shape.steps import Shaping
from fetcher.sources.explanation import Explanation


@dataclass(frozen=True)
class Shaped:
    digest: str
    result_digest: str
    """It also covers what a caller must know but need not roll out: `sensitive` and `release`."""
    result: bytes
    """The `Result` as JSON, so that a cached answer need not be serialised again."""
    warnings: tuple[Notice, ...]
    inputs_digest: str | None = None
    explanation: Explanation = ()

    def is_known(self, polling: Polling) -> bool:
        """Whether the caller names a digest, and each one that it names is this result's."""
        digest, result_digest = polling.known_digest, polling.known_result_digest
        return (
            bool(digest or result_digest)
            and (not digest or digest == self.digest)
            and (not result_digest or result_digest == self.result_digest)
        )


def shape(render: Render, units: Units, plan: Plan, settings: Settings) -> Shaped:
    """Run the shaping steps in order. The manifests in `render` are changed in place."""
    settings.check("max_objects", len(render.documents), "the number of objects")
    shaping = Shaping(render, units, plan, settings)
    steps.normalise_metadata(shaping)
    checks.warn_of_unused_overrides(shaping)
    checks.warn_of_unused_filters(shaping)
    steps.filter_objects(shaping)
    steps.apply_overrides(shaping)
    steps.assign_namespaces(shaping)
    steps.apply_allow_and_deny(shaping)
    checks.refuse_ciphertext(shaping)
    checks.warn_of_misspelled_annotations(shaping)
    steps.stamp_metadata(shaping)
    steps.drop_duplicates(shaping)
    checks.warn_of_removed_apis(shaping)
    steps.sort_for_apply(shaping)
    return _finish(shaping)


def _finish(shaping: Shaping) -> Shaped:
    """Serialise the result, refuse an empty or oversized one, and compute the digest."""
    with encoding_json():
        result = _serialise(shaping)
    if not shaping.plan.allow_empty and all(document.events for document in shaping.documents):
        raise _empty(shaping)
    shaping.settings.check("max_result_bytes", len(result), "the size of the result")
    traits = sorted((_digest_of(d), d.sensitive, _release_of(d)) for d in shaping.documents)
    digest = f"sha256:{json_digest([content for content, *_ in traits])}"
    result_digest = f"sha256:{json_digest(traits)}"
    warnings = {(notice.code, notice.message): notice for notice in shaping.warnings}
    return Shaped(digest, result_digest, result, tuple(warnings.values()))


def _release_of(document: Document) -> str:
    return f"{document.release.namespace}/{document.release.name}" if document.release else ""


def _empty(shaping: Shaping) -> EmptyResult:
    reasons = "".join(f"; skipped {item.origin}: {item.reason}" for item in shaping.skipped[:3])
    return EmptyResult(
        "the Subscription selects no resources, so a caller would delete them all; "
        f"check its path and filter, or set allowEmpty{reasons}"
    )


def _serialise(shaping: Shaping) -> bytes:
    documents = shaping.documents
    result = {
        "resources": [_to_wire(document) for document in documents if not document.events],
        "hooks": [_to_wire(document) for document in documents if document.events],
        "skipped": [item.model_dump() for item in shaping.skipped],
    }
    return compact(orjson.dumps(result, default=vars))


def _to_wire(document: Document) -> dict[str, Any]:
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
    """Hash one document. This overwrites its volatile fields, so call it after serialising."""
    for field in document.volatile:
        if found := locate(document.manifest, field.path):
            container, key = found
            container[key] = None
    volatile = sorted((field.path, field.keep) for field in document.volatile)
    fingerprint = document.fingerprint if volatile else ""
    traits = [document.prune, document.events, document.weight, volatile, fingerprint]
    return json_digest([document.manifest, traits])
