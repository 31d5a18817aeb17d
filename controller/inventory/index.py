"""All Subscriptions' inventories, in memory, and an index from objects to those that list them.

A pass that finds nothing to do then costs no request, and a pruner can ask who else lists an
object. A watch on the state namespace brings in edits by others. The reconciler's own writes are
taken from their responses, because the watch lags behind them.

Each pass works on a store of its own, so what a failed pass changed without saving is forgotten.
The one change that comes from outside a Subscription's pass is a handover. `amend` therefore makes
its change twice: in the saved inventory, and in the store of the pass that may be running.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from controller.errors import ReconcileError
from controller.inventory.model import FORMAT, Inventory, InventoryEntry
from controller.inventory.store import InventoryStore, record_name
from controller.kube.api import Api
from controller.kube.informer import Informer
from controller.kube.kinds import CONFIG_MAP, Kind
from controller.objects import Key, is_later
from fetcher.models import Manifest


@dataclass(frozen=True)
class _Record:
    stored: Manifest
    inventory: Inventory | None = None
    """None if the ConfigMap cannot be read. Opening it then raises the error that says why."""
    entries: dict[str, InventoryEntry] = field(default_factory=dict)

    def mentions(self) -> Iterator[str]:
        """The ids of the objects, and the names of the Subscriptions, that the record refers to."""
        yield from self.inventory.tombstones if self.inventory else ()
        for entry in self.entries.values():
            yield entry.id
            yield from entry.conflicts
            yield from entry.applied.depends_on if entry.applied else ()


class Inventories:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._informer = Informer(api, CONFIG_MAP, namespace=namespace)
        self._informer.on_change = self._on_config_map
        self._records: dict[str, _Record] = {}
        self._mentioned_by: defaultdict[str, set[str]] = defaultdict(set)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._open: WeakValueDictionary[str, InventoryStore] = WeakValueDictionary()
        self._loading = asyncio.Lock()
        self._loaded = asyncio.Event()
        self.on_conflicts: Callable[[str, str], None] = lambda subscription, id: None
        """Called with a Subscription and an object, when a conflict over it may have changed."""

    async def run(self) -> None:
        """Follow the stored inventories until the task is cancelled."""
        await self._loaded.wait()
        await self._informer.run()

    async def open(self, subscription: str, reread: bool = False) -> InventoryStore:
        """The store for one pass. With `reread`, the ConfigMap is not taken from memory."""
        async with self._loading:
            if not self._loaded.is_set():
                await self._informer.load()
                self._loaded.set()
        name = record_name(subscription)
        lock = self._locks.setdefault(name, asyncio.Lock())
        async with lock:
            if reread:
                self._put(name, await self._api.find(CONFIG_MAP.path(self._namespace, name)))
            store = self._open[name] = self.copy_of(subscription)
            store.lock = lock
            return store

    def copy_of(self, subscription: str) -> InventoryStore:
        """A store with the saved inventory, which is independent of any running pass."""
        name = record_name(subscription)
        store = InventoryStore(self._api, self._namespace, subscription)
        store.load(record.stored if (record := self._records.get(name)) else None)
        store.on_write = lambda stored: self._put(name, stored)
        return store

    async def amend(self, subscription: str, change: Callable[[Inventory], None]) -> None:
        """Change and save the inventory of another Subscription."""
        name = record_name(subscription)
        async with self._locks.setdefault(name, asyncio.Lock()):
            store = self.copy_of(subscription)
            version = store.version
            change(store.inventory)
            await store.save()
            if (running := self._open.get(name)) and running.version == version:
                change(running.inventory)
                running.rebase(store)

    def require_readable(self, subscription: str) -> None:
        """Raise the error that says why the Subscription's inventory cannot be read, if so."""
        if (record := self._records.get(record_name(subscription))) and not record.inventory:
            self.copy_of(subscription)

    def saved(self, subscription: str) -> Inventory:
        """The saved inventory, which must not be changed. It is empty if it cannot be read."""
        record = self._records.get(record_name(subscription))
        return (record and record.inventory) or Inventory(format=FORMAT, subscription=subscription)

    def entry(self, subscription: str, id: str) -> InventoryEntry | None:
        record = self._records.get(record_name(subscription))
        return record.entries.get(id) if record else None

    def mentioning(self, subject: str) -> list[str]:
        """The Subscriptions whose inventories refer to this object id or Subscription."""
        return sorted(self._mentioned_by.get(subject, ()))

    def listing(self, id: str) -> list[str]:
        """The Subscriptions whose inventories have an entry for the object."""
        return [name for name in self.mentioning(id) if self.entry(name, id)]

    def all_entries(self) -> Iterator[tuple[str, InventoryEntry]]:
        for record in list(self._records.values()):
            if record.inventory:
                yield from ((record.inventory.subscription, e) for e in record.entries.values())

    def _on_config_map(self, kind: Kind, key: Key, version: str) -> None:
        known = self._records.get(key[1])
        is_news = not known or is_later(version, known.stored["metadata"]["resourceVersion"])
        if key[1].startswith("inventory-") and (is_news or not version):
            self._put(key[1], self._informer.objects.get(key))

    def _put(self, name: str, stored: Manifest | None) -> None:
        old = self._records.pop(name, _Record({}))
        if stored:
            stored["metadata"].pop("managedFields", None)
            self._records[name] = self._parse(name, stored)
        new = self._records.get(name, _Record({}))
        if old.inventory:
            for subject in set(old.mentions()):
                self._mentioned_by[subject].discard(old.inventory.subscription)
                if not self._mentioned_by[subject]:
                    del self._mentioned_by[subject]
        if new.inventory:
            for subject in new.mentions():
                self._mentioned_by[subject].add(new.inventory.subscription)
        self._report_conflicts(old, new)

    def _parse(self, name: str, stored: Manifest) -> _Record:
        store = InventoryStore(self._api, self._namespace, "")
        try:
            store.load(stored)
        except ReconcileError:
            return _Record(stored)
        if record_name(store.inventory.subscription) != name:  # It is a copy, such as a backup.
            return _Record(stored)
        return _Record(stored, store.inventory, {e.id: e for e in store.inventory.entries})

    def _report_conflicts(self, old: _Record, new: _Record) -> None:
        for entry in [*old.entries.values(), *new.entries.values()]:
            for rival in entry.conflicts:
                self.on_conflicts(rival, entry.id)
        for id, entry in old.entries.items():
            if id not in new.entries or _content(entry) != _content(new.entries[id]):
                for name in self.listing(id):
                    if old.inventory and name != old.inventory.subscription:
                        self.on_conflicts(name, id)


def _content(entry: InventoryEntry) -> str | None:
    return entry.applied.content if entry.applied else None
