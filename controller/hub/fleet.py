"""The hub's view of Open Cluster Management: its clusters, cluster sets and placements.

A hub may lack any of their CRDs. What needs a missing one is off, and a Subscription that asks for
it fails by name.
"""

import time
from collections.abc import Collection, Iterable

from controller.errors import CrdMissing
from controller.hub.rules import Rules
from controller.kube import ocm
from controller.kube.api import Api
from controller.kube.health.model import Fields
from controller.kube.informer import Informer
from controller.kube.kinds import Kind
from controller.objects import key_of, labels_of
from fetcher.models import Manifest

FEATURES = {
    ocm.MANAGED_CLUSTER: "placing Subscriptions",
    ocm.WORK: "placing Subscriptions",
    ocm.PLACEMENT: "choosing clusters by Placement",
    ocm.DECISION: "choosing clusters by Placement",
    ocm.PLACEMENT_RULE: "choosing clusters by PlacementRule",
    ocm.CLUSTER_SET: "placing tenants' Subscriptions, unless --no-cluster-sets is given",
    ocm.CLUSTER_SET_BINDING: "placing tenants' Subscriptions, unless --no-cluster-sets is given",
    ocm.REPORT: "writing SubscriptionReports",
}
"""What is off without each CRD."""

_OFFLINE_TAINTS = f"{ocm.CLUSTER_GROUP}/unreachable", f"{ocm.CLUSTER_GROUP}/unavailable"


class Fleet:
    """The caller loads and runs `informers`."""

    def __init__(self, api: Api, served: Collection[Kind]) -> None:
        self._served = served
        self.informers = {
            kind: Informer(api, kind)
            for kind in served
            if kind in FEATURES and kind not in (ocm.WORK, ocm.REPORT)
        }
        self.rules: Rules | None = None
        if ocm.MANAGED_CLUSTER in served and ocm.PLACEMENT_RULE in served:
            clusters, rules = (self.informers[k] for k in (ocm.MANAGED_CLUSTER, ocm.PLACEMENT_RULE))
            self.rules = Rules(api, clusters, rules, self.informers.get(ocm.DECISION))
        self._traits: dict[str, tuple[object, ...]] = {}
        self._returned_at: dict[str, float] = {}

    def serves(self, kind: Kind) -> bool:
        return kind in self._served

    def require(self, *kinds: Kind) -> None:
        for kind in kinds:
            if kind not in self._served:
                raise CrdMissing(
                    f"the hub does not serve {kind.resource} in {kind.api_version}, which is "
                    f"needed for {FEATURES[kind]}"
                )
            if kind in self.informers:
                self.informers[kind].require_current()

    def all(self, kind: Kind) -> Iterable[Manifest]:
        self.require(kind)
        return self.informers[kind].objects.values()

    def find(self, kind: Kind, namespace: str, name: str) -> Manifest | None:
        self.require(kind)
        return self.informers[kind].objects.get((namespace, name))

    def cluster(self, name: str) -> Manifest | None:
        """The ManagedCluster of this name, unless it is being deleted."""
        found = self.find(ocm.MANAGED_CLUSTER, "", name)
        return found if found and "deletionTimestamp" not in found["metadata"] else None

    def note_cluster(self, name: str) -> bool:
        """Take note of a ManagedCluster's change, and return whether it can matter to a pass."""
        cluster = self.informers[ocm.MANAGED_CLUSTER].objects.get(("", name))
        earlier = self._traits.pop(name, None)
        if cluster is None:
            self._returned_at.pop(name, None)
            return True
        is_leaving = "deletionTimestamp" in cluster["metadata"]
        self._traits[name] = is_offline(cluster), is_leaving, labels_of(cluster)
        if earlier and earlier[0] and not is_offline(cluster):
            self._returned_at[name] = time.monotonic()
        return self._traits[name] != earlier

    def seconds_since_return(self, cluster: Manifest) -> float | None:
        """How long ago the cluster came back from being offline, if this term has seen that."""
        moment = self._returned_at.get(key_of(cluster)[1])
        return None if moment is None else time.monotonic() - moment


def is_offline(cluster: Manifest) -> bool:
    """The condition counts too: a PlacementRule goes by it, and the taint only follows it."""
    fields = Fields(cluster)
    available = fields.condition("ManagedClusterConditionAvailable")
    is_tainted = any(t.text("key") in _OFFLINE_TAINTS for t in fields.at("spec").each("taints"))
    return is_tainted or (bool(available) and not available.is_true)


def is_the_hub(cluster: Manifest) -> bool:
    return labels_of(cluster).get("local-cluster", "").lower() == "true"
