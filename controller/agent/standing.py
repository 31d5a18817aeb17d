"""Puts the outcome of a reconcile pass into words. `conditions` adds the objects' health to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from controller.errors import may_pass
from controller.inventory.model import Inventory
from controller.kube.health.subscription import PROGRESSING
from controller.runtime.events import timestamp
from controller.runtime.failures import reason_and_message as reason_and_message
from controller.runtime.service import Answer

CYCLE = "DependencyCycle"


class Caveat(NamedTuple):
    """Something that is amiss, although the rollout succeeded."""

    reason: str
    message: str


class Outlook(Enum):
    """How a Subscription that is not ready can become so."""

    RECONCILING = auto()
    """It may happen without anybody's help."""
    STALLED = auto()
    """Somebody has to change something."""
    SUSPENDED = auto()
    """A pause or a time window has to end."""


class Obstacle(NamedTuple):
    """Why a Subscription is not ready."""

    outlook: Outlook
    reason: str
    message: str


@dataclass(frozen=True)
class Standing:
    """Where the latest pass has left a Subscription, whatever the health of its objects."""

    phase: str | None
    """None while a rollout is under way, so that the phase stays that of the last outcome."""
    reason: str
    message: str
    obstacle: Obstacle | None = None
    revision: str | None = None
    """With `digest`, what is rolled out in full. None leaves both as the status has them."""
    digest: str | None = None
    is_suspended: bool = False
    pending_revision: str | None = None
    """What is being rolled out or held. Scripts take a revision in the message to be applied."""


def applied(answer: Answer, caveats: Sequence[Caveat]) -> Standing:
    source, result = answer.response.source, answer.result
    message = f"Applied {len(result.resources)} objects of {source.channel} at {source.revision}"
    message += f" (tag {source.tag})" if source.tag else ""
    # Tests are never run, so leaving out their hooks is nothing to report.
    if skipped := [item for item in result.skipped if item.reason != "a test hook"]:
        message += f"; skipped {len(skipped)}, first {skipped[0].origin}"
    if answer.degraded:
        message += ". The primary source does not answer; nothing is pruned until it does"
    reason = answer.degradation or (caveats[0].reason if caveats else "Applied")
    message = ". ".join([message, *(caveat.message for caveat in caveats)])
    return Standing("Subscribed", reason, message, None, source.revision, answer.response.digest)


def blocked(answer: Answer, inventory: Inventory, flaw: Caveat | None) -> Standing:
    """A pause or a time window holds the answer back. That does not hide an earlier failure."""
    schedule, revision = answer.response.schedule, answer.response.source.revision
    end = f"until {timestamp(schedule.until)}" if schedule.until else "for now"
    words = "Subscribed", schedule.reason or "Blocked", f"Nothing is applied {end}"
    if failure := inventory.failure:
        message = f"the last attempt failed with {failure.reason}: {failure.message}"
        obstacle = Obstacle(Outlook.STALLED, failure.reason, message)
    elif inventory.progress or inventory.digest != answer.response.digest:
        obstacle = Obstacle(Outlook.SUSPENDED, words[1], "a change waits to be applied")
        if flaw and flaw.reason == CYCLE:
            obstacle = Obstacle(Outlook.STALLED, CYCLE, f"a change is held: {flaw.message}")
    else:
        return Standing(*words, None, revision, inventory.digest, is_suspended=True)
    return Standing(*words, obstacle, is_suspended=True, pending_revision=revision)


def held(answer: Answer, why: Caveat) -> Standing:
    """The answer waits for its dependencies."""
    reason, message = why.reason, f"a change is held: {why.message}"
    revision = answer.response.source.revision
    if reason == CYCLE:
        obstacle = Obstacle(Outlook.STALLED, reason, message)
        return Standing("Failed", reason, message, obstacle, pending_revision=revision)
    obstacle = Obstacle(Outlook.RECONCILING, reason, message)
    return Standing("Subscribed", reason, "", obstacle, pending_revision=revision)


def progressing(activity: str, revision: str | None = None) -> Standing:
    obstacle = Obstacle(Outlook.RECONCILING, PROGRESSING, activity)
    return Standing(None, PROGRESSING, "", obstacle, pending_revision=revision)


def failed(error: Exception, is_paused: bool) -> Standing:
    reason, message = reason_and_message(error)
    if is_paused:
        message = f"{message.rstrip('.')}. The Subscription is also paused"
    outlook = Outlook.RECONCILING if may_pass(reason) else Outlook.STALLED
    obstacle = Obstacle(outlook, reason, message)
    return Standing("Failed", reason, message, obstacle, is_suspended=is_paused)
