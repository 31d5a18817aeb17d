"""The finalizer, and the cleaning up that it waits for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from controller.agent.status import Reporter
from controller.apply.applier import Applier
from controller.apply.hooks import HookRunner
from controller.apply.prune import Pruner, goes_last
from controller.errors import Failure
from controller.inventory.model import release_of
from controller.inventory.store import Ledger
from controller.kube.api import Api, ignoring
from controller.kube.kinds import NAMESPACE
from controller.objects import FINALIZER, Subscription
from controller.runtime.waiting import Interrupted, despite_conflicts


async def set_finalizer(api: Api, subscription: Subscription, present: bool) -> None:
    """Raises Interrupted if the Subscription is gone, or is going before it has the finalizer."""
    unspent = [subscription]

    async def attempt() -> None:
        current = unspent.pop() if unspent else Subscription(await api.get(subscription.path))
        if current.uid != subscription.uid or (present and current.is_deleted):
            raise Interrupted
        if (FINALIZER in current.finalizers) != present:
            others = [name for name in current.finalizers if name != FINALIZER]
            metadata = {
                "finalizers": [*others, FINALIZER] if present else others,
                "resourceVersion": current.manifest["metadata"]["resourceVersion"],
            }
            await api.merge(subscription.path, {"metadata": metadata})

    with ignoring(404):
        return await despite_conflicts(attempt)
    raise Interrupted


async def uninstall(applier: Applier, ledger: Ledger, reporter: Reporter) -> None:
    """Works from the cluster's records alone, so the service may be down."""
    inventory, pruner = ledger.inventory, Pruner(applier, ledger, reporter)
    runner = HookRunner(applier, ledger, reporter, "deletion")
    hooks = await ledger.delete_hooks(applier.owner.cluster_admin)
    releases = {release_of(hook) for hook in hooks}
    async with _yielding_to_namespace(applier, reporter):
        await runner.run("pre-delete", hooks, releases)
    async with _yielding_to_namespace(applier, reporter):
        await pruner.prune([entry for entry in inventory.entries if not goes_last(entry)])
    async with _yielding_to_namespace(applier, reporter):
        await runner.run("post-delete", hooks, releases)
    async with _yielding_to_namespace(applier, reporter):
        await pruner.prune([entry for entry in inventory.entries if goes_last(entry)])


@asynccontextmanager
async def _yielding_to_namespace(applier: Applier, reporter: Reporter) -> AsyncIterator[None]:
    """A namespace that is being deleted takes no new Job, and loses its RoleBindings.

    Waiting for either would keep the namespace for good.
    """
    try:
        yield
    except Failure as failure:
        if failure.reason not in ("Forbidden", "Refused"):
            raise
        owner = applier.owner
        namespace = await owner.shared.api.get(NAMESPACE.path("", owner.subscription.namespace))
        if "deletionTimestamp" not in namespace["metadata"]:
            raise
        await reporter.event("CleanupSkipped", failure.message, warning=True)
