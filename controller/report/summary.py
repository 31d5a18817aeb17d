"""Sums up one Subscription from its status, and from its inventory where the status is short."""

import re

from controller.inventory.model import Inventory
from controller.kube.health.model import Fields
from controller.kube.health.subscription import is_unattended, readiness_of
from controller.objects import SubscriptionObject
from controller.report.inventories import Stored
from controller.report.model import Summary

_NOT_LOCAL = "spec.placement.local is not true, so it is not applied to this cluster"
APPLIED_AT = re.compile(r"^Applied \d+ objects of \S+ at (\S+?)[.;]?(?:\s|$)")
"""How the message of a complete rollout begins. The group is the revision."""


def needs_inventory(subscription: SubscriptionObject) -> bool:
    """Whether the status cannot tell the revision, as under Open Cluster Management's CRD."""
    has_conditions = Fields(subscription.manifest).condition("Ready")
    return subscription.is_local and not (has_conditions or _told_revision(subscription))


def summarize(subscription: SubscriptionObject, inventory: Stored) -> Summary:
    readiness, is_ignored = readiness_of(subscription), is_unattended(subscription)
    phase = Fields(subscription.manifest).at("status").text("phase")
    if phase == "PropagationFailed" and not readiness.reason.isalnum():
        # OCM's hub puts the text of an error where we put a word.
        readiness = readiness._replace(reason=phase, message=readiness.reason)
    history = inventory.history if isinstance(inventory, Inventory) else []
    finished = (rollout.revision for rollout in history if rollout.finished_at)
    return Summary(
        namespace=subscription.namespace,
        name=subscription.name,
        ready=None if is_ignored else readiness.is_ready,
        stalled=readiness.is_stalled and not is_ignored,
        deleting=subscription.is_deleted,
        reason="NotLocal" if is_ignored else readiness.reason,
        message=_NOT_LOCAL if is_ignored else readiness.message,
        revision=_told_revision(subscription) or next(finished, None),
        created_at=subscription.manifest["metadata"]["creationTimestamp"],
    )


def _told_revision(subscription: SubscriptionObject) -> str:
    status = Fields(subscription.manifest).at("status")
    return revision_in(status.text("revision"), status.text("message"))


def revision_in(revision: str, message: str) -> str:
    """The revision of the last complete rollout, from these two fields of a status.

    Without `revision`, the message of a success still names it. That is all that a tenant can read
    under Open Cluster Management's CRD, and all that the first release recorded.
    """
    named = APPLIED_AT.match(message)
    return revision or (named[1] if named else "")
