"""The agent's entry point: keeps one worker for each Subscription, and routes changes to it."""

import asyncio

from controller.agent.options import AgentOptions
from controller.agent.worker import Worker
from controller.apply.applier import ApplyContext
from controller.kube.kinds import SUBSCRIPTION, Kind
from controller.objects import Key, SubscriptionObject
from controller.runtime.context import ControllerContext


class Dispatcher:
    """The `Controller` that `channel-fetcher reconcile` gives to the manager."""

    def __init__(
        self, options: AgentOptions, context: ControllerContext, tasks: asyncio.TaskGroup
    ) -> None:
        self._options, self._context, self._tasks = options, context, tasks
        self._apply_context = ApplyContext(
            context.api, context.discovery, options.service_account, options.timeout_seconds
        )
        self._workers: dict[Key, tuple[Worker, asyncio.Task[None]]] = {}

    def on_change(self, kind: Kind, key: Key, version: str) -> None:
        if kind is SUBSCRIPTION:
            self._sync_worker(key)
            return
        for worker, _ in self._workers.values():
            if worker.request_builder.is_outdated_by((kind, key), version):
                worker.wake()

    def _sync_worker(self, key: Key) -> None:
        """Start, update or cancel a Subscription's worker. A recreated one gets a new worker."""
        manifest = self._context.subscriptions.objects.get(key)
        subscription = SubscriptionObject(manifest) if manifest else None
        if key in self._workers:
            worker, task = self._workers[key]
            if subscription and subscription.uid == worker.subscription.uid:
                worker.update(subscription)
                return
            task.cancel()
            del self._workers[key]
        if subscription:
            worker = Worker(self._options, self._context, self._apply_context, subscription)
            self._workers[key] = worker, self._tasks.create_task(worker.run())
