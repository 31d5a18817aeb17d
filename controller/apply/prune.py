"""Deletes a Subscription's objects: those that left the source, or all of them on an uninstall.

The inventory only proposes what to delete. Each object is read first, and is left alone if it no
longer names the Subscription as its host, or if this pass applied it under another id. One that
another Subscription wants is handed over, and one that is marked to be kept stays. If it is unknown
what another Subscription wants, the kinds that hold data are held until that is known.

Objects are deleted in the reverse order of applying. Namespaces and CRDs, called containers here,
take other objects with them. They are therefore deleted last, only if everything before them
succeeded, and never while they hold the Subscription or an object that any Subscription wants.

An entry leaves the inventory once its object is dealt with, so the next pass retries the rest.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from controller.apply.applier import Applier, LiveObject
from controller.apply.handover import Handover
from controller.apply.peers import Peer
from controller.apply.tombstones import bury
from controller.errors import (
    ClusterUnreachable,
    ReconcileError,
    TimedOut,
    first_few,
    raise_together,
)
from controller.inventory.model import InventoryEntry
from controller.inventory.store import InventoryStore
from controller.kube.kinds import CLAIM, CRD, NAMESPACE, SUBSCRIPTION, VOLUME, ObjectId
from controller.objects import annotations_of
from controller.runtime.events import EventRecorder
from controller.runtime.waiting import Interrupted
from fetcher.formats.objects import is_marked_to_keep, object_id

_HOLDS_DATA = (CLAIM, VOLUME, NAMESPACE, CRD)


class Hold(NamedTuple):
    """An object that is not pruned for now, and the Subscription that this waits for."""

    target: ObjectId
    subscription: str
    why: str
    """Completes a sentence that begins with the Subscription's name."""


def describe_holds(holds: Sequence[Hold]) -> str:
    causes: dict[str, list[str]] = {}
    for hold in holds:
        causes.setdefault(f"{hold.subscription} {hold.why}", []).append(str(hold.target))
    sentences = [
        f"Not pruned: {first_few(targets)}, because Subscription {cause}"
        for cause, targets in causes.items()
    ]
    return first_few(sentences, ". ")


def outlives_delete_hooks(entry: InventoryEntry) -> bool:
    """Whether the object is pruned only after the post-delete hooks, which may still need it."""
    return entry.hook or _is_container(entry)


def _is_container(entry: InventoryEntry) -> bool:
    return entry.target.is_a(CRD, NAMESPACE)


