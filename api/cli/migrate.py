"""`channel-fetcher migrate check`."""

import asyncio
import json
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import BadParameter, Exit, Option

from api.cli import controllers, options, output
from api.cli.controllers import kubernetes_name
from api.cli.status import StatusFormat
from fetcher.errors import InvalidRequest
from fetcher.models import ResolveRequest, ResolveResponse
from fetcher.settings import Settings

if TYPE_CHECKING:
    from controller.kube.config import Connection
    from controller.migrate.model import CheckOptions, Findings, Report

app = typer.Typer(no_args_is_help=True, help="Move from Open Cluster Management's operator.")


class Role(StrEnum):
    HUB = "hub"
    CLUSTER = "cluster"


def _optional_name(text: str) -> str:
    return text and kubernetes_name(text)


@app.command()
def check(
    namespace: Annotated[
        str, Option("--namespace", "-n", callback=_optional_name, help="Default: all.")
    ] = "",
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="Check all namespaces, despite -n.")
    ] = False,
    format: Annotated[
        StatusFormat, Option("--output", "-o", help="What to print.")
    ] = StatusFormat.TEXT,
    removal: Annotated[
        bool, Option("--removal", help="Fail unless OCM's add-on is also safe to remove.")
    ] = False,
    only: Annotated[
        Role | None, Option(help="On a hub, check only what it places, or only what it applies.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    server: options.Server = None,
    cluster_name: Annotated[
        str, Option(callback=_optional_name, help="The cluster's name on its hub.")
    ] = "",
    hub_kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="The hub that sends this cluster Subscriptions.")
    ] = None,
    admin_namespace: controllers.AdminNamespaces = None,
    cross_namespace_channels: controllers.CrossNamespaceChannels = True,
    cluster_sets: Annotated[bool, Option(help="As for `hub`.")] = True,
    trust_hub_cluster_admin: Annotated[
        bool, Option("--trust-hub-cluster-admin", help="As for `reconcile`.")
    ] = False,
    tenant_role: Annotated[str, Option(help="As for `reconcile`.")] = "admin",
    service_account: Annotated[
        str, Option(callback=kubernetes_name, help="As for `reconcile`.")
    ] = "default",
    state_namespace: Annotated[
        str, Option(callback=kubernetes_name, help="As for `reconcile`.")
    ] = "channel-fetcher",
) -> None:
    """List what would differ for each Subscription, and what to do first. It changes nothing.

    Give it the flags that `hub` or `reconcile` will get on this cluster.

    The exit status is 1 if something must be done first, and 2 if the check itself failed.
    """
    if hub_kubeconfig and not cluster_name:
        raise BadParameter("--hub-kubeconfig needs --cluster-name, the cluster's name on the hub")
    if not find_spec("lightkube"):
        raise InvalidRequest("`migrate` needs lightkube: install the extra `controller`")
    from controller.agent.options import AgentOptions
    from controller.hub.options import HubOptions
    from controller.kube.config import connection_for
    from controller.migrate.model import CheckOptions

    admins = frozenset(admin_namespace or ())
    wanted = CheckOptions(
        namespace="" if all_namespaces else namespace,
        roles=frozenset([only] if only else Role),
        cluster_name=cluster_name,
        agent=AgentOptions(
            admin_namespaces=admins,
            cross_namespace_channels=cross_namespace_channels,
            service_account=service_account,
            state_namespace=state_namespace,
            trust_hub_cluster_admin=trust_hub_cluster_admin,
            tenant_role=tenant_role,
            poll_seconds=None,
            timeout_seconds=0,
            grace_seconds=0,
        ),
        hub=HubOptions(
            admin_namespaces=admins,
            cross_namespace_channels=cross_namespace_channels,
            cluster_sets=cluster_sets,
            state_namespace=state_namespace,
            poll_seconds=None,
            grace_seconds=0,
        ),
    )
    cluster = connection_for(kubeconfig, context)
    hub = connection_for(hub_kubeconfig, None, "--hub-kubeconfig") if hub_kubeconfig else None
    report = asyncio.run(_check(wanted, cluster, hub, server))
    if format is StatusFormat.JSON:
        output.write(json.dumps(report.model_dump(mode="json"), indent=2) + "\n")
    else:
        output.write(_text(report))
    raise Exit(0 if (report.can_remove_add_on if removal else report.can_start) else 1)


async def _check(
    wanted: "CheckOptions", cluster: "Connection", hub: "Connection | None", server: str | None
) -> "Report":
    from api.cli.runner import CommandRunner
    from controller.errors import ReconcileError
    from controller.kube.api import Api, ApiError
    from controller.migrate.check import check

    # The check sees every push that came before it, and its requests share their look-ups.
    freshness = {"not_before": datetime.now(UTC), "max_age_seconds": 60}
    async with AsyncExitStack() as stack:
        ask = await stack.enter_async_context(CommandRunner(Settings(), server).resolving())
        for connection in filter(None, (cluster, hub)):
            stack.push_async_callback(connection.pool.aclose)

        async def resolve(request: ResolveRequest) -> ResolveResponse:
            return await ask(request.model_copy(update=freshness).model_dump(mode="json"))

        where = " or ".join(connection.address for connection in filter(None, (cluster, hub)))
        try:
            return await check(wanted, Api(cluster.pool), hub and Api(hub.pool), resolve)
        except ReconcileError as error:
            raise InvalidRequest(f"cannot read {where}: {error.message}") from None
        except ApiError as error:
            raise InvalidRequest(f"cannot read {cluster.address}: {error.text}") from None


def _text(report: "Report") -> str:
    from api.cli.status.layout import one_line

    def section(title: str, part: "Findings") -> list[str]:
        found = (f"  {f.level:<7}  {f.code}: {one_line(f.message)}" for f in part.findings)
        return [title, *found]

    lines = []
    for checked in report.subscriptions:
        state = "taken over" if checked.is_taken_over else "" if checked.findings else "no change"
        where = " (on the hub)" if checked.role == "hub" else ""
        title = f"{checked.namespace}/{checked.name}{where}{': ' if state else ''}{state}"
        lines += section(title, checked)
    lines += section("The cluster", report) if report.findings else []
    lines += [""] if lines else []
    if not report.can_start:
        lines.append("Deal with each blocker before you start channel-fetcher.")
    else:
        lines.append("Nothing stands in the way of channel-fetcher.")
    verdict = "is safe" if report.can_remove_add_on else "is not yet safe"
    return "\n".join([*lines, f"OCM's add-on {verdict} to remove."]) + "\n"
