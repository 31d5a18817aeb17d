"""Finds the objects that a replaced leader creates after they have been pruned.

A lease cannot stop a request that is already in flight. A frozen leader's create may therefore
arrive after the new leader has found the object missing and dropped its entry. So each pruned
object leaves a tombstone in the inventory for a day, and is pruned again if it reappears.

It must have reappeared through the Subscription's own field manager. What a person or a backup tool
brings back is left alone.
"""

import asyncio
from datetime import UTC, datetime, timedelta

import structlog

from controller.apply.applier import Applier, LiveObject
from controller.inventory.model import Inventory, InventoryEntry
from controller.kube.kinds import ObjectId
from controller.kube.watches import Watches
from controller.objects import annotations_of
from fetcher.formats.objects import is_marked_to_keep

log = structlog.get_logger()

_LIFETIME = timedelta(days=1)
# Admission webhooks run between the time that a field manager gets and the object's creation.
_ADMISSION_TIME = timedelta(minutes=1)
_SWEEP_SECONDS = 2


def bury(inventory: Inventory, id: str) -> None:
    inventory.tombstones[id] = datetime.now(UTC).replace(microsecond=0)


def in_flight(inventory: Inventory) -> set[str]:
    """The objects that the previous leader may still be creating, by the inventory that it left."""
    return {e.id for e in inventory.entries if not e.applied} if inventory.progress else set()


def has_reappeared(watches: Watches, id: str, manager: str) -> bool:
    """Whether the watch shows a live object in which the manager has fields."""
    observation = watches.get(ObjectId.parse(id))
    return bool(
        observation and manager in observation.own_states and not observation.is_terminating
    )


async def relist_late_objects(applier: Applier, inventory: Inventory) -> None:
    """Give each object that was created late an entry again, so that it is pruned as usual."""
    for id, pruned_at in list(inventory.tombstones.items()):
        if datetime.now(UTC) - pruned_at > _LIFETIME:
            del inventory.tombstones[id]
        elif await _find_late(applier, id) and not inventory.entry(id):
            inventory.entries.append(InventoryEntry(id=id, sensitive=True))


async def sweep(applier: Applier, ids: set[str]) -> None:
    """For a day, delete these objects of a Subscription that is gone, should they appear late."""
    context, deadline = applier.context, datetime.now(UTC) + _LIFETIME
    while ids and datetime.now(UTC) < deadline:
        await asyncio.sleep(_SWEEP_SECONDS)
        ids = {id for id in ids if not context.inventories.listing(id)}
        for id in ids:
            try:
                live = await _find_late(applier, id, watched_only=True)
                if live and not is_marked_to_keep(annotations_of(live.manifest)):
                    async with context.lock(id):
                        if not context.inventories.listing(id):
                            await applier.delete(live, sensitive=True)
            except Exception as error:
                log.warning("late object not deleted", object=id, cause=type(error).__name__)
                return


async def _find_late(applier: Applier, id: str, watched_only: bool = False) -> LiveObject | None:
    watches, manager, target = (
        applier.context.watches,
        applier.owner.field_manager,
        ObjectId.parse(id),
    )
    if not applier.context.discovery.known(target.group, target.kind):
        return None
    await watches.start(target)
    if (watched_only or watches.is_current(target)) and not has_reappeared(watches, id, manager):
        return None
    live = await applier.read_as_reconciler(target)
    if live is None or not applier.owner.hosts(live.manifest):
        return None
    metadata = live.manifest["metadata"]
    created_at = datetime.fromisoformat(metadata["creationTimestamp"])
    entries = metadata.get("managedFields") or []
    times = [
        entry["time"] for entry in entries if entry.get("manager") == manager and "time" in entry
    ]
    # A restored backup has its field managers too, but with their earlier times.
    is_ours = any(datetime.fromisoformat(time) > created_at - _ADMISSION_TIME for time in times)
    return live if is_ours and "deletionTimestamp" not in metadata else None
