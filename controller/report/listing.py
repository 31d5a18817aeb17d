"""One list of objects from the API server, which a watch can keep current.

Unlike an `Informer`, a listing can select one object by name, can keep whole metadata, and never
retries: whoever holds it reports the failure to the user, and then asks for a new one.
"""

import re
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

from controller.kube.api import JSON, METADATA, Api
from controller.kube.kinds import Kind
from controller.objects import Key, key_of
from fetcher.models import Manifest


class Scope(NamedTuple):
    """The objects of a kind. An empty namespace, name or label selector selects all."""

    kind: Kind
    metadata_only: bool
    namespace: str = ""
    name: str = ""
    labels: str = ""

    @property
    def media_type(self) -> str:
        return METADATA if self.metadata_only else JSON


class Listing:
    def __init__(self, api: Api, scope: Scope) -> None:
        self._api, self._scope = api, scope
        self._collection = scope.kind.collection(scope.namespace)
        escaped = re.sub(r"[\\,=]", r"\\\g<0>", scope.name)
        self._selector = {"fieldSelector": f"metadata.name={escaped}"} if escaped else {}
        self._selector |= {"labelSelector": scope.labels} if scope.labels else {}
        self._version = ""
        self.objects: dict[Key, Manifest] = {}

    async def load(self) -> None:
        accept = f"{METADATA}List" if self._scope.metadata_only else JSON
        position = {"continue": ""}
        while True:
            page = await self._api.get(
                self._collection, accept, limit="500", **position, **self._selector
            )
            for item in page["items"]:
                self._keep(item)
            self._version = page["metadata"]["resourceVersion"]
            position["continue"] = page["metadata"].get("continue")
            if not position["continue"]:
                return

    async def follow(self, on_change: Callable[[], None]) -> None:
        """Apply each change to `objects`. It returns only by raising, when the watch breaks."""
        params = self._selector | {"allowWatchBookmarks": "true"}
        while True:
            watch = self._api.watch(
                self._collection, self._version, self._scope.media_type, **params
            )
            async with aclosing(watch) as events:
                async for event in events:
                    self._version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "BOOKMARK":
                        continue
                    if event["type"] == "DELETED":
                        self.objects.pop(key_of(event["object"]), None)
                    else:
                        self._keep(event["object"])
                    on_change()

    def _keep(self, item: Manifest) -> None:
        item["metadata"].pop("managedFields", None)
        self.objects[key_of(item)] = item
