"""The steps that change a `Shaping`, in the order in which `shape` calls them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson

from fetcher.discover.units import Units
from fetcher.errors import DuplicateResource
from fetcher.formats import objects
from fetcher.formats.objects import json_digest, object_id
from fetcher.models import Manifest, Notice, Skipped
from fetcher.plan import Plan
from fetcher.plan.dotted import set_path
from fetcher.plan.ocm import KindList
from fetcher.render.job import Document, Render, encoding_json
from fetcher.render.plain import check_object
from fetcher.settings import Settings
from fetcher.shape import kinds

_POLICY_API = "policy.open-cluster-management.io/v1"
_MAX_NAME_PREFIX = 58


@dataclass(slots=True)
class Candidate:
    """A document that is still in the result, with what the steps remember about it."""

    document: Document
    original_namespace: str
    """The namespace that it was rendered with, or the Subscription's if it had none."""


class Shaping:
    """The state that the steps work on: everything that was rendered for one Subscription."""

    def __init__(self, render: Render, units: Units, plan: Plan, settings: Settings) -> None:
        self.units, self.plan, self.settings = units, plan, settings
        self.skipped, self.warnings = render.skipped, render.warnings
        self.candidates = [
            Candidate(document, document.manifest["metadata"].get("namespace") or plan.namespace)
            for document in render.documents
        ]

    @property
    def documents(self) -> tuple[Document, ...]:
        """The candidates' documents. To drop or reorder them, change `candidates`."""
        return tuple(candidate.document for candidate in self.candidates)

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))


def describe(document: Document) -> str:
    """Name a document in a message. A sensitive one's name is omitted: it may contain a secret."""
    if document.sensitive:
        return f"an object of {document.origin}"
    manifest = document.manifest
    return f"{manifest['kind']} {manifest['metadata']['name']} of {document.origin}"


def _skip_documents(shaping: Shaping, reason_for: Callable[[Document], str | None]) -> None:
    """Move each document for which `reason_for` returns a reason to `skipped`."""
    kept = []
    for candidate in shaping.candidates:
        document = candidate.document
        if reason := reason_for(document):
            reason = f"{describe(document)} {reason}"
            shaping.skipped.append(Skipped(origin=document.origin, reason=reason))
        else:
            kept.append(candidate)
    shaping.candidates = kept


def normalise_metadata(shaping: Shaping) -> None:
    """Give every object a name, and make its label and annotation values strings.

    A `generateName` gets a suffix that is the same on every run. An object with neither field takes
    the Subscription's name.
    """
    owner = shaping.plan.subscription.metadata
    seen: Counter[tuple[str, str]] = Counter()
    for document in shaping.documents:
        metadata = document.manifest["metadata"]
        if not metadata.get("name") and (prefix := metadata.get("generateName")):
            family = kinds.kind_of(document.manifest), prefix
            seen[family] += 1
            suffix = json_digest([owner.full_name, family, seen[family]])[:5]
            metadata["name"] = prefix[:_MAX_NAME_PREFIX] + suffix
        metadata["name"] = metadata.get("name") or owner.name
        for field in ("labels", "annotations"):
            for key, value in (metadata.get(field) or {}).items():
                metadata[field][key] = _as_text(value)


def _as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    return orjson.dumps(value).decode()


def filter_objects(shaping: Shaping) -> None:
    """Skip the objects that do not match `spec.packageFilter`. Charts and hooks are exempt."""
    spec = shaping.plan.subscription.spec
    if (wanted := spec.package_filter) is None:
        return
    selector, name, annotations = wanted.label_selector.selector(), spec.name, wanted.annotations
    if shaping.units.in_artifact:  # The name and the digest have selected the artifact.
        name, annotations = "", {k: v for k, v in annotations.items() if k != "digest"}

    def reason_for(document: Document) -> str | None:
        metadata = document.manifest["metadata"]
        matches = (
            name in ("", metadata["name"])
            and selector.matches(metadata.get("labels") or {})
            and annotations.items() <= (metadata.get("annotations") or {}).items()
        )
        exempt = document.release or document.events
        return None if matches or exempt else "does not match spec.packageFilter"

    _skip_documents(shaping, reason_for)


