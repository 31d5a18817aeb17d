"""The agent's link to its hub, for one term as leader.

`copies` knows which Subscriptions the hub has sent, and `copy` shows each as its work has it.
`rights` decides what a copy may do, and `tenants` binds a role for those without clusterAdmin. The
`mirror` has the Channels, Secrets and ConfigMaps that copies name, each reading through its own
`access`. Copies and mirror keep `records` on the cluster, so nothing here needs the hub to be up.

Nothing here deletes an app. A copy is uninstalled only when OCM's work agent deletes it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import structlog

from controller.agent.managed.copies import Copies
from controller.agent.managed.copy import HubCopy, claims_hub
from controller.agent.managed.heartbeat import keep_lease
from controller.agent.managed.mirror import Mirror
from controller.agent.managed.report import ClusterReport
from controller.agent.managed.rights import copy_has_cluster_admin
from controller.agent.managed.tenants import TenantBindings
from controller.agent.options import AgentOptions
from controller.errors import InventoryDamaged, ReconcileError
from controller.kube.api import Api, ApiError, ignoring
from controller.objects import Key, SubscriptionObject, host_of, parse_key
from controller.runtime.context import ControllerContext

log = structlog.get_logger()

_RETRY_SECONDS = 5


class HubLink:
    def __init__(self, options: AgentOptions, context: ControllerContext, hub: Api) -> None:
        self._options, self._context = options, context
        self.copies = Copies(context, hub, options.state_namespace)
        self.mirror = Mirror(context, hub, options.state_namespace, lambda: self.copies.problem)
        self._tenants = TenantBindings(context.api, options.tenant_role)
        self._report = ClusterReport(hub, context.options.cluster_name, self._reported)
        self._has_leavers = asyncio.Event()

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Return once it is known, or remembered, which Subscriptions are the hub's."""
        while not await self._load_records():
            await asyncio.sleep(_RETRY_SECONDS)
        self.mirror.start()
        await self.copies.start(tasks)
        tasks.create_task(self.mirror.run(tasks, self._may_read))
        tasks.create_task(self._report.run())
        tasks.create_task(self._clean_up())
        if namespace := self._options.add_on_namespace:
            tasks.create_task(keep_lease(self._context.api, namespace))

    def review(self, key: Key) -> None:
        """Take note that a Subscription, or its work, has changed."""
        self.copies.review(key)
        self._report.review()
        if key not in self.copies.records and "/".join(key) in self.copies.store.saved:
            self._has_leavers.set()

    async def admit(self, subscription: SubscriptionObject, recheck: bool) -> None:
        """Store and grant what a pass needs. With `recheck`, nothing is taken on trust.

        A copy's rights are stored before it uses them, since its uninstall will need the same.
        """
        name, store = str(subscription), self.copies.store
        if recheck:
            self.mirror.doubt(name)
        if subscription.is_deleted and subscription.keeps_resources:
            return  # Nothing may hold this up, since the label must end a stuck deletion.
        store.require_writable(name)
        if subscription.is_deleted:
            await self._admit_leaver(subscription)
        elif isinstance(subscription, HubCopy):
            try:
                is_admin = copy_has_cluster_admin(self._options, subscription)
            except ReconcileError:
                await self.copies.save(subscription)
                raise
            await self.copies.save(subscription, is_admin)
            if not is_admin:
                await self._tenants.grant(subscription.namespace, recheck)

    async def _admit_leaver(self, subscription: SubscriptionObject) -> None:
        record = self.copies.records.get(subscription.key)
        if self.copies.store.is_unreadable(str(subscription)) and claims_hub(subscription):
            raise InventoryDamaged(
                f"{self.copies.store.describe(str(subscription))} cannot be read, so it is unknown "
                "with which rights to uninstall. Restore it and restart the agent, or label the "
                "Subscription subscription-delete-resources=false to leave its objects in place"
            )
        if record and record.cluster_admin is False:
            with ignoring(403):  # A namespace that is being deleted takes no new binding.
                await self._tenants.grant(subscription.namespace, recheck=True)

    async def _load_records(self) -> bool:
        try:
            await self.copies.store.load()
            await self.mirror.store.load()
        except (ApiError, ReconcileError) as error:
            log.warning("cannot fill the caches", cause=str(error))
            return False
        return True

    def _may_read(self, name: str) -> bool:
        if record := self.copies.records.get(key := parse_key(name)):
            return not record.is_withdrawn
        manifest = self._context.subscriptions.objects.get(key)
        return bool(manifest and host_of(manifest))

    def _reported(self) -> Iterator[HubCopy] | None:
        if self.copies.problem:
            return None
        views = map(self.copies.interpret, self._context.subscriptions.objects.values())
        return (v for v in views if isinstance(v, HubCopy) and not v.record.is_withdrawn)

    async def _clean_up(self) -> None:
        """Remove the record of each copy that has gone, and the binding after the last tenant."""
        while True:
            self._has_leavers.clear()
            for name in list(self.copies.store.saved):
                try:
                    await self._forget(name)
                except (ApiError, ReconcileError) as error:
                    log.warning("record not removed", subscription=name, cause=str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_leavers.wait(), 60)

    async def _forget(self, name: str) -> None:
        key = parse_key(name)
        if key not in self.copies.records:
            await self._tenants.revoke(key[0], partial(self._has_tenants, key[0]))
        if key not in self.copies.records:  # It may have come back meanwhile.
            await self.copies.store.put(name, None)

    def _has_tenants(self, namespace: str) -> bool:
        records = self.copies.records.items()
        return any(key[0] == namespace and record.cluster_admin is False for key, record in records)
