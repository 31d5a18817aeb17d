"""Argo CD's pull model: the hub sends an Application to the Argo CD of a managed cluster."""

from collections.abc import Iterator, Mapping
from typing import Any

from controller.hub.manifestwork import MAX_BYTES, identifier, wrap
from controller.hub.names import dns_label, object_name
from fetcher.errors import DuplicateResource, EmptyResult, InvalidManifest
from fetcher.formats.objects import OCM_GROUP, group_of, is_true
from fetcher.models import Manifest, Notice

PULL_LABEL = f"{OCM_GROUP}/pull-to-ocm-managed-cluster"
HUB_NAMESPACE = f"{OCM_GROUP}/hub-application-namespace"
HUB_NAME = f"{OCM_GROUP}/hub-application-name"
SKIP_RECONCILE = "argocd.argoproj.io/skip-reconcile"
CLUSTER = f"{OCM_GROUP}/ocm-managed-cluster"
APP_NAMESPACE = f"{OCM_GROUP}/ocm-managed-cluster-app-namespace"
_DESTINATION = {field: f"{OCM_GROUP}/destination-{field}" for field in ("name", "server")}
_HUB_ONLY = {
    CLUSTER,
    APP_NAMESPACE,
    *_DESTINATION.values(),
    SKIP_RECONCILE,
    "kubectl.kubernetes.io/last-applied-configuration",
}
# OCM's status controller looks for feedback under these names.
FEEDBACK = {"healthStatus": ".status.health.status", "syncStatus": ".status.sync.status"}


def build(
    objects: list[Manifest], *, max_bytes: int = MAX_BYTES
) -> tuple[list[Manifest], list[Notice]]:
    """Build a ManifestWork for each Application that has the pull label, and any warnings."""
    works: list[Manifest] = []
    notices: list[Notice] = []
    for manifest in objects:
        if _is_pulled(manifest):
            works.append(work_for(manifest, max_bytes))
            notices += destination_warnings(manifest)
        else:
            message = (
                f"{_describe(manifest)} is left out: it is not an Application with the pull label"
            )
            notices.append(Notice(code="NotPulled", message=message))
    if not objects:
        raise EmptyResult(
            "the input holds no Kubernetes objects; if it comes from `resolve`, use -o yaml"
        )
    if not works:
        raise EmptyResult(f'no Argo CD Application in the input has the label {PULL_LABEL}: "true"')
    _refuse_duplicates(works)
    return works, notices


def _is_pulled(manifest: Manifest) -> bool:
    return (
        group_of(manifest) == "argoproj.io"
        and manifest["kind"] == "Application"
        and is_true(_section(manifest, "metadata", "labels").get(PULL_LABEL))
    )


def work_for(
    application: Manifest, max_bytes: int = MAX_BYTES, feedback: Mapping[str, str] = FEEDBACK
) -> Manifest:
    """Build one Application's ManifestWork. `feedback` has the copy's paths to report, by name."""
    cluster = _annotation(application, CLUSTER)
    if not cluster:
        raise InvalidManifest(f"{_describe(application)} has the pull label, but no {CLUSTER}")
    name = application["metadata"].get("name")
    if not name:
        raise InvalidManifest(f"an Application for {cluster} has no metadata.name")
    namespace = _own_namespace(application)
    copy = _managed_copy(application)
    metadata = {
        "name": object_name("application", namespace, name),
        "namespace": dns_label(cluster, f"{CLUSTER} of {_describe(application)}"),
        "labels": {PULL_LABEL: "true"},
        "annotations": {HUB_NAMESPACE: namespace, HUB_NAME: name},
    }
    work = wrap(metadata, [copy], max_bytes)
    work["spec"]["manifestConfigs"] = [_manifest_config(copy, feedback)]
    return work


def _own_namespace(application: Manifest) -> str:
    namespace = application["metadata"].get("namespace") or "argocd"
    return dns_label(namespace, f"the namespace of {_describe(application)}")


