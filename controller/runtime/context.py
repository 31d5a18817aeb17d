"""The options that every controller takes, and the context that the manager gives it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from controller.kube.api import Api
from controller.kube.discovery import Discovery
from controller.kube.informer import Informer
from controller.kube.pool import ConnectionPool
from controller.objects import Key, SubscriptionObject, parse_key
from controller.runtime.metrics import Metrics
from fetcher.models import Manifest


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    """How to reach the service and the cluster."""

    server: str
    token: str | None = field(repr=False)
    token_file: Path | None
    server_ca: Path | None
    kubeconfig: Path | None
    kube_context: str | None
    cluster_name: str
    lease: Key | None = None
    """The namespace and name of the Lease that replicas compete for, or None for no election."""
    status_address: tuple[str, int] | None = None
    """The host and port on which probes and metrics are served, or None to serve none."""
    hub_kubeconfig: Path | None = None
    """With it the cluster is a managed one, which needs no Channel CRD."""
    token_secret: Key | None = None
    """The Secret that has the service's token, in place of `token` and `token_file`."""


@dataclass(frozen=True, kw_only=True)
class ControllerContext:
    """The connections and caches that all of a controller's tasks share, for one term as leader."""

    options: RuntimeOptions
    api: Api
    """Calls the API server with the controller's own rights. Its writes end with the term."""
    service_pool: ConnectionPool
    discovery: Discovery
    subscriptions: Informer
    channels: Informer
    metrics: Metrics
    """The same one in every term."""
    hub: Api | None = None
    """Calls the hub, if this is a managed cluster. Its writes end with the term too."""
    interpret: Callable[[Manifest], SubscriptionObject] = SubscriptionObject
    """Shows a stored Subscription as the controller is to see it."""

    def local_subscription(self, name: str) -> SubscriptionObject | None:
        """The Subscription called `namespace/name`, if it exists and its placement is local."""
        manifest = self.subscriptions.objects.get(parse_key(name))
        return found if manifest and (found := self.interpret(manifest)).is_local else None
