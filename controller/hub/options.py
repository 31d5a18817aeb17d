"""The flags of `channel-fetcher hub` that say what is placed, and how."""

from dataclasses import dataclass

from controller.runtime.references import ChannelRules


@dataclass(frozen=True, kw_only=True)
class HubOptions(ChannelRules):
    guards_config_maps: bool = True
    cluster_sets: bool
    """Whether a tenant reaches only the cluster sets that are bound to its namespace."""
    state_namespace: str
    poll_seconds: float | None
    grace_seconds: float
    argocd_namespaces: frozenset[str] = frozenset()
    """Where Applications are taken from and clusters registered. Without one, neither happens."""
