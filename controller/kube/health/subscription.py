"""Reads from a Subscription's stored status whether it is ready.

Open Cluster Management's CRD drops the conditions. The phase, the reason and the message then tell
the same, because the message of a Subscription that is not ready, and not `Failed`, has a mark.
"""

import re
from typing import NamedTuple

from controller.errors import may_pass
from controller.kube.health.model import HEALTHY, Fields, Health, State
from controller.objects import SubscriptionObject
from fetcher.models import Manifest

PROGRESSING = "Progressing"
UNHEALTHY = "Unhealthy"
DELIVERY_SUSPENDED = "DeliverySuspended"
SUSPENSIONS = "Paused", "TimeWindow"
_MARK = re.compile(
    r"Not ready(?P<stalled>, and stalled)? \((?P<reason>\w+)\): (?P<why>.*)", re.DOTALL
)


class Readiness(NamedTuple):
    is_ready: bool
    is_stalled: bool
    """It will not become ready unless somebody changes something."""
    reason: str
    message: str


_UNSEEN = Readiness(False, False, "Pending", "the reconciler has not reported on its latest change")


def mark(reason: str, is_stalled: bool) -> str:
    """The words with which a status's message begins to say why the Subscription is not ready."""
    return f"Not ready{', and stalled' if is_stalled else ''} ({reason}): "


def conditions_for(
    readiness: Readiness, is_reconciling: bool, generation: int | None, stored: Manifest, now: str
) -> list[Manifest]:
    """A status's conditions. One that keeps its value keeps its time from the `stored` status."""
    times = {
        (found.get("type"), found.get("status")): found.get("lastTransitionTime", now)
        for found in stored.get("conditions") or []
    }
    values = {
        "Ready": readiness.is_ready,
        "Reconciling": is_reconciling,
        "Stalled": readiness.is_stalled,
    }
    return [
        {
            "type": name,
            "status": str(holds),
            "reason": readiness.reason,
            "message": readiness.message if holds or name == "Ready" else "",
            "observedGeneration": generation,
            "lastTransitionTime": times.get((name, str(holds)), now),
        }
        for name, holds in values.items()
    ]


def readiness_of(subscription: SubscriptionObject) -> Readiness:
    """What the status says, unless it is about an earlier spec or earlier annotations."""
    live = Fields(subscription.manifest)
    status, ready = live.at("status"), live.condition("Ready")
    if ready:
        # For a hub's copy, only the part before the dot is about the object that is stored.
        answered = status.text("fingerprint").partition(".")[0]
        if answered not in ("", subscription.fingerprint.partition(".")[0]):
            return _UNSEEN
        is_stalled = live.condition("Stalled").is_true
        return Readiness(ready.is_true, is_stalled, ready.text("reason"), ready.text("message"))
    return readiness_in(status)


def readiness_in(status: Fields) -> Readiness:
    """What a status says without its conditions."""
    phase, reason, message = (status.text(key) for key in ("phase", "reason", "message"))
    marked, has_failed = _MARK.search(message), phase.endswith("Failed")
    # An error comes before ill health, but an edit or a rollout may already be mending it.
    if marked and (marked["reason"] == PROGRESSING or not has_failed):
        return Readiness(False, bool(marked["stalled"]), marked["reason"], marked["why"])
    if not (phase or reason):
        return _UNSEEN
    is_stalled = has_failed and not may_pass(reason)
    return Readiness(phase in ("Subscribed", "Propagated"), is_stalled, reason or phase, message)


def is_unattended(subscription: SubscriptionObject) -> bool:
    """Whether it is not local, and no hub has reported on it. Its status, if any, is outdated."""
    phase = Fields(subscription.manifest).at("status").text("phase")
    return not (subscription.is_local or subscription.is_deleted or phase.startswith("Propagat"))


def health_of(subscription: SubscriptionObject) -> Health:
    """The health of a Subscription as one of the objects that another one delivers."""
    readiness = readiness_of(subscription)
    if readiness.is_ready or is_unattended(subscription):
        return HEALTHY
    is_suspended = readiness.reason in (*SUSPENSIONS, DELIVERY_SUSPENDED)
    waiting = State.SUSPENDED if is_suspended else State.PROGRESSING
    state = State.FAILED if readiness.is_stalled else waiting
    return Health(state, "it is not ready", readiness.message or readiness.reason)
