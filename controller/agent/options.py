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
