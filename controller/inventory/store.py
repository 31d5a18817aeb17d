"""Stores a Subscription's inventory in a ConfigMap, and its delete hooks in a Secret.

Both are in the reconciler's state namespace. There tenants cannot edit them, and they outlast the
deletion of the Subscription's own namespace. The hooks need a Secret because they are whole
manifests, which may have been rendered with secret values.

A save is skipped if nothing changed, and carries the resourceVersion that was read, so it never
overwrites another writer. A large inventory is gzipped to fit into a ConfigMap. A record that is
damaged, or that a later release wrote in a newer format, fails the pass: treating it as empty would
orphan every object that it lists.
"""

import asyncio
import base64
import gzip
import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

import orjson

from controller.errors import InventoryDamaged, InventoryNotSaved, InventoryTooNew
from controller.inventory.model import FORMAT, DeleteHooks, Inventory
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.kinds import CONFIG_MAP, NAMESPACE, SECRET, Kind
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Hook, Manifest

Record = TypeVar("Record", Inventory, DeleteHooks)

INVENTORY_OF = f"{OCM_GROUP}/inventory-of"
_MAX_PLAIN_BYTES = 256 << 10


@lru_cache(maxsize=1 << 15)
def record_name(subscription: str) -> str:
    return f"inventory-{hashlib.sha256(subscription.encode()).hexdigest()[:32]}"


class InventoryStore:
    """One Subscription's stored records. Callers change `inventory`, and then call `save`."""

    def __init__(self, api: Api, namespace: str, subscription: str) -> None:
        self._api, self._namespace, self._name = api, namespace, record_name(subscription)
        self.inventory = Inventory(format=FORMAT, subscription=subscription)
        self.lock = asyncio.Lock()
        """Held while the ConfigMap is being written."""
        self.on_write: Callable[[Manifest | None], None] = lambda stored: None
        """Called with the ConfigMap after a write, or with None after its deletion."""
        self.version = ""
        self._saved = ""

    def load(self, stored: Manifest | None) -> None:
        """Take the inventory from its ConfigMap. Without one, it stays empty."""
        if stored:
            with self._reading(CONFIG_MAP):
                plain = (stored.get("data") or {}).get("inventory.json")
                content = plain or _unpack(stored["binaryData"]["inventory.json.gz"])
                self.inventory = self._parse(Inventory, content)
            self._saved, self.version = _dump(self.inventory), stored["metadata"]["resourceVersion"]

    async def save(self) -> None:
        """Write the inventory if it changed. Fails if somebody else wrote it since it was read."""
        async with self.lock:
            if (text := _dump(self.inventory)) == self._saved:
                return
            if len(text) <= _MAX_PLAIN_BYTES:
                manifest = self._manifest(CONFIG_MAP, data={"inventory.json": text})
            else:
                manifest = self._manifest(CONFIG_MAP, binaryData={"inventory.json.gz": _pack(text)})
            with self._writing(CONFIG_MAP):
                stored = await (self._update(manifest) if self.version else self._create(manifest))
            self._saved, self.version = text, stored["metadata"]["resourceVersion"]
            self.on_write(stored)

    def rebase(self, written: "InventoryStore") -> None:
        """Let the next save follow that of another store, whose change this one has made too."""
        self._saved, self.version = written._saved, written.version

    async def load_delete_hooks(self, cluster_admin: bool) -> list[Hook]:
        """Read the delete hooks, unless a tenant stored them and they would run as an admin."""
        if not (stored := await self._api.find(self._path(SECRET))):
            return []
        with self._reading(SECRET):
            record = self._parse(DeleteHooks, _unpack(stored["data"]["hooks.json.gz"]))
        return record.hooks if record.cluster_admin or not cluster_admin else []

    async def save_delete_hooks(self, hooks: list[Hook], cluster_admin: bool) -> None:
        record = DeleteHooks(format=FORMAT, cluster_admin=cluster_admin, hooks=hooks)
        with self._writing(SECRET):
            if hooks:
                data = {"hooks.json.gz": _pack(record.model_dump_json())}
                await self._api.apply(self._path(SECRET), self._manifest(SECRET, data=data))
            else:
                await self._delete(SECRET)

    async def delete(self) -> None:
        """Delete the stored hooks and the inventory."""
        for kind in (SECRET, CONFIG_MAP):
            await self._delete(kind)
        self.on_write(None)

    async def _delete(self, kind: Kind) -> None:
        """The preconditions keep a replaced leader's late request off a successor's record."""
        if stored := await self._api.find(self._path(kind)):
            checked = {name: stored["metadata"][name] for name in ("uid", "resourceVersion")}
            await self._api.delete(self._path(kind), **checked)

    async def _update(self, manifest: Manifest) -> Manifest:
        manifest["metadata"]["resourceVersion"] = self.version
        return await self._api.update(self._path(CONFIG_MAP), manifest)

    async def _create(self, manifest: Manifest) -> Manifest:
        collection = CONFIG_MAP.collection(self._namespace)
        with ignoring(404):
            return await self._api.create(collection, manifest)
        with ignoring(409):
            await self._api.create(NAMESPACE.collection(), {"metadata": {"name": self._namespace}})
        return await self._api.create(collection, manifest)

    def _path(self, kind: Kind) -> str:
        return kind.path(self._namespace, self._name)

    def _manifest(self, kind: Kind, **content: dict[str, str]) -> Manifest:
        metadata = {
            "name": self._name,
            "labels": {"app.kubernetes.io/managed-by": "channel-fetcher"},
            "annotations": {INVENTORY_OF: self.inventory.subscription},
        }
        return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **content}

    def _parse(self, model: type[Record], content: str | bytes) -> Record:
        record = orjson.loads(content)
        if record["format"] > FORMAT:
            raise InventoryTooNew(
                f"{self._namespace}/{self._name} has format {record['format']}, and this release "
                f"reads up to {FORMAT}. Nothing was touched; run a later channel-fetcher",
            )
        return model.model_validate(record)

    @contextmanager
    def _reading(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
            raise InventoryDamaged(
                f"{kind.name} {self._namespace}/{self._name} cannot be read. Restore it, or delete "
                "it to go on; objects that only it lists are then never pruned, and hooks that it "
                "stores never run",
            ) from None

    @contextmanager
    def _writing(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            cause = f"{error} {error.reason}" if kind is SECRET else error.text
            where = f"{kind.name} {self._namespace}/{self._name}"
            raise InventoryNotSaved(f"cannot write {where}: {cause}") from None


def _dump(inventory: Inventory) -> str:
    return inventory.model_dump_json(exclude_defaults=True)


def _pack(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def _unpack(packed: str) -> bytes:
    return gzip.decompress(base64.b64decode(packed))
