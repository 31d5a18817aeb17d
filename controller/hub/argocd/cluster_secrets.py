"""Writes Argo CD's cluster Secrets in one namespace, for one pass of the registrar.

A Secret is ours if it names its GitOpsClusters in an annotation. One that OCM's controller made
becomes ours when its cluster is registered, and is never deleted before. Any other is only read.

Only the keys and labels that we set are changed. So a project, a list of namespaces or a label
that somebody has added to a Secret stays.
"""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import structlog

from controller.errors import NameTaken, ObjectRefused
from controller.hub.argocd.logins import Login, blank_server, host_of
from controller.hub.argocd_register import SECRET_TYPE
from controller.kube.api import Api, ApiError
from controller.kube.kinds import SECRET
from controller.kube.ocm import label_value
from controller.objects import annotations_of, key_of, labels_of, merge_patch
from fetcher.formats.objects import OCM_GROUP
from fetcher.formats.urls import origin_of
from fetcher.models import Manifest

log = structlog.get_logger()

_OWNERS = f"{OCM_GROUP}/gitops-clusters"
_COPIED_LABELS = f"{OCM_GROUP}/cluster-labels"
_OCM_LABEL = f"{OCM_GROUP}/acm-cluster"
# With it, Argo CD would take the Secret for a part of an Application, and prune it.
_TRACKING_LABEL = "app.kubernetes.io/instance"


class ClusterSecret(NamedTuple):
    manifest: Manifest
    name: str
    cluster: str
    server: str
    owners: list[str]
    """Its GitOpsClusters, as `namespace/name`."""

    @classmethod
    def read(cls, manifest: Manifest) -> Self:
        data = manifest.get("data") or {}
        cluster, server = (
            base64.b64decode(data.get(key, "")).decode(errors="replace")
            for key in ("name", "server")
        )
        owners = annotations_of(manifest).get(_OWNERS, "").split()
        return cls(manifest, key_of(manifest)[1], cluster, server.rstrip("/"), owners)

    @property
    def is_foreign(self) -> bool:
        return not self.owners and labels_of(self.manifest).get(_OCM_LABEL) != "true"


class ClusterSecrets:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self.by_name: dict[str, ClusterSecret] = {}

    async def load(self) -> None:
        selector = f"{SECRET_TYPE}=cluster"
        listed = await self._api.get(SECRET.collection(self._namespace), labelSelector=selector)
        self.by_name = {key_of(item)[1]: ClusterSecret.read(item) for item in listed["items"]}

    def of(self, cluster: str) -> list[ClusterSecret]:
        """The Secrets for this cluster that are ours or OCM's."""
        return [s for s in self.by_name.values() if s.cluster == cluster and not s.is_foreign]

    def name_for(self, cluster: str, login: Login) -> str:
        """A cluster keeps its Secret, with whatever restricts it. It may also have a blank one."""
        blank, server = blank_server(cluster), login.data["server"]
        alike = (it for it in self.of(cluster) if (it.server == blank) == (server == blank))
        best = min(
            alike, key=lambda it: (it.server != server, it.name != login.secret_name), default=None
        )
        return best.name if best else login.secret_name

    async def write(self, name: str, cluster: Manifest, login: Login, owners: list[str]) -> None:
        cluster_name, stored = key_of(cluster)[1], self.by_name.get(name)
        if (
            not stored
            or stored not in self.of(cluster_name)
            or stored.server != login.data["server"]
        ):
            self._refuse_rivals(name, cluster_name, login.data["server"])
        patch = _patch(stored.manifest if stored else {"metadata": {}}, cluster, login, owners)
        with self._refusals(name):
            if not stored:
                reply = await self._create(name, patch)
            elif patch["data"] or any(patch["metadata"].values()):
                patch["metadata"]["resourceVersion"] = stored.manifest["metadata"][
                    "resourceVersion"
                ]
                reply = await self._api.merge(SECRET.path(self._namespace, name), patch)
            else:
                return
        self.by_name[name] = ClusterSecret.read(reply)
        log.info("registered", cluster=cluster_name, secret=f"{self._namespace}/{name}")

    async def delete(self, secret: ClusterSecret) -> None:
        seen = {key: secret.manifest["metadata"][key] for key in ("uid", "resourceVersion")}
        with self._refusals(secret.name):
            await self._api.delete(SECRET.path(self._namespace, secret.name), **seen)
        log.info("unregistered", cluster=secret.cluster, secret=f"{self._namespace}/{secret.name}")

    async def _create(self, name: str, fields: Manifest) -> Manifest:
        secret = fields | {"metadata": fields["metadata"] | {"name": name}}
        return await self._api.create(SECRET.collection(self._namespace), secret)

    def _refuse_rivals(self, name: str, cluster: str, server: str) -> None:
        for other in self.by_name.values():
            what = f"Secret {self._namespace}/{other.name}"
            if other.cluster == cluster and other.is_foreign:
                raise NameTaken(f"{what} registers it already, and is not ours")
            if other.cluster != cluster and other.name == name:
                raise NameTaken(f"{what} exists, and is for another cluster")
            if other.cluster != cluster and _is_same_server(other.server, server):
                raise NameTaken(f"{what} has its server already, for another cluster")

    @contextmanager
    def _refusals(self, name: str) -> Iterator[None]:
        """The server's own words are left out, since a webhook may quote the token."""
        try:
            yield
        except ApiError as error:
            what = f"Secret {self._namespace}/{name}"
            if error.reason == "AlreadyExists":
                raise NameTaken(f"{what} exists, and is not ours") from error
            hint = "; check the hub's Role in that namespace" if error.code == 403 else ""
            raise ObjectRefused(
                f"the API server refused {what} with HTTP {error.code}{hint}"
            ) from error


def _is_same_server(one: str, other: str) -> bool:
    """A proxy may serve several clusters under one host, each with a path of its own."""
    if not origin_of(one):
        return one == other
    return (origin_of(one), one.split("/")[3:]) == (origin_of(other), other.split("/")[3:])


def _patch(stored: Manifest, cluster: Manifest, login: Login, owners: list[str]) -> Manifest:
    """What differs between a Secret and the wanted one. None stands for a key to remove."""
    name, stored_data = key_of(cluster)[1], stored.get("data") or {}
    of_cluster = {key: value for key, value in labels_of(cluster).items() if key != _TRACKING_LABEL}
    labels = of_cluster | {
        SECRET_TYPE: "cluster",
        _OCM_LABEL: "true",
        f"{OCM_GROUP}/cluster-name": label_value(name),
        f"{OCM_GROUP}/cluster-server": label_value(host_of(login.data["server"])),
    }
    copied = annotations_of(stored).get(_COPIED_LABELS, "").split()
    annotations = {
        _OWNERS: " ".join(sorted(owners)),
        _COPIED_LABELS: " ".join(sorted(of_cluster)),
    }
    data: Manifest = {key: _encoded(text) for key, text in (login.data | {"name": name}).items()}
    # An ARN comes with a project. Any other one is somebody's choice.
    was_arn = base64.b64decode(stored_data.get("server", "")).startswith(b"arn:")
    if was_arn and stored_data.get("project") == _encoded("default"):
        data.setdefault("project", None)
    elif stored_data.get("project"):
        data.pop("project", None)
    return {
        "metadata": {
            "labels": merge_patch(labels_of(stored), dict.fromkeys(copied) | labels),
            "annotations": merge_patch(annotations_of(stored), annotations),
        },
        "data": merge_patch(stored_data, {"config": None} | data),
    }


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
