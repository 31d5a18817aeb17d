"""Connects to the API server as kubectl would with the same kubeconfig and environment."""

import ipaddress
import ssl
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx2
import msgspec
import yaml
from lightkube import ConfigError
from lightkube.config.client_adapter import user_auth, verify_cluster

from controller.kube.exec_plugin import PluginAuth
from controller.kube.kubeconfig import Cluster, User, select
from controller.kube.pool import ConnectionPool
from fetcher.errors import InvalidRequest


class Connection(NamedTuple):
    pool: ConnectionPool
    address: str
    """The API server's host and port, for messages. A whole URL may hold a password."""
    namespace: str
    """The namespace that kubectl would use without `-n`."""
    files: tuple[Path, ...] = ()
    """The certificates and the key that were read from files of their own."""


def connect(kubeconfig: Path | None, context: str | None) -> ConnectionPool:
    """Build the connection pool for the cluster that the kubeconfig or the pod's account names."""
    return connection_for(kubeconfig, context).pool


def connection_for(
    kubeconfig: Path | None, context: str | None, flag: str = "--kubeconfig"
) -> Connection:
    """Build the pool, along with what a command tells its user about the context."""
    try:
        cluster, user, namespace = select(kubeconfig, context)
        trust = verify_like_go(verify_cluster(cluster, user, lambda path: path))
        url = _server_url(cluster)
        pool = ConnectionPool(
            base_url=url,
            verify=trust,
            auth=_auth(cluster, user, trust),
            proxy=_proxy(cluster, trust),
            # This lets httpx follow HTTPS_PROXY and NO_PROXY, which Go ignores for loopback.
            trust_env=not _is_loopback(url.host),
            event_hooks={"request": [partial(_prepare, cluster, _impersonation(user))]},
        )
        files = cluster.certificate_auth, user.client_cert, user.client_key
        return Connection(pool, url.netloc.decode(), namespace, tuple(Path(f) for f in files if f))
    except (ConfigError, OSError) as error:
        raise InvalidRequest(f"cannot use the kubeconfig: {error}; see {flag}") from error
    except (
        yaml.YAMLError,
        msgspec.MsgspecError,
        httpx2.InvalidURL,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
    ):
        # The parser's message is left out: it quotes the file, which holds credentials.
        which = flag.removeprefix("--").replace("-", " ")
        raise InvalidRequest(f"the {which} is malformed; try `kubectl config view`") from None


def verify_like_go(trust: ssl.SSLContext) -> ssl.SSLContext:
    """Accept the certificates that kubectl accepts, on every version of Python.

    Python 3.13 turns on strict checks, which the CAs of older clusters fail for lack of a key
    identifier. Before 3.13, Python refuses an intermediate CA that is trusted without its root.
    """
    flags = trust.verify_flags & ~ssl.VERIFY_X509_STRICT
    trust.verify_flags = flags | ssl.VERIFY_X509_PARTIAL_CHAIN
    return trust


def _server_url(cluster: Cluster) -> httpx2.URL:
    url = httpx2.URL(cluster.server)
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("the cluster's server is not an http(s):// URL")
    return url


def _auth(cluster: Cluster, user: User, trust: ssl.SSLContext) -> httpx2.Auth | None:
    if user.exec and not (user.token or user.token_file):
        return PluginAuth(user.exec, cluster, trust)
    if user.token and user.token_file and not Path(user.token_file).exists():
        user.token_file = None
    if user.token_file:
        Path(user.token_file).read_bytes()  # Fail now, with advice, if it cannot be read.
    return user_auth(user)


def _proxy(cluster: Cluster, trust: ssl.SSLContext) -> httpx2.Proxy | None:
    if not cluster.proxy_url:
        return None
    scheme = httpx2.URL(cluster.proxy_url).scheme
    if scheme not in ("http", "https", "socks5", "socks5h"):
        raise ConfigError("proxy-url must begin with http://, https:// or socks5://")
    # kubectl checks a proxy's certificate against the cluster's CA too.
    return httpx2.Proxy(cluster.proxy_url, ssl_context=trust if scheme == "https" else None)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _impersonation(user: User) -> list[tuple[str, str]]:
    """The headers for the kubeconfig's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    given = [("User", user.as_user), ("Uid", user.as_uid), *(("Group", g) for g in user.as_groups)]
    for key, values in user.as_user_extra.items():
        given += ((f"Extra-{quote(key, safe='')}", value) for value in values)
    headers = [(f"Impersonate-{name}", value) for name, value in given if value]
    if headers and not user.as_user:
        raise ConfigError("as-uid, as-groups and as-user-extra need `as`")
    return headers


async def _prepare(
    cluster: Cluster, impersonation: list[tuple[str, str]], request: httpx2.Request
) -> None:
    if cluster.tls_server_name:
        request.extensions["sni_hostname"] = cluster.tls_server_name
    # A request on behalf of a tenant must not gain the groups that the kubeconfig names.
    if impersonation and "Impersonate-User" not in request.headers:
        request.headers = httpx2.Headers([*request.headers.multi_items(), *impersonation])
