"""`channel-fetcher reconcile`: runs the agent, which keeps a cluster's Subscriptions applied."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from api.cli import controllers
from api.cli.controllers import kubernetes_name
from api.cli.options import Kubeconfig, KubeContext

_LEASE_NAME = "channel-fetcher-reconciler"


def _optional_name(text: str | None) -> str | None:
    return None if text is None else kubernetes_name(text)


def _role(text: str) -> str:
    if text in ("", ".", "..") or "/" in text or "%" in text:
        raise BadParameter(f"{text!r} is not the name of a ClusterRole")
    return text


def _secret(text: str | None) -> str | None:
    if text is not None and len([kubernetes_name(part) for part in text.split("/")]) != 2:
        raise BadParameter("give the Secret as NAMESPACE/NAME")
    return text


def reconcile(
    server: controllers.ServiceUrl,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    cluster_name: Annotated[
        str, Option(help="The cluster's name on its hub. Selects an entry of spec.overrides.")
    ] = "",
    hub_kubeconfig: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also apply the Subscriptions that this hub sends."),
    ] = None,
    trust_hub_cluster_admin: Annotated[
        bool,
        Option(
            "--trust-hub-cluster-admin",
            help="Believe the annotation cluster-admin from Open Cluster Management's own hub.",
        ),
    ] = False,
    tenant_role: Annotated[
        str,
        Option(callback=_role, help="The ClusterRole of a hub's tenant in its own namespace."),
    ] = "admin",
    add_on_namespace: Annotated[
        str | None,
        Option(callback=_optional_name, help="Renew the Lease application-manager there."),
    ] = None,
    token_secret: Annotated[
        str | None,
        Option(
            callback=_secret,
            metavar="NAMESPACE/NAME",
            help="Read the service's token from this Secret, which is created if it is missing.",
        ),
    ] = None,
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
    if hub_kubeconfig and not cluster_name:
        raise BadParameter("--hub-kubeconfig needs --cluster-name, the cluster's name on the hub")
    if hub_kubeconfig:
        kubernetes_name(cluster_name)
    elif trust_hub_cluster_admin or add_on_namespace:
        raise BadParameter("--trust-hub-cluster-admin and --add-on-namespace need --hub-kubeconfig")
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
    from controller.objects import parse_key
    from controller.runtime import manager

    secret = parse_key(token_secret) if token_secret else None
    runtime = replace(runtime, hub_kubeconfig=hub_kubeconfig, token_secret=secret)
    agent = AgentOptions(
        admin_namespaces=frozenset(admin_namespace or ()),
        service_account=service_account,
        cross_namespace_channels=cross_namespace_channels,
        state_namespace=state_namespace,
        poll_seconds=poll_seconds,
        timeout_seconds=timeout_seconds,
        grace_seconds=grace_seconds,
        trust_hub_cluster_admin=trust_hub_cluster_admin,
        tenant_role=tenant_role,
        add_on_namespace=add_on_namespace,
    )
    uvloop.run(manager.run(runtime, partial(Dispatcher, agent)))
