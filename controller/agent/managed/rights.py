"""Decides the rights of a copy. It does no I/O.

Only the work counts. In particular the agent's own admin namespaces give a copy nothing, since a
tenant on the hub can choose any namespace that the hub does not guard.
"""

from controller.agent.managed.copy import HubCopy
from controller.agent.options import AgentOptions
from controller.errors import NamespaceNotAllowed, NotFromHub, WouldLoseClusterAdmin
from fetcher.formats.objects import CLUSTER_ADMIN, HOSTING_SUBSCRIPTION, is_true

_SYSTEM_PREFIXES = "kube-", "openshift", "open-cluster-management"


def copy_has_cluster_admin(options: AgentOptions, copy: HubCopy) -> bool:
    """Whether the copy is to be applied with clusterAdmin. Raises if it is not to be applied."""
    record, says = copy.record, copy.record.sent.cluster_admin
    if record.is_withdrawn:
        raise NotFromHub(
            "no work on the hub carries this Subscription any longer, so its objects are left as "
            "they are. Delete it to uninstall them, or remove its annotation "
            f"{HOSTING_SUBSCRIPTION} to make it this cluster's own. That needs its Channel "
            "here, and an --admin-namespace if it had clusterAdmin"
        )
    if says == "true":
        if record.sent.terms or options.trust_hub_cluster_admin:
            return True
        raise WouldLoseClusterAdmin(
            "Open Cluster Management's hub gives this Subscription cluster-admin, which this agent "
            "does not believe, so nothing was touched. Start it with --trust-hub-cluster-admin, or "
            "run channel-fetcher's hub with the Subscription's namespace as an --admin-namespace"
        )
    # OCM's agent believed the live annotation, which stays after the hub has dropped it.
    is_marked = is_true(copy.live.annotation(CLUSTER_ADMIN))
    had_it = is_marked if record.cluster_admin is None else record.cluster_admin
    if had_it and says != "false":
        raise WouldLoseClusterAdmin(
            "this Subscription has had clusterAdmin, which the hub no longer gives it, so nothing "
            "was touched. Restore that on the hub, or accept a tenant's rights there with the "
            f'annotation {CLUSTER_ADMIN}: "false"'
        )
    guarded = {*options.admin_namespaces, options.state_namespace, options.add_on_namespace}
    if copy.namespace.startswith(_SYSTEM_PREFIXES) or copy.namespace in guarded:
        raise NamespaceNotAllowed(
            f"a tenant of the hub may not deploy to {copy.namespace}, since rights in that "
            "namespace would reach beyond it. Move the Subscription to another namespace, or make "
            "this one an --admin-namespace of the hub"
        )
    return False
