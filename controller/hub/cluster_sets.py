"""Says which clusters a namespace may reach: those in the ManagedClusterSets bound to it.

OCM's placement controller keeps a Placement within these sets. But a tenant can name clusters
directly, or write a PlacementDecision by hand, so the hub checks every way of choosing.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

from controller.errors import InvalidPlacement
from controller.hub.selection import label_selector
from controller.kube.health.model import Fields
from controller.kube.ocm import CLUSTER_GROUP
from controller.objects import key_of, labels_of
from fetcher.formats.objects import LabelSelector, Requirement
from fetcher.models import Manifest


def reach_of(
    namespace: str, bindings: Iterable[Manifest], sets: Iterable[Manifest]
) -> Callable[[Manifest], bool]:
    """A function that tells whether a ManagedCluster is in a set that is bound to the namespace."""
    bound = {
        Fields(binding).at("spec").text("clusterSet")
        for binding in bindings
        if key_of(binding)[0] == namespace
    }
    selectors = [_members(found) for found in sets if key_of(found)[1] in bound]
    return lambda cluster: any(s and s.matches(labels_of(cluster)) for s in selectors)


def _members(cluster_set: Manifest) -> LabelSelector | None:
    """The selector of a set's clusters, or None if it has none."""
    given = (cluster_set.get("spec") or {}).get("clusterSelector") or {}
    if given.get("selectorType") != "LabelSelector":
        name = key_of(cluster_set)[1]
        return LabelSelector((Requirement(f"{CLUSTER_GROUP}/clusterset", "In", (name,)),))
    # To Kubernetes an empty selector matches everything, and a missing one nothing.
    if given.get("labelSelector") is not None:
        with suppress(InvalidPlacement):
            return label_selector(given["labelSelector"], "labelSelector")
    return None
