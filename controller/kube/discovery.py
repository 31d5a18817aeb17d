"""Caches which kinds the cluster serves, from the API server's aggregated discovery."""

import asyncio
import math
import time
from collections.abc import Iterator

from controller.errors import ApiUnavailable, ClusterTooOld
from controller.kube.api import JSON, Api
from controller.kube.kinds import Kind
from fetcher.models import Cluster, Manifest

_AGGREGATED = ",".join(
    f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)
_MAX_AGE_SECONDS = 60
_SETTLE_SECONDS = 2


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
        version = await self._api.get("/version")
        lists = [await self._api.get(root, _AGGREGATED) for root in ("/api", "/apis")]
        if any("items" not in found for found in lists):
            raise ClusterTooOld("the reconciler needs Kubernetes 1.27 or later")
        self._index([group for found in lists for group in found["items"]])
        kinds = [kind for served in self._versions.values() for kind in served]
        self._cluster = Cluster(
            name=self._cluster.name,
            kube_version=version["gitVersion"],
            api_versions=sorted({*self._versions, *(f"{k.api_version}/{k.name}" for k in kinds)}),
            cluster_scoped_kinds=sorted(
                {f"{k.name}.{k.group}" for k in kinds if k.group and not k.namespaced}
            ),
        )

    def _index(self, groups: list[Manifest]) -> None:
        before, self._versions, self._kinds, self._stale_groups = self._versions, {}, {}, set()
        self._subresource_kinds = set()
        for group in groups:
            name = group["metadata"].get("name", "")
            for version in group.get("versions") or []:
                api_version = f"{name}/{version['version']}".removeprefix("/")
                kinds = list(_kinds_in(api_version, version))
                self._subresource_kinds.update(_subresource_kinds_in(api_version, version))
                if version.get("freshness") == "Stale":
                    # An aggregated API is down. Keep its kinds, or charts would drop objects.
                    self._stale_groups.add(name)
                    kinds = kinds or before.get(api_version, [])
                self._versions[api_version] = kinds
                for kind in kinds:
                    self._kinds.setdefault((name, kind.name), []).append(kind)


def _kinds_in(api_version: str, version: Manifest) -> Iterator[Kind]:
    for resource in version.get("resources") or []:
        if name := (resource.get("responseKind") or {}).get("kind"):
            yield Kind(api_version, name, resource["resource"], resource["scope"] == "Namespaced")


def _subresource_kinds_in(api_version: str, version: Manifest) -> Iterator[str]:
    for resource in version.get("resources") or []:
        for subresource in resource.get("subresources") or []:
            if name := (subresource.get("responseKind") or {}).get("kind"):
                yield f"{api_version}/{name}"
