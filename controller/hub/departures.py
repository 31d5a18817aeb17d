"""Decides when a cluster that is no longer chosen loses its work, and with it the application.

A Placement drops a cluster that goes offline. Withdrawing then would uninstall the application as
soon as the cluster is back, only to install it again. So such a cluster keeps its work while it is
offline, and for a while after, in which the Placement can choose it again.

A Placement's decisions are also written one by one. A cluster that moves between two is in neither
for a moment, even while their sum is right. So its absence must last before it counts.
"""

import time
from typing import NamedTuple

from controller.hub.cluster_states import ClusterState, Health, progressing
from controller.hub.context import HubContext
from controller.hub.fleet import is_offline
from controller.hub.placement import Choice
from controller.hub.work import Work
from controller.kube.ocm import MANAGED_CLUSTER
from controller.objects import DELETE_RESOURCES, SubscriptionObject

_SETTLE_SECONDS = 2
_OFFLINE = ClusterState(
    Health.OFFLINE, "Offline", "it left the placement while offline, and keeps its work for now"
)
_MOVING = progressing("it keeps its work until one of the chosen clusters has one")
_UNAWARE = progressing(f"it has yet to get the label {DELETE_RESOURCES}, which keeps its objects")


class Leavers(NamedTuple):
    withdrawn: list[str]
    kept: dict[str, ClusterState]
    recheck_seconds: list[float]
    awaited: set[str]
    """The clusters that may yet be chosen again."""


class Departures:
    """One Subscription's."""

    def __init__(self, context: HubContext) -> None:
        self._context = context
        self._absent_since: dict[str, float] = {}

    def sort(
        self, subscription: SubscriptionObject, works: dict[str, Work], choice: Choice | None
    ) -> Leavers:
        """Sort the works of the clusters that are not in `choice`. With None, no cluster is."""
        selected = {*choice.clusters, *choice.unbound} if choice else set()
        absent = [name for name, w in works.items() if name not in selected and not w.is_deleted]
        now, leavers = time.monotonic(), Leavers([], {}, [], set())
        self._absent_since = {name: self._absent_since.get(name, now) for name in absent}
        is_moving = choice and choice.clusters and works.keys().isdisjoint(choice.clusters)
        for name in absent:
            if choice and choice.is_by_decision and self._may_return(name, now, leavers):
                leavers.awaited.add(name)
            elif is_moving:
                leavers.kept[name] = _MOVING
            elif subscription.keeps_resources and not _knows_to_keep(works[name]):
                leavers.kept[name] = _UNAWARE
            else:
                leavers.withdrawn.append(name)
        return leavers

    def _may_return(self, name: str, now: float, leavers: Leavers) -> bool:
        fleet, wait = self._context.fleet, self._absent_since[name] + _SETTLE_SECONDS - now
        cluster = fleet.find(MANAGED_CLUSTER, "", name)
        if cluster and "deletionTimestamp" not in cluster["metadata"]:
            since = fleet.seconds_since_return(cluster)
            left = 0 if since is None else self._context.options.grace_seconds - since
            if is_offline(cluster) or left > 0:
                leavers.kept[name] = _OFFLINE
                leavers.recheck_seconds.extend([] if is_offline(cluster) else [left])
                return True
        if wait > 0:
            leavers.recheck_seconds.append(wait)
        return wait > 0


def _knows_to_keep(work: Work) -> bool:
    """Whether the cluster has got the label, which may have been set just before a deletion."""
    has_label = work.content.copy.labels.get(DELETE_RESOURCES, "").lower() == "false"
    return has_label and (work.is_applied or work.is_as_created)