def _managed_copy(application: Manifest) -> Manifest:
    """Copy the Application for the managed cluster, without its status or the hub's metadata."""
    namespace = _annotation(application, APP_NAMESPACE) or _own_namespace(application)
    metadata = {
        "name": application["metadata"]["name"],
        "namespace": dns_label(namespace, f"{APP_NAMESPACE} of {_describe(application)}"),
        "labels": _without(application, "labels", {PULL_LABEL}),
        "annotations": _without(application, "annotations", _HUB_ONLY),
        "finalizers": application["metadata"].get("finalizers"),
    }
    spec = _section(application, "spec")
    if not spec:
        raise InvalidManifest(f"{_describe(application)} has no spec")
    copy = {
        "apiVersion": application["apiVersion"],
        "kind": "Application",
        "metadata": _without_empty(metadata),
        "spec": spec | {"destination": _destination(application)},
        "operation": _section(application, "operation"),
    }
    return _without_empty(copy)


def _destination(application: Manifest) -> Manifest:
    given = {field: _annotation(application, key) for field, key in _DESTINATION.items()}
    if all(value is None for value in given.values()):
        given["server"] = "https://kubernetes.default.svc"
    elif not any(given.values()):
        raise InvalidManifest(
            f"{_describe(application)} has an empty destination annotation; fill it in or remove it"
        )
    return _without_empty(_section(application, "spec", "destination") | given)


def _manifest_config(copy: Manifest, feedback: Mapping[str, str]) -> Manifest:
    paths = [{"name": name, "path": path} for name, path in feedback.items()]
    applying: Manifest = {"force": True}
    if "operation" in copy:
        # Argo CD removes `operation` when the sync is done. Restoring it would sync forever.
        applying["ignoreFields"] = [{"condition": "OnSpokeChange", "jsonPaths": [".operation"]}]
    return {
        "resourceIdentifier": identifier(copy, "applications"),
        "feedbackRules": [{"type": "JSONPaths", "jsonPaths": paths}],
        # A plain update would wipe the status, because it is not a subresource of an Application.
        "updateStrategy": {"type": "ServerSideApply", "serverSideApply": applying},
    }


def destination_warnings(application: Manifest) -> Iterator[Notice]:
    if all(_annotation(application, key) for key in _DESTINATION.values()):
        yield Notice(
            code="TwoDestinations",
            message=f"{_describe(application)} has both destination-name and destination-server; "
            "Argo CD takes only one",
        )


def _refuse_duplicates(works: list[Manifest]) -> None:
    seen: set[tuple[str, str]] = set()
    for work in works:
        cluster, copy = work["metadata"]["namespace"], work["spec"]["workload"]["manifests"][0]
        target = "{namespace}/{name}".format_map(copy["metadata"])
        claims = {(cluster, target), (cluster, work["metadata"]["name"])}
        if claims & seen:
            raise DuplicateResource(f"the Application {target} is sent to {cluster} twice")
        seen |= claims


def _describe(manifest: Manifest) -> str:
    return f"{manifest['kind']} {manifest['metadata'].get('name') or 'with no name'}"


def _section(manifest: Manifest, *path: str) -> Manifest:
    found = manifest
    for depth, key in enumerate(path, 1):
        found = found.get(key) or {}
        if not isinstance(found, dict):
            raise InvalidManifest(
                f"{'.'.join(path[:depth])} of {_describe(manifest)} must be a map"
            )
    return found


def _annotation(application: Manifest, key: str) -> str | None:
    annotations = _section(application, "metadata", "annotations")
    return str(annotations[key] or "") if key in annotations else None


def _without(application: Manifest, field: str, keys: set[str]) -> Manifest:
    found = _section(application, "metadata", field)
    return {key: value for key, value in found.items() if key not in keys}


def _without_empty(fields: dict[str, Any]) -> Manifest:
    return {key: value for key, value in fields.items() if value}