def apply_overrides(shaping: Shaping) -> None:
    """Set the fields that `spec.packageOverrides` and then `spec.overrides` give.

    Chart output is exempt, because a chart's overrides are its values.
    """
    plan = shaping.plan
    if not plan.packages and not plan.cluster_overrides:
        return
    added = 0
    for document in shaping.documents:
        if document.release:
            continue
        package = plan.packages.get(document.manifest["metadata"]["name"])
        what = f"the override of {describe(document)}"
        for entry in [*(package.fields if package else []), *plan.cluster_overrides]:
            added += len(entry.path) + len(orjson.dumps(entry.value))
            shaping.settings.check("max_result_bytes", added, "the size added by overrides")
            pointer = set_path(document.manifest, entry.path, entry.value, what)
            _keep_in_digest(document, pointer, entry.value)
        check_object(document.manifest, what)
    normalise_metadata(shaping)


def _keep_in_digest(document: Document, pointer: str, value: Any) -> None:
    """Make sure that the masking of volatile fields does not hide an override from the digest.

    Fields at or below `pointer` stop being volatile. If `pointer` is inside a volatile field, the
    override is added to the fingerprint.
    """
    fields = document.volatile
    document.volatile = [f for f in fields if not f"{f.path}/".startswith(f"{pointer}/")]
    if any(pointer.startswith(f"{field.path}/") for field in document.volatile):
        document.fingerprint = json_digest([document.fingerprint, pointer, value])


def assign_namespaces(shaping: Shaping) -> None:
    """Put each namespaced object in its namespace, and remove that of cluster-scoped objects.

    An object may keep a namespace other than the Subscription's only if the plan allows it.
    Otherwise it is moved with a warning or, if it comes from a chart, refused.
    """
    plan, cluster_scoped = shaping.plan, _cluster_scoped_kinds(shaping)
    for document in shaping.documents:
        metadata = document.manifest["metadata"]
        named = metadata.get("namespace")
        if kinds.kind_of(document.manifest) in cluster_scoped:
            metadata.pop("namespace", None)
        elif not named:
            metadata["namespace"] = (document.release or plan).namespace
        elif named != plan.namespace and not plan.keeps_namespaces:
            if document.release:
                shown = "of its template" if document.sensitive else named
                raise plan.outside_namespace(describe(document), shown)
            metadata["namespace"] = plan.namespace
            message = f"{describe(document)} is moved from {named} to {plan.namespace}"
            shaping.warn("NamespaceMoved", message)


def _cluster_scoped_kinds(shaping: Shaping) -> set[str]:
    declared = shaping.plan.cluster.cluster_scoped_kinds
    found = {name if "." in name else f"{name}." for name in declared}
    for manifest in (document.manifest for document in shaping.documents):
        match kinds.kind_of(manifest), manifest.get("spec"):
            case kinds.CRD, {"scope": "Cluster", "group": group, "names": {"kind": kind}}:
                # A CRD must not be able to declare a built-in kind cluster-scoped, which would
                # exempt that kind from the namespace rule.
                if not kinds.is_built_in(str(group)):
                    found.add(f"{kind}.{group}")
    return found | kinds.CLUSTER_SCOPED


def apply_allow_and_deny(shaping: Shaping) -> None:
    """With `clusterAdmin`, apply `spec.deny` and `spec.allow`. Without it, skip OCM's policies."""
    plan, spec = shaping.plan, shaping.plan.subscription.spec
    if not plan.cluster_admin and (spec.allow or spec.deny):
        shaping.warn("AllowDenyIgnored", "spec.allow and spec.deny apply only with clusterAdmin")

    def reason_for(document: Document) -> str | None:
        manifest = document.manifest
        if not plan.cluster_admin:
            return "needs clusterAdmin" if manifest["apiVersion"] == _POLICY_API else None
        if _is_listed(manifest, spec.deny):
            return "is in spec.deny"
        return (
            "is not in spec.allow" if spec.allow and not _is_listed(manifest, spec.allow) else None
        )

    _skip_documents(shaping, reason_for)


