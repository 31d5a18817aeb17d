"""Wraps a result in a ManifestWork, which an OCM hub delivers to one managed cluster."""

import re
from collections.abc import Iterator, Sequence

import orjson

from controller.hub.names import dns_label, object_name
from controller.objects import keeps_resources, labels_of
from fetcher.errors import EmptyResult, LimitExceeded
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, group_of
from fetcher.models import Manifest, Notice, Resource, Result

MAX_BYTES = 512_000
# Go's JSON encoder writes each of these as a six-byte escape.
_ESCAPED_BY_GO = tuple(mark.encode() for mark in "<>&\u2028\u2029")

Plurals = dict[tuple[str, str], str]


def build(
    subscription: Manifest,
    cluster: str,
    result: Result,
    *,
    max_bytes: int = MAX_BYTES,
    create_namespaces: bool = False,
) -> tuple[Manifest, list[Notice]]:
    """Build the ManifestWork for one cluster, and warnings about what it cannot express.

    `result` must have been resolved for this cluster, so that it includes the cluster's overrides.
    """
    own = subscription["metadata"]
    namespace, name = own.get("namespace") or "default", own["name"]
    delivered = [_without_generate_name(resource.manifest) for resource in result.resources]
    if not delivered:
        raise EmptyResult(
            f"{namespace}/{name} has no resources for {cluster}, and a hub refuses an empty "
            "ManifestWork; to remove everything, delete the ManifestWork"
        )
    added = _missing_namespaces(delivered) if create_namespaces else []
    kept = added + [resource.manifest for resource in result.resources if not resource.prune]
    plurals = _declared_plurals(delivered)
    metadata = {
        "name": object_name("subscription", namespace, name),
        "namespace": dns_label(cluster, "the cluster's name"),
        "annotations": {HOSTING_SUBSCRIPTION: f"{namespace}/{name}"},
    }
    work = wrap(metadata, added + delivered, max_bytes)
    if keeps_resources(labels_of(subscription)):
        work["spec"]["deleteOption"] = {"propagationPolicy": "Orphan"}
    elif kept:
        work["spec"]["deleteOption"] = _orphaning_option(kept, plurals)
    return work, [*_limitation_warnings(result), *_plural_warnings(kept, plurals)]


def wrap(metadata: Manifest, manifests: list[Manifest], max_bytes: int) -> Manifest:
    """Wrap manifests in a ManifestWork, which deletes an object when that is removed from it."""
    size = sum(map(_size_on_hub, manifests))
    if size > max_bytes:
        raise LimitExceeded(
            f"the ManifestWork {metadata['namespace']}/{metadata['name']} would hold {size} bytes, "
            f"over --max-work-bytes ({max_bytes}). It is never split, since an object that moved "
            "between parts would be deleted: divide the source, or raise the hub's limit and "
            "this one"
        )
    return {
        "apiVersion": "work.open-cluster-management.io/v1",
        "kind": "ManifestWork",
        "metadata": metadata,
        "spec": {
            # The policy is explicit because older hubs default to a misspelled value.
            "deleteOption": {"propagationPolicy": "Foreground"},
            "workload": {"manifests": manifests},
        },
    }


def identifier(manifest: Manifest, plural: str) -> dict[str, str]:
    """Build the identifier by which a ManifestWork's rules refer to one of its objects."""
    metadata = manifest["metadata"]
    return {
        "group": group_of(manifest),
        "resource": plural,
        "namespace": metadata.get("namespace") or "",
        "name": metadata["name"],
    }


def _size_on_hub(manifest: Manifest) -> int:
    """The object's size as the hub counts it: Go's JSON, nested in two protobuf fields."""
    text = orjson.dumps(manifest)
    size = len(text) + sum(text.count(mark) * (6 - len(mark)) for mark in _ESCAPED_BY_GO)
    for _ in range(2):
        size += 1 + (size.bit_length() + 6) // 7
    return size


def _without_generate_name(manifest: Manifest) -> Manifest:
    """Drop `generateName`. The hub refuses it, and it has no effect on an object with a name."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "generateName"}
    return manifest | {"metadata": metadata}


def _missing_namespaces(manifests: list[Manifest]) -> list[Manifest]:
    used = {manifest["metadata"].get("namespace") for manifest in manifests} - {None, ""}
    present = {m["metadata"]["name"] for m in manifests if _kind(m) == ("", "Namespace")}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        for name in sorted(used - present, key=str)
    ]


def _kind(manifest: Manifest) -> tuple[str, str]:
    return group_of(manifest), manifest["kind"]


def _orphaning_option(kept: list[Manifest], plurals: Plurals) -> Manifest:
    rules = [identifier(m, plurals.get(_kind(m)) or _regular_plural(m["kind"])) for m in kept]
    return {
        "propagationPolicy": "SelectivelyOrphan",
        "selectivelyOrphans": {"orphaningRules": rules},
    }


def _declared_plurals(manifests: list[Manifest]) -> Plurals:
    plurals = {}
    for manifest in manifests:
        match manifest:
            case {
                "kind": "CustomResourceDefinition",
                "spec": {"group": str(group), "names": {"kind": str(kind), "plural": str(plural)}},
            }:
                plurals[group, kind] = plural
    return plurals


def _regular_plural(kind: str) -> str:
    """Guess a kind's plural by English rules, which is right for every built-in kind."""
    word = kind.lower()
    if word == "endpoints":
        return word
    if re.search("[^aeiou]y$", word):
        return f"{word[:-1]}ies"
    return f"{word}es" if word.endswith(("s", "x", "z", "ch", "sh")) else f"{word}s"


def _plural_warnings(kept: list[Manifest], plurals: Plurals) -> Iterator[Notice]:
    for group, kind in sorted(set(map(_kind, kept)) - plurals.keys()):
        if "." in group and not group.endswith(".k8s.io"):
            yield Notice(
                code="PluralGuessed",
                message=f"the result has no CRD for {kind}.{group}, so its orphaning rule says "
                f"`{_regular_plural(kind)}`; if that plural is wrong, the object is not kept",
            )


def _limitation_warnings(result: Result) -> Iterator[Notice]:
    """Warn of the hooks, volatile fields and secrets that a ManifestWork cannot handle."""
    if result.hooks:
        yield _notice("HooksDropped", "cannot run hooks in order, so it leaves out", result.hooks)
    if volatile := [resource for resource in result.resources if resource.volatile]:
        what = "cannot preserve generated values, so a new render will change them in"
        yield _notice("VolatileFields", what, volatile)
    if secret := [
        r for r in result.resources if r.sensitive or _kind(r.manifest) == ("", "Secret")
    ]:
        yield _notice(
            "SecretsExposed", "is not a Secret, so anyone who may read it can read", secret
        )


def _notice(code: str, what: str, resources: Sequence[Resource]) -> Notice:
    named = ", ".join(resource.id for resource in resources[:5])
    more = f" and {len(resources) - 5} more" if len(resources) > 5 else ""
    return Notice(code=code, message=f"a ManifestWork {what} {named}{more}")
