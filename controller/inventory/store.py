"""Keeps a Subscription's inventory in a ConfigMap, and its delete hooks in a Secret.

Both live in the reconciler's own namespace: out of tenants' reach, and still there when the
Subscription's namespace is being deleted.
"""

import base64
import gzip
import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

import orjson

from controller.errors import Failure
from controller.inventory.model import FORMAT, DeleteHooks, Inventory
from controller.kube.api import ApiError, ignoring
from controller.kube.kinds import CONFIG_MAP, NAMESPACE, SECRET, Kind
from controller.runtime.context import Shared
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Hook, Manifest

Record = TypeVar("Record", Inventory, DeleteHooks)

_MAX_PLAIN_BYTES = 256 << 10


class Ledger:
    def __init__(self, shared: Shared, subscription: str) -> None:
        self._api, self._namespace = shared.api, shared.options.state_namespace
        self._name = f"inventory-{hashlib.sha256(subscription.encode()).hexdigest()[:32]}"
        self.inventory = Inventory(format=FORMAT, subscription=subscription)
        self._saved, self._version = "", None

    @classmethod
    async def open(cls, shared: Shared, subscription: str) -> Self:
        ledger = cls(shared, subscription)
        if stored := await shared.api.find(ledger._path(CONFIG_MAP)):
            with ledger._reading(CONFIG_MAP):
                plain = (stored.get("data") or {}).get("inventory.json")
                content = plain or _unpack(stored["binaryData"]["inventory.json.gz"])
                ledger.inventory = ledger._parse(Inventory, content)
            ledger._saved = _dump(ledger.inventory)
            ledger._version = stored["metadata"]["resourceVersion"]
        return ledger

    async def save(self) -> None:
        """Fails if somebody else wrote the inventory since it was read."""
        if (text := _dump(self.inventory)) == self._saved:
            return
        if len(text) <= _MAX_PLAIN_BYTES:
            manifest = self._manifest(CONFIG_MAP, data={"inventory.json": text})
        else:
            manifest = self._manifest(CONFIG_MAP, binaryData={"inventory.json.gz": _pack(text)})
        with self._writing(CONFIG_MAP):
            stored = await (self._update(manifest) if self._version else self._create(manifest))
        self._saved, self._version = text, stored["metadata"]["resourceVersion"]

    async def delete_hooks(self, cluster_admin: bool) -> list[Hook]:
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
                await self._api.delete(self._path(SECRET))

    async def discard(self) -> None:
        for kind in (SECRET, CONFIG_MAP):
            await self._api.delete(self._path(kind))

    async def _update(self, manifest: Manifest) -> Manifest:
        manifest["metadata"]["resourceVersion"] = self._version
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
            "annotations": {f"{OCM_GROUP}/inventory-of": self.inventory.subscription},
        }
        return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **content}

    def _parse(self, model: type[Record], content: str | bytes) -> Record:
        record = orjson.loads(content)
        if record["format"] > FORMAT:
            raise Failure(
                "InventoryTooNew",
                f"{self._namespace}/{self._name} has format {record['format']}, and this release "
                f"reads up to {FORMAT}. Nothing was touched; run a later channel-fetcher",
            )
        return model.model_validate(record)

    @contextmanager
    def _reading(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
            raise Failure(
                "InventoryDamaged",
                f"{kind.name} {self._namespace}/{self._name} cannot be read. Restore it, or delete "
                "it to go on without what it recorded",
            ) from None

    @contextmanager
    def _writing(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            cause = f"{error} {error.reason}" if kind is SECRET else error.text
            where = f"{kind.name} {self._namespace}/{self._name}"
            raise Failure("InventoryNotSaved", f"cannot write {where}: {cause}") from None


def _dump(inventory: Inventory) -> str:
    return inventory.model_dump_json(exclude_defaults=True)


def _pack(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def _unpack(packed: str) -> bytes:
    return gzip.decompress(base64.b64decode(packed))
