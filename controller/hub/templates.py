"""Derives from a hub's Subscription what its copies on the managed clusters hold.

A template is the part that decides what is delivered, and a staged rollout takes it from cluster to
cluster. Two labels are controls instead: a pause, and the wish to keep the objects after a
deletion. They must hold everywhere at once, so they are added only when a copy is sent.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgspec

from controller.kube.kinds import SUBSCRIPTION
from controller.objects import (
    DELETE_RESOURCES,
    HUB_FINGERPRINT,
    WANTED_AGAIN,
    SubscriptionObject,
    annotations_of,
    labels_of,
)
from fetcher.formats.objects import (
    CLUSTER_ADMIN,
    HOSTING_SUBSCRIPTION,
    OCM_GROUP,
    PAUSE_LABEL,
    is_true,
    json_digest,
)
from fetcher.models import Manifest

ROLLOUT = f"{OCM_GROUP}/rollout"
VARIABLES = f"{OCM_GROUP}/cluster-variables"
SKIP_VALIDATION = f"{OCM_GROUP}/skip-hub-validation"
BRANCH, TAG, TAG_RANGE, COMMIT, PATH = (
    f"{OCM_GROUP}/git-{name}" for name in ("branch", "tag", "tag-range", "desired-commit", "path")
)
REFS = BRANCH, TAG, TAG_RANGE, COMMIT, f"{OCM_GROUP}/oci-tag"
"""The annotations that select a revision."""
IDENTITY = "open-cluster-management.io/user-identity", "open-cluster-management.io/user-group"

_OLD_BRANCH, _OLD_PATH = f"{OCM_GROUP}/github-branch", f"{OCM_GROUP}/github-path"
# OCM's hub keeps notes in these. They would make every commit look like an edit.
_NOTES = "channel-generation", "deployables", "git-current-commit", "github-commit", "topo"
_NOT_SENT = {
    *(ROLLOUT, VARIABLES, SKIP_VALIDATION, CLUSTER_ADMIN, HUB_FINGERPRINT, WANTED_AGAIN),
    *(_OLD_BRANCH, _OLD_PATH, *(f"{OCM_GROUP}/{name}" for name in _NOTES)),
}
_CONTROLS_OFF = {PAUSE_LABEL: "false", DELETE_RESOURCES: "true"}


class Template(msgspec.Struct, frozen=True, dict=True, weakref=True, rename="camel"):
    """The labels, annotations and spec of a copy."""

    labels: dict[str, str]
    annotations: dict[str, str]
    spec: dict[str, Any]
    has_variables: bool = False
    """Whether `${cluster.…}` is yet to be replaced in it."""

    @cached_property
    def digest(self) -> str:
        return json_digest([self.labels, self.annotations, self.spec, self.has_variables])[:32]

    @property
    def is_admin(self) -> bool:
        return is_true(self.annotations.get(CLUSTER_ADMIN))

    def manifest(self, namespace: str, name: str) -> Manifest:
        metadata = {"name": name, "namespace": namespace, "annotations": self.annotations}
        return {
            "apiVersion": SUBSCRIPTION.api_version,
            "kind": SUBSCRIPTION.name,
            "metadata": metadata | ({"labels": self.labels} if self.labels else {}),
            "spec": self.spec,
        }


def template_of(
    subscription: SubscriptionObject, is_admin: bool, git_filter: Mapping[str, str]
) -> Template:
    """`git_filter` is the data of the `filterRef` ConfigMap, which wins as on OCM's hub."""
    given = annotations_of(subscription.manifest)
    annotations = {
        name: value
        for name, value in given.items()
        if value and (name in IDENTITY or name.startswith(f"{OCM_GROUP}/"))
        if name not in _NOT_SENT
    }
    spellings = {
        BRANCH: (git_filter.get("branch"), given.get(BRANCH), given.get(_OLD_BRANCH)),
        PATH: (git_filter.get("path"), given.get(_OLD_PATH), given.get(PATH)),
    }
    for name, values in spellings.items():
        if value := next((value for value in values if value and value.strip()), None):
            annotations[name] = value
    annotations[HOSTING_SUBSCRIPTION] = str(subscription)
    if is_admin or steps_down(subscription):
        annotations[CLUSTER_ADMIN] = str(is_admin).lower()
    labels = {k: v for k, v in labels_of(subscription.manifest).items() if k not in _CONTROLS_OFF}
    spec = subscription.spec | {"placement": {"local": True}}
    # OCM's agent cannot read a Channel's name without its namespace.
    spec |= {field: "/".join(key) for field, key in subscription.own_channels.items()}
    return Template(labels, annotations, spec, is_true(given.get(VARIABLES)))


def steps_down(subscription: SubscriptionObject) -> bool:
    """Whether the Subscription says that it is meant to do without clusterAdmin."""
    return (subscription.annotation(CLUSTER_ADMIN) or "").strip().lower() == "false"


def as_sent(template: Template, earlier: Template | None) -> Template:
    """The copy to put in a work that held `earlier`, whose controls it keeps.

    OCM's work agent merges annotations into the live copy, and never removes one. So one that has
    been dropped stays in the work, with the empty value that counts as none.
    """
    dropped = dict.fromkeys(earlier.annotations if earlier else (), "")
    annotations = dropped | template.annotations | {HUB_FINGERPRINT: template.digest}
    controls = {k: v for k, v in (earlier.labels if earlier else {}).items() if k in _CONTROLS_OFF}
    return Template(template.labels | controls, annotations, template.spec)


def with_controls(copy: Template, subscription: SubscriptionObject, may_lift: bool) -> Template:
    """The copy with the Subscription's controls. Without `may_lift`, none is turned off."""
    are_on = {PAUSE_LABEL: subscription.is_paused, DELETE_RESOURCES: subscription.keeps_resources}
    labels = dict(copy.labels)
    for name, off in _CONTROLS_OFF.items():
        if are_on[name]:
            labels[name] = "true" if off == "false" else "false"
        elif may_lift and name in labels:
            labels[name] = off
    return copy if labels == copy.labels else msgspec.structs.replace(copy, labels=labels)
