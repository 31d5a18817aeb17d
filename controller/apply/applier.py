"""Applies, reads and deletes single objects with the rights of one Subscription.

A tenant's requests impersonate its ServiceAccount, so the API server's RBAC decides what it may do.
Each object is read before it is applied, to check who owns it and to keep its volatile fields. The
write is skipped if neither the object nor its manifest has changed since the previous pass.

A refusal from the API server ends up in the status, where more people can read it than can read the
object. It is therefore reworded here: it says what to grant, and never quotes a secret value.
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from controller.apply import volatile
from controller.apply.ownership import Owner
from controller.errors import ObjectForbidden, ObjectRefused, UnknownKind
from controller.kube import fields
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.discovery import Discovery
from controller.kube.kinds import CRD, NAMESPACE, SECRET, Kind, ObjectId
from controller.kube.lenient import Applied, apply_leniently
from controller.objects import annotations_of
from controller.runtime.waiting import interruptible, poll, retry_on_conflict, time_limit
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, json_digest
from fetcher.models import Manifest, Resource

_CRD_SECONDS = 60
_DENIED = re.compile(r'cannot (\w+) resource "([\w./-]+)" in API group "([\w.-]*)"( in the)?')
_ESCALATION = "is attempting to grant RBAC permissions not currently held"
_VERBS = "get,create,patch,delete"


@dataclass(frozen=True)
class ApplyContext:
    """What the Appliers of all Subscriptions share."""

    api: Api
    """Calls the API server with the reconciler's own rights."""
    discovery: Discovery
    service_account: str
    """The account, in a tenant's namespace, that its objects are applied as."""
    timeout_seconds: float
    """How long a hook or a deletion is awaited."""
    object_locks: WeakValueDictionary[str, asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )
    """A lock for each object id, so that two Subscriptions cannot both find it free and take it."""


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
        return str(self.manifest["metadata"]["uid"])


@dataclass(frozen=True)
class LastWrite:
    """What a pass left an object as. While all three fields stay the same, it needs no write."""

    uid: str
    version: str
    content: str
    """The digest of the manifest that was applied."""


class Applier:
    """Applies objects for one reconcile pass, as the Subscription's identity.

    `last_writes` is the `writes` of the previous pass's Applier. Once `interruption` is set, any
    wait raises Interrupted.
    """

    def __init__(
        self,
        context: ApplyContext,
        owner: Owner,
        last_writes: dict[str, LastWrite],
        interruption: asyncio.Event,
    ) -> None:
        self.context, self.owner, self.interruption = context, owner, interruption
        self.writes: dict[str, LastWrite] = {}
        self.warnings: dict[ObjectId, list[str]] = {}
        self._last_writes = last_writes
        account = f"{owner.subscription.namespace}:{context.service_account}"
        user = None if owner.cluster_admin else f"system:serviceaccount:{account}"
        self._api = context.api.impersonating(user)
        self._crd_kinds: set[tuple[str, str]] = set()

    async def apply(self, resource: Resource, renew: bool) -> LiveObject:
        """Create or update an object. With `renew`, `untilChanged` fields take their new values."""
        target = ObjectId.parse(resource.id)
        kind = await self._kind(resource)
        lock = self.context.object_locks.setdefault(resource.id, asyncio.Lock())
        async with lock:
            with self._explaining_refusals(target, resource.sensitive):
                manifest = await retry_on_conflict(lambda: self._write(kind, resource, renew))
        if target.is_a(CRD):
            spec = manifest["spec"]
            served = (version["name"] for version in spec["versions"] if version["served"])
            self._crd_kinds |= {(f"{spec['group']}/{v}", spec["names"]["kind"]) for v in served}
        return LiveObject(target, kind, manifest)

    async def read(self, resource: Resource) -> LiveObject | None:
        """Read an object with the Subscription's rights."""
        target, kind = ObjectId.parse(resource.id), await self._kind(resource)
        with self._explaining_refusals(target, resource.sensitive):
            manifest = await self._api.find(kind.path(target.namespace, target.name))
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

    async def patch(self, live: LiveObject, patch: Manifest, sensitive: bool) -> None:
        """Send a merge patch. Nothing happens if the object is gone or has been replaced."""
        with self._explaining_refusals(live.target, sensitive), ignoring(404, 409):
            await self._api.merge(live.path, patch | {"metadata": {"uid": live.uid}})

    async def delete(self, live: LiveObject, sensitive: bool) -> None:
        """Delete the object. Another one that has since taken its name is not touched."""
        with self._explaining_refusals(live.target, sensitive):
            try:
                await self._api.delete(live.path, uid=live.uid)
            except ApiError as error:
                if error.code != 409 or await self._exists(live):
                    raise

    async def await_deletion(self, live: LiveObject) -> None:
        """Wait until the object is gone. Raises TimedOut if that takes too long."""

        async def gone() -> bool:
            return not await self._exists(live)

        seconds = self.context.timeout_seconds
        async with time_limit(seconds, f"{live.target} is still being deleted"):
            await interruptible(self.interruption, poll(gone))

    async def _exists(self, live: LiveObject) -> bool:
        found = await self.context.api.find(live.path)
        return found is not None and found["metadata"]["uid"] == live.uid

    async def _write(self, kind: Kind, resource: Resource, renew: bool) -> Manifest:
        target = ObjectId.parse(resource.id)
        path = kind.path(target.namespace, target.name)
        live = await self._api.find(path)
        manifest = volatile.to_apply(resource, live, renew)
        if target.kind == "ClusterRole" and manifest.get("aggregationRule"):
            # The cluster fills in these rules, and resetting them would revoke access.
            manifest.pop("rules", None)
        if live:
            live = await self._claim(path, live, resource, manifest)
        content = json_digest(manifest)
        if live is None:
            live, self.warnings[target] = await self._create(path, manifest, target.namespace)
        elif self._last_writes.get(resource.id) != _last_write(live, content):
            manifest["metadata"]["uid"] = live["metadata"]["uid"]
            live, self.warnings[target] = await apply_leniently(
                self._api, path, manifest, self.owner.field_manager, live
            )
        self.writes[resource.id] = _last_write(live, content)
        return live

    async def _claim(
        self, path: str, live: Manifest, resource: Resource, manifest: Manifest
    ) -> Manifest:
        """Carry out the owner's claim on an existing object, and return the object afterwards.

        If the object stays unowned, the hosting annotation is removed from `manifest`.
        """
        claim, manager = self.owner.claim(live, resource), self.owner.field_manager
        if not claim.owns:
            annotations = dict(annotations_of(manifest))
            annotations.pop(HOSTING_SUBSCRIPTION, None)
            manifest["metadata"]["annotations"] = annotations
        if not claim.replaces:
            return live
        patch = fields.transfer_patch(live, claim.replaces, manager)
        return await self._api.merge(path, patch, manager)

    async def _create(self, path: str, manifest: Manifest, namespace: str) -> Applied:
        """Apply a new object, and create its namespace if that is missing."""
        try:
            return await apply_leniently(self._api, path, manifest, self.owner.field_manager, None)
        except ApiError as error:
            if error.code != 404 or error.details.get("kind") != NAMESPACE.plural:
                raise
        with ignoring(409):
            await self._api.create(NAMESPACE.collection(), {"metadata": {"name": namespace}})
        return await apply_leniently(self._api, path, manifest, self.owner.field_manager, None)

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
            raise _explain_refusal(error, target, self._api.user, sensitive) from None


