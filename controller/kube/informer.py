"""An in-memory copy of all objects of one kind, kept current by a watch.

The informer lists the objects once, and then watches from the list's resourceVersion. If the
connection breaks, it resumes from the last version that it saw, with a growing delay. After any
other failure, such as 410 Gone, events may have been lost. It then lists again and reports the
differences from its cache, so that no change or deletion is missed.

For Secrets, ConfigMaps and CRDs a controller needs to know only that one changed. With
`versions_only` the informer asks for metadata alone and keeps just the resourceVersions, so the
cluster's Secrets are not held in memory.
"""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress

import structlog

from controller.errors import ClusterUnreachable
from controller.kube.api import JSON, METADATA, Api, ApiError, NotConnected
from controller.kube.kinds import Kind
from controller.objects import Key, key_of
from fetcher.models import Manifest

log = structlog.get_logger()

_RESUME_TRIES = 2
_WORKING_SECONDS = 30
_MAX_DELAY_SECONDS = 15
_RECHECK_SECONDS = 60


class Informer:
    """Caches one kind in `objects`. With `versions_only`, it only reports changes.

    `selectors` may hold a `labelSelector` and a `fieldSelector`.
    """

    _max_delay_if_forbidden = 300

    def __init__(
        self,
        api: Api,
        kind: Kind,
        *,
        versions_only: bool = False,
        namespace: str = "",
        selectors: Mapping[str, str] | None = None,
    ) -> None:
        self.kind = kind
        self.is_current = False
        """Whether the objects have been listed, and no change since is known to be lost."""
        self._collection, self._selectors = kind.collection(namespace), dict(selectors or {})
        self._metadata_only, self._page_size = versions_only, 500
        self.objects: dict[Key, Manifest] = {}
        self._api, self._versions_only = api, versions_only
        self._versions: dict[Key, str] = {}
        self._resume_version, self._failures = "", 0
        self.on_change: Callable[[Kind, Key, str], None] = lambda kind, key, version: None
        """Called for each change with the new resourceVersion, which is empty for a deletion."""

    def require_current(self) -> None:
        if not self.is_current:
            raise ClusterUnreachable(f"the watch of {self.kind.resource} is broken")

    async def load(self) -> None:
        """List all objects, and report each one that differs from the cache."""
        accept = f"{METADATA}List" if self._metadata_only else JSON
        params = {"limit": str(self._page_size), **self._selectors}
        found: dict[Key, Manifest] = {}
        while True:
            page = await self._api.get(self._collection, accept, **params)
            found |= {key_of(item): self._trimmed(item) for item in page["items"] or []}
            if not (more := page["metadata"].get("continue")):
                break
            params["continue"] = more
        self.is_current = True
        for key in self._versions.keys() - found.keys():
            self._remove(key, None)
        for item in found.values():
            self._store(item)
        self._resume_version = page["metadata"]["resourceVersion"]

    async def run(self) -> None:
        """Keep the cache current until the task is cancelled."""
        while True:
            started_at, longest = time.monotonic(), _MAX_DELAY_SECONDS
            try:
                if not self._resume_version:
                    await self.load()
                await self._watch()
                self._failures = 0
            except Exception as error:
                has_worked = time.monotonic() > started_at + _WORKING_SECONDS
                self._failures = 1 if has_worked else self._failures + 1
                self._on_failure(error)
                if isinstance(error, ApiError) and error.code in (403, 405):
                    longest = self._max_delay_if_forbidden
            delay = min(0.5 * 2 ** min(self._failures, 10), longest)
            await asyncio.sleep(delay * random.uniform(0.5, 1))

    def _on_failure(self, error: Exception) -> None:
        # The text of an unexpected error is left out, because it may quote an object.
        is_expected = isinstance(error, ApiError | ClusterUnreachable)
        cause = str(error) if is_expected else type(error).__name__
        log.warning("watch broke", kind=self.kind.name, cause=cause)
        # A proxy may break every watch, and still let lists through.
        may_resume = isinstance(error, ClusterUnreachable) and self._failures <= _RESUME_TRIES
        if not (may_resume or isinstance(error, NotConnected)):
            self._resume_version, self.is_current = "", False

    async def _watch(self) -> None:
        accept = METADATA if self._metadata_only else JSON
        params = {"allowWatchBookmarks": "true", **self._selectors}
        watch = self._api.watch(self._collection, self._resume_version, accept, **params)
        async with aclosing(watch) as events:
            async for event in events:
                item = event["object"]
                self._resume_version, self._failures = item["metadata"]["resourceVersion"], 0
                if event["type"] == "DELETED":
                    self._remove(key_of(item), item)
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
        key, version = key_of(item), item["metadata"]["resourceVersion"]
        if self._versions.get(key) != version:
            self._versions[key] = version
            if not self._versions_only:
                self.objects[key] = item
            self.on_change(self.kind, key, version)

    def _remove(self, key: Key, last: Manifest | None) -> None:
        """Forget an object. `last` is its final state, unless its deletion was missed."""
        self._versions.pop(key, None)
        self.objects.pop(key, None)
        self.on_change(self.kind, key, "")


class OptionalInformer(Informer):
    """For a kind whose CRD may be missing, and may come or go. There are no objects without it."""

    def __init__(self, api: Api, kind: Kind) -> None:
        super().__init__(api, kind)
        self._is_served, self._crd_changed = False, asyncio.Event()

    def note_crd_change(self) -> None:
        self._crd_changed.set()

    async def load(self) -> None:
        self._crd_changed.clear()
        try:
            await super().load()
            self._is_served = True
        except ApiError as error:
            if error.code != 404:
                raise
            self._is_served = False
            for key in list(self._versions):
                self._remove(key, None)

    async def _watch(self) -> None:
        if self._is_served:
            await super()._watch()
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._crd_changed.wait(), _RECHECK_SECONDS)
