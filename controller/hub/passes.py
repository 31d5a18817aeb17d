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
    InvalidPlacement,
    NameTaken,
)
from controller.hub.cluster_states import state_of
from controller.hub.context import HubContext
from controller.hub.copies import Copies
from controller.hub.departures import Departures
from controller.hub.fleet import is_the_hub
from controller.hub.outcome import Outcome
from controller.hub.placement import Choice, choose, is_remote
from controller.hub.planning import Planning, skips_validation
from controller.hub.rights import has_cluster_admin, refuse_loss_of_rights
from controller.hub.status import HubStatus
from controller.hub.templates import Template
from controller.hub.work import Content
from controller.hub.work_writer import WorkWriter, Write
from controller.kube.ocm import WORK
from controller.objects import FINALIZER, SubscriptionObject, host_of
from controller.runtime.waiting import Interrupted, interruptible
from fetcher.errors import FetcherError
from fetcher.formats.objects import OCM_GROUP

HUB_FINALIZER = f"{OCM_GROUP}/channel-fetcher-hub"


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
        self.works = WorkWriter(context, self._name)
        self._unwritten: dict[str, Content] = {}
        """What is planned, and in no work yet. Its grants last from one retry to the next."""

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
        choice = await self._prepare(subscription)
        is_patient = self.status.answers(subscription)
        works = self.works.by_cluster
        awaited = self._departures.sort(subscription, works(), choice).awaited
        planning = self.planning.plan(subscription, choice, awaited, works, is_patient)
        try:
            plan = outcome.plan = await interruptible(self._edited, planning)
        except FetcherError:
            # A cluster that leaves needs no source, unless the application is to move to another.
            if choice.clusters.keys() <= self.works.by_cluster().keys():
                await self._withdraw(subscription, outcome)
            raise
        self._unwritten = plan.contents
        await self._grant(subscription, choice)
        errors = await self.works.run(self._writes(subscription, choice, plan.contents))
        self._unwritten = {name: item for name, item in plan.contents.items() if name in errors}
        self.planning.note_refusals(plan, errors)
        await self._withdraw(subscription, outcome)
        await self._grant(subscription, choice)
        outcome.judge(subscription.namespace, choice, self.works.by_cluster(), errors)

    async def _prepare(self, subscription: SubscriptionObject) -> Choice:
        """Do all that needs no source, and return the chosen clusters."""
        context, works, choice = self._context, self.works.by_cluster(), Choice({})
        await self.status.withdraw_ready(subscription)
        if works or subscription.spec.get("placement"):
            await set_finalizer(context.runtime.api, subscription, True, HUB_FINALIZER)
        self._require_current_works()
        try:
            is_admin = has_cluster_admin(subscription, context.options)
            refuse_loss_of_rights(subscription, is_admin, works.values())
            await self._send_controls(subscription)
            is_remote(subscription)
            choice = choose(subscription, context.fleet, context.options)
        finally:
            await self._grant(subscription, choice)
        return choice

    def _require_current_works(self) -> None:
        if self._context.fleet.serves(WORK):
            self._context.works.require_current()

    async def _release(self, subscription: SubscriptionObject, outcome: Outcome) -> bool:
        """Withdraw every work, and return whether the Subscription has been let go.

        It is let go once the deletions are asked for, since an offline cluster may never end one.
        """
        self.planning.source.stop()
        has_finalizer = HUB_FINALIZER in subscription.finalizers
        if has_finalizer and self._context.fleet.serves(WORK):
            self._require_current_works()
            await self.works.reread()
        await self._send_controls(subscription)
        await self._withdraw(subscription, outcome, everywhere=True)
        if outcome.kept:
            outcome.states, outcome.kept = outcome.kept, {}
            return False
        await self._context.grants.update(self._name)
        if (reports := self._context.reports) and (has_finalizer or self.status.is_the_hubs):
            await reports.delete(subscription)
            await reports.mark_not_propagated(subscription, ())
        await self.status.clear()
        if has_finalizer:
            await set_finalizer(self._context.runtime.api, subscription, False, HUB_FINALIZER)
        return True

    async def _send_controls(self, subscription: SubscriptionObject) -> None:
        """Turn on a pause, or the wish to keep the objects, in each work that lacks it."""
        if subscription.is_paused or subscription.keeps_resources:
            copies, writes = Copies(subscription, self._context.options), dict[str, Write]()
            for name, work in self.works.by_cluster().items():
                content = copies.with_new_controls(work, may_lift=False)
                if content != work.content and not work.is_deleted:
                    writes[name] = partial(self.works.update, work, content)
            _raise_first(await self.works.run(writes))

    async def _grant(self, subscription: SubscriptionObject, choice: Choice) -> None:
        """Grant what the present and the planned copies name.

        A cluster may have made up a copy that is not signed, so the Subscription stands in for it.
        """
        works, own = self.works.by_cluster().values(), Template({}, {}, subscription.spec)
        contents = [(work.cluster, work.content) for work in works if not work.is_deleted]
        contents += [item for item in self._unwritten.items() if item[0] in choice.clusters]
        held = [(name, content.copy if content.is_signed else own) for name, content in contents]
        await self._context.grants.update(self._name, held, choice.clusters)

    def _writes(
        self, subscription: SubscriptionObject, choice: Choice, contents: Mapping[str, Content]
    ) -> dict[str, Write]:
        works, writes = self.works.by_cluster(), dict[str, Write]()
        copies = Copies(subscription, self._context.options)
        # A work that is otherwise left as it is must still hear that a pause has ended.
        others = {
            n: copies.with_new_controls(w, True) for n, w in works.items() if n not in contents
        }
        for name, content in {**others, **contents}.items():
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
        self, subscription: SubscriptionObject, outcome: Outcome, everywhere: bool = False
    ) -> None:
        # The clusters are chosen again, since the fleet may have changed while the pass waited.
        context = self._context
        choice = None if everywhere else choose(subscription, context.fleet, context.options)
        leavers = self._departures.sort(subscription, self.works.by_cluster(), choice)
        outcome.kept = leavers.kept
        outcome.plan.recheck_seconds += leavers.recheck_seconds
        deletions = {name: partial(self.works.delete, name) for name in leavers.withdrawn}
        _raise_first(await self.works.run(deletions))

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
