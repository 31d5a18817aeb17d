"""Deletes a Subscription's objects: those that left the source, or all of them on an uninstall.

The inventory only proposes what to delete. Each object is read first, and is left alone if it no
longer names the Subscription as its host, if it is marked to be kept, or if this pass applied it
under another id. The delete carries the UID that was read, so it cannot hit a replacement.

Objects are deleted in the reverse order of applying. Namespaces and CRDs, called containers here,
take other objects with them. They are therefore deleted last, only if everything before them
succeeded, and never while they hold the Subscription or an object that the inventory still lists.

An entry leaves the inventory once its object is dealt with, so the next pass retries a failure.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from controller.apply.applier import Applier, LiveObject
from controller.apply.hooks import HookRunner
from controller.errors import (
    ClusterUnreachable,
    ObjectRefused,
    ReconcileError,
    TimedOut,
    raise_together,
)
from controller.inventory.model import InventoryEntry, release_of
from controller.inventory.store import InventoryStore
from controller.kube.kinds import CRD, NAMESPACE, SUBSCRIPTION, ObjectId
from controller.objects import annotations_of
from controller.runtime.events import EventRecorder
from fetcher.formats.objects import is_marked_to_keep, object_id


def outlives_delete_hooks(entry: InventoryEntry) -> bool:
    """Whether the object is pruned only after the post-delete hooks, which may still need it."""
    return entry.hook or _is_container(entry)


def _is_container(entry: InventoryEntry) -> bool:
    return entry.target.is_a(CRD, NAMESPACE)


class Pruner:
    """Deletes objects of one Subscription's inventory, during one reconcile pass."""

    def __init__(self, applier: Applier, store: InventoryStore, events: EventRecorder) -> None:
        self._applier, self._store, self._events = applier, store, events
        self._owner, self._inventory = applier.owner, store.inventory
        self._subscription_id = ObjectId.parse(object_id(self._owner.subscription.manifest))

    async def prune(self, obsolete: Sequence[InventoryEntry]) -> None:
        """Delete the objects of these entries, which come in the order of applying.

        The entries are removed from the inventory in memory. The caller saves it.
        """
        if not obsolete:
            return
        await self._store.save()
        containers = {entry.id for entry in self._inventory.entries if _is_container(entry)}
        await self._delete_all([e for e in reversed(obsolete) if not _is_container(e)], containers)
        ids = {entry.id for entry in obsolete}
        staying = [e.target for e in self._inventory.entries if e.id not in ids or not e.prune]
        occupied = self._containers_of([self._subscription_id, *staying])
        self._inventory.remove({entry.id for entry in obsolete if entry.id in occupied})
        unoccupied = [e for e in obsolete if _is_container(e) and e.id not in occupied]
        await self._delete_all(unoccupied, set())

    async def _delete_all(self, entries: list[InventoryEntry], containers: set[str]) -> None:
        """Delete what may be deleted. `containers` has the ids of the inventory's containers."""
        # Two ids can name one object, so what this pass applied is recognized by its UID.
        uids_in_use = {write.uid for write in self._applier.writes.values()}
        uids_in_use -= {w.uid for e in entries if (w := self._applier.writes.get(e.id))}
        finished, deleted = set(), []
        errors: list[ReconcileError] = []
        for entry in entries:
            held_in = containers & self._containers_of([entry.target])
            try:
                if live := await self._find_deletable(entry, uids_in_use):
                    await self._delete(live, entry, held_in)
                    deleted.append(str(entry.target))
                # A kept object stays in the inventory, to protect the container that it is in.
                if entry.prune or not held_in:
                    finished.add(entry.id)
            except ClusterUnreachable:
                raise
            except TimedOut as error:
                errors.append(error)
                break  # Its finalizer may need an object that would be deleted next.
            except ReconcileError as error:
                errors.append(error)
        self._inventory.remove(finished)
        if deleted:
            await self._events.record("Pruned", f"Deleted {', '.join(deleted)}")
        raise_together(errors)

    async def _find_deletable(
        self, entry: InventoryEntry, uids_in_use: set[str]
    ) -> LiveObject | None:
        """The entry's object, if it may be deleted. A keep mark on it is noted in the entry."""
        live = await self._applier.read_as_reconciler(entry.target) if entry.prune else None
        if live is None or live.uid in uids_in_use or not self._owner.hosts(live.manifest):
            return None
        if is_marked_to_keep(annotations_of(live.manifest)):
            entry.prune = False
            return None
        return live

    async def _delete(self, live: LiveObject, entry: InventoryEntry, held_in: set[str]) -> None:
        await self._applier.delete(live, entry.sensitive)
        # Wait for two kinds of deletion to finish before going on. A delivered Subscription needs
        # its entry in this inventory to clean up with clusterAdmin, and a custom resource needs the
        # operator that came with its CRD.
        has_own_crd = any(ObjectId.parse(id).is_a(CRD) for id in held_in)
        if (live.target.is_a(SUBSCRIPTION) or has_own_crd) and live.target != self._subscription_id:
            await self._applier.await_deletion(live)

    def _containers_of(self, targets: Iterable[ObjectId]) -> set[str]:
        """The ids of the Namespaces and CRDs whose deletion would delete these objects."""
        found = set()
        for target in targets:
            found.add(f"/{NAMESPACE.name}//{target.namespace}")
            for kind in self._applier.context.discovery.known(target.group, target.kind):
                found.add(f"{CRD.group}/{CRD.name}//{kind.resource}")
        return found


async def uninstall(applier: Applier, store: InventoryStore, events: EventRecorder) -> None:
    """Run a deleted Subscription's delete hooks, and prune everything in its inventory.

    This uses only what is stored in the cluster, so the service and the source may be down.
    """
    inventory, pruner = store.inventory, Pruner(applier, store, events)
    runner = HookRunner(applier, store, events, "deletion")
    hooks = await store.load_delete_hooks(applier.owner.cluster_admin)
    releases = {release_of(hook) for hook in hooks}
    async with _skip_refusal_if_terminating(applier, events):
        await runner.run("pre-delete", hooks, releases)
    async with _skip_refusal_if_terminating(applier, events):
        await pruner.prune([e for e in inventory.entries if not outlives_delete_hooks(e)])
    async with _skip_refusal_if_terminating(applier, events):
        await runner.run("post-delete", hooks, releases)
    async with _skip_refusal_if_terminating(applier, events):
        await pruner.prune([e for e in inventory.entries if outlives_delete_hooks(e)])


@asynccontextmanager
async def _skip_refusal_if_terminating(
    applier: Applier, events: EventRecorder
) -> AsyncIterator[None]:
    """Skip a step that the API server refuses while the Subscription's namespace is terminating.

    Such a namespace accepts no new Job, and loses its RoleBindings. Retrying would never succeed,
    and the Subscription's finalizer would keep the namespace forever.
    """
    try:
        yield
    except ObjectRefused as error:
        path = NAMESPACE.path("", applier.owner.subscription.namespace)
        if "deletionTimestamp" not in (await applier.context.api.get(path))["metadata"]:
            raise
        await events.record("CleanupSkipped", error.message, warning=True)
