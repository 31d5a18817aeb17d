"""The declarative form of `argocd cluster add`: an account, and the Secret that uses it."""

import base64
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from controller.hub.names import dns_label, object_name
from fetcher.errors import InvalidRequest
from fetcher.formats.urls import origin_of
from fetcher.models import Manifest

_RBAC = "rbac.authorization.k8s.io"
SECRET_TYPE = "argocd.argoproj.io/secret-type"
_CLUSTER_ARN = r"arn:aws[-a-z]*:eks:[-a-z0-9]+:[0-9]{12}:cluster/[0-9A-Za-z][-\w]*"
_ROLE_ARN = r"arn:aws[-a-z]*:iam::[0-9]{12}:role/[!-~]+"
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----"
_LABEL_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL = rf"(?P<key>([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_LABEL_WORD})=(?P<value>({_LABEL_WORD})?)"


class Origins(NamedTuple):
    """What an error calls the parts of a ClusterAccess. By default they are the command's flags."""

    server: str = "--server"
    token: str = "--token-file"
    ca: str = "--ca-file"
    aws_cluster_name: str = "--aws-cluster-name"
    aws_role_arn: str = "--aws-role-arn"


@dataclass(frozen=True)
class ClusterAccess:
    """How Argo CD reaches the cluster. `token` and `ca` are the text of their files."""

    server: str
    token: str | None = field(default=None, repr=False)
    ca: str | None = None
    aws_cluster_name: str | None = None
    aws_role_arn: str | None = None
    origins: Origins = field(default_factory=Origins, compare=False)


@dataclass(frozen=True)
class Scope:
    """What Argo CD may manage in the cluster. If `namespaces` is empty, it may manage all."""

    project: str | None = None
    namespaces: Sequence[str] = ()
    cluster_resources: bool = False


def account(name: str, home: str, namespaces: Sequence[str] = ()) -> list[Manifest]:
    """Build the objects for the new cluster: a ServiceAccount in `home`, its RBAC and its token.

    The account gets full rights in `namespaces`, or in the whole cluster if there are none.
    """
    metadata = {
        "name": dns_label(name, "--service-account"),
        "namespace": dns_label(home, "--system-namespace"),
    }
    token = {
        "name": f"{name}-long-lived-token",
        "namespace": home,
        "annotations": {"kubernetes.io/service-account.name": name},
    }
    places: Sequence[str | None] = _valid_namespaces(namespaces) or [None]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        *(grant for place in places for grant in _role_and_binding(name, home, place)),
        _secret(token, "kubernetes.io/service-account-token"),
    ]


def cluster_secret(
    name: str, access: ClusterAccess, scope: Scope, namespace: str, labels: Sequence[str] = ()
) -> Manifest:
    """Build the Secret that registers the cluster with Argo CD. Each label is `key=value`."""
    if not name.strip() or not name.isprintable():
        raise InvalidRequest("the cluster's name must be printable text, and not empty")
    if scope.cluster_resources and not scope.namespaces:
        raise InvalidRequest("--cluster-resources has a meaning only with --namespace")
    metadata = {
        "name": object_name("cluster", name),
        "namespace": dns_label(namespace, "--argocd-namespace"),
        "labels": dict(map(_label, labels)) | {SECRET_TYPE: "cluster"},
    }
    # Unused keys are written too: `kubectl apply` never removes one that came from stringData.
    data = {
        "name": name,
        "project": scope.project or "",
        "namespaces": ",".join(_valid_namespaces(scope.namespaces)),
        "clusterResources": str(scope.cluster_resources).lower(),
    }
    data |= connection(access) | ({"project": scope.project} if scope.project else {})
    return _secret(metadata, "Opaque") | {"stringData": data}


def connection(access: ClusterAccess) -> dict[str, str]:
    """The keys of the Secret that say how to reach the cluster."""
    if access.server.startswith("arn:"):
        return {"server": _cluster_arn(access), "project": "default"}
    return {"server": _url(access), "config": orjson.dumps(_config(access)).decode()}


def _secret(metadata: Manifest, kind: str) -> Manifest:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind}