def _last_write(live: Manifest, content: str) -> LastWrite:
    metadata = live["metadata"]
    return LastWrite(metadata.get("uid", ""), metadata.get("resourceVersion", ""), content)


def _explain_refusal(
    error: ApiError, target: ObjectId, user: str | None, sensitive: bool
) -> ObjectRefused:
    """Turn a refusal into an error that is safe to show. `user` is the one impersonated, if any."""
    if error.code == 403 and (advice := _what_to_grant(error, target, user)):
        return ObjectForbidden(f"{target}: {advice}")
    text = _without_values(error) if sensitive or target.is_a(SECRET) else error.text
    return ObjectRefused(f"{target}: {text}")


def _what_to_grant(error: ApiError, target: ObjectId, user: str | None) -> str | None:
    who = user or "the reconciler"
    if _ESCALATION in error.text:
        return (
            f"{who} may not hand out permissions that it lacks. Grant it those permissions, or "
            "move the Subscription to an --admin-namespace"
        )
    if not (denied := _DENIED.search(error.text)):
        return None
    verb, plural, group, namespaced = denied.groups()
    if verb == "impersonate":
        return f"the reconciler may not act as {who}. Grant it impersonate on serviceaccounts"
    resource = f"{plural}.{group}".removesuffix(".")
    if namespaced and target.namespace:
        means = f"a Role and a RoleBinding in {target.namespace}"
    else:
        means = "a ClusterRole and a ClusterRoleBinding"
    return f"{who} may not {verb} {resource}. Grant it {_VERBS} on {resource} with {means}"


def _without_values(error: ApiError) -> str:
    """Describe a refusal by its HTTP status and field paths alone.

    The server's message may quote a secret value. So may a map key in a path, and any text from
    a webhook, so those are left out too.
    """
    causes = error.details.get("causes") or []
    paths = (re.sub(r"\[(?!\d+\]).*", "", cause.get("field") or "") for cause in causes)
    named = ", ".join(sorted({path for path in paths if re.fullmatch(r"[\w.\[\]]+", path)}))
    where = f" at {named}" if named and error.reason == "Invalid" else ""
    return (
        f"the API server refused it ({error}){where}. Its message is withheld, since it may quote "
        "a secret; `kubectl apply --server-side --dry-run=server` of the object shows it"
    )
