"""Caches which kinds the cluster serves, from the API server's aggregated discovery."""

import asyncio
import math
import time
from collections.abc import Iterator
from typing import Annotated

import msgspec

from controller.errors import ApiUnavailable, ClusterTooOld
from controller.kube.api import JSON, Api
from controller.kube.kinds import CONFIG_MAP, CRD, SUBSCRIPTION, Kind
from controller.kube.replies import GarbledReply, Text, shaped
from fetcher.models import Cluster

_AGGREGATED = ",".join(
    f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)
_MAX_AGE_SECONDS = 60
_SETTLE_SECONDS = 2
_NEEDED_VERBS = frozenset({"get", "patch", "delete", "list", "watch"})


class _Release(msgspec.Struct, rename="camel"):
    git_version: Annotated[str, msgspec.Meta(pattern=r"^v?\d+\.\d+")]


class _Names(msgspec.Struct):
    name: str = ""
    kind: str = ""


class _Subresource(msgspec.Struct, rename="camel"):
    response_kind: _Names | None = None


class _Resource(msgspec.Struct, rename="camel"):
    resource: str
    scope: str
    response_kind: _Names | None = None
    verbs: list[str] | None = None
    subresources: list[_Subresource] | None = None


class _Version(msgspec.Struct):
    version: Text
    resources: list[_Resource] | None = None
    freshness: str = ""


class _Group(msgspec.Struct):
    metadata: _Names
    versions: list[_Version] | None = None


class Discovery:
    def __init__(self, api: Api, cluster_name: str) -> None:
        self._api = api
        self._cluster = Cluster(name=cluster_name)
        self._versions: dict[str, list[Kind]] = {}
        self._kinds: dict[tuple[str, str], list[Kind]] = {}
        self._stale_groups: set[str] = set()
        self._subresource_kinds: set[str] = set()
        self._read_at = self._settled_at = -math.inf
        self._reading = asyncio.Lock()

    def invalidate(self) -> None:
        """Note that a CRD changed. Discovery lags, so the cache stays invalid for a moment."""
        self._settled_at = time.monotonic() + _SETTLE_SECONDS

    async def cluster(self) -> Cluster:
        """Describe the cluster for a request to the service, refreshing the cache if it is old."""
        if self._read_at < max(self._settled_at, time.monotonic() - _MAX_AGE_SECONDS):
            await self.refresh()
        return self._cluster

    def as_helm_sees(self, cluster: Cluster) -> Cluster:
        """The description with a complete list of APIs, in which Helm counts `apps/v1/Scale` too.

        `cluster` lacks such kinds, so that its requests give the digests that they always gave.
        """
        api_versions = sorted({*cluster.api_versions, *self._subresource_kinds})
        update = {"api_versions": api_versions, "api_versions_complete": True}
        return cluster.model_copy(update=update)

    def known(self, group: str, name: str) -> list[Kind]:
        """The kind in each served version, preferred version first, from the cache alone."""
        return self._kinds.get((group, name), [])

    async def exact(self, api_version: str, name: str) -> Kind | None:
        """The kind in this version, or None if it is not served even after a refresh."""
        if not self._exact(api_version, name):
            await self.refresh()
        return self._exact(api_version, name)

    async def preferred(self, group: str, name: str) -> Kind | None:
        """The kind in its preferred version, or None if it is certain that it is not served."""
        await self.cluster()
        if not self.known(group, name):
            await self.refresh()
        if not self.known(group, name) and group in self._stale_groups:
            raise ApiUnavailable(f"the API group {group} does not answer")
        return next(iter(self.known(group, name)), None)

    async def refresh(self) -> None:
        """Read discovery again. Callers that are waiting at the same time share one read."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at:
                started_at = time.monotonic()
                await self._read()
                self._read_at = started_at

    def _exact(self, api_version: str, name: str) -> Kind | None:
        return next((k for k in self._versions.get(api_version, []) if k.name == name), None)

    async def _read(self) -> None:
        release = shaped(await self._api.get("/version"), _Release)
        lists = [await self._api.get(root, _AGGREGATED) for root in ("/api", "/apis")]
        if any(found.get("kind") in ("APIVersions", "APIGroupList") for found in lists):
            raise ClusterTooOld("the reconciler needs Kubernetes 1.27 or later")
        groups = [group for found in lists for group in shaped(found.get("items"), list[_Group])]
        _check_complete(groups)
        self._index(groups)
        kinds = [kind for served in self._versions.values() for kind in served]
        self._cluster = Cluster(
            name=self._cluster.name,
            kube_version=release.git_version,
            api_versions=sorted({*self._versions, *(f"{k.api_version}/{k.name}" for k in kinds)}),
            cluster_scoped_kinds=sorted(
                {f"{k.name}.{k.group}" for k in kinds if k.group and not k.namespaced}
            ),
        )

    def _index(self, groups: list[_Group]) -> None:
        before, self._versions, self._kinds, self._stale_groups = self._versions, {}, {}, set()
        self._subresource_kinds = set()
        for group, api_version, version in _versions_in(groups):
            kinds = list(_kinds_in(api_version, version))
            self._subresource_kinds.update(_subresource_kinds_in(api_version, version))
            if version.freshness == "Stale":
                # An aggregated API is down. Keep its kinds, or charts would drop objects.
                self._stale_groups.add(group)
                kinds = kinds or before.get(api_version, [])
            self._versions[api_version] = kinds
            for kind in kinds:
                served = self._kinds.setdefault((group, kind.name), [])
                if all(other.api_version != api_version for other in served):
                    served.append(kind)


def _check_complete(groups: list[_Group]) -> None:
    """Refuse a list that lacks kinds which the controller itself is using.

    Believing it would make charts drop objects, and make applied objects look as if they were gone.
    """
    served = {kind for _, name, v in _versions_in(groups) for kind in _kinds_in(name, v)}
    for kind in (CONFIG_MAP, CRD, SUBSCRIPTION):
        if kind not in served:
            raise GarbledReply(f"discovery does not list {kind.resource}")


def _versions_in(groups: list[_Group]) -> Iterator[tuple[str, str, _Version]]:
    """Each version, with its group's name and its `apiVersion`."""
    for group in groups:
        for version in group.versions or []:
            name = group.metadata.name
            yield name, f"{name}/{version.version}".removeprefix("/"), version


def _kinds_in(api_version: str, version: _Version) -> Iterator[Kind]:
    """The version's kinds, with the resources that offer most of the needed verbs first.

    Several resources can have one kind. OpenShift lists `processedtemplates`, which only allows
    `create`, before `templates`.
    """
    resources = version.resources or []
    for found in sorted(resources, key=lambda r: len(_NEEDED_VERBS.difference(r.verbs or []))):
        if found.response_kind and (name := found.response_kind.kind):
            yield Kind(api_version, name, found.resource, found.scope == "Namespaced")


def _subresource_kinds_in(api_version: str, version: _Version) -> Iterator[str]:
    for resource in version.resources or []:
        for subresource in resource.subresources or []:
            if subresource.response_kind and (name := subresource.response_kind.kind):
                yield f"{api_version}/{name}"
