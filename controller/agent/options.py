"""The flags of `channel-fetcher reconcile` that say how Subscriptions are applied."""

from dataclasses import dataclass

from controller.runtime.references import ChannelRules


@dataclass(frozen=True, kw_only=True)
class AgentOptions(ChannelRules):
    service_account: str
    state_namespace: str
    poll_seconds: float | None
    timeout_seconds: float
    grace_seconds: float
    trust_hub_cluster_admin: bool = False
    """Believe `cluster-admin` on a copy from OCM's own hub, as OCM's agent does."""
    tenant_role: str = "admin"
    """The ClusterRole that a tenant of the hub has in its own namespace."""
    add_on_namespace: str | None = None
    """Where to keep the add-on's Lease, if anywhere."""