class Pruner:
    """Deletes objects of one Subscription's inventory, during one reconcile pass."""

    def __init__(
        self, applier: Applier, store: InventoryStore, events: EventRecorder, handover: Handover
    ) -> None:
        self._applier, self._store, self._events, self._handover = applier, store, events, handover
        self._owner, self._inventory, self._context = (
            applier.owner,
            store.inventory,
            applier.context,
        )
        self._subscription_id = ObjectId.parse(object_id(self._owner.subscription.manifest))
        self._errors: list[ReconcileError] = []
        self._survey: list[Peer] = []
        self._deleted: list[str] = []
        self._own_containers: set[str] = set()
        self.holds: list[Hold] = []

    async def prune(self, obsolete: Sequence[InventoryEntry]) -> None:
        """Prune the objects of these entries, which come in the order of applying.

        The entries are removed from the inventory in memory. The caller saves it.
        """
        if not obsolete:
            return
        await self._store.save()
        self._own_containers = {e.id for e in self._inventory.entries if _is_container(e)}
        await self._prune_all([e for e in reversed(obsolete) if not _is_container(e)], set())
        ids = {entry.id for entry in obsolete}
        held = {hold.target for hold in self.holds}
        staying = [e.target for e in self._inventory.entries if e.id not in ids or not e.prune]
        occupied = self._containers_of([self._subscription_id, *(set(staying) - held)])
        await self._prune_all([e for e in obsolete if _is_container(e)], occupied)

    async def _prune_all(self, entries: list[InventoryEntry], occupied: set[str]) -> None:
        """Prune these entries. The containers whose ids are in `occupied` are never deleted."""
        self._errors, self._deleted = [], []
        # Two ids can name one object, so what this pass applied is recognized by its UID.
        ids = {entry.id for entry in entries}
        uids_in_use = {uid for id, uid in self._applier.uids.items() if id not in ids}
        hosted: dict[str, LiveObject] = {}
        await self._try_each(entries, lambda entry: self._read(entry, uids_in_use, hosted))
        if entries := [entry for entry in entries if entry.id in hosted]:
            self._survey = await self._handover.survey([entry.target for entry in entries])
            for entry in entries:
                is_free = not (
                    self._handover.heir_of(entry.target, self._survey) or self._doubter(entry)
                )
                entry.deleting |= is_free and entry.prune and entry.id not in occupied
            await self._store.save()
            await self._try_each(entries, lambda e: self._prune(e, hosted[e.id], e.id in occupied))
        if self._deleted:
            await self._events.record("Pruned", f"Deleted {', '.join(self._deleted)}")
        raise_together(self._errors)

    async def _try_each(
        self, entries: list[InventoryEntry], step: Callable[[InventoryEntry], Awaitable[None]]
    ) -> None:
        for entry in entries:
            try:
                await step(entry)
            except ClusterUnreachable:
                raise
            except TimedOut as error:
                self._errors.append(error)
                break  # Its finalizer may need an object that would be deleted next.
            except ReconcileError as error:
                self._errors.append(error)

    async def _read(
        self, entry: InventoryEntry, uids_in_use: set[str], hosted: dict[str, LiveObject]
    ) -> None:
        """Add the entry's object to `hosted` if the Subscription hosts it, or else unlist it."""
        if not (entry.prune or entry.applied or self._owner.subscription.is_deleted):
            self._keep(entry)
            return
        async with self._context.lock(entry.id):
            live = await self._applier.read_as_reconciler(entry.target)
            if live and live.uid not in uids_in_use and self._owner.hosts(live.manifest):
                entry.prune &= not is_marked_to_keep(annotations_of(live.manifest))
                hosted[entry.id] = live
            elif not entry.prune:
                self._keep(entry)
            else:
                self._inventory.remove({entry.id})
                if live is None:
                    bury(self._inventory, entry.id)

    async def _prune(self, entry: InventoryEntry, live: LiveObject, is_occupied: bool) -> None:
        async with self._context.lock(entry.id):
            if await self._spare(entry, live, is_occupied):
                return
            if not entry.deleting:  # The Subscription that listed it has just let go of it.
                entry.deleting = True
                await self._store.save()
            if not await self._applier.delete(live, entry.sensitive):
                raise Interrupted  # It has changed hands since it was read, so start over.
        self._deleted.append(str(entry.target))
        # Wait for two kinds of deletion to finish before going on. A delivered Subscription needs
        # its entry in this inventory to clean up with clusterAdmin, and a custom resource needs the
        # operator that came with its CRD.
        has_own_crd = any(ObjectId.parse(id).is_a(CRD) for id in self._held_in(entry))
        if (live.target.is_a(SUBSCRIPTION) or has_own_crd) and live.target != self._subscription_id:
            await self._applier.await_deletion(live)
        self._inventory.remove({entry.id})
        bury(self._inventory, entry.id)

    async def _spare(self, entry: InventoryEntry, live: LiveObject, is_occupied: bool) -> bool:
        """Hand over, keep or hold the object if it must not be deleted. Return whether so."""
        if heir := self._handover.heir_of(entry.target, self._survey):
            await self._pass_on(entry, live, heir)
        elif is_occupied or not entry.prune:
            self._keep(entry)
        elif doubter := self._doubter(entry):
            why = f"may want that, and cannot be resolved ({doubter.problem})"
            self.holds.append(Hold(entry.target, doubter.name, why))
        else:
            return _is_container(entry) and await self._is_needed_by_others(entry)
        return True

    async def _pass_on(self, entry: InventoryEntry, live: LiveObject, heir: Peer) -> None:
        if heir.is_pending:
            why = "will want that once it has been delivered as its source now has it"
            self.holds.append(Hold(entry.target, heir.name, why))
        elif heir.name == str(self._owner.subscription):
            self.holds.append(Hold(entry.target, heir.name, "wants that in a later revision"))
        elif not await self._handover.give(live, entry, heir):
            raise Interrupted

    def _keep(self, entry: InventoryEntry) -> None:
        """Let go of an object. It stays listed if it must protect the container that it is in."""
        entry.applied, entry.conflicts, entry.deleting = None, {}, False
        if _is_container(entry) or not self._held_in(entry):
            self._inventory.remove({entry.id})

    def _doubter(self, entry: InventoryEntry) -> Peer | None:
        """A Subscription that cannot be resolved, and so holds up the pruning of this object."""
        target = entry.target
        if not target.is_a(*_HOLDS_DATA):
            return None
        if target.is_a(NAMESPACE):  # It counts as being in itself, since its tenants would go too.
            target = target._replace(namespace=target.name)
        return next((p for p in self._survey if p.problem and p.owner.may_take(target)), None)

    async def _is_needed_by_others(self, container: InventoryEntry) -> bool:
        """Whether objects that others want are in the container. It is then held, or let go of."""
        for hold in self.holds:
            if container.id in self._containers_of([hold.target]):
                self.holds.append(hold._replace(target=container.target))
                return True
        answers = {p.name: p for p in self._survey if not (p.problem or p.is_pending)}
        wanted = [(peer.name, id) for peer in answers.values() for id in peer.wanted]
        listed = [(name, entry.id) for name, entry in self._context.inventories.all_entries()]
        for name, id in [*wanted, *listed]:
            target = ObjectId.parse(id)
            if container.id not in self._containers_of([target]):
                continue
            if not (
                self._handover.eligible(name, target)
                and await self._applier.read_as_reconciler(target)
            ):
                continue
            if name in answers and id not in answers[name].wanted:
                self.holds.append(Hold(container.target, name, f"has yet to prune {target}"))
            else:
                self._keep(container)
                message = f"{container.target} stays, since Subscription {name} has {target} in it"
                await self._events.record("LetGo", message, warning=True)
            return True
        return False

    def _held_in(self, entry: InventoryEntry) -> set[str]:
        """The ids of the Subscription's own containers that the object is in."""
        return self._own_containers & self._containers_of([entry.target])

    def _containers_of(self, targets: Iterable[ObjectId]) -> set[str]:
        """The ids of the Namespaces and CRDs whose deletion would delete these objects."""
        found = set()
        for target in targets:
            found.add(f"/{NAMESPACE.name}//{target.namespace}")
            for kind in self._context.discovery.known(target.group, target.kind):
                found.add(f"{CRD.group}/{CRD.name}//{kind.resource}")
        return found
