"""Judges from a work's feedback how its cluster stands."""

from enum import StrEnum
from typing import NamedTuple

from controller.hub.work import Work
from controller.kube.health.model import Fields
from controller.kube.health.subscription import (
    DELIVERY_SUSPENDED,
    PROGRESSING,
    SUSPENSIONS,
    readiness_in,
)
from controller.objects import HUB_FINGERPRINT

ROLLOUT_UNSUPPORTED = "RolloutUnsupported"


class Health(StrEnum):
    """The members are in the order in which a status lists clusters."""

    FAILED = "Failed"
    PROGRESSING = "Progressing"
    SUSPENDED = "Suspended"
    OFFLINE = "Offline"
    WAITING = "Waiting"
    READY = "Ready"


class ClusterState(NamedTuple):
    health: Health
    reason: str = ""
    message: str = ""
    result: str = ""
    """Its entry in a SubscriptionReport, where none means that it is in progress."""


READY = ClusterState(Health.READY, result="deployed")


def not_propagated(reason: str, message: str) -> ClusterState:
    return ClusterState(Health.FAILED, reason, message, "propagationFailed")


def progressing(message: str) -> ClusterState:
    return ClusterState(Health.PROGRESSING, PROGRESSING, message)


def state_of(work: Work) -> ClusterState:
    """How the cluster stands with the copy that its work holds now."""
    feedback = work.feedback
    if work.is_deleted:
        return progressing("its earlier work is still being deleted")
    if work.refusal:
        return ClusterState(Health.FAILED, "WorkNotApplied", work.refusal, "failed")
    if not work.is_applied:
        return progressing("the work agent has yet to apply the work")
    if feedback.ready:
        # Feedback has no generation, and a commit is an annotation, which does not raise one.
        if feedback.fingerprint != work.content.copy.annotations.get(HUB_FINGERPRINT):
            return progressing("the agent has yet to report on this version")
    elif not (feedback.phase or feedback.reason):
        return progressing("no agent has reported on the copy yet")
    elif work.content.stage:
        message = (
            "a staged rollout needs channel-fetcher's agent and its Subscription CRD on the "
            "cluster, since OCM's do not say which version a status is about"
        )
        return ClusterState(Health.FAILED, ROLLOUT_UNSUPPORTED, message, "failed")
    return _by_status(work)


def _by_status(work: Work) -> ClusterState:
    feedback = work.feedback
    status = {"phase": feedback.phase, "reason": feedback.reason, "message": feedback.message}
    is_ready, is_stalled, reason, message = readiness_in(Fields(status))
    if feedback.ready:
        is_ready, is_stalled = feedback.ready == "True", feedback.stalled == "True"
        reason = feedback.ready_reason
    elif not (reason.isascii() and reason.isalnum()):
        # OCM's agent puts the text of an error where we put a word.
        reason, message = "Failed", reason
    if is_ready:
        return READY
    if is_stalled:
        return ClusterState(Health.FAILED, reason, message, "failed")
    is_suspended = reason in (*SUSPENSIONS, DELIVERY_SUSPENDED)
    health = Health.SUSPENDED if is_suspended else Health.PROGRESSING
    return ClusterState(health, reason, message, "failed" if feedback.phase == "Failed" else "")
