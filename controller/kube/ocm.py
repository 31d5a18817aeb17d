"""The kinds and names of Open Cluster Management that the hub and the agent both use."""

import re

from controller.kube.kinds import Kind
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Manifest

CLUSTER_GROUP = "cluster.open-cluster-management.io"
ADD_ON = "application-manager"
"""The name of Open Cluster Management's own add-on. Its hub grants rights by this name."""

MANAGED_CLUSTER = Kind(f"{CLUSTER_GROUP}/v1", "ManagedCluster", "managedclusters", False)
CLUSTER_SET = Kind(f"{CLUSTER_GROUP}/v1beta2", "ManagedClusterSet", "managedclustersets", False)
CLUSTER_SET_BINDING = Kind(
    f"{CLUSTER_GROUP}/v1beta2", "ManagedClusterSetBinding", "managedclustersetbindings"
)
PLACEMENT = Kind(f"{CLUSTER_GROUP}/v1beta1", "Placement", "placements")
DECISION = Kind(f"{CLUSTER_GROUP}/v1beta1", "PlacementDecision", "placementdecisions")
PLACEMENT_RULE = Kind(f"{OCM_GROUP}/v1", "PlacementRule", "placementrules")
REPORT = Kind(f"{OCM_GROUP}/v1alpha1", "SubscriptionReport", "subscriptionreports")
WORK = Kind("work.open-cluster-management.io/v1", "ManifestWork", "manifestworks")
GITOPS_CLUSTER = Kind(f"{OCM_GROUP}/v1beta1", "GitOpsCluster", "gitopsclusters")
MANAGED_ACCOUNT = Kind(
    "authentication.open-cluster-management.io/v1beta1",
    "ManagedServiceAccount",
    "managedserviceaccounts",
)


def agent_group(cluster: str) -> str:
    """The group in which a cluster's agent is when it logs in to the hub."""
    return f"system:open-cluster-management:cluster:{cluster}:addon:{ADD_ON}"


def blank_cluster_report(cluster: str) -> Manifest:
    """A cluster's SubscriptionReport with no results. Only an application's has counts."""
    counts = "clusters", "deployed", "failed", "inProgress", "propagationFailed"
    return {
        "apiVersion": REPORT.api_version,
        "kind": REPORT.name,
        "metadata": {"name": cluster, "labels": {f"{OCM_GROUP}/cluster": "true"}},
        "reportType": "Cluster",
        "summary": dict.fromkeys(counts, "n/a"),
    }


def label_value(text: str) -> str:
    """Make text fit a label, as OCM does: at most 63 characters, ending in a letter or a digit."""
    return re.sub(r"[^A-Za-z0-9_.-]", "-", text)[:63].strip("-_.")
