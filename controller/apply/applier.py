"""Reads, writes and deletes single objects with the rights of one Subscription.

A tenant's requests impersonate its ServiceAccount, so the API server's RBAC decides what it may do.

Every write follows from a read: who owns the object, and which of its values must be kept. The
write therefore carries the resourceVersion that was read, and is decided anew if the object has
changed. That also voids the late request of a leader that has been replaced.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from controller.apply.ownership import Claim, Owner, field_manager_of
from controller.apply.refusals import explain_refusal, explain_refused_apply
from controller.errors import UnknownKind
from controller.inventory.index import Inventories
from controller.kube import fields
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.discovery import Discovery
from controller.kube.kinds import CRD, NAMESPACE, Kind, ObjectId
from controller.kube.lenient import Applied, apply_leniently
from controller.kube.watches import Watches
from controller.objects import WANTED_AGAIN, annotations_of, host_of
from controller.runtime.waiting import interruptible, poll, retry_on_conflict, time_limit
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, is_marked_to_keep
from fetcher.models import Manifest, Resource

_CRD_SECONDS = 60


@dataclass(frozen=True)
class ApplyContext:
    """What the Appliers of all Subscriptions share."""

    api: Api
    """Calls the API server with the reconciler's own rights."""
    discovery: Discovery
    inventories: Inventories
    watches: Watches
    service_account: str
    """The account, in a tenant's namespace, that its objects are applied as."""
    timeout_seconds: float
    """How long a hook or a deletion is awaited."""
    _locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def lock(self, id: str) -> asyncio.Lock:
        """An object's lock. It is held by whoever takes, hands over or deletes the object."""
        return self._locks.setdefault(id, asyncio.Lock())


@dataclass(frozen=True)
class LiveObject:
    """An object as the cluster has it."""

    target: ObjectId
    kind: Kind
    manifest: Manifest

    @property
    def path(self) -> str:
        return self.kind.path(self.target.namespace, self.target.name)

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"].get("uid", ""))

    @property
    def version(self) -> str:
        return str(self.manifest["metadata"].get("resourceVersion", ""))


@dataclass(frozen=True)
class Write:
    """A manifest to apply, and what is taken from the object that exists."""

    manifest: Manifest
    claim: Claim = field(default_factory=lambda: Claim(owns=True))
    stays: Callable[[str], bool] = lambda pointer: False
    """Whether the field at a JSON pointer stays with its manager, despite the claim."""


