"""An informer for the objects that the hub writes itself: works, grants and reports.

A fleet has tens of thousands of them, so each is kept as a small record, filed under its
owner: the Subscription or Application that it is for, as `namespace/name`.

A watch lags behind the writes. A pass that saw a work as it was before the previous pass would
write it again, or start a cluster too many. So the reply to each write is recorded at once, and
older events about that object are passed over.
"""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

from controller.kube.api import Api
from controller.kube.informer import Informer
from controller.kube.kinds import Kind
from controller.objects import Key, is_later, key_of
from fetcher.models import Manifest

_REMEMBERED_DELETIONS = 10_000

R = TypeVar("R")


class OwnedInformer(Informer, Generic[R]):
    """`read` makes an object's record, or returns None for one that is not the hub's business."""

    def __init__(
        self,
        api: Api,
        kind: Kind,
        read: Callable[[Manifest], R | None],
        selectors: Mapping[str, str] | None = None,
        owner_of: Callable[[R], str] = attrgetter("subscription"),
    ) -> None:
        super().__init__(api, kind, selectors=selectors)
        self._read, self._owner_of = read, owner_of
        self._records: dict[str, dict[Key, R]] = {}
        self._unseen_writes: dict[Key, str] = {}
        self._deleted: LRUCache[str, bool] = LRUCache(_REMEMBERED_DELETIONS)
        self.on_news: Callable[[str], None] = lambda owner: None
        """Called with an owner when somebody else has changed one of its records."""

    def of(self, owner: str) -> dict[Key, R]:
        return dict(self._records.get(owner, {}))

    def find(self, key: Key) -> R | None:
        record: R | None = self.objects.get(key, {}).get("record")
        return record

    def owners(self) -> Iterable[str]:
        return list(self._records)

    def record(self, reply: Manifest) -> R | None:
        """Take an object as the API server has just returned it, and return its record."""
        item, key = self._trimmed(reply), key_of(reply)
        version, uid = (item["metadata"][name] for name in ("resourceVersion", "uid"))
        if uid not in self._deleted and is_later(version, self._versions.get(key, "")):
            self._unseen_writes[key] = version
            self._file(key, item["record"])
            super()._store(item)
        record: R | None = item["record"]
        return record

    async def load(self) -> None:
        # After a restore from a backup, the list is right although its versions are older.
        self._unseen_writes.clear()
        await super().load()

    def _trimmed(self, item: Manifest) -> Manifest:
        # The reply to a write comes once more, through the watch.
        known = self.objects.get(key_of(item))
        if known and known["metadata"]["resourceVersion"] == item["metadata"]["resourceVersion"]:
            return known
        wanted = ("namespace", "name", "uid", "resourceVersion")
        metadata = {name: item["metadata"].get(name, "") for name in wanted}
        return {"metadata": metadata, "record": self._read(item)}

    def _store(self, item: Manifest) -> None:
        key = key_of(item)
        if not self._is_outdated(key, item):
            concerned = self._file(key, item["record"])
            super()._store(item)
            for owner in concerned:
                self.on_news(owner)

    def _remove(self, key: Key, last: Manifest | None) -> None:
        if last:
            self._deleted[last["metadata"].get("uid", "")] = True
        if not (last and self._is_outdated(key, last)):
            concerned = self._file(key, None)
            super()._remove(key, last)
            for owner in concerned:
                self.on_news(owner)

    def _is_outdated(self, key: Key, event: Manifest) -> bool:
        if is_later(self._unseen_writes.get(key, ""), event["metadata"]["resourceVersion"]):
            return True
        self._unseen_writes.pop(key, None)
        return False

    def _file(self, key: Key, record: R | None) -> set[str]:
        """Put the record in place of the object's last, and return whom a difference concerns."""
        earlier = self.find(key)
        if earlier:
            del self._records[owner := self._owner_of(earlier)][key]
            if not self._records[owner]:
                del self._records[owner]
        if record:
            self._records.setdefault(self._owner_of(record), {})[key] = record
        return set() if record == earlier else {self._owner_of(r) for r in (earlier, record) if r}
