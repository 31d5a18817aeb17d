"""A copy of all objects of one kind, kept current by a watch."""

import asyncio
import random
from collections.abc import Callable
from contextlib import aclosing

import structlog

from controller.errors import Unreachable
from controller.kube.api import JSON, Api, ApiError
from controller.kube.kinds import Kind
from fetcher.models import Manifest

log = structlog.get_logger()

Key = tuple[str, str]
"""Namespace and name."""

_METADATA = f"{JSON};g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
_MAX_PAUSE_SECONDS = 15


class Mirror:
    """With `versions_only`, no content is fetched or kept: it only tells that an object changed."""

    def __init__(self, api: Api, kind: Kind, *, versions_only: bool = False) -> None:
        self.kind = kind
        self.objects: dict[Key, Manifest] = {}
        self._api, self._versions_only = api, versions_only
        self._versions: dict[Key, str] = {}
        self._position = ""
        self.on_change: Callable[[Kind, Key, str], None] = lambda kind, key, version: None
        """Gets the new resourceVersion, which is empty for a deletion."""

    async def load(self) -> None:
        accept = f"{_METADATA}List" if self._versions_only else JSON
        params = {"limit": "500"}
        found: dict[Key, Manifest] = {}
        while True:
            page = await self._api.get(self.kind.collection(), accept, **params)
            found |= {_key(item): self._trimmed(item) for item in page["items"] or []}
            if not (more := page["metadata"].get("continue")):
                break
            params["continue"] = more
        for key in self._versions.keys() - found.keys():
            self._forget(key)
        for item in found.values():
            self._store(item)
        self._position = page["metadata"]["resourceVersion"]

    async def follow(self) -> None:
        pause = 0.5
        while True:
            try:
                await (self._watch() if self._position else self.load())
                pause = 0.5
            except (ApiError, Unreachable) as error:
                log.warning("watch broke", kind=self.kind.name, cause=str(error))
                if isinstance(error, ApiError):  # 410 above all: events are lost, so list again.
                    self._position = ""
                pause = min(pause * 2, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _watch(self) -> None:
        accept = _METADATA if self._versions_only else JSON
        collection = self.kind.collection()
        watch = self._api.watch(collection, self._position, accept, allowWatchBookmarks="true")
        async with aclosing(watch) as events:
            async for event in events:
                item = event["object"]
                self._position = item["metadata"]["resourceVersion"]
                if event["type"] == "DELETED":
                    self._forget(_key(item))
                elif event["type"] != "BOOKMARK":
                    self._store(self._trimmed(item))

    def _trimmed(self, item: Manifest) -> Manifest:
        metadata = item["metadata"]
        if self._versions_only:
            wanted = ("namespace", "name", "resourceVersion")
            return {"metadata": {name: metadata.get(name, "") for name in wanted}}
        metadata.pop("managedFields", None)
        return item

    def _store(self, item: Manifest) -> None:
        key, version = _key(item), item["metadata"]["resourceVersion"]
        if self._versions.get(key) != version:
            self._versions[key] = version
            if not self._versions_only:
                self.objects[key] = item
            self.on_change(self.kind, key, version)

    def _forget(self, key: Key) -> None:
        self._versions.pop(key, None)
        self.objects.pop(key, None)
        self.on_change(self.kind, key, "")


def _key(item: Manifest) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]
