"""Reads the ManifestWorks in which a hub sends a Subscription to its managed clusters.

Such a work holds a Namespace and a copy of the Subscription, whose placement is local. OCM's work
agent creates the copy on the cluster, and returns chosen fields of its status as feedback. OCM's
own hub writes works of the same shape, but without `Terms` and without asking for feedback.
"""

from functools import lru_cache
from typing import NamedTuple

from pydantic import ValidationError

from controller.kube.health.model import Fields
from controller.kube.kinds import SUBSCRIPTION, Kind
from controller.objects import annotations_of, host_of, labels_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, OCM_GROUP
from fetcher.models import Manifest, WireModel

WORK_SELECTORS = {"labelSelector": HOSTING_SUBSCRIPTION}
"""Selects the works that carry a Subscription. The label is cut short, so it cannot say whose."""
TERMS = f"{OCM_GROUP}/channel-fetcher"
"""The annotation of a work that holds its `Terms`. Only our hub writes it."""

FEEDBACK_PATHS = {
    "phase": ".status.phase",
    "reason": ".status.reason",
    "revision": ".status.revision",
    "fingerprint": ".status.hubFingerprint",
    "ready": '.status.conditions[?(@.type=="Ready")].status',
    "readyReason": '.status.conditions[?(@.type=="Ready")].reason',
    "stalled": '.status.conditions[?(@.type=="Stalled")].status',
    "message": ".status.message",
}
"""What a work asks to be told of the copy, by the name under which the value returns."""


class Terms(WireModel):
    """What our hub tells the agent about a copy, beside what the copy itself says.

    Their presence says that the copy's `cluster-admin` annotation is the hub's own verdict.
    """

    admin_channels: tuple[str, ...] = ()
    """The copy's Channels, as `namespace/name`, that may name a Secret in another namespace."""


class Feedback(NamedTuple):
    """The copy's status as the work last reported it. A missing value is the empty string."""

    phase: str = ""
    reason: str = ""
    revision: str = ""
    fingerprint: str = ""
    ready: str = ""
    ready_reason: str = ""
    stalled: str = ""
    message: str = ""


def copy_in(work: Manifest) -> Manifest | None:
    """The hub's copy of a Subscription, or None if the work carries something else."""
    if HOSTING_SUBSCRIPTION not in labels_of(work):
        return None
    for item in ((work.get("spec") or {}).get("workload") or {}).get("manifests") or []:
        is_subscription = (item.get("apiVersion"), item.get("kind")) == (
            SUBSCRIPTION.api_version,
            SUBSCRIPTION.name,
        )
        if is_subscription and isinstance(item.get("metadata"), dict) and host_of(item):
            return dict(item)
    return None


def terms_of(work: Manifest) -> Terms | None:
    """The work's terms, or None if our hub did not write it."""
    return _parse_terms(annotations_of(work).get(TERMS, ""))


@lru_cache(maxsize=256)
def _parse_terms(text: str) -> Terms | None:
    try:
        return Terms.model_validate_json(text)
    except ValidationError:
        return None


def feedback_values(work: Manifest, kind: Kind) -> dict[str, str]:
    """The strings that the work reports of its object of this kind, by their names."""
    return {
        value.text("name"): value.at("fieldValue").text("string")
        for item in Fields(work).at("status").at("resourceStatus").each("manifests")
        if item.at("resourceMeta").text("kind") == kind.name
        for value in item.at("statusFeedback").each("values")
    }


def feedback_of(work: Manifest) -> Feedback:
    values = feedback_values(work, SUBSCRIPTION)
    return Feedback(*(values.get(name, "") for name in FEEDBACK_PATHS))
