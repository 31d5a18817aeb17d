"""Takes a Subscription over from Open Cluster Management's agent, before its first rollout.

What that agent deployed (see `apply.legacy`) is entered in the inventory. The ordinary rollout then
updates it in place, and prunes what the source lacks under the usual guards. The takeover changes
no spec and no data, so it also goes ahead while the Subscription is paused or waits.

Each HelmRelease is then retired, since it would take its chart along when it or its CRD is deleted.
The steps come in an order that is safe to stop at any point, and the next pass goes on from there:

1. The inventory is saved, because the HelmRelease is what leads to its chart's objects.
2. Those objects lose their owner reference to it.
3. It loses the finalizer with which OCM's agent would uninstall the chart.
4. It is deleted as an orphaning owner. The garbage collector then takes the reference from any
   object that no record names, such as an old hook.
5. OCM's SubscriptionStatus is deleted; `ocm_status` writes a new one. The rollout gives a chart's
   objects a host, and a restarted OCM agent would then prune those that the old one lists.

Helm's records stay. With them, OCM's agent can resume the release if the migration is undone.

A Subscription that has had a rollout here only has its HelmReleases retired. Release 09ee873 may
have been running it, and an upgrade must neither fail it nor delete anything.
"""

from collections.abc import Collection
from contextlib import suppress

from controller.apply.applier import Applier, LiveObject
from controller.apply.finalizer import set_finalizer
from controller.apply.hooks import refuse_unsupported
from controller.apply.legacy import Legacy, LegacyReader, owner_uids
from controller.apply.refusals import explain_refusal
from controller.apply.releases import releases_in
from controller.errors import ObjectForbidden, first_few
from controller.inventory.model import InventoryEntry, release_of
from controller.inventory.store import InventoryStore
from controller.kube.api import METADATA, ApiError, ignoring
from controller.kube.kinds import ObjectId
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer
from controller.runtime.waiting import retry_on_conflict
from fetcher.models import Manifest

_UNINSTALL = "uninstall-helm-release"


