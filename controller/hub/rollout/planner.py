"""Plans one pass of a staged rollout, from the works as they are."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

from controller.errors import LabelMissing
from controller.hub.cluster_states import ClusterState, Health, not_propagated, state_of
from controller.hub.copies import Copies, Plan
from controller.hub.placement import Choice, Group
from controller.hub.rollout.stages import Member, Step, decide
from controller.hub.rollout.strategy import Strategy
from controller.hub.rollout.versions import Progress, Stage, Version, latest
from controller.hub.variables import for_cluster
from controller.hub.work import Content, Work
from controller.objects import HUB_FINGERPRINT
from fetcher.models import Manifest

_WAITING = ClusterState(Health.WAITING, "Waiting", "it has yet to get the newest version")


@dataclass
class Planner:
    strategy: Strategy
    version: Version
    """The newest one."""
    choice: Choice
    works: dict[str, Work]
    copies: Copies
    now: float
    _plan: Plan = field(default_factory=lambda: Plan(is_staged=True))

    def __post_init__(self) -> None:
        self._stable = latest(
            stage.version if work.content.progress.succeeded else stage.fallback
            for work in self.works.values()
            if (stage := work.content.stage)
        )

    def plan(self, is_blocked: bool) -> Plan:
        """While a pause or a time window blocks changes, no further cluster is started."""
        plan, members = self._plan, []
        for name, cluster in self.choice.clusters.items():
            if not ((work := self.works.get(name)) and work.is_deleted):
                group = self.choice.groups.get(name, Group())
                members.append(Member(name, group, self._step(name, cluster, work)))
        decision = decide(self.strategy, members, self.choice.group_size)
        plan.halted_by = list(decision.halted_by)
        for name in () if is_blocked else decision.start:
            self._start(name)
        if decision.has_succeeded:
            self._stable = self.version
            for name, content in plan.contents.items():
                if not content.progress.succeeded:
                    progress = Progress(content.progress.started_at, succeeded=True)
                    plan.contents[name] = content._replace(progress=progress)
        plan.revision = (self._stable and self._stable.revision) or None
        if not (self._stable and self._stable.id == self.version.id):
            plan.pending_revision = self.version.revision or None
        return plan

    def _step(self, name: str, cluster: Manifest, work: Work | None) -> Step:
        """Say how far the cluster is, and plan what its work holds unless it is started."""
        try:
            newest = self.copies.content(self.version.pinned, cluster, work)
        except LabelMissing as error:
            self._plan.states[name] = not_propagated(error.reason, error.message)
            return Step.UNSENDABLE
        stage = work.content.stage if work else None
        if work and stage and stage.version.id == self.version.id:
            return self._follow(work, newest._replace(stage=stage))
        unpinned = for_cluster(self.version.template, cluster)
        if work and not stage and _fingerprint(work.content) == unpinned.digest:
            # Only the strategy is new. Left unpinned until its turn, it would take the next push.
            self._start(name)
            return Step.UNDER_WAY
        if not work:
            return self._join(name, cluster)
        self._plan.contents[name] = self._as_before(cluster, work)
        if not (failure := self._failure(work)):
            self._plan.states[name] = _WAITING
        return (
            Step.BROKEN if failure and stage and not work.content.progress.succeeded else Step.DUE
        )

    def _follow(self, work: Work, content: Content) -> Step:
        """Judge a cluster that has been given the newest version."""
        progress, step = work.content.progress, Step.UNDER_WAY
        if progress.succeeded:
            step = Step.DONE
        elif _fingerprint(content) != _fingerprint(work.content):
            progress = Progress(math.ceil(self.now))  # One of its labels has changed the copy.
        elif state_of(work).health is not Health.READY:
            progress = Progress(progress.started_at)
            step = Step.FAILED if self._failure(work) else Step.UNDER_WAY
        elif not self.strategy.soak_seconds:
            step = Step.DONE
        else:
            progress = Progress(
                progress.started_at, ready := progress.ready_at or math.ceil(self.now)
            )
            step = Step.DONE if self._has_passed(ready + self.strategy.soak_seconds) else step
        self._plan.contents[work.cluster] = content._replace(progress=progress)
        return step

    def _failure(self, work: Work) -> bool:
        """Whether the cluster has failed on the version that it holds, or has run out of time."""
        state, progress, limit = (
            state_of(work),
            work.content.progress,
            self.strategy.deadline_seconds,
        )
        is_timed = limit and work.content.stage and not progress.succeeded
        is_moving = state.health is Health.PROGRESSING
        if is_timed and is_moving and self._has_passed(progress.started_at + limit):
            message = f"it is not ready {limit:g} s after it got this version: {state.message}"
            state = ClusterState(Health.FAILED, "ProgressDeadlineExceeded", message, "failed")
            self._plan.states[work.cluster] = state
        return state.health is Health.FAILED

    def _join(self, name: str, cluster: Manifest) -> Step:
        """Give a cluster without a work the last version that succeeded, if there is one."""
        stable = self._stable
        # An earlier version must not bring rights to a new cluster that have since been given up.
        if stable and (self.version.template.is_admin or not stable.template.is_admin):
            with suppress(LabelMissing):
                content = self.copies.content(stable.pinned, cluster, None)
                progress = Progress(math.ceil(self.now), succeeded=True)
                self._plan.contents[name] = content._replace(stage=Stage(stable), progress=progress)
                if stable.id == self.version.id:
                    return Step.DONE
        self._plan.states[name] = _WAITING
        return Step.DUE

    def _as_before(self, cluster: Manifest, work: Work) -> Content:
        """The earlier version that the work holds, with the cluster's present labels."""
        if stage := work.content.stage:
            with suppress(LabelMissing):
                content = self.copies.content(stage.version.pinned, cluster, work)
                return content._replace(stage=stage, progress=work.content.progress)
        return self.copies.with_new_controls(work, may_lift=True)

    def _start(self, name: str) -> None:
        cluster, work = self.choice.clusters[name], self.works.get(name)
        self._plan.contents[name] = self.copies.content(
            self.version.pinned, cluster, work
        )._replace(stage=Stage(self.version, self._stable), progress=Progress(math.ceil(self.now)))
        self._plan.states.pop(name, None)
        if limit := self.strategy.deadline_seconds:
            self._plan.recheck_seconds.append(limit + 1)

    def _has_passed(self, moment: float) -> bool:
        """If it has not, a pass is planned for then."""
        if moment > self.now:
            self._plan.recheck_seconds.append(moment - self.now)
        return moment <= self.now


def _fingerprint(content: Content) -> str | None:
    return content.copy.annotations.get(HUB_FINGERPRINT)
