"""`channel-fetcher status`: shows the state of a cluster's Subscriptions. It only reads."""

import re
from enum import StrEnum
from importlib.util import find_spec
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from api.cli.options import Kubeconfig, KubeContext
from fetcher.errors import InvalidRequest

_NAME = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"


class StatusFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _namespace(text: str | None) -> str | None:
    if text and not re.fullmatch(_NAME, text):
        raise BadParameter(f"{text!r} is not the name of a namespace")
    return text


def _subscription(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(f"({_NAME}/)?{_NAME}", text):
        raise BadParameter(f"{text!r} is neither a name nor namespace/name")
    return text


def status(
    name: Annotated[
        str | None,
        Argument(
            callback=_subscription,
            metavar="NAME",
            help="A Subscription, as name or namespace/name.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            callback=_namespace,
            help="Default: all for the table, and the context's for a NAME.",
        ),
    ] = None,
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="Look in all namespaces, also for a NAME.")
    ] = False,
    format: Annotated[
        StatusFormat, Option("--output", "-o", help="What to print.")
    ] = StatusFormat.TEXT,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on, and print each change.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    state_namespace: Annotated[
        str, Option(callback=_namespace, help="Where the reconciler keeps its inventories.")
    ] = "channel-fetcher",
) -> None:
    """Show whether Subscriptions are ready, or one's objects, clusters, warnings and revisions."""
    given, _, name = (name or "").rpartition("/")
    if given and namespace and given != namespace:
        raise BadParameter(f"{given}/{name} is not in the namespace {namespace}", param_hint="-n")
    if not find_spec("lightkube"):
        raise InvalidRequest("`status` needs lightkube: install the extra `controller`")
    from api.cli.status.run import run
    from controller.kube.config import connection_for
    from controller.report.query import Query

    query = Query(
        name=name,
        namespace=given or namespace or "",
        all_namespaces=all_namespaces and not given,
        state_namespace=state_namespace,
        watch=watch,
    )
    raise Exit(run(connection_for(kubeconfig, context), query, format is StatusFormat.JSON))