class Applier:
    """Applies objects for one reconcile pass, as the Subscription's identity.

    Once `interruption` is set, any wait raises Interrupted.
    """

    def __init__(self, context: ApplyContext, owner: Owner, interruption: asyncio.Event) -> None:
        self.context, self.owner, self.interruption = context, owner, interruption
        self.announce: Callable[[str], Awaitable[None]] = lambda awaited: asyncio.sleep(0)
        """Tells the status that the pass is at work, and which hook it waits for, if any."""
        self.uids: dict[str, str] = {}
        """The UID of each object that this pass has applied, or found to need no write."""
        self.warnings: dict[str, list[str]] = {}
        """For an object's id, how its manifest was adjusted so that the server would accept it."""
        account = f"{owner.subscription.namespace}:{context.service_account}"
        user = None if owner.cluster_admin else owner.user or f"system:serviceaccount:{account}"
        self.api = context.api.impersonating(user)
        """Calls the API server with the Subscription's rights."""
        self._crd_kinds: set[tuple[str, str]] = set()

    async def apply(
        self, resource: Resource, decide: Callable[[LiveObject | None], Awaitable[Write | None]]
    ) -> LiveObject | None:
        """Read an object, make the write that `decide` asks for, if any, and return the result.

        `decide` is called with the object's lock held, and again after each conflict.
        """
        target, kind = ObjectId.parse(resource.id), await self._kind(resource)
        path = kind.path(target.namespace, target.name)

        async def attempt(pinned: bool = True) -> Manifest | None:
            live = await self.api.find(path)
            if not (write := await decide(LiveObject(target, kind, live) if live else None)):
                return live
            if live:
                applied = await self._update(path, write, live, pinned)
            else:
                applied = await self._create(path, write.manifest, target.namespace)
            self.warnings[resource.id] = applied.warnings
            return applied.manifest

        async def persist() -> Manifest | None:
            watches = self.context.watches
            is_absent = watches.is_current(target) and not watches.exists(target)
            if is_absent and (write := await decide(None)):
                with suppress(ApiError):
                    created, self.warnings[resource.id] = await self._create_if_absent(path, write)
                    return created
            with ignoring(409):
                return await retry_on_conflict(attempt)
            # The object changes faster than it can be read and written back.
            return await attempt(pinned=False)

        async with self.context.lock(resource.id):
            try:
                manifest = await persist()
            except ApiError as error:
                raise await explain_refused_apply(error, resource, self.api) from None
        if manifest is None:
            return None
        if target.is_a(CRD):
            spec = manifest["spec"]
            served = (version["name"] for version in spec["versions"] if version["served"])
            self._crd_kinds |= {(f"{spec['group']}/{v}", spec["names"]["kind"]) for v in served}
        applied = LiveObject(target, kind, manifest)
        self.uids[resource.id] = applied.uid
        return applied

    async def read(self, resource: Resource) -> LiveObject | None:
        """Read an object with the Subscription's rights."""
        target, kind = ObjectId.parse(resource.id), await self._kind(resource)
        with self._explaining_refusals(target, resource.sensitive):
            manifest = await self.api.find(kind.path(target.namespace, target.name))
        return LiveObject(target, kind, manifest) if manifest else None

    async def read_as_reconciler(self, target: ObjectId) -> LiveObject | None:
        """Read an object with the reconciler's own rights, to learn who owns it.

        The inventory may list an object that a tenant was never allowed to read or apply. That
        must not block the Subscription once the object has left the source.
        """
        if not (kind := await self.context.discovery.preferred(target.group, target.kind)):
            return None
        manifest = await self.context.api.find(kind.path(target.namespace, target.name))
        return LiveObject(target, kind, manifest) if manifest else None

    async def patch(self, live: LiveObject, patch: Manifest, sensitive: bool) -> LiveObject:
        """Send a merge patch. Nothing happens if the object is gone or has been replaced."""
        metadata = patch.get("metadata", {}) | {"uid": live.uid}
        with self._explaining_refusals(live.target, sensitive), ignoring(404, 409):
            patched = await self.api.merge(live.path, patch | {"metadata": metadata})
            return LiveObject(live.target, live.kind, patched)
        return live

    async def may_patch(self, live: LiveObject) -> bool:
        """Whether RBAC lets the Subscription write to the object. Nothing is changed."""
        try:
            await self.api.write(
                "PATCH", live.path, {}, "application/merge-patch+json", dryRun="All"
            )
        except ApiError as error:
            return error.code != 403
        return True

    async def set_host(self, live: LiveObject, host: Owner, sensitive: bool) -> LiveObject | None:
        """Make `host` the object's host, and give it the fields of the previous one.

        Returns the object afterwards, or None if it no longer has the host that `live` shows.
        """

        async def send(current: LiveObject) -> Manifest:
            previous = [field_manager_of(host_of(current.manifest))]
            patch = fields.transfer_patch(current.manifest, previous, host.field_manager)
            patch["metadata"]["annotations"] = {HOSTING_SUBSCRIPTION: str(host.subscription)}
            return await self.api.merge(live.path, patch)

        patched = await self._while_unclaimed(live, send, sensitive)
        return LiveObject(live.target, live.kind, patched) if patched else None

    async def delete(self, live: LiveObject, sensitive: bool, policy: str = "Background") -> bool:
        """Delete the object, unless it has since been replaced, taken or marked to be kept."""

        async def send(current: LiveObject) -> Manifest:
            version = {"resourceVersion": current.version} if current.version else {}
            await self.api.delete(live.path, policy, uid=live.uid, **version)
            return current.manifest

        return await self._while_unclaimed(live, send, sensitive) is not None

    async def await_deletion(
        self, live: LiveObject, is_stuck: Callable[[Manifest], bool] = lambda manifest: False
    ) -> bool:
        """Wait until the object is gone or stuck, and return whether it is gone.

        Raises TimedOut if that takes too long.
        """

        async def outcome() -> str | None:
            found = await self.context.api.find(live.path)
            if found is None or found["metadata"]["uid"] != live.uid:
                return "gone"
            return "stuck" if is_stuck(found) else None

        seconds = self.context.timeout_seconds
        async with time_limit(seconds, f"{live.target} is still being deleted"):
            return await interruptible(self.interruption, poll(outcome)) == "gone"

    async def _while_unclaimed(
        self, live: LiveObject, send: Callable[[LiveObject], Awaitable[Manifest]], sensitive: bool
    ) -> Manifest | None:
        """Send a request that names the object's resourceVersion, and retry it after a conflict.

        Returns None, without another try, once the change was to something that decides its fate.
        """
        cached = [live.manifest]  # Only the first attempt uses the caller's copy.

        async def attempt() -> Manifest | None:
            current = cached.pop() if cached else await self.context.api.find(live.path)
            if current is None or _standing(current) != _standing(live.manifest):
                return None
            return await send(LiveObject(live.target, live.kind, current))

        with self._explaining_refusals(live.target, sensitive), ignoring(404):
            return await retry_on_conflict(attempt)
        return None

    async def _update(self, path: str, write: Write, live: Manifest, pinned: bool) -> Applied:
        manager, metadata = self.owner.field_manager, dict(write.manifest["metadata"])
        if not write.claim.owns:
            annotations = metadata.pop("annotations", None) or {}
            if others := {k: v for k, v in annotations.items() if k != HOSTING_SUBSCRIPTION}:
                metadata["annotations"] = others
        if write.claim.replaces:
            patch = fields.transfer_patch(live, write.claim.replaces, manager, write.stays)
            live = await self.api.merge(path, patch, manager)
        for name in ("uid", "resourceVersion") if pinned else ("uid",):
            if name in live["metadata"]:
                metadata[name] = live["metadata"][name]
        manifest = write.manifest | {"metadata": metadata}
        return await apply_leniently(self.api, path, manifest, manager, live)

    async def _create_if_absent(self, path: str, write: Write) -> Applied:
        """Create an object without reading it first. If the watch lagged, this fails with 409.

        The server ignores the resourceVersion if it creates, and no existing object has this one.
        """
        metadata = write.manifest["metadata"] | {"resourceVersion": "1"}
        manifest = write.manifest | {"metadata": metadata}
        return await apply_leniently(self.api, path, manifest, self.owner.field_manager, None)

    async def _create(self, path: str, manifest: Manifest, namespace: str) -> Applied:
        """Apply a new object, and create its namespace if that is missing."""
        try:
            return await apply_leniently(self.api, path, manifest, self.owner.field_manager, None)
        except ApiError as error:
            if error.code != 404 or error.details.get("kind") != NAMESPACE.plural:
                raise
        with ignoring(409):
            await self.api.create(NAMESPACE.collection(), {"metadata": {"name": namespace}})
        return await apply_leniently(self.api, path, manifest, self.owner.field_manager, None)

    async def _kind(self, resource: Resource) -> Kind:
        """Find the resource's kind, waiting for it if this pass has applied its CRD."""
        api_version, name = resource.manifest["apiVersion"], resource.manifest["kind"]
        target = ObjectId.parse(resource.id)

        async def served() -> Kind | None:
            return await self.context.discovery.exact(api_version, name)

        if kind := await served():
            return kind
        if (api_version, name) not in self._crd_kinds:
            raise UnknownKind(
                f"{target}: the cluster does not serve {name} in {api_version}. Install its CRD, "
                "or use a version that is served",
            )
        # If the CRD is never established, only the first of its objects waits for it.
        self._crd_kinds.remove((api_version, name))
        async with time_limit(_CRD_SECONDS, f"{target}: its CRD is not established"):
            return await interruptible(self.interruption, poll(served))

    @contextmanager
    def _explaining_refusals(self, target: ObjectId, sensitive: bool) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            raise explain_refusal(error, target, self.api.user, sensitive) from None


def _standing(live: Manifest) -> tuple[object, ...]:
    """What decides whether an object may be deleted or handed over."""
    marks, uid = annotations_of(live), live["metadata"].get("uid")
    return uid, host_of(live), is_marked_to_keep(marks), marks.get(WANTED_AGAIN)
