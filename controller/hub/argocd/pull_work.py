"""A ManifestWork that carries an Application: the record that the hub keeps, and its manifest."""

import hashlib
import re
from typing import NamedTuple

from controller.hub import argocd_pull
from controller.hub.argocd import pull_status, sync_requests
from controller.hub.names import object_name
from controller.hub.work import refusal_of
from controller.kube.health.model import Fields
from controller.kube.kinds import APPLICATION
from controller.kube.works import feedback_values
from controller.objects import annotations_of, key_of, labels_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, OCM_GROUP, json_digest
from fetcher.models import Manifest

SELECTORS = {"labelSelector": f"!{HOSTING_SUBSCRIPTION}"}
"""OCM gives such a work one of two labels, and a selector cannot ask for either of two."""
_UID = f"{OCM_GROUP}/hub-application-uid"
_FINALIZERS_SINCE = f"{OCM_GROUP}/finalizers-since-generation"
_SET_LABEL = f"{OCM_GROUP}/application-set"
_HOSTING_SET = f"{OCM_GROUP}/hosting-applicationset"
_MAX_VALUE_LENGTH = 1000


class PullWork(NamedTuple):
    application: str
    """As `namespace/name`."""
    cluster: str
    name: str
    uid: str
    generation: int
    labels: dict[str, str]
    annotations: dict[str, str]
    copy: Manifest
    """The Application as the cluster gets it. It is empty if the work has been mangled."""
    rules: str
    """A digest of how the copy is applied and reported."""
    is_deleted: bool
    applied_generation: int
    """The generation that the work agent has last applied with success, or else 0."""
    may_have_copy: bool
    refusal: str
    feedback: dict[str, str]

    @property
    def is_applied(self) -> bool:
        return self.applied_generation == self.generation

    @property
    def is_controlled(self) -> bool:
        """Whether a controller made or adopted it. One that `argocd pull` printed is its user's."""
        ocm_name = re.escape(self.annotations[argocd_pull.HUB_NAME]) + "-[0-9a-f]{5}"
        return _UID in self.annotations or bool(re.fullmatch(ocm_name, self.name))

    @property
    def operation(self) -> Manifest | None:
        """The operation that it holds, if that has an ID."""
        return found if sync_requests.id_of(found := self.copy.get("operation")) else None

    @property
    def open_operation(self) -> Manifest | None:
        """That operation, until the cluster reports it finished."""
        held = self.operation
        return held if held and not sync_requests.is_finished(held, self.feedback) else None

    @property
    def unsent_operation(self) -> Manifest | None:
        """An operation that has not reached the cluster. That of an adopted work gets an ID."""
        held = self.copy.get("operation")
        if not isinstance(held, dict) or self.is_applied:
            return None
        if not self.operation:
            return sync_requests.marked(held)
        return None if sync_requests.is_received(held, self.feedback) else held

    @property
    def has_foreign_sync(self) -> bool:
        """Whether it holds a running operation that another controller has put there."""
        is_foreign = "operation" in self.copy and not self.operation
        return is_foreign and pull_status.is_syncing(self.feedback)

    @property
    def awaits_finalizers(self) -> bool:
        """Whether the copy on the cluster may have other finalizers than the work gives it."""
        since = self.annotations.get(_FINALIZERS_SINCE, "")
        return re.fullmatch("[0-9]{1,18}", since) is not None and self.applied_generation < int(
            since
        )


def read(work: Manifest) -> PullWork | None:
    """The work's record, or None if it is not for an Application."""
    annotations, fields = annotations_of(work), Fields(work)
    owner = [annotations.get(key) for key in (argocd_pull.HUB_NAMESPACE, argocd_pull.HUB_NAME)]
    if not all(owner):
        return None
    applied, generation = fields.condition("Applied"), work["metadata"].get("generation", 0)
    tried = applied.number("observedGeneration")
    values = feedback_values(work, APPLICATION)
    return PullWork(
        "/".join(map(str, owner)),
        *key_of(work),
        uid=work["metadata"]["uid"],
        generation=generation,
        labels=labels_of(work),
        annotations=annotations,
        copy=_copy_in(work),
        rules=_rules_of(work),
        is_deleted="deletionTimestamp" in work["metadata"],
        applied_generation=tried if applied.is_true else 0,
        may_have_copy=applied.is_true or fields.condition("Available").is_true,
        refusal=refusal_of(work) if tried == generation and not applied.is_true else "",
        feedback={name: value[:_MAX_VALUE_LENGTH] for name, value in values.items()},
    )


