"""Sums up how a Subscription's clusters stand after a pass. It does no I/O."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from controller.errors import ClusterNotBound, first_few, may_pass
from controller.hub.cluster_states import (
    ROLLOUT_UNSUPPORTED,
    ClusterState,
    Health,
    not_propagated,
    state_of,
)
from controller.hub.copies import Plan
from controller.hub.fleet import is_offline
from controller.hub.placement import Choice
from controller.hub.work import Work
from controller.kube.health.subscription import PROGRESSING, Readiness
from controller.runtime.failures import reason_and_message

PROPAGATED = "Propagated"

_MAX_DESCRIPTION_LENGTH = 3500
_MAX_NOTE_LENGTH = 500
_OFFLINE = ClusterState(Health.OFFLINE, "Offline", "the hub does not hear from it")


@dataclass
class Outcome:
    """Where a pass has left a Subscription."""

    error: Exception | None = None
    plan: Plan = field(default_factory=Plan)
    states: dict[str, ClusterState] = field(default_factory=dict)
    """The chosen clusters. After an error, those that have a work."""
    kept: dict[str, ClusterState] = field(default_factory=dict)
    """The clusters that are no longer chosen, and keep their works for now."""
    note: str = ""
    has_refused_writes: bool = False

    def judge(
        self,
        namespace: str,
        choice: Choice,
        works: Mapping[str, Work],
        errors: Mapping[str, Exception],
    ) -> None:
        """Fill in how each cluster stands, now that the works are written, or have been refused."""
        self.states, self.has_refused_writes = dict(self.plan.states), bool(errors)
        for name, cluster in choice.clusters.items():
            state = self.states.get(name) or (state_of(works[name]) if name in works else _OFFLINE)
            if name in errors:
                state = not_propagated(*reason_and_message(errors[name]))
            elif is_offline(cluster) and state.health is not Health.FAILED:
                state = _OFFLINE._replace(result=state.result)
            self.states[name] = state
        self._judge_unbound(namespace, choice, works)
        if choice.unknown:
            self.note = f"No cluster is called {first_few(sorted(choice.unknown))}"[
                :_MAX_NOTE_LENGTH
            ]
        if not self.plan.is_staged:
            revisions = {works[name].feedback.revision for name in choice.clusters if name in works}
            self.plan.revision = (revisions.pop() or None) if len(revisions) == 1 else None

    def _judge_unbound(self, namespace: str, choice: Choice, works: Mapping[str, Work]) -> None:
        """A selector just passes over the clusters of other sets, unless it finds no others."""
        fault = f"in no ManagedClusterSet that is bound to the namespace {namespace}"
        for name in choice.unbound:
            if choice.is_by_name or name in works:
                left = "; its work is left as it is" if name in works else ""
                self.states[name] = not_propagated(ClusterNotBound.reason, f"it is {fault}{left}")
        if choice.unbound and not self.states:
            raise ClusterNotBound(
                f"each selected cluster is {fault}; add a ManagedClusterSetBinding"
            )

    @cached_property
    def readiness(self) -> Readiness:
        if self.error:
            reason, message = reason_and_message(self.error)
            return Readiness(False, not may_pass(reason), reason, message)
        by_health = {health: self._named(health) for health in Health}
        if failed := by_health[Health.FAILED]:
            if any(self.states[name].reason == ROLLOUT_UNSUPPORTED for name in failed):
                reason = ROLLOUT_UNSUPPORTED
            else:
                reason = "RolloutHalted" if self.plan.halted_by else "ClustersFailed"
            opening = "the rollout is halted by " if self.plan.halted_by else ""
            return Readiness(False, True, reason, opening + self._describe(failed))
        if moving := by_health[Health.PROGRESSING]:
            return Readiness(False, False, PROGRESSING, self._describe(moving))
        if held := by_health[Health.SUSPENDED]:
            return Readiness(False, False, self.states[held[0]].reason, self._describe(held))
        if offline := by_health[Health.OFFLINE]:
            return Readiness(False, False, "ClustersOffline", self._describe(offline))
        if waiting := by_health[Health.WAITING]:
            message = f"the newest version has yet to reach {first_few(waiting)}"
            return Readiness(False, False, self.plan.suspension or PROGRESSING, message)
        return Readiness(True, False, PROPAGATED, self.summary)

    @property
    def summary(self) -> str:
        ready = Counter(state.health for state in self.states.values())[Health.READY]
        count = f"Ready on {ready} of {len(self.states)} clusters" if self.states else ""
        kept = f"Kept on {first_few(sorted(self.kept))} for now" if self.kept else ""
        return ". ".join(filter(None, (count or "No cluster is chosen", kept, self.note)))

    def _named(self, health: Health) -> list[str]:
        return sorted(name for name, state in self.states.items() if state.health is health)

    def _describe(self, clusters: list[str]) -> str:
        alike: dict[str, list[str]] = {}
        for name in clusters:
            state = self.states[name]
            alike.setdefault(f"({state.reason}): {state.message.rstrip('.')}", []).append(name)
        texts = [f"{first_few(names)} {why}" for why, names in alike.items()]
        return first_few(texts, "; ")[:_MAX_DESCRIPTION_LENGTH]
