"""`channel-fetcher hub`: runs the controller that places a hub's Subscriptions on its clusters."""

from functools import partial
from typing import Annotated

from typer import Option

from api.cli import controllers
from api.cli.options import Kubeconfig, KubeContext

_LEASE_NAME = "channel-fetcher-hub"


def hub(
    server: controllers.ServiceUrl,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    admin_namespace: controllers.AdminNamespaces = None,
    cross_namespace_channels: controllers.CrossNamespaceChannels = True,
    argocd_namespace: controllers.ArgoCdNamespaces = None,
    cluster_sets: Annotated[
        bool, Option(help="Keep a tenant to the cluster sets that are bound to its namespace.")
    ] = True,
    state_namespace: Annotated[
        str,
        Option(
            callback=controllers.kubernetes_name,
            help="The namespace of the Lease and the signing key.",
        ),
    ] = "channel-fetcher",
    poll_seconds: Annotated[
        int | None, Option(min=1, help="Poll the sources this often, not at the Channels' rates.")
    ] = None,
    grace_seconds: Annotated[
        int,
        Option(
            min=0,
            help="How long the service may be down before a status says so, and a Placement may "
            "take to choose a cluster that is back online.",
        ),
    ] = 60,
    leader_elect: controllers.LeaderElect = True,
    status_port: controllers.StatusPort = None,
    status_host: controllers.StatusHost = None,
) -> None:
    """Place the Subscriptions of an Open Cluster Management hub on its managed clusters."""
    runtime = controllers.prepare(
        server=server,
        kubeconfig=kubeconfig,
        context=context,
        cluster_name="",
        lease=(state_namespace, _LEASE_NAME) if leader_elect else None,
        status_host=status_host,
        status_port=status_port,
    )
    import uvloop

    from controller.hub.dispatcher import Hub
    from controller.hub.options import HubOptions
    from controller.runtime import manager

    options = HubOptions(
        admin_namespaces=frozenset(admin_namespace or ()),
        cross_namespace_channels=cross_namespace_channels,
        cluster_sets=cluster_sets,
        state_namespace=state_namespace,
        poll_seconds=poll_seconds,
        grace_seconds=grace_seconds,
        argocd_namespaces=frozenset(argocd_namespace or ()),
    )
    uvloop.run(manager.run(runtime, partial(Hub, options)))
