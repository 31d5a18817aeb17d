"""Checks one cluster, which may be a hub, a managed cluster, both, or neither."""

import asyncio
from dataclasses import replace
from functools import partial

from controller.agent.managed.copy import claims_hub, join
from controller.hub.fleet import is_the_hub
from controller.kube import ocm
from controller.kube.api import Api, ignoring
from controller.kube.kinds import SUBSCRIPTION
from controller.migrate import old_operator
from controller.migrate.cluster import ClusterReader
from controller.migrate.model import Checked, CheckOptions, Level, Report
from controller.migrate.on_cluster import ClusterCheck
from controller.migrate.on_hub import HubCheck
from controller.migrate.origins import Origins
from controller.migrate.source import Resolve
from controller.objects import SubscriptionObject, key_of
from fetcher.models import Manifest

_AT_ONCE = 8


async def check(options: CheckOptions, api: Api, hub_api: Api | None, resolve: Resolve) -> Report:
    """Raises ApiError or ReconcileError if the Subscriptions or the fleet cannot be read."""
    report, cluster = Report(), ClusterReader(api, options.cluster_name)
    await cluster.discovery.refresh()
    hub = ClusterReader(hub_api, "") if hub_api else None
    is_hub = cluster.serves(ocm.MANAGED_CLUSTER) and cluster.serves(ocm.WORK)
    if is_hub and not hub and (name := options.cluster_name or await _own_name(cluster)):
        options, cluster = replace(options, cluster_name=name), ClusterReader(api, name)
        await cluster.discovery.refresh()
        hub = cluster
    # A Subscription's rights may come from one in another namespace.
    listed = await cluster.listed(SUBSCRIPTION, options.namespace)
    # Without a hub, the reconciler applies whatever is local, even if it also names clusters.
    view = partial(join, record=None) if is_hub or hub else SubscriptionObject
    everyone: list[SubscriptionObject] = list(map(view, await _all_or(cluster, listed)))
    chosen = [found for found in everyone if options.namespace in ("", found.namespace)]
    on_cluster = ClusterCheck(options, cluster, Origins(options, cluster, everyone, hub), resolve)
    on_hub, limit = HubCheck(options, cluster, resolve), asyncio.Semaphore(_AT_ONCE)
    roles = options.roles if is_hub else frozenset({"cluster"})
    if "hub" in roles:
        await on_hub.load()
        on_hub.check_orphans(report, set(map(str, chosen)))

    async def check_one(subscription: SubscriptionObject) -> Checked | None:
        async with limit:
            if is_hub and (not subscription.is_local or on_hub.has_works(subscription)):
                return await on_hub.check(subscription) if "hub" in roles else None
            if subscription.is_local:
                return await on_cluster.check(subscription) if "cluster" in roles else None
            found = Checked(namespace=subscription.namespace, name=subscription.name, role="hub")
            found.note("NotLocal", "it is not local, and this is no hub, so it is left alone")
            return found

    report.subscriptions = list(filter(None, await asyncio.gather(*map(check_one, chosen))))
    # OCM's stand-alone controller runs on every hub, and is in the way only if it has work.
    is_idle = is_hub and all(checked.role == "hub" for checked in report.subscriptions)
    with report.catching():
        await old_operator.check_processes(
            report, cluster, roles - {"cluster"} if is_idle else roles
        )
    await _check_removal(report, options, cluster, hub, is_hub)
    if not hub and any(map(claims_hub, chosen)):
        report.add(Level.REMOVAL, "NotChecked", "give --hub-kubeconfig to check the add-on too")
    report.conclude()
    return report


async def _check_removal(
    report: Report,
    options: CheckOptions,
    cluster: ClusterReader,
    hub: ClusterReader | None,
    is_hub: bool,
) -> None:
    with report.catching(Level.REMOVAL):
        await old_operator.check_helm_releases(report, cluster, options.namespace)
    with report.catching(Level.REMOVAL):
        await old_operator.check_crds(report, cluster)
    with report.catching(Level.REMOVAL):
        if is_hub:
            await old_operator.check_add_ons(report, cluster, "")
            await old_operator.check_add_on_works(report, cluster)
        elif hub:
            await old_operator.check_add_ons(report, hub, options.cluster_name)
    if waiting := [c for c in report.subscriptions if c.role == "cluster" and not c.is_taken_over]:
        message = (
            f"{len(waiting)} of the Subscriptions have yet to be rolled out by channel-fetcher"
        )
        report.note("NotTakenOver", message)
    if options.namespace:
        report.add(Level.REMOVAL, "NotChecked", "only one namespace was checked; leave out -n")


async def _own_name(hub: ClusterReader) -> str:
    """The name under which a hub manages itself, if it does."""
    clusters = await hub.listed(ocm.MANAGED_CLUSTER)
    return next((key_of(found)[1] for found in clusters if is_the_hub(found)), "")


async def _all_or(cluster: ClusterReader, readable: list[Manifest]) -> list[Manifest]:
    with ignoring(403):
        return await cluster.listed(SUBSCRIPTION)
    return readable
