"""Works out how Argo CD reaches one cluster of a GitOpsCluster, and what its Secret is called.

A managed cluster can edit its own ManagedCluster, and writes its own token. So nothing that it
supplies may make Argo CD hand out, or use, a login that belongs to another cluster.
"""

import base64
import re
from dataclasses import replace
from typing import NamedTuple

from controller.errors import CrdMissing, NotRegistered
from controller.hub.argocd_register import ClusterAccess, Origins, connection
from controller.hub.names import object_name
from controller.kube import ocm
from controller.kube.api import Api
from controller.kube.health.model import Fields
from controller.kube.informer import Informer
from controller.kube.kinds import SECRET
from controller.objects import Key, annotations_of, key_of
from fetcher.formats.objects import OCM_GROUP
from fetcher.formats.urls import origin_of
from fetcher.models import Manifest

_CLUSTER_ARN = f"{OCM_GROUP}/aws-cluster-arn"
_CLUSTER_NAME = f"{OCM_GROUP}/aws-cluster-name"
_ROLE_ARN = f"{OCM_GROUP}/aws-role-arn"
_URL = "the URL in its managedClusterClientConfigs"
_BUNDLE = "the caBundle in its managedClusterClientConfigs"
_EKS_HOST = r".+\.(eks\.amazonaws\.com(\.cn)?|api\.aws)"


class Login(NamedTuple):
    secret_name: str
    """As in OCM."""
    data: dict[str, str]
    """The keys of the Secret that say how to reach the cluster."""


class Logins:
    """`accounts` watches the ManagedServiceAccounts, and is None on a hub without that CRD."""

    def __init__(self, api: Api, accounts: Informer | None) -> None:
        self._api, self._accounts = api, accounts
        self._token_secrets: dict[Key, dict[str, str]] = {}
        """The data of each Secret that has been asked for. It is empty until that is read."""

    def note_secret_change(self, key: Key) -> bool:
        """Returns whether a login has needed this Secret."""
        return self._token_secrets.pop(key, None) is not None

    async def of(self, cluster: Manifest, spec: Fields, known_servers: set[str]) -> Login:
        """`spec` is the GitOpsCluster's. `known_servers` are those that Argo CD has for it."""
        name, annotations = key_of(cluster)[1], annotations_of(cluster)
        plain_name = object_name(f"{name}-cluster-secret")
        if spec.text("createBlankClusterSecrets") == "True":
            return Login(plain_name, {"server": blank_server(name)})
        if _CLUSTER_ARN in annotations:
            return Login(plain_name, connection(_by_arn(annotations)))
        address = _address(cluster, known_servers)
        if annotations.keys() & {_CLUSTER_NAME, _ROLE_ARN}:
            return Login(plain_name, connection(_by_iam(name, annotations, address)))
        account = spec.text("managedServiceAccountRef") or ocm.ADD_ON
        access = await self._by_token((name, account), address)
        return Login(object_name(f"{name}-{account}-cluster-secret"), connection(access))

    async def _by_token(self, account: Key, address: ClusterAccess) -> ClusterAccess:
        if not self._accounts:
            raise CrdMissing(f"the hub does not serve {ocm.MANAGED_ACCOUNT.resource}")
        self._accounts.require_current()
        what = f"ManagedServiceAccount {'/'.join(account)}"
        if not (found := self._accounts.objects.get(account)):
            raise NotRegistered(f"{what} does not exist")
        if not (name := Fields(found).at("status").at("tokenSecretRef").text("name")):
            raise NotRegistered(f"{what} has no token yet")
        data, what = await self._read((account[0], name)), f"Secret {account[0]}/{name}"
        if not data.get("token"):
            raise NotRegistered(f"{what} does not exist, or has no token")
        # The account's CA is for the address inside the cluster, which may not be the URL's.
        bundles = dict.fromkeys(filter(None, [_text(data.get("ca.crt", "")), address.ca]))
        origins = Origins(_URL, f"the token of {what}", f"ca.crt of {what}, or {_BUNDLE},")
        token, ca = _text(data["token"]), "\n".join(bundles) or None
        return ClusterAccess(address.server, token, ca, origins=origins)

    async def _read(self, key: Key) -> dict[str, str]:
        # If the Secret changes during the request, this entry is dropped with the old data.
        if not (data := self._token_secrets.setdefault(key, {})):
            data |= (await self._api.find(SECRET.path(*key)) or {}).get("data") or {}
        return data


def _address(cluster: Manifest, known_servers: set[str]) -> ClusterAccess:
    """The first of the cluster's URLs, unless Argo CD knows it by another of them."""
    if not (configs := Fields(cluster).at("spec").each("managedClusterClientConfigs")):
        raise NotRegistered("its ManagedCluster has no URL in managedClusterClientConfigs")
    config = min(configs, key=lambda found: found.text("url").rstrip("/") not in known_servers)
    if host_of(config.text("url")) == "kubernetes.default.svc":
        raise NotRegistered(f"{_URL} is the one by which Argo CD means its own cluster")
    origins = Origins(_URL, ca=_BUNDLE, aws_cluster_name=_CLUSTER_NAME, aws_role_arn=_ROLE_ARN)
    if not config.text("url").startswith("https://"):
        raise NotRegistered(f"{_URL} must begin with https://")
    return ClusterAccess(
        config.text("url"), ca=_text(config.text("caBundle")) or None, origins=origins
    )


def _by_arn(annotations: dict[str, str]) -> ClusterAccess:
    if others := annotations.keys() & {_CLUSTER_NAME, _ROLE_ARN}:
        raise NotRegistered(f"it has both {_CLUSTER_ARN} and {min(others)}; keep one")
    if not (arn := annotations[_CLUSTER_ARN].strip()).startswith("arn:"):
        raise NotRegistered(f"{_CLUSTER_ARN} must begin with arn:")
    return ClusterAccess(arn, origins=Origins(_CLUSTER_ARN))


def _by_iam(name: str, annotations: dict[str, str], address: ClusterAccess) -> ClusterAccess:
    eks_name = annotations.get(_CLUSTER_NAME, "").strip() or name
    # Argo CD sends the server a token that is good for the EKS cluster of that name.
    if eks_name != name and not re.fullmatch(_EKS_HOST, host_of(address.server)):
        raise NotRegistered(
            f"{_CLUSTER_NAME} may differ from the cluster's name only if {_URL} is an "
            "endpoint of EKS"
        )
    role = annotations.get(_ROLE_ARN, "").strip() or None
    return replace(address, aws_cluster_name=eks_name, aws_role_arn=role)


def blank_server(cluster: str) -> str:
    """The made-up server of a cluster that has no login, as in OCM."""
    return f"https://{cluster}-control-plane"


def host_of(server: str) -> str:
    """The host of a URL, or the empty string for an ARN."""
    return origin[1] if (origin := origin_of(server)) else ""


def _text(encoded: str) -> str:
    return base64.b64decode(encoded).decode(errors="replace")
