"""The shaping steps. Each takes the render of a whole Subscription, and changes it in place."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import orjson

from fetcher.errors import DuplicateResource
from fetcher.formats import objects
from fetcher.formats.objects import json_digest, object_id
from fetcher.models import Manifest, Notice, Skipped
from fetcher.plan import Plan
from fetcher.plan.dotted import set_path
from fetcher.plan.ocm import KindList
from fetcher.render.job import Document, Render
from fetcher.render.plain import check_object
from fetcher.settings import Settings
from fetcher.shape import kinds

_POLICY_API = "policy.open-cluster-management.io/v1"
_MAX_NAME_PREFIX = 58


def describe(document: Document) -> str:
    """For messages. A name may have been rendered from a Secret's values."""
    if document.sensitive:
        return f"an object of {document.origin}"
    manifest = document.manifest
    return f"{manifest['kind']} {manifest['metadata']['name']} of {document.origin}"


def _warn(render: Render, code: str, message: str) -> None:
    render.warnings.append(Notice(code=code, message=message))


def _withhold(render: Render, reason_for: Callable[[Document], str | None]) -> None:
    kept = []
    for document in render.documents:
        if reason := reason_for(document):
            reason = f"{describe(document)} {reason}"
            render.skipped.append(Skipped(origin=document.origin, reason=reason))
        else:
            kept.append(document)
    render.documents = kept


def complete(render: Render, plan: Plan) -> None:
    """Give every object a name, and make its labels and annotations strings."""
    owner = plan.subscription.metadata
    seen: Counter[tuple[str, str]] = Counter()
    for document in render.documents:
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


def filter_objects(render: Render, plan: Plan) -> None:
    spec = plan.subscription.spec
    if (wanted := spec.package_filter) is None:
        return
    selector = wanted.label_selector.selector()

    def reason_for(document: Document) -> str | None:
        metadata = document.manifest["metadata"]
        matches = (
            spec.name in ("", metadata["name"])
            and selector.matches(metadata.get("labels") or {})
            and wanted.annotations.items() <= (metadata.get("annotations") or {}).items()
        )
        exempt = document.release or document.events
        return None if matches or exempt else "does not match spec.packageFilter"

    _withhold(render, reason_for)


def override(render: Render, plan: Plan, settings: Settings) -> None:
    if not plan.packages and not plan.cluster_overrides:
        return
    added = 0
    for document in render.documents:
        if document.release:
            continue
        package = plan.packages.get(document.manifest["metadata"]["name"])
        what = f"the override of {describe(document)}"
        for entry in [*(package.fields if package else []), *plan.cluster_overrides]:
            added += len(entry.path) + len(orjson.dumps(entry.value))
            settings.check("max_result_bytes", added, "what overrides add")
            _steady(
                document, set_path(document.manifest, entry.path, entry.value, what), entry.value
            )
        check_object(document.manifest, what)
    complete(render, plan)


def _steady(document: Document, pointer: str, value: Any) -> None:
    """What an override sets holds still, so the digest's mask must not hide it."""
    fields = document.volatile
    document.volatile = [f for f in fields if not f"{f.path}/".startswith(f"{pointer}/")]
    if any(pointer.startswith(f"{field.path}/") for field in document.volatile):
        document.fingerprint = json_digest([document.fingerprint, pointer, value])


def place(render: Render, plan: Plan) -> None:
    cluster_scoped = _cluster_scoped_kinds(render, plan)
    for document in render.documents:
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
            _warn(render, "NamespaceMoved", message)


def _cluster_scoped_kinds(render: Render, plan: Plan) -> set[str]:
    found = {name if "." in name else f"{name}." for name in plan.cluster.cluster_scoped_kinds}
    for manifest in (document.manifest for document in render.documents):
        match kinds.kind_of(manifest), manifest.get("spec"):
            case kinds.CRD, {"scope": "Cluster", "group": group, "names": {"kind": kind}}:
                # A CRD cannot redefine a built-in kind, and so lift it out of its namespace.
                if not kinds.is_built_in(str(group)):
                    found.add(f"{kind}.{group}")
    return found | kinds.CLUSTER_SCOPED


def allow_and_deny(render: Render, plan: Plan) -> None:
    spec = plan.subscription.spec
    if not plan.cluster_admin and (spec.allow or spec.deny):
        _warn(render, "AllowDenyIgnored", "spec.allow and spec.deny count only with clusterAdmin")

    def reason_for(document: Document) -> str | None:
        manifest = document.manifest
        if not plan.cluster_admin:
            return "needs clusterAdmin" if manifest["apiVersion"] == _POLICY_API else None
        if _is_listed(manifest, spec.deny):
            return "is in spec.deny"
        return (
            "is not in spec.allow" if spec.allow and not _is_listed(manifest, spec.allow) else None
        )

    _withhold(render, reason_for)


def _is_listed(manifest: Manifest, lists: list[KindList]) -> bool:
    return any(
        entry.api_version in ("*", manifest["apiVersion"])
        and ("*" in entry.kinds or manifest["kind"] in entry.kinds)
        for entry in lists
    )


def stamp(render: Render, plan: Plan, settings: Settings) -> None:
    owner = plan.subscription.metadata
    labels = {key: value for key, value in owner.labels.items() if key != objects.PAUSE_LABEL}
    option = owner.annotations.get(objects.RECONCILE_OPTION)
    own = len(owner.full_name) * len(render.documents)
    inherited = len(orjson.dumps([labels, option])) * sum(not d.release for d in render.documents)
    settings.check("max_result_bytes", own + inherited, "what stamps add")
    for document in render.documents:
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


def drop_duplicates(render: Render, written_namespaces: dict[int, str | None]) -> None:
    """`written_namespaces` has, by `id()`, the namespace that each document came with."""
    unique: dict[tuple[str, ...], Document] = {}
    for document in render.documents:
        key = (object_id(document.manifest), *document.events)
        earlier = unique.setdefault(key, document)
        # As JSON, since Python takes `true` for 1.
        if earlier is document or json_digest(earlier.manifest) == json_digest(document.manifest):
            earlier.prune &= document.prune
            continue
        clash = f"{describe(document)} is also defined, differently, in {earlier.origin}"
        same_place = written_namespaces[id(earlier)] == written_namespaces[id(document)]
        if not (earlier.plain and document.plain and same_place):
            raise DuplicateResource(f"{clash}; narrow the path, or list one in .kubernetesignore")
        _warn(render, "DuplicateReplaced", f"{clash}; that of {document.origin} is used")
        unique[key] = document
    render.documents = list(unique.values())


def warn_of_removed_apis(render: Render, plan: Plan) -> None:
    for document in render.documents:
        if release := kinds.removed_in(document.manifest, plan.cluster.kube_version):
            api_version = document.manifest["apiVersion"]
            message = f"{describe(document)} has {api_version}, which Kubernetes {release} removed"
            _warn(render, "RemovedApi", message)


def order(render: Render) -> None:
    def position(document: Document) -> tuple[int, str, int, str]:
        manifest = document.manifest
        hook_name = manifest["metadata"]["name"] if document.release and document.events else ""
        return document.weight, hook_name, kinds.apply_rank(manifest), object_id(manifest)

    render.documents.sort(key=position)
