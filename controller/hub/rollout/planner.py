"""Plans one pass of a staged rollout, from the works as they are."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from controller.errors import LabelMissing
from controller.hub.cluster_states import (
    ClusterState,
    Health,
    not_propagated,
    progressing,
    state_of,
)
from controller.hub.copies import Copies, Plan
from controller.hub.fleet import is_offline
from controller.hub.placement import Choice, Group
from controller.hub.rollout.stages import Member, Step, decide
from controller.hub.rollout.strategy import Strategy
from controller.hub.rollout.versions import Progress, Stage, Version, latest, pin_shared
from controller.hub.templates import as_sent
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
    awaited: Collection[str]
    """The clusters that the Placement has dropped, and may choose again."""
    refused: Collection[str]
    """The clusters whose work the API server has refused with this version."""
    copies: Copies
    now: float
    _plan: Plan = field(default_factory=lambda: Plan(is_staged=True))

    def __post_init__(self) -> None:
        self._stable = latest(
            stage.version if work.content.progress.succeeded else stage.fallback
            for work in self.works.values()
            if (stage := work.content.stage)
        )

    def plan(self, suspension: str) -> Plan:
        """`suspension` names a pause or a time window, during which no cluster is started."""
        plan, members, retries = self._plan, [], []
        for name, cluster in self.choice.clusters.items():
            if (work := self.works.get(name)) and work.is_deleted:
                continue
            step = self._step(name, cluster, work)
            if step in (Step.DUE, Step.BROKEN) and name in self.refused:
                step = Step.FAILED
                retries.append(name)
            members.append(Member(name, self._group(name), step))
        is_anyone_due = any(member.step in (Step.DUE, Step.BROKEN) for member in members)
        members += self._dropouts(is_anyone_due)
        decision = decide(self.strategy, members, self.choice.group_size)
        plan.halted_by, plan.suspension = list(decision.halted_by), suspension
        retries = retries if set(decision.halted_by) <= set(retries) else []
        for name in () if suspension else (*decision.start, *retries):
            self._start(name)
        if decision.has_succeeded:
            self._succeed()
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
        if not work:
            return self._join(name, cluster)
        stage, progress = work.content.stage, work.content.progress
        if self._holds_newest(work):
            if progress.succeeded or _fingerprint(newest) == _fingerprint(work.content):
                step, progress = self._follow(work)
            else:  # One of its labels has changed its copy, which has to prove itself again.
                step, progress = Step.UNDER_WAY, self._begun(name)
            self._plan.contents[name] = newest._replace(stage=stage, progress=progress)
            return step
        unpinned = for_cluster(self.version.template, cluster)
        if not stage and _fingerprint(work.content) == unpinned.digest:
            self._start(name)  # Only the strategy is new, so it has this version in all but name.
            return Step.UNDER_WAY
        self._plan.contents[name] = self._as_before(cluster, work)
        if not (has_failed := self._has_failed(work)):
            self._plan.states[name] = _WAITING
        return Step.BROKEN if has_failed and stage and not progress.succeeded else Step.DUE

    def _dropouts(self, is_anyone_due: bool) -> Iterator[Member]:
        """The clusters that got the version, and then went offline or had their work deleted.

        They keep their place, or a change that takes clusters offline would go through the fleet.
        """
        for name, work in self.works.items():
            is_gone = name in (self.choice.clusters if work.is_deleted else self.awaited)
            if is_gone and self._holds_newest(work):
                step, progress = self._follow(work)
                if work.is_deleted and not progress.succeeded:
                    step = Step.FAILED  # Its feedback now tells only of the uninstall.
                if step is Step.FAILED or (step is Step.UNDER_WAY and is_anyone_due):
                    self._plan.states.setdefault(name, self._state(work))
                    yield Member(name, Group(*work.content.progress.group), step)

    def _follow(self, work: Work) -> tuple[Step, Progress]:
        """Judge a cluster that holds the newest version, and say what to note in its work."""
        progress, soak = work.content.progress, self.strategy.soak_seconds
        if progress.succeeded:
            return Step.DONE, progress
        if self._state(work).health is not Health.READY:
            step = Step.FAILED if self._has_failed(work) else Step.UNDER_WAY
            return step, replace(progress, ready_at=None)
        if soak and not progress.has_passed:
            ready_at = progress.ready_at or math.ceil(self.now)
            if not self._is_past(ready_at + soak):
                return Step.UNDER_WAY, replace(progress, ready_at=ready_at)
        # Without a timer there is nothing to remember, which saves a write for each cluster.
        has_timer = bool(soak or self.strategy.deadline_seconds)
        return Step.DONE, replace(progress, has_passed=progress.has_passed or has_timer)

    def _state(self, work: Work) -> ClusterState:
        """The feedback of an offline cluster is frozen, and so cannot show that it stays ready."""
        state, progress = state_of(work), work.content.progress
        is_soaking = self.strategy.soak_seconds and not (progress.has_passed or progress.succeeded)
        cluster = self.choice.clusters.get(work.cluster)
        if state.health is Health.READY and is_soaking and (not cluster or is_offline(cluster)):
            return progressing("it went offline before its minSuccessTime was over")
        return state

    def _has_failed(self, work: Work) -> bool:
        """Whether the cluster has failed on the version that it holds, or has run out of time."""
        state, progress = self._state(work), work.content.progress
        limit = self.strategy.deadline_seconds
        is_timed = limit and work.content.stage and not (progress.has_passed or progress.succeeded)
        is_moving = state.health is Health.PROGRESSING
        if is_timed and is_moving and self._is_past(progress.started_at + limit):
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
                progress = replace(self._begun(name), succeeded=True)
                self._plan.contents[name] = content._replace(stage=Stage(stable), progress=progress)
                if stable.id == self.version.id:
                    return Step.DONE
        self._plan.states[name] = _WAITING
        return Step.DUE

    def _as_before(self, cluster: Manifest, work: Work) -> Content:
        """What the work holds while it waits: its earlier version, with the cluster's labels."""
        if stage := work.content.stage:
            with suppress(LabelMissing):
                content = self.copies.content(stage.version.pinned, cluster, work)
                return content._replace(stage=stage, progress=work.content.progress)
        content = self.copies.with_new_controls(work, may_lift=True)
        # If it dates from before the strategy and stayed unpinned, it would take the next push.
        if not stage and (pinned := pin_shared(content.copy, self.version)):
            return content._replace(copy=as_sent(pinned, content.copy), asks_for_feedback=True)
        return content

    def _start(self, name: str) -> None:
        cluster, work = self.choice.clusters[name], self.works.get(name)
        content = self.copies.content(self.version.pinned, cluster, work)
        stage = Stage(self.version, self._stable)
        self._plan.contents[name] = content._replace(stage=stage, progress=self._begun(name))
        self._plan.states.pop(name, None)
        if limit := self.strategy.deadline_seconds:
            self._plan.recheck_seconds.append(limit + 1)

    def _succeed(self) -> None:
        self._stable = self.version
        for name, content in self._plan.contents.items():
            if content.stage and content.stage.version.id == self.version.id:
                progress = replace(content.progress, succeeded=True)
                self._plan.contents[name] = content._replace(progress=progress)

    def _holds_newest(self, work: Work) -> bool:
        return bool(work.content.stage and work.content.stage.version.id == self.version.id)

    def _group(self, name: str) -> Group:
        return self.choice.groups.get(name, Group())

    def _begun(self, name: str) -> Progress:
        return Progress(math.ceil(self.now), group=(*self._group(name),))

    def _is_past(self, moment: float) -> bool:
        """If it is not, a pass is planned for then."""
        if moment > self.now:
            self._plan.recheck_seconds.append(moment - self.now)
        return moment <= self.now


def _fingerprint(content: Content) -> str | None:
    return content.copy.annotations.get(HUB_FINGERPRINT)
