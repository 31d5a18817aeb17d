"""The hub's entry point: keeps one worker for each Subscription, and routes changes to it.

No worker starts before every list is complete, since a missing work would be created again and a
missing cluster withdrawn. When one of the optional CRDs comes or goes, everything starts afresh.
"""

import asyncio
from typing import Any

import structlog

from controller.errors import ReconcileError
from controller.hub import argocd
from controller.hub.context import HubContext
from controller.hub.fleet import FEATURES, Fleet
from controller.hub.grants import Grants
from controller.hub.options import HubOptions
from controller.hub.owned import OwnedInformer
from controller.hub.reports import Reports
from controller.hub.signatures import Signer, load_signer
from controller.hub.work import WorkReader
from controller.hub.work_writer import CONCURRENT_WRITES
from controller.hub.worker import Worker
from controller.kube import ocm
from controller.kube.api import ApiError
from controller.kube.informer import Informer
from controller.kube.kinds import CHANNEL, CRD, SUBSCRIPTION, Kind
from controller.kube.works import WORK_SELECTORS
from controller.objects import Key, SubscriptionObject, parse_key
from controller.runtime.context import ControllerContext
from controller.runtime.status_schema import StatusSchema
from controller.runtime.waiting import first_of

log = structlog.get_logger()

_RETRY_SECONDS = 5
# Discovery lags behind a new CRD.
_CRD_SETTLE_SECONDS = 2


