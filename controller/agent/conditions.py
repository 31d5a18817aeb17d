"""Computes a Subscription's status from its standing and the health of its objects.

A Subscription is ready only if nothing is in the way: its status answers its present spec and
annotations, the answer is rolled out in full, and each object is healthy. Otherwise the first
obstacle, in that order, gives the conditions their reason. So a workload that failed under the
previous revision does not make the rollout of its fix look stalled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from controller.agent.standing import Obstacle, Outlook, Standing
from controller.apply.health import Finding
from controller.errors import first_few
from controller.kube.health import State
from controller.kube.health.subscription import (
    DELIVERY_SUSPENDED,
    PROGRESSING,
    UNHEALTHY,
    Readiness,
    conditions_for,
    mark,
)
from controller.objects import SubscriptionObject
from fetcher.models import Manifest

MAX_MESSAGE_LENGTH = 4000
_MAX_UNHEALTHY = 10


@dataclass(frozen=True)
class Verdict:
    standing: Standing
    answered: SubscriptionObject
    """The Subscription as it was when the pass behind the standing began."""
    present: SubscriptionObject
    findings: Sequence[Finding]

    @property
    def readiness(self) -> Readiness:
        if not self._obstacles:
            return Readiness(True, False, self.standing.reason, self.message)
        obstacle = self._obstacles[0]
        is_stalled = obstacle.outlook is Outlook.STALLED
        return Readiness(False, is_stalled, obstacle.reason, obstacle.message[:MAX_MESSAGE_LENGTH])

    @property
    def message(self) -> str:
        """The status's message. Under Open Cluster Management's CRD it alone tells of health."""
        standing, obstacles = self.standing, self._obstacles
        if standing.phase == "Failed":  # The error is the message already.
            obstacles = [obstacle for obstacle in obstacles if obstacle is not standing.obstacle]
        if not obstacles:
            return standing.message[:MAX_MESSAGE_LENGTH]
        opening = mark(obstacles[0].reason, obstacles[0].outlook is Outlook.STALLED)
        tail = (opening + ". ".join(o.message for o in obstacles))[: MAX_MESSAGE_LENGTH // 2]
        head = standing.message[: MAX_MESSAGE_LENGTH - len(tail) - 2].rstrip(".")
        return f"{head}. {tail}" if head else tail

    def basic_fields(self) -> Manifest:
        """The fields that every CRD keeps."""
        phase = {"phase": self.standing.phase} if self.standing.phase else {}
        return {**phase, "reason": self.standing.reason, "message": self.message}

    def further_fields(self, stored: Manifest, now: str) -> Manifest:
        """The other fields. `stored` is the present status."""
        standing, generation = self.standing, self.answered.manifest["metadata"].get("generation")
        is_reconciling = bool(self._obstacles) and self._obstacles[0].outlook is Outlook.RECONCILING
        rolled_out = {"revision": standing.revision, "digest": standing.digest}
        return {
            **(rolled_out if standing.digest else {}),
            "pendingRevision": standing.pending_revision,
            "observedGeneration": generation,
            "fingerprint": self.answered.fingerprint,
            "hubFingerprint": self.answered.hub_fingerprint,
            "conditions": conditions_for(self.readiness, is_reconciling, generation, stored, now),
            "unhealthy": [
                {**finding.target._asdict(), "health": finding.state, "message": finding.message}
                for finding in self.findings[:_MAX_UNHEALTHY]
            ]
            or None,
        }

    @cached_property
    def _obstacles(self) -> list[Obstacle]:
        """All that is in the way. The first gives the conditions their reason."""
        found = filter(None, (self._unanswered(), self.standing.obstacle, self._ill_health()))
        # Alerts pass over what only waits for a pause to end, so that must not hide ill health.
        return sorted(found, key=lambda obstacle: obstacle.outlook is Outlook.SUSPENDED)

    def _unanswered(self) -> Obstacle | None:
        if self.present.is_deleted and not self.answered.is_deleted:
            return Obstacle(Outlook.RECONCILING, PROGRESSING, "it is being deleted")
        if self.present.wish != self.answered.wish:
            return Obstacle(Outlook.RECONCILING, PROGRESSING, "an edit has yet to be applied")
        return None

    def _ill_health(self) -> Obstacle | None:
        if not self.findings:
            return None
        worst = self.findings[0].state
        message = first_few([str(finding) for finding in self.findings], "; ")
        if worst is State.SUSPENDED:
            return Obstacle(Outlook.SUSPENDED, DELIVERY_SUSPENDED, message)
        outlook = Outlook.STALLED if worst is State.FAILED else Outlook.RECONCILING
        return Obstacle(outlook, UNHEALTHY, message)
