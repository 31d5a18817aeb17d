"""Reads one cluster for a check. Each list and each object is asked for only once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from controller.kube.api import Api
from controller.kube.discovery import Discovery
from controller.kube.informer import Informer
from controller.kube.kinds import Kind, is_name
from controller.runtime.references import Reference
from controller.runtime.request import stable_fields
from fetcher.models import Manifest

T = TypeVar("T")


class ClusterReader:
    """`discovery` must be refreshed before `serves` or `all` is called."""

    def __init__(self, api: Api, name: str) -> None:
        self.api, self.discovery = api, Discovery(api, name)
        self._reads: dict[object, asyncio.Future[Any]] = {}

    def serves(self, kind: Kind) -> bool:
        return kind in self.discovery.known(kind.group, kind.name)

    async def all(self, kind: Kind, namespace: str = "") -> list[Manifest]:
        """The objects of a kind, of which there are none if it is not served."""
        return await self.listed(kind, namespace) if self.serves(kind) else []

    async def find(self, kind: Kind, namespace: str, name: str) -> Manifest | None:
        path = kind.path(namespace, name)
        return await self._once(path, lambda: self.api.find(path))

    async def inputs(self, references: Iterable[Reference]) -> list[Manifest]:
        """Those of the objects that exist, as a request to the service holds them."""
        wanted = [(kind, key) for kind, key in dict.fromkeys(references) if all(map(is_name, key))]
        found = [await self.find(kind, *key) for kind, key in wanted]
        return [stable_fields(manifest) for manifest in found if manifest]

    async def listed(self, kind: Kind, namespace: str = "", **selectors: str) -> list[Manifest]:
        informer = Informer(self.api, kind, namespace=namespace, selectors=selectors)

        async def load() -> Any:
            await informer.load()
            return [informer.objects[key] for key in sorted(informer.objects)]

        found: list[Manifest] = await self._once((kind, namespace, *selectors.items()), load)
        return found

    async def _once(self, key: object, read: Callable[[], Awaitable[T]]) -> T:
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(read())
        found: T = await self._reads[key]
        return found
