"""Deletes a Subscription's objects: those that left the source, or all of them on an uninstall.

The inventory only proposes what to delete. Each object is read first, and is left alone if it no
longer names the Subscription as its host, or if this pass applied it under another id. One that
another Subscription wants is handed over, and one that is marked to be kept stays. If it is unknown
what another Subscription wants, some objects are held; see `holds`.

Objects are deleted in the reverse order of applying. Namespaces and CRDs, called containers here,
take other objects with them. They are therefore deleted last, only if everything before them
succeeded, and never while they hold the Subscription or an object that any Subscription wants.

An entry leaves the inventory once its object is dealt with, so the next pass retries the rest.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence

from controller.apply.applier import Applier, LiveObject
from controller.apply.drift import has_run_its_course
from controller.apply.handover import Handover
from controller.apply.holds import Hold, containers_of, hold_for_doubt, is_deletion_held
from controller.apply.peers import Peer
from controller.apply.tombstones import bury
from controller.errors import ClusterUnreachable, ReconcileError, TimedOut, raise_together
from controller.inventory.model import InventoryEntry
from controller.inventory.store import InventoryStore
from controller.kube.kinds import CRD, JOB, NAMESPACE, SUBSCRIPTION, ObjectId
from controller.objects import annotations_of
from controller.runtime.events import EventRecorder
from controller.runtime.waiting import Interrupted
from fetcher.formats.objects import is_marked_to_keep, object_id

_WANTED_LATER = "wants that in a later revision"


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
        self._owner, self._context = applier.owner, applier.context
        self._inventory, self._discovery = store.inventory, applier.context.discovery
        self._subscription_id = ObjectId.parse(object_id(self._owner.subscription.manifest))
        self._errors: list[ReconcileError] = []
        self._survey: list[Peer] = []
        self._deleted: list[str] = []
        self._obsolete: set[str] = set()
        self._own_containers: set[str] = set()
        self._stuck_child: Hold | None = None
        self.holds: list[Hold] = []

    async def to_uninstall(
        self, releases: Collection[str], obsolete: Sequence[InventoryEntry]
    ) -> set[str]:
        """Of the releases that are going, those whose delete hooks may run now.

        A release that passes to another Subscription, or is back in a later revision, is not
        uninstalled. One whose data is held is held whole, since a delete hook may wipe that data.
        """
        if not releases:
            return set()
        homes = [ObjectId("", "", *release.split("/", 1)) for release in releases]
        survey = await self._handover.survey([*homes, *(entry.target for entry in obsolete)])
        ids, due = {entry.id for entry in obsolete}, set()
        for release in releases:
            targets = [e.target for e in obsolete if e.release == release and e.prune]
            doubts = (hold_for_doubt(self._applier, target, survey, ids) for target in targets)
            if heir := self._handover.heir_of_release(release, survey):
                if heir.name == str(self._owner.subscription):
                    self.holds += [Hold(target, heir.name, _WANTED_LATER) for target in targets]
            elif hold := next(filter(None, doubts), None):
                self.holds += [hold._replace(target=target) for target in targets]
            else:
                due.add(release)
        return due

    def held_releases(self) -> set[str | None]:
        held = {hold.target for hold in self.holds}
        return {entry.release for entry in self._inventory.entries if entry.target in held}

    async def prune(self, obsolete: Sequence[InventoryEntry]) -> None:
        """Prune the objects of these entries, which come in the order of applying.

        The entries are removed from the inventory in memory. The caller saves it.
        """
        if not obsolete:
            return
        await self._store.save()
        self._obsolete |= (ids := {entry.id for entry in obsolete})
        self._own_containers = {e.id for e in self._inventory.entries if _is_container(e)}
        await self._prune_all([e for e in reversed(obsolete) if not _is_container(e)], set())
        staying = {e.target for e in self._inventory.entries if e.id not in ids or not e.prune}
        staying -= {hold.target for hold in self.holds}
        occupied = containers_of(self._discovery, [self._subscription_id, *staying])
        await self._prune_all([e for e in obsolete if _is_container(e)], occupied)

    async def _prune_all(self, entries: list[InventoryEntry], occupied: set[str]) -> None:
        """Prune these entries. The containers whose ids are in `occupied` are never deleted."""
        self._errors, self._deleted, held = [], [], {hold.target for hold in self.holds}
        entries = [entry for entry in entries if entry.target not in held]
        # Two ids can name one object, so what this pass applied is recognized by its UID.
        ids = {entry.id for entry in entries}
        uids_in_use = {uid for id, uid in self._applier.uids.items() if id not in ids}
        ours: dict[str, LiveObject | None] = {}
        await self._try_each(entries, lambda entry: self._read(entry, uids_in_use, ours))
        if entries := [entry for entry in entries if entry.id in ours]:
            self._survey = await self._handover.survey([entry.target for entry in entries])
            for entry in entries:
                if entry.prune and entry.id not in occupied and not self._doubt(entry):
                    heir = await self._handover.heir_of(entry.target, ours[entry.id], self._survey)
                    entry.deleting |= heir is None and ours[entry.id] is not None
            await self._store.save()
            await self._try_each(entries, lambda e: self._prune(e, ours[e.id], e.id in occupied))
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
        self, entry: InventoryEntry, uids_in_use: set[str], ours: dict[str, LiveObject | None]
    ) -> None:
        """Add the entry's object to `ours` if the Subscription hosts it, or else unlist it.

        A finished Job that is gone is added as None, since an heir needs its record.
        """
        if not (entry.prune or entry.applied or self._owner.subscription.is_deleted):
            self._keep(entry)
            return
        async with self._context.lock(entry.id):
            live, run = await self._applier.read_as_reconciler(entry.target), entry.applied
            is_ours = live and (self._owner.hosts(live.manifest) or entry.inherits(live.manifest))
            if live and is_ours and live.uid not in uids_in_use:
                entry.prune &= not is_marked_to_keep(annotations_of(live.manifest))
                ours[entry.id] = live
            elif (
                not live
                and run
                and entry.target.is_a(JOB)
                and has_run_its_course(self._context.watches, run)
            ):
                ours[entry.id] = None
            elif not entry.prune:
                self._keep(entry)
            else:
                self._inventory.remove({entry.id})
                if live is None:
                    bury(self._inventory, entry.id)

    async def _prune(
        self, entry: InventoryEntry, live: LiveObject | None, is_occupied: bool
    ) -> None:
        async with self._context.lock(entry.id):
            if await self._spare(entry, live, is_occupied):
                return
            if live and not entry.deleting:  # The Subscription that listed it has just let go.
                entry.deleting = True
                await self._store.save()
            if live and not await self._applier.delete(live, entry.sensitive):
                raise Interrupted  # It has changed hands since it was read, so start over.
        if live and "deletionTimestamp" not in live.manifest["metadata"]:
            self._deleted.append(str(entry.target))
        if live is None or await self._await_dependents(entry, live):
            self._inventory.remove({entry.id})
            bury(self._inventory, entry.id)

    async def _await_dependents(self, entry: InventoryEntry, live: LiveObject) -> bool:
        """Wait for two kinds of deletion to finish, and return whether pruning can go on.

        A delivered Subscription needs its entry in this inventory to clean up with clusterAdmin,
        and a custom resource needs the operator that came with its CRD.
        """
        if any(ObjectId.parse(id).is_a(CRD) for id in self._held_in(entry)):
            return await self._applier.await_deletion(live)
        if not live.target.is_a(SUBSCRIPTION) or live.target == self._subscription_id:
            return True
        if await self._applier.await_deletion(live, is_deletion_held):
            return True
        # Waiting on would keep out the very commit that may repair the cause.
        name = f"{live.target.namespace}/{live.target.name}"
        self._stuck_child = Hold(live.target, name, "is being deleted, and its own pruning is held")
        self.holds.append(self._stuck_child)
        return False

    async def _spare(
        self, entry: InventoryEntry, live: LiveObject | None, is_occupied: bool
    ) -> bool:
        """Hand over, keep or hold the object if it must not be deleted. Return whether so."""
        if heir := await self._handover.heir_of(entry.target, live, self._survey):
            await self._pass_on(entry, live, heir)
        elif is_occupied or not entry.prune:
            self._keep(entry)
        elif hold := self._stuck_child or self._doubt(entry):
            self.holds.append(hold._replace(target=entry.target))
        else:
            return _is_container(entry) and await self._is_needed_by_others(entry)
        return True

    async def _pass_on(self, entry: InventoryEntry, live: LiveObject | None, heir: Peer) -> None:
        if heir.is_pending:
            why = "will want that once it has been delivered as its source now has it"
            self.holds.append(Hold(entry.target, heir.name, why))
        elif heir.name == str(self._owner.subscription):
            self.holds.append(Hold(entry.target, heir.name, _WANTED_LATER))
        elif not await self._handover.give(live, entry, heir):
            raise Interrupted

    def _keep(self, entry: InventoryEntry) -> None:
        """Let go of an object. It stays listed if it must protect the container that it is in."""
        entry.applied, entry.conflicts, entry.deleting = None, {}, False
        if _is_container(entry) or not self._held_in(entry):
            self._inventory.remove({entry.id})

    def _doubt(self, entry: InventoryEntry) -> Hold | None:
        return hold_for_doubt(self._applier, entry.target, self._survey, self._obsolete)

    async def _is_needed_by_others(self, container: InventoryEntry) -> bool:
        """Whether objects that others want are in the container. It is then held, or let go of."""
        for hold in self.holds:
            if container.id in containers_of(self._discovery, [hold.target]):
                self.holds.append(hold._replace(target=container.target))
                return True
        answers = {p.name: p for p in self._survey if not (p.problem or p.is_pending)}
        wanted = [(peer.name, id) for peer in answers.values() for id in peer.wanted]
        # What is about to be deleted does not count. Its Subscription may be waiting for this one.
        entries = self._context.inventories.all_entries()
        listed = [(name, entry.id) for name, entry in entries if not entry.deleting]
        for name, id in [*wanted, *listed]:
            target = ObjectId.parse(id)
            if container.id not in containers_of(self._discovery, [target]):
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
        return self._own_containers & containers_of(self._discovery, [entry.target])
