"""Decides when a cluster that is no longer chosen loses its work, and with it the application."""

from typing import NamedTuple

from controller.hub.absences import Absences
from controller.hub.cluster_states import ClusterState, Health, progressing
from controller.hub.context import HubContext
from controller.hub.placement import Choice
from controller.hub.work import Work
from controller.objects import DELETE_RESOURCES, SubscriptionObject, keeps_resources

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
        self._absences = Absences(context.fleet, context.options.grace_seconds)

    def sort(
        self, subscription: SubscriptionObject, works: dict[str, Work], choice: Choice | None
    ) -> Leavers:
        """Sort the works of the clusters that are not in `choice`. With None, no cluster is."""
        selected = {*choice.clusters, *choice.unbound} if choice else set()
        absent = [name for name, w in works.items() if name not in selected and not w.is_deleted]
        leavers = Leavers([], {}, [], set())
        self._absences.note(absent)
        is_moving = choice and choice.clusters and works.keys().isdisjoint(choice.clusters)
        for name in absent:
            if choice and choice.is_by_decision and (wait := self._absences.wait_for(name)):
                leavers.awaited.add(name)
                leavers.kept.update({name: _OFFLINE} if wait.was_offline else {})
                leavers.recheck_seconds.extend([wait.seconds] if wait.seconds else [])
            elif is_moving:
                leavers.kept[name] = _MOVING
            elif subscription.keeps_resources and not _knows_to_keep(works[name]):
                leavers.kept[name] = _UNAWARE
            else:
                leavers.withdrawn.append(name)
        return leavers


def _knows_to_keep(work: Work) -> bool:
    """Whether the cluster has got the label, which may have been set just before a deletion."""
    has_label = keeps_resources(work.content.copy.labels)
    return has_label and (work.is_applied or work.is_as_created)