class Hub:
    """The `Controller` that `channel-fetcher hub` gives to the manager."""

    def __init__(
        self, options: HubOptions, context: ControllerContext, tasks: asyncio.TaskGroup
    ) -> None:
        self._options, self._context = options, context
        self._features = FEATURES | (argocd.FEATURES if options.argocd_namespaces else {})
        self._crd_changed = asyncio.Event()
        self._dispatcher: Dispatcher | None = None
        tasks.create_task(self._run())

    def on_change(self, kind: Kind, key: Key, version: str) -> None:
        if kind is CRD and any(key[1] == optional.resource for optional in self._features):
            self._crd_changed.set()
        if self._dispatcher:
            self._dispatcher.on_change(kind, key, version)

    async def _run(self) -> None:
        while True:
            try:
                served = await self._served()
                for kind in self._features.keys() - served:
                    log.warning("CRD missing", crd=kind.resource, off=self._features[kind])
                signer = await load_signer(self._context.api, self._options.state_namespace)
                dispatcher = Dispatcher(self._options, self._context, served, signer)
                await dispatcher.load()
            except (ApiError, ReconcileError) as error:
                log.warning("cannot fill the caches", cause=str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            await first_of(self._dispatch(dispatcher), self._await_other_crds(served))

    async def _dispatch(self, dispatcher: "Dispatcher") -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                self._dispatcher = dispatcher
                dispatcher.start(tasks)
        finally:
            self._dispatcher = None

    async def _served(self) -> list[Kind]:
        await (discovery := self._context.discovery).refresh()
        return [kind for kind in self._features if kind in discovery.known(kind.group, kind.name)]

    async def _await_other_crds(self, served: list[Kind]) -> None:
        while True:
            await self._crd_changed.wait()
            self._crd_changed.clear()
            await asyncio.sleep(_CRD_SETTLE_SECONDS)
            try:
                if await self._served() != served:
                    return
            except (ApiError, ReconcileError):
                self._crd_changed.set()


class Dispatcher:
    """The informers and the workers, for one set of served CRDs."""

    def __init__(
        self, options: HubOptions, runtime: ControllerContext, served: list[Kind], signer: Signer
    ) -> None:
        api, fleet = runtime.api, Fleet(runtime.api, served)
        works = OwnedInformer(api, ocm.WORK, WorkReader(signer), WORK_SELECTORS)
        reports, grants = Reports(api) if ocm.REPORT in served else None, Grants(options, runtime)
        turns = asyncio.Semaphore(CONCURRENT_WRITES)
        self._context = HubContext(
            options, runtime, fleet, works, signer, turns, grants, reports, StatusSchema(api)
        )
        self._owned: list[OwnedInformer[Any]] = [
            *([works] if ocm.WORK in served else []),
            *([reports.informer] if reports else []),
            *grants.informers,
        ]
        self._informers: list[Informer] = [*fleet.informers.values(), *self._owned]
        self._argocd = argocd.controllers(options, runtime, fleet)
        self._workers: dict[Key, tuple[Worker, asyncio.Task[None]]] = {}
        self._orphans: asyncio.Queue[str] = asyncio.Queue()
        for informer in fleet.informers.values():
            informer.on_change = self._on_fleet_change

    async def load(self) -> None:
        for informer in self._informers:
            await informer.load()

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks, context = tasks, self._context
        for informer in self._informers:
            tasks.create_task(informer.run())
        for owned in self._owned:
            owned.on_news = self._on_news
        if rules := context.fleet.rules:
            rules.on_decided = lambda key: self._wake(key[0])
            tasks.create_task(rules.run())
        for key in context.runtime.subscriptions.objects:
            self._sync_worker(key)
        for granted in context.grants.informers:
            for name in granted.owners():
                self._on_news(name)
        tasks.create_task(self._revoke_orphans())
        for controller in self._argocd:
            tasks.create_task(controller.run())
        log.info("placing", works=len(context.works.objects))

    def on_change(self, kind: Kind, key: Key, version: str) -> None:
        if kind is SUBSCRIPTION:
            self._sync_worker(key)
        elif kind is CRD:
            if key[1] == SUBSCRIPTION.resource:
                self._context.status_schema.invalidate()
                self._wake(None)
        else:
            for controller in self._argocd:
                controller.note_change(kind, key)
            for worker, _ in self._workers.values():
                worker.note_change((kind, key), version)
            if kind is CHANNEL:
                # A cluster on an earlier version may name this Channel, and need its new Secret.
                self._wake(None)

    def _sync_worker(self, key: Key) -> None:
        """Start, update or cancel a Subscription's worker. A recreated one gets a new worker."""
        manifest = self._context.runtime.subscriptions.objects.get(key)
        subscription = SubscriptionObject(manifest) if manifest else None
        if key in self._workers:
            worker, task = self._workers[key]
            if subscription and subscription.uid == worker.subscription.uid:
                worker.update(subscription)
                return
            task.cancel()
            del self._workers[key]
            self._context.runtime.metrics.subscriptions.pop(key, None)
            self._orphans.put_nowait("/".join(key))
        if subscription:
            worker = Worker(self._context, subscription)
            self._workers[key] = worker, self._tasks.create_task(worker.run())

    def _on_fleet_change(self, kind: Kind, key: Key, version: str) -> None:
        fleet = self._context.fleet
        if fleet.rules and kind in (ocm.MANAGED_CLUSTER, ocm.PLACEMENT_RULE, ocm.DECISION):
            fleet.rules.note_change(kind, key)
        for controller in self._argocd:
            controller.note_change(kind, key)
        if kind is not ocm.MANAGED_CLUSTER or fleet.note_cluster(key[1]):
            self._wake(key[0] or None)

    def _on_news(self, subscription: str) -> None:
        if found := self._workers.get(parse_key(subscription)):
            found[0].wake()
        elif subscription:
            self._orphans.put_nowait(subscription)

    def _wake(self, namespace: str | None) -> None:
        for key, (worker, _) in self._workers.items():
            if namespace in (None, key[0]):
                worker.wake()

    async def _revoke_orphans(self) -> None:
        """Revoke the grants of a Subscription that went without its finalizer.

        Its works stay, as they would if the Subscriptions were being restored from a backup.
        """
        while True:
            if parse_key(name := await self._orphans.get()) not in self._workers:
                try:
                    await self._context.grants.update(name)
                except (ApiError, ReconcileError) as error:
                    log.warning("grants not revoked", subscription=name, cause=str(error))
                    await asyncio.sleep(_RETRY_SECONDS)
                    self._orphans.put_nowait(name)