def wanted(application: Manifest, operation: Manifest | None) -> Manifest:
    """The Application's work, with this operation in place of its own.

    It is named and labelled as by OCM's controller, so that either can go on with the other's.
    """
    metadata = application["metadata"]
    labels, annotations = {}, {}
    if parent := _application_set(application):
        labels, annotations = {_SET_LABEL: "true"}, {_HOSTING_SET: parent}
    request = {sync_requests.ANNOTATION: sync_requests.id_of(operation)} if operation else {}
    sent = metadata | {
        "labels": labels_of(application) | labels,
        "annotations": annotations_of(application) | annotations | request,
    }
    work = argocd_pull.work_for(
        application | {"metadata": sent, "operation": operation},
        feedback=pull_status.feedback_paths(application) | sync_requests.FEEDBACK,
    )
    if parent:
        digest = hashlib.sha1(parent.encode(), usedforsecurity=False).hexdigest()
        labels[f"{_SET_LABEL}-hash"] = digest
    work["metadata"]["name"] = object_name(f"{metadata['name']}-{metadata['uid'][:5]}")
    work["metadata"]["labels"] |= labels
    work["metadata"]["annotations"] |= annotations | {_UID: metadata["uid"]}
    work["spec"]["manifestConfigs"][0]["feedbackScrapeType"] = "Watch"
    return work


def copy_of(work: Manifest) -> Manifest:
    """The Application in a work that `wanted` has built."""
    copy: Manifest = work["spec"]["workload"]["manifests"][0]
    return copy


def changes(stored: PullWork, work: Manifest) -> Manifest:
    """The values, by JSON pointer, that make the stored work the wanted one. Empty if it is."""
    labels = stored.labels | work["metadata"]["labels"]
    annotations = _annotations(stored, copy_of(work)) | work["metadata"]["annotations"]
    compared = stored.labels, stored.annotations, stored.copy, stored.rules
    if compared == (labels, annotations, copy_of(work), _rules_of(work)):
        return {}
    spec = {f"/spec/{name}": work["spec"][name] for name in ("workload", "manifestConfigs")}
    return {"/metadata/labels": labels, "/metadata/annotations": annotations, **spec}


def finalizer_changes(stored: PullWork, finalizers: list[str]) -> Manifest:
    """The values that give the copy these of Argo CD's finalizers. Empty if it has them."""
    if not stored.copy or argo_finalizers(stored.copy) == finalizers:
        return {}
    # The work agent would start the operation again.
    copy = {key: value for key, value in stored.copy.items() if key != "operation"}
    copy["metadata"] = copy["metadata"] | {"finalizers": finalizers}
    return {"/metadata/annotations": _annotations(stored, copy), "/spec/workload/manifests": [copy]}


def argo_finalizers(application: Manifest) -> list[str]:
    """Those that make Argo CD delete the Application's resources, or run its deletion hooks."""
    finalizers = application.get("metadata", {}).get("finalizers") or []
    return sorted(name for name in finalizers if "-finalizer.argocd.argoproj.io" in name)


def _annotations(stored: PullWork, copy: Manifest) -> dict[str, str]:
    """The annotations that the stored work must have once it holds this copy."""
    if argo_finalizers(copy) != argo_finalizers(stored.copy):
        return stored.annotations | {_FINALIZERS_SINCE: str(stored.generation + 1)}
    # A later refusal would make it look as if the cluster had never got them.
    done = () if stored.awaits_finalizers else (_FINALIZERS_SINCE,)
    return {key: value for key, value in stored.annotations.items() if key not in done}


def _application_set(application: Manifest) -> str:
    for owner in Fields(application).at("metadata").each("ownerReferences"):
        if (owner.text("apiVersion"), owner.text("kind")) == (
            APPLICATION.api_version,
            "ApplicationSet",
        ):
            return f"{key_of(application)[0]}/{owner.text('name')}"
    return ""


def _copy_in(work: Manifest) -> Manifest:
    match work:
        case {"spec": {"workload": {"manifests": [{"metadata": {"name": str()}} as copy]}}}:
            return dict(copy)
    return {}


def _rules_of(work: Manifest) -> str:
    """It leaves out the fields that a hub's CRD fills in, and those that an older one drops."""
    return json_digest(
        [
            [
                [config.at("resourceIdentifier").text(key) for key in ("namespace", "name")],
                config.at("updateStrategy").text("type"),
                [
                    [path.text("name"), path.text("path")]
                    for rule in config.each("feedbackRules")
                    for path in rule.each("jsonPaths")
                ],
            ]
            for config in Fields(work).at("spec").each("manifestConfigs")
        ]
    )
