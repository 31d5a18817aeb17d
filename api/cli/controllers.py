"""The flags and the start-up that the commands `reconcile` and `hub` share."""

import ipaddress
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from fetcher.errors import InvalidRequest

if TYPE_CHECKING:
    from controller.runtime.context import RuntimeOptions

_LOOPBACK = "127.0.0.1"


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", text):
        raise BadParameter("give the service's http(s):// URL, with no login or query")
    return text


def kubernetes_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text):
        raise BadParameter(f"{text!r} is not a Kubernetes name")
    return text


def _names(texts: list[str] | None) -> list[str]:
    return [kubernetes_name(name.strip()) for text in texts or [] for name in text.split(",")]


def _address(text: str | None) -> str | None:
    if text not in (None, "localhost"):
        try:
            ipaddress.ip_address(str(text))
        except ValueError:
            raise BadParameter("give an IP address, such as 127.0.0.1, or :: for all") from None
    return text


ServiceUrl = Annotated[str, Option(callback=_url, metavar="URL", help="The service's URL.")]
AdminNamespaces = Annotated[
    list[str] | None,
    Option(callback=_names, help="A namespace whose Subscriptions get clusterAdmin. Repeatable."),
]
ArgoCdNamespaces = Annotated[
    list[str] | None,
    Option(
        callback=_names,
        help="A namespace of Argo CD: send its Applications to their clusters, and register "
        "clusters in it. Repeatable.",
    ),
]
CrossNamespaceChannels = Annotated[
    bool, Option(help="Let a Subscription name a Channel in another namespace.")
]
LeaderElect = Annotated[
    bool, Option(help="Work only while holding a Lease, so that several replicas are safe.")
]
StatusPort = Annotated[
    int | None,
    Option(min=0, max=65535, help="Serve /healthz, /readyz and /metrics. 0 takes a free port."),
]
StatusHost = Annotated[
    str | None,
    Option(
        callback=_address,
        help="The address for --status-port. :: is all of them, in IPv4 and IPv6.",
        show_default=_LOOPBACK,
    ),
]


def prepare(
    *,
    server: str,
    kubeconfig: Path | None,
    context: str | None,
    cluster_name: str,
    lease: tuple[str, str] | None,
    status_host: str | None,
    status_port: int | None,
) -> "RuntimeOptions":
    """Ready this process to run a controller. Call it before importing one."""
    if status_host and status_port is None:
        raise BadParameter("--status-host needs --status-port")
    if not find_spec("lightkube"):
        raise InvalidRequest("the reconciler needs lightkube: install the extra `controller`")
    from api import logs
    from api.open_files import raise_open_file_limit
    from controller.runtime.context import RuntimeOptions
    from fetcher.settings import Settings

    settings = Settings()
    logs.configure(settings.log_level)
    raise_open_file_limit()
    return RuntimeOptions(
        server=server,
        token=settings.token.get_secret_value() if settings.token else None,
        token_file=settings.token_file,
        server_ca=settings.server_ca,
        kubeconfig=kubeconfig,
        kube_context=context,
        cluster_name=cluster_name,
        lease=lease,
        status_address=None if status_port is None else (status_host or _LOOPBACK, status_port),
    )
