"""`channel-fetcher reconcile`: runs the agent, which keeps a cluster's Subscriptions applied."""

from functools import partial
from typing import Annotated

from typer import Option

from api.cli import controllers
from api.cli.controllers import kubernetes_name
from api.cli.options import Kubeconfig, KubeContext

_LEASE_NAME = "channel-fetcher-reconciler"


def reconcile(
    server: controllers.ServiceUrl,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    cluster_name: Annotated[str, Option(help="Selects an entry of spec.overrides.")] = "",
    admin_namespace: controllers.AdminNamespaces = None,
    service_account: Annotated[
        str,
        Option(callback=kubernetes_name, help="The account that applies a tenant's Subscriptions."),
    ] = "default",
    cross_namespace_channels: controllers.CrossNamespaceChannels = True,
    state_namespace: Annotated[
        str,
        Option(
            callback=kubernetes_name, help="The namespace that holds the inventories and the Lease."
        ),
    ] = "channel-fetcher",
    poll_seconds: Annotated[
        int | None,
        Option(min=1, help="Poll and undo drift this often, not at the Channels' rates."),
    ] = None,
    timeout_seconds: Annotated[
        int, Option(min=1, help="How long a hook, or a deletion, is waited for.")
    ] = 600,
    grace_seconds: Annotated[
        int, Option(min=0, help="How long the service may be down before a status says so.")
    ] = 60,
    leader_elect: controllers.LeaderElect = True,
    status_port: controllers.StatusPort = None,
    status_host: controllers.StatusHost = None,
) -> None:
    """Apply the cluster's Subscriptions through the service, and keep them applied."""
    runtime = controllers.prepare(
        server=server,
        kubeconfig=kubeconfig,
        context=context,
        cluster_name=cluster_name,
        lease=(state_namespace, _LEASE_NAME) if leader_elect else None,
        status_host=status_host,
        status_port=status_port,
    )
    import uvloop

    from controller.agent.dispatcher import Dispatcher
    from controller.agent.options import AgentOptions
    from controller.runtime import manager

    agent = AgentOptions(
        admin_namespaces=frozenset(admin_namespace or ()),
        service_account=service_account,
        cross_namespace_channels=cross_namespace_channels,
        state_namespace=state_namespace,
        poll_seconds=poll_seconds,
        timeout_seconds=timeout_seconds,
        grace_seconds=grace_seconds,
    )
    uvloop.run(manager.run(runtime, partial(Dispatcher, agent)))