def _valid_namespaces(namespaces: Sequence[str]) -> list[str]:
    return [dns_label(namespace, "--namespace") for namespace in dict.fromkeys(namespaces)]


def _role_and_binding(name: str, home: str, namespace: str | None) -> list[Manifest]:
    kind, where = ("Role", {"namespace": namespace}) if namespace else ("ClusterRole", {})
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    if not namespace:
        rules.append({"nonResourceURLs": ["*"], "verbs": ["*"]})
    role = {"kind": kind, "metadata": {"name": f"{name}-role", **where}, "rules": rules}
    binding = {
        "kind": f"{kind}Binding",
        "metadata": {"name": f"{name}-role-binding", **where},
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": f"{name}-role"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": home}],
    }
    return [{"apiVersion": f"{_RBAC}/v1", **fields} for fields in (role, binding)]


def _label(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(_LABEL, text, re.ASCII)):
        raise InvalidRequest(f"--label {text!r} is not a Kubernetes label as key=value")
    return found["key"], found["value"]


def _cluster_arn(access: ClusterAccess) -> str:
    if not re.fullmatch(_CLUSTER_ARN, access.server, re.ASCII):
        raise InvalidRequest(
            f"{access.origins.server} must look like arn:aws:eks:REGION:ACCOUNT:cluster/NAME"
        )
    if access != ClusterAccess(access.server):
        raise InvalidRequest(
            "a cluster ARN takes no token, CA or --aws-* option: Argo CD as an EKS capability "
            "logs in with the capability's own role"
        )
    return access.server


def _url(access: ClusterAccess) -> str:
    server = access.server
    if (
        not re.fullmatch(r"https://[^\s@?#]+", server)
        or not server.isascii()
        or not origin_of(server)
    ):
        raise InvalidRequest(
            f"{access.origins.server} must be an https:// URL with no login or query, or an EKS "
            "cluster's ARN"
        )
    return server.rstrip("/")


def _config(access: ClusterAccess) -> Manifest:
    if (access.token is None) == (not access.aws_cluster_name):
        raise InvalidRequest("a server URL needs either --token-file or --aws-cluster-name")
    trust = {} if access.ca is None else {"caData": _ca_data(access.ca, access.origins.ca)}
    tls = {"tlsClientConfig": {"insecure": False, **trust}}
    if access.token is None:
        return {"awsAuthConfig": _aws_auth(access), **tls}
    if access.aws_role_arn:
        raise InvalidRequest("--aws-role-arn goes with --aws-cluster-name, not with a token")
    return {"bearerToken": _token(access.token, access.origins.token), **tls}


def _aws_auth(access: ClusterAccess) -> Manifest:
    if access.aws_role_arn and not re.fullmatch(_ROLE_ARN, access.aws_role_arn):
        raise InvalidRequest(
            f"{access.origins.aws_role_arn} must look like arn:aws:iam::ACCOUNT:role/NAME"
        )
    if not re.fullmatch("[!-~]+", access.aws_cluster_name or ""):
        raise InvalidRequest(f"{access.origins.aws_cluster_name} must be the cluster's name in EKS")
    role = {"roleARN": access.aws_role_arn} if access.aws_role_arn else {}
    return {"clusterName": access.aws_cluster_name, **role}


def _token(text: str, origin: str) -> str:
    token = text.strip()
    if not re.fullmatch("[!-~]+", token):
        raise InvalidRequest(f"{origin} must hold one token and nothing else")
    # Every JWT begins with `eyJ`, whose base64 is `ZXlK`.
    if token.startswith("ZXlK"):
        raise InvalidRequest("the token is still base64-encoded; decode it with `base64 -d`")
    return token


def _ca_data(text: str, origin: str) -> str:
    """Encode only the file's certificates, so that a private key in it is never copied."""
    bundle = "".join(f"{block}\n" for block in re.findall(_CERTIFICATE, text, re.ASCII))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=bundle)
    except (ssl.SSLError, ValueError) as error:
        raise InvalidRequest(
            f"{origin} must hold PEM certificates; if it is base64, decode it with `base64 -d`"
        ) from error
    return base64.b64encode(bundle.encode()).decode()