class Takeover:
    """The part of one pass that deals with what OCM's agent left. Mostly there is nothing."""

    def __init__(self, applier: Applier, store: InventoryStore, events: EventRecorder) -> None:
        self._applier, self._store, self._events = applier, store, events
        self._context, self._owner = applier.context, applier.owner
        self._inventory = store.inventory
        self._reader = LegacyReader(self._context.api, self._context.discovery, self._owner)
        self._legacy = Legacy(self._owner)

    async def prepare(self) -> None:
        """Look for OCM's work before the source is resolved. Nothing is written yet."""
        inventory = self._inventory
        if inventory.has_begun:
            return
        await self._context.discovery.cluster()
        self._legacy = await self._reader.read(inventory.releases)
        self._legacy.refuse_loss_of_rights()
        inventory.from_ocm |= bool(self._legacy)
        for chart in self._legacy.charts:
            inventory.adopt(chart.release if chart.objects else None)

    async def run(self, answer: Answer) -> None:
        """Take over, now that the answer tells charts from HelmReleases that are in the source."""
        if self._inventory.has_begun:
            await self._retire_remaining(answer)
        elif legacy := self._legacy:
            refuse_unsupported(answer.result.hooks)
            await set_finalizer(self._context.api, self._owner.subscription, present=True)
            charts = legacy.generated(answer.result, answer.degraded)
            for live in legacy.objects:
                # Older versions of OCM's agent made the Subscription the owner, even of kept ones.
                await self._disown(live, self._owner.subscription.uid)
            await self._inherit(legacy.inheritance(charts, answer.result))
            for chart in charts:
                await self._retire(chart.helm_release, answer)
            if legacy.is_listed:
                await self._context.api.delete(self._reader.status_path)

    async def before_deletion(self) -> None:
        """Retire what an unfinished takeover left, or it would outlast the Subscription."""
        await self._context.discovery.cluster()
        await self._retire_remaining(None)

    async def _inherit(self, inheritance: list[tuple[LiveObject, str]]) -> None:
        inventory, listed = self._inventory, {entry.id for entry in self._inventory.entries}
        is_first = not self._context.inventories.saved(inventory.subscription).from_ocm
        entries = {
            live.target.id: InventoryEntry(
                id=live.target.id, release=release or None, inherited=live.uid
            )
            for live, release in inheritance
        }
        inventory.entries += [entry for id, entry in entries.items() if id not in listed]
        await self._store.save()
        if is_first:
            message = f"Took over {len(entries)} objects from Open Cluster Management's agent"
            await self._events.record("TookOver", message)
        if is_first and not self._owner.cluster_admin and (outside := self._legacy.outside()):
            message = "A tenant does not prune what it had outside its namespace, so these stay: "
            await self._events.record(
                "LetGo", message + first_few(list(map(str, outside))), warning=True
            )

    async def _retire_remaining(self, answer: Answer | None) -> None:
        """Retire the HelmReleases of the Subscription's charts, as far as its rights allow."""
        releases = {*self._inventory.releases, *(releases_in(answer.result) if answer else ())}
        wanted = {item.id for item in answer.result.resources} if answer else set()
        with ignoring(403):
            for live in await self._reader.helm_releases(releases):
                is_plain = live.target.id in wanted or self._inventory.entry(live.target.id)
                if not is_plain and (self._is_owned(live) or "/".join(live.target[2:]) in releases):
                    with suppress(ObjectForbidden):
                        await self._retire(live, answer)

    def _is_owned(self, helm_release: LiveObject) -> bool:
        is_beside = helm_release.target.namespace == self._owner.subscription.namespace
        return is_beside and self._owner.subscription.uid in owner_uids(helm_release.manifest)

    async def _retire(self, helm_release: LiveObject, answer: Answer | None) -> None:
        if not self._owner.may_take(helm_release.target):
            return
        # One that the Subscription owns would be deleted with it, so a tenant gains nothing by the
        # reconciler's rights. Few tenants have rights of their own to HelmReleases.
        api = self._context.api if self._is_owned(helm_release) else self._applier.api
        path, uid = helm_release.path, helm_release.uid

        async def attempt() -> None:
            metadata = (await api.get(path, METADATA))["metadata"]
            if metadata["uid"] != uid:
                return
            if "deletionTimestamp" in metadata:  # It would be gone as soon as the finalizer is.
                await api.delete(path, "Orphan", uid=uid)
                metadata = (await api.get(path, METADATA))["metadata"]
            if _UNINSTALL in (finalizers := metadata.get("finalizers") or []):
                others = [name for name in finalizers if name != _UNINSTALL]
                metadata = (await api.merge(path, _edit(metadata, finalizers=others)))["metadata"]
            # If OCM's agent still runs and has put its finalizer back, the version has moved.
            await api.delete(path, "Orphan", uid=uid, resourceVersion=metadata["resourceVersion"])

        found = helm_release.manifest["metadata"]
        if "deletionTimestamp" in found and found.get("finalizers") == ["orphan"]:
            return  # Only the garbage collector's part is left.
        try:
            # A tenant that may not retire it must not have its objects changed either.
            await api.write("PATCH", path, {}, "application/merge-patch+json", dryRun="All")
            for live in await self._dependents(helm_release, answer):
                await self._disown(live, uid)
            await retry_on_conflict(attempt)
        except ApiError as error:
            if error.code == 404:
                return
            raise explain_refusal(error, helm_release.target, api.user, sensitive=True) from None
        await self._events.record("TookOver", f"Deleted {helm_release.target}, and kept its chart")

    async def _dependents(
        self, helm_release: LiveObject, answer: Answer | None
    ) -> Collection[LiveObject]:
        """The objects that may have the HelmRelease as their owner, as far as they are known."""
        namespace, release = helm_release.target.namespace, "/".join(helm_release.target[2:])
        rendered = [*answer.result.resources, *answer.result.hooks] if answer else []
        targets = {
            *await self._reader.recorded(helm_release),
            *(entry.target for entry in self._inventory.entries if entry.release == release),
            *(ObjectId.parse(item.id) for item in rendered if release_of(item) == release),
        }
        return await self._reader.metadata(t for t in sorted(targets) if t.namespace == namespace)

    async def _disown(self, live: LiveObject, uid: str) -> None:
        """Remove the object's reference to the owner with this UID, as the collector would."""

        async def attempt() -> None:
            metadata = (await self._context.api.get(live.path, METADATA))["metadata"]
            others = [owner for owner in metadata.get("ownerReferences", []) if owner["uid"] != uid]
            await self._context.api.merge(live.path, _edit(metadata, ownerReferences=others))

        if uid not in owner_uids(live.manifest):
            return
        try:
            with ignoring(404):
                await retry_on_conflict(attempt)
        except ApiError as error:
            raise explain_refusal(error, live.target, None, sensitive=True) from None


def _edit(metadata: Manifest, **lists: list[object]) -> Manifest:
    """A merge patch that replaces lists in the metadata, unless the object has changed."""
    changes = {name: items or None for name, items in lists.items()}
    return {"metadata": {"resourceVersion": metadata["resourceVersion"], **changes}}
