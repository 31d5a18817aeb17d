"""Writes and deletes single objects, with the rights of one Subscription."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from controller.apply import volatile
from controller.apply.ownership import Owner
from controller.errors import Failure
from controller.kube import fields
from controller.kube.api import ApiError, ignoring
from controller.kube.kinds import CRD, NAMESPACE, Kind, ObjectId
from controller.kube.nulls import apply_leniently
from controller.objects import annotations_of
from controller.refusals import explain
from controller.runtime.waiting import despite_conflicts, poll, time_limit, unless
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, json_digest
from fetcher.models import Manifest, Resource

_CRD_SECONDS = 60


@dataclass(frozen=True)
class Live:
    """An object as the cluster has it."""

    target: ObjectId
    kind: Kind
    manifest: Manifest

    @property
    def path(self) -> str:
        return self.kind.path(self.target.namespace, self.target.name)

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"])

    @property
    def version(self) -> str:
        return str(self.manifest["metadata"]["resourceVersion"])


@dataclass(frozen=True)
class Written:
    """An object whose version and wanted content are both still these needs no write."""

    uid: str
    version: str
    content: str


class Applier:
    """One pass's. `earlier` is what the last pass wrote, and `interruption` ends any waiting."""

    def __init__(self, owner: Owner, earlier: dict[str, Written], interruption: asyncio.Event):
        self.owner, self.interruption = owner, interruption
        self.written: dict[str, Written] = {}
        self._shared, self._earlier = owner.shared, earlier
        account = f"{owner.subscription.namespace}:{self._shared.options.service_account}"
        user = None if owner.cluster_admin else f"system:serviceaccount:{account}"
        self._api = self._shared.api.acting_as(user)
        self._defined: set[tuple[str, str]] = set()

    async def apply(self, resource: Resource, renew: bool) -> Live:
        """With `renew`, fields that stand until the digest moves take the new render's values."""
        target = ObjectId.parse(resource.id)
        kind = await self._kind(resource)
        lock = self._shared.object_locks.setdefault(resource.id, asyncio.Lock())
        async with lock:
            with self._explaining(target, resource.sensitive):
                manifest = await despite_conflicts(lambda: self._write(kind, resource, renew))
        if target.is_a(CRD):
            spec = manifest["spec"]
            served = (version["name"] for version in spec["versions"] if version["served"])
            self._defined |= {(f"{spec['group']}/{v}", spec["names"]["kind"]) for v in served}
        return Live(target, kind, manifest)

    async def read(self, resource: Resource) -> Live | None:
        """As the Subscription may see it."""
        target, kind = ObjectId.parse(resource.id), await self._kind(resource)
        with self._explaining(target, resource.sensitive):
            manifest = await self._api.find(kind.path(target.namespace, target.name))
        return Live(target, kind, manifest) if manifest else None

    async def peek(self, target: ObjectId) -> Live | None:
        """As the reconciler sees it: only to learn whose it is.

        A tenant may be unable to read an object that it was refused, and that must not keep the
        Subscription from going on without it.
        """
        if not (kind := await self._shared.discovery.preferred(target.group, target.kind)):
            return None
        manifest = await self._shared.api.find(kind.path(target.namespace, target.name))
        return Live(target, kind, manifest) if manifest else None

    async def patch(self, live: Live, patch: Manifest, sensitive: bool) -> None:
        with self._explaining(live.target, sensitive), ignoring(404, 409):
            await self._api.merge(live.path, patch | {"metadata": {"uid": live.uid}})

    async def delete(self, live: Live, sensitive: bool) -> None:
        """An object that has since taken its name is not touched."""
        with self._explaining(live.target, sensitive):
            try:
                await self._api.delete(live.path, uid=live.uid)
            except ApiError as error:
                if error.code != 409 or await self._exists(live):
                    raise

    async def await_deletion(self, live: Live) -> None:
        async def gone() -> bool:
            return not await self._exists(live)

        seconds = self._shared.options.timeout_seconds
        async with time_limit(seconds, f"{live.target} is still being deleted"):
            await unless(self.interruption, poll(gone))

    async def _exists(self, live: Live) -> bool:
        found = await self._shared.api.find(live.path)
        return found is not None and found["metadata"]["uid"] == live.uid

    async def _write(self, kind: Kind, resource: Resource, renew: bool) -> Manifest:
        target = ObjectId.parse(resource.id)
        path = kind.path(target.namespace, target.name)
        live = await self._api.find(path)
        manifest = volatile.to_apply(resource, live, renew)
        if target.kind == "ClusterRole" and manifest.get("aggregationRule"):
            manifest.pop("rules", None)  # The cluster fills them; resetting would revoke access.
        if live:
            live = await self._claim(path, live, resource, manifest)
        content = json_digest(manifest)
        if live is None:
            live = await self._create(path, manifest, target.namespace)
        elif self._earlier.get(resource.id) != _written(live, content):
            manifest["metadata"]["uid"] = live["metadata"]["uid"]
            live = await apply_leniently(self._api, path, manifest, self.owner.manager)
        self.written[resource.id] = _written(live, content)
        return live

    async def _claim(
        self, path: str, live: Manifest, resource: Resource, manifest: Manifest
    ) -> Manifest:
        """Takes over earlier deployers' fields, or the mark of ownership out of `manifest`."""
        claim, manager = self.owner.claim(live, resource), self.owner.manager
        if not claim.owns:
            marks = dict(annotations_of(manifest))
            marks.pop(HOSTING_SUBSCRIPTION, None)
            manifest["metadata"]["annotations"] = marks
        if not claim.replaces:
            return live
        return await self._api.merge(path, fields.handover(live, claim.replaces, manager), manager)

    async def _create(self, path: str, manifest: Manifest, namespace: str) -> Manifest:
        try:
            return await apply_leniently(self._api, path, manifest, self.owner.manager)
        except ApiError as error:
            if error.code != 404 or error.details.get("kind") != NAMESPACE.plural:
                raise
        with ignoring(409):
            await self._api.create(NAMESPACE.collection(), {"metadata": {"name": namespace}})
        return await apply_leniently(self._api, path, manifest, self.owner.manager)

    async def _kind(self, resource: Resource) -> Kind:
        api_version, name = resource.manifest["apiVersion"], resource.manifest["kind"]
        target = ObjectId.parse(resource.id)

        async def served() -> Kind | None:
            return await self._shared.discovery.exact(api_version, name)

        if kind := await served():
            return kind
        if (api_version, name) not in self._defined:
            raise Failure(
                "UnknownKind",
                f"{target}: the cluster does not serve {name} in {api_version}. Install its CRD, "
                "or use a version that is served",
            )
        self._defined.remove((api_version, name))  # If it never comes, only one object waits.
        async with time_limit(_CRD_SECONDS, f"{target}: its CRD is not established"):
            return await unless(self.interruption, poll(served))

    @contextmanager
    def _explaining(self, target: ObjectId, sensitive: bool) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            raise explain(error, target, self._api.user, sensitive) from None


def _written(live: Manifest, content: str) -> Written:
    metadata = live["metadata"]
    return Written(metadata.get("uid", ""), metadata.get("resourceVersion", ""), content)
