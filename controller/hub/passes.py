"""Makes one Subscription's passes on the hub.

A pass chooses the clusters, plans their works, grants what those will need, writes them, withdraws
the works of the clusters that have left, and reports. An error before the writes leaves every work
as it is. Two things go on regardless, since they matter most when something is wrong: a pause
reaches the clusters, and each cluster may read what its present copy names.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

from controller.apply.finalizer import set_finalizer
from controller.errors import (
    ClusterNotBound,
    ClusterUnreachable,
    InvalidPlacement,
    NameTaken,
    WouldLoseClusterAdmin,
    first_few,
)
from controller.hub.cluster_states import ClusterState, Health, not_propagated, state_of
from controller.hub.context import HubContext
from controller.hub.copies import Copies
from controller.hub.departures import Departures
from controller.hub.fleet import is_offline, is_the_hub
from controller.hub.placement import Choice, choose, is_remote
from controller.hub.planning import Planning, skips_validation
from controller.hub.status import HubStatus, Outcome
from controller.hub.templates import steps_down
from controller.hub.work import Content, Work
from controller.hub.work_writer import WorkWriter, Write
from controller.objects import FINALIZER, SubscriptionObject, host_of
from controller.runtime.failures import reason_and_message
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.errors import FetcherError
from fetcher.formats.objects import CLUSTER_ADMIN, OCM_GROUP, is_true

HUB_FINALIZER = f"{OCM_GROUP}/channel-fetcher-hub"

_OFFLINE = ClusterState(Health.OFFLINE, "Offline", "the hub does not hear from it")


class Passes:
    """`edited` interrupts a pass that waits for the service. `on_news` asks for another pass."""

    def __init__(
        self,
        context: HubContext,
        subscription: SubscriptionObject,
        edited: asyncio.Event,
        on_news: Callable[[], None],
    ) -> None:
        self._context, self._edited, self._name = context, edited, str(subscription)
        self.status = HubStatus(context.runtime, context.status_schema, subscription)
        self.planning, self._departures = Planning(context, on_news), Departures(context)
        self.works = WorkWriter(context.runtime.api, context.works, context.write_turns, self._name)

    async def run(self, subscription: SubscriptionObject) -> Outcome | None:
        """Make a pass. It returns None if the Subscription is not, or no longer, the hub's."""
        outcome = Outcome()
        try:
            if subscription.is_deleted or not self._is_the_hubs(subscription):
                if await self._release(subscription, outcome):
                    return None
            else:
                await self._place(subscription, outcome)
        except Interrupted:
            raise
        except Exception as error:
            outcome.error = error
            works = self.works.by_cluster()
            outcome.states = {n: state_of(w) for n, w in works.items() if n not in outcome.kept}
        await self.status.report(subscription, outcome)
        await self._write_reports(subscription, outcome)
        return outcome

    def _is_the_hubs(self, subscription: SubscriptionObject) -> bool:
        try:
            return is_remote(subscription)
        except InvalidPlacement:
            # A stand-alone reconciler applies whatever is local, and the status is then its own.
            is_applied_here = subscription.is_local and FINALIZER in subscription.finalizers
            return not is_applied_here or bool(self.works.by_cluster())

    async def _place(self, subscription: SubscriptionObject, outcome: Outcome) -> None:
        context = self._context
        await self.status.withdraw_ready(subscription)
        if self.works.by_cluster() or subscription.spec.get("placement"):
            await set_finalizer(context.runtime.api, subscription, True, HUB_FINALIZER)
        try:
            self._refuse_loss_of_rights(subscription)
            await self._send_controls(subscription)
        finally:
            await self._grant({})
        is_remote(subscription)
        choice = choose(subscription, context.fleet, context.options)
        is_patient = self.status.answers(subscription)
        planning = self.planning.plan(subscription, choice, self.works.by_cluster, is_patient)
        try:
            plan = outcome.plan = await interruptible(self._edited, planning)
        except FetcherError:
            # A cluster that leaves needs no source, unless the application is to move to another.
            if choice.clusters.keys() <= self.works.by_cluster().keys():
                await self._withdraw(subscription, choice, outcome)
            raise
        await self._grant(plan.contents)
        errors = await self.works.run(self._writes(subscription, choice, plan.contents))
        await self._withdraw(subscription, choice, outcome)
        await self._grant({})
        self._judge(subscription, choice, errors, outcome)

    async def _release(self, subscription: SubscriptionObject, outcome: Outcome) -> bool:
        """Withdraw every work, and return whether the Subscription has been let go.

        It is let go once the deletions are asked for, since an offline cluster may never end one.
        """
        self.planning.source.stop()
        if has_finalizer := HUB_FINALIZER in subscription.finalizers:
            if self._context.works.is_current:
                await self.works.reread()
            elif self.works.by_cluster():
                raise ClusterUnreachable("the watch of the works is broken")
        await self._send_controls(subscription)
        await self._withdraw(subscription, None, outcome)
        if outcome.kept:
            outcome.states, outcome.kept = outcome.kept, {}
            return False
        await self._context.grants.set(self._name, [])
        if (reports := self._context.reports) and (has_finalizer or self.status.is_the_hubs):
            await reports.delete(subscription)
            await reports.mark_not_propagated(subscription, ())
        await self.status.clear()
        if has_finalizer:
            await set_finalizer(self._context.runtime.api, subscription, False, HUB_FINALIZER)
        return True

    def _refuse_loss_of_rights(self, subscription: SubscriptionObject) -> None:
        namespace = subscription.namespace
        if namespace in self._context.options.admin_namespaces or steps_down(subscription):
            return
        # Every Subscription that an admin's delivers has the annotation, so there it says nothing.
        asks = is_true(subscription.annotation(CLUSTER_ADMIN)) and not host_of(
            subscription.manifest
        )
        works = self.works.by_cluster().values()
        if asks or any(work.content.copy.is_admin and not work.is_deleted for work in works):
            raise WouldLoseClusterAdmin(
                f"it {'asks for' if asks else 'has had'} clusterAdmin, but {namespace} is not an "
                "--admin-namespace of the hub, so its objects would move into that namespace. "
                f'Add the flag or, to accept the move, set the annotation {CLUSTER_ADMIN}: "false"'
            )

    async def _send_controls(self, subscription: SubscriptionObject) -> None:
        """Turn on a pause, or the wish to keep the objects, in each work that lacks it."""
        if subscription.is_paused or subscription.keeps_resources:
            copies, writes = Copies(subscription, self._context.options), dict[str, Write]()
            for name, work in self.works.by_cluster().items():
                content = copies.with_new_controls(work, may_lift=False)
                if content != work.content and not work.is_deleted:
                    writes[name] = partial(self.works.update, work, content)
            _raise_first(await self.works.run(writes))

    async def _grant(self, planned: Mapping[str, Content]) -> None:
        works = self.works.by_cluster().values()
        held = [(work.cluster, work.content.copy) for work in works if not work.is_deleted]
        held += [(cluster, content.copy) for cluster, content in planned.items()]
        await self._context.grants.set(self._name, held)

    def _writes(
        self, subscription: SubscriptionObject, choice: Choice, contents: Mapping[str, Content]
    ) -> dict[str, Write]:
        works, writes = self.works.by_cluster(), dict[str, Write]()
        for name, content in contents.items():
            if not (work := works.get(name)):
                is_local = is_the_hub(choice.clusters[name])
                writes[name] = partial(self._create, subscription, name, is_local, content)
            elif content != work.content and not work.is_deleted:
                writes[name] = partial(self.works.update, work, content)
        return writes

    async def _create(
        self, subscription: SubscriptionObject, cluster: str, is_local: bool, content: Content
    ) -> None:
        """On the hub's own cluster, the copy needs another name than the Subscription's."""
        name = f"{subscription.name}-local" if is_local else subscription.name
        found = self._context.runtime.subscriptions.objects.get((subscription.namespace, name))
        if is_local and found and host_of(found) != self._name:
            raise NameTaken(f"its copy would replace Subscription {subscription.namespace}/{name}")
        await self.works.create(cluster, name, content)

    async def _withdraw(
        self, subscription: SubscriptionObject, choice: Choice | None, outcome: Outcome
    ) -> None:
        if choice:  # It may have changed while the pass waited.
            choice = choose(subscription, self._context.fleet, self._context.options)
        leavers = self._departures.sort(subscription, self.works.by_cluster(), choice)
        outcome.kept = leavers.kept
        outcome.plan.recheck_seconds += leavers.recheck_seconds
        deletions = {name: partial(self.works.delete, name) for name in leavers.withdrawn}
        _raise_first(await self.works.run(deletions))

    def _judge(
        self,
        subscription: SubscriptionObject,
        choice: Choice,
        errors: Mapping[str, Exception],
        outcome: Outcome,
    ) -> None:
        """Fill in how each cluster stands, now that the works are written."""
        works, plan, head = self.works.by_cluster(), outcome.plan, self.planning.head
        for name, cluster in choice.clusters.items():
            state = plan.states.get(name) or (state_of(works[name]) if name in works else _OFFLINE)
            if name in errors:
                state = not_propagated(*reason_and_message(errors[name]))
            elif is_offline(cluster) and state.health is not Health.FAILED:
                state = _OFFLINE._replace(result=state.result)
            outcome.states[name] = state
        outcome.has_refused_writes = bool(errors)
        self._judge_unbound(subscription, choice, works, outcome)
        if choice.unknown:
            outcome.note = f"No cluster is called {first_few(sorted(choice.unknown))}"[:500]
        if subscription.is_paused or (head and head.is_blocked):
            outcome.suspension = "Paused" if subscription.is_paused else "TimeWindow"
        if not plan.is_staged:
            revisions = {works[name].feedback.revision for name in choice.clusters if name in works}
            plan.revision = (revisions.pop() or None) if len(revisions) == 1 else None

    def _judge_unbound(
        self,
        subscription: SubscriptionObject,
        choice: Choice,
        works: Mapping[str, Work],
        outcome: Outcome,
    ) -> None:
        """A selector just passes over the clusters of other sets, unless it finds no others."""
        fault = f"in no ManagedClusterSet that is bound to the namespace {subscription.namespace}"
        for name in choice.unbound:
            if choice.is_by_name or name in works:
                left = "; its work is left as it is" if name in works else ""
                outcome.states[name] = not_propagated(
                    ClusterNotBound.reason, f"it is {fault}{left}"
                )
        if choice.unbound and not outcome.states:
            raise ClusterNotBound(
                f"each selected cluster is {fault}; add a ManagedClusterSetBinding"
            )

    async def _write_reports(self, subscription: SubscriptionObject, outcome: Outcome) -> None:
        if not (reports := self._context.reports):
            return
        if skips_validation(subscription):
            await reports.delete(subscription)
        else:
            head = self.planning.head
            await reports.write(subscription, outcome.states, head.resources if head else None)
        works = self.works.by_cluster()
        failed = [n for n, s in outcome.states.items() if s.result == "propagationFailed"]
        await reports.mark_not_propagated(subscription, {n for n in failed if n not in works})


def _raise_first(errors: Mapping[str, Exception]) -> None:
    if errors:
        raise errors[min(errors)]
