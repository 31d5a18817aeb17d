"""The agent's entry point: keeps one worker for each Subscription, and routes changes to it."""

import asyncio
from dataclasses import replace
from functools import partial

from controller.agent.context import AgentContext
from controller.agent.managed.link import HubLink
from controller.agent.options import AgentOptions
from controller.agent.roster import Roster
from controller.agent.survey import Surveyor
from controller.agent.worker import Worker
from controller.apply.applier import ApplyContext
from controller.errors import HubUnreachable
from controller.inventory.index import Inventories
from controller.kube.kinds import CHANNEL, CONFIG_MAP, CRD, SECRET, SUBSCRIPTION, Kind, ObjectId
from controller.kube.watches import Watches
from controller.objects import Key, parse_key
from controller.runtime.context import ControllerContext
from controller.runtime.request import Reference
from controller.runtime.status_schema import StatusSchema


class Dispatcher:
    """The `Controller` that `channel-fetcher reconcile` gives to the manager."""

    def __init__(
        self, options: AgentOptions, context: ControllerContext, tasks: asyncio.TaskGroup
    ) -> None:
        self._link = link = HubLink(options, context, context.hub) if context.hub else None
        if link:
            context = replace(context, interpret=link.copies.interpret)
        self._context, self._tasks = context, tasks
        self._inventories = Inventories(context.api, options.state_namespace)
        self._inventories.on_conflicts = self._notify
        watches = Watches(context.api, context.discovery, tasks)
        watches.on_change, watches.on_listed = self._on_object, self._on_listed
        watches.on_noted = self._on_noted
        apply = ApplyContext(
            context.api,
            context.discovery,
            self._inventories,
            watches,
            options.service_account,
            options.timeout_seconds,
        )
        self._roster = Roster(options, context, apply, link)
        self._roster.on_news = self._notify
        surveyor, schema = Surveyor(context, self._roster), StatusSchema(context.api)
        self._shared = AgentContext(
            options, context, apply, self._roster, surveyor, schema, tasks, link
        )
        self._workers: dict[Key, tuple[Worker, asyncio.Task[None]]] = {}
        self._readers: dict[Reference, set[Worker]] = {}
        """The workers that have read each Channel, Secret or ConfigMap."""
        tasks.create_task(self._inventories.run())
        self._has_started = link is None
        if link:
            tasks.create_task(self._start(link))

    def on_change(self, kind: Kind, key: Key, version: str) -> None:
        if kind is SUBSCRIPTION:
            self._sync_worker(key)
            return
        if kind is CRD and key[1] == SUBSCRIPTION.resource:
            self._shared.status_schema.invalidate()
            for worker, _ in self._workers.values():
                worker.status.review()
        for worker in self._readers.get((kind, key), ()):
            if worker.desired.requests.note_change((kind, key), version):
                worker.take_new_inputs()

    async def _start(self, link: HubLink) -> None:
        """Start the workers of a managed cluster, once it is known which have a hub's copy."""
        await link.start(self._tasks)
        link.copies.on_change, link.copies.on_listed = self._sync_worker, self._on_hub_answering
        link.mirror.on_change = self._on_hub_object
        self._has_started = True
        for key in list(self._context.subscriptions.objects):
            self._sync_worker(key)

    def _on_hub_answering(self) -> None:
        for worker, _ in self._workers.values():
            if worker.status.reason == HubUnreachable.reason:
                worker.wake(affects_answer=False)

    def _on_hub_object(self, reader: str) -> None:
        if found := self._workers.get(parse_key(reader)):
            found[0].take_new_inputs()

    def _sync_worker(self, key: Key) -> None:
        """Start, update or cancel a Subscription's worker. A recreated one gets a new worker."""
        if not self._has_started:
            return
        if self._link:
            self._link.review(key)
        manifest, name = self._context.subscriptions.objects.get(key), "/".join(key)
        subscription = self._context.interpret(manifest) if manifest else None
        self._roster.announce(name)
        if key in self._workers:
            worker, task = self._workers[key]
            if subscription and subscription.uid == worker.subscription.uid:
                worker.update(subscription)
                return
            task.cancel()
            self._roster.note_change()
            for reference, readers in list(self._readers.items()):
                readers.discard(worker)
                if not readers:
                    del self._readers[reference]
            del self._workers[key], self._roster.desired[name], self._roster.reporters[name]
            self._context.metrics.subscriptions.pop(key, None)
        if subscription:
            worker = Worker(self._shared, subscription)
            worker.desired.requests.on_read = partial(self._add_reader, worker)
            worker.status.on_readiness = partial(self._roster.announce, name)
            worker.status.lags = partial(self._roster.lags, name)
            self._roster.desired[name], self._roster.reporters[name] = worker.desired, worker.status
            self._roster.note_change()
            self._workers[key] = worker, self._tasks.create_task(worker.run())

    def _add_reader(self, worker: Worker, reference: Reference) -> None:
        self._readers.setdefault(reference, set()).add(worker)

    def _on_object(self, target: ObjectId) -> None:
        for name in self._inventories.mentioning(target.id):
            self._notify(name, target.id)

    def _on_noted(self, target: ObjectId, version: str) -> None:
        """Tell of a delivery before an informer does, or its deliverer is ready too early."""
        if target.is_a(SUBSCRIPTION) and (found := self._workers.get(target[2:])):
            found[0].status.delivered_version = version
        for kind in filter(target.is_a, (CHANNEL, CONFIG_MAP, SECRET)):
            self.on_change(kind, target[2:], version)

    def _on_listed(self, kind: Kind) -> None:
        for name, entry in self._inventories.all_entries():
            if entry.applied and entry.target.is_a(kind):
                self._notify(name, entry.id)

    def _notify(self, subscription: str, subject: str) -> None:
        if found := self._workers.get(parse_key(subscription)):
            found[0].notice(subject)