def _is_listed(manifest: Manifest, lists: list[KindList]) -> bool:
    return any(
        entry.api_version in ("*", manifest["apiVersion"])
        and ("*" in entry.kinds or manifest["kind"] in entry.kinds)
        for entry in lists
    )


def stamp_metadata(shaping: Shaping) -> None:
    """Add the Subscription's annotations and labels, and turn off pruning of objects to keep.

    Every object gets `hosting-subscription`. Except for chart output, it also inherits the labels
    and the `reconcile-option` that it lacks. A delivered Subscription has `cluster-admin` only if
    the request has `clusterAdmin`.
    """
    plan, owner = shaping.plan, shaping.plan.subscription.metadata
    labels = {key: value for key, value in owner.labels.items() if key != objects.PAUSE_LABEL}
    option = owner.annotations.get(objects.RECONCILE_OPTION)
    own = len(owner.full_name) * len(shaping.documents)
    inherited = len(orjson.dumps([labels, option])) * sum(not d.release for d in shaping.documents)
    shaping.settings.check(
        "max_result_bytes", own + inherited, "the size added by inherited metadata"
    )
    for document in shaping.documents:
        metadata = document.manifest["metadata"]
        annotations = metadata["annotations"] = metadata.get("annotations") or {}
        annotations[objects.HOSTING_SUBSCRIPTION] = owner.full_name
        if labels and not document.release:
            metadata["labels"] = labels | (metadata.get("labels") or {})
        if option and not document.release:
            annotations.setdefault(objects.RECONCILE_OPTION, option)
        if kinds.kind_of(document.manifest) == f"Subscription.{objects.OCM_GROUP}":
            annotations.pop(objects.CLUSTER_ADMIN, None)
            if plan.cluster_admin:
                annotations[objects.CLUSTER_ADMIN] = "true"
        if objects.is_marked_to_keep(annotations):
            document.prune = False


def drop_duplicates(shaping: Shaping) -> None:
    """Keep one of each set of objects that have the same id and hook events.

    Identical objects are merged. Of two different ones from plain files that gave them the same
    namespace, the later wins, as with kubectl. Of two from charts' `crds/` the earlier wins, since
    the renderer lists Helm's choice first. Both get a warning, and any other clash is an error.
    """
    unique: dict[tuple[str, ...], Candidate] = {}
    for candidate in shaping.candidates:
        document = candidate.document
        key = (object_id(document.manifest), *document.events)
        earlier = unique.setdefault(key, candidate).document
        if earlier is document or _are_identical(earlier.manifest, document.manifest):
            earlier.prune &= document.prune
            continue
        clash = f"{describe(document)} is also defined, differently, in {earlier.origin}"
        same_namespace = unique[key].original_namespace == candidate.original_namespace
        if earlier.plain and document.plain and same_namespace:
            unique[key] = candidate
        elif not (earlier.from_crds and document.from_crds):
            raise DuplicateResource(f"{clash}; narrow the path, or list one in .kubernetesignore")
        used = unique[key].document.origin
        shaping.warn("DuplicateReplaced", f"{clash}; the one in {used} is used")
    shaping.candidates = list(unique.values())


def _are_identical(one: Manifest, other: Manifest) -> bool:
    """Compare as JSON, because `True == 1` in Python."""
    with encoding_json():
        return json_digest(one) == json_digest(other)


def sort_for_apply(shaping: Shaping) -> None:
    """Sort by hook weight, then a chart's hooks by name, then by the kind's rank and by id."""

    def position(candidate: Candidate) -> tuple[int, str, int, str]:
        document, manifest = candidate.document, candidate.document.manifest
        hook_name = manifest["metadata"]["name"] if document.release and document.events else ""
        return document.weight, hook_name, kinds.apply_rank(manifest), object_id(manifest)

    shaping.candidates.sort(key=position)
