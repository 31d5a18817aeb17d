"""A bucket folder's files, among them those whose download failed."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import islice

from channels.bucket.listing import Layout, ListedObject
from fetcher.backend import CacheDamaged, MemoryTree, RevisionGone
from fetcher.errors import FetcherError, TransientError

Outcome = bytes | FetcherError | RevisionGone
"""What the download of an object gave."""


def is_passing(outcome: Outcome) -> bool:
    """Whether it is a failure that the core answers by trying again."""
    return isinstance(outcome, TransientError | RevisionGone)


class BucketTree(MemoryTree):
    """An object whose download failed is listed, and fails only when it is read.

    A refusal, such as of a denied or archived object, is raised by `read` until `repair` brings the
    content. For a passing failure, `read` calls `on_needed` and has the core open the revision
    again, because only a failure of `open` gets retries, the secondary channel and stale answers.
    """

    def __init__(
        self,
        layout: Layout,
        outcomes: Mapping[ListedObject, Outcome],
        on_needed: Callable[[str], None],
    ) -> None:
        self._on_needed = on_needed
        self._lock = threading.Lock()
        self._failed = {item.key: it for item, it in outcomes.items() if not isinstance(it, bytes)}
        self._repaired: dict[str, bytes] = {}
        self._refused = OrderedDict(
            (item.key, item)
            for item, outcome in outcomes.items()
            if item.key in self._failed and not is_passing(outcome)
        )

        def stored(item: ListedObject) -> bytes:
            # The listing stands in for missing content, so the digest stays right after a repair.
            return it if isinstance(it := outcomes[item], bytes) else ascii(item).encode()

        super().__init__(
            {
                path: stored(it) if isinstance(it, ListedObject) else it
                for path, it in layout.items()
            }
        )
        self.size += sum(item.size + 1000 for item in self._refused.values())

    def read(self, path: str) -> bytes:
        if (failure := self._failed.get(path)) is None:
            return super().read(path)
        if is_passing(failure):
            self._on_needed(path)
            raise CacheDamaged
        with self._lock:
            if path in self._repaired:
                return self._repaired[path]
            self._refused.move_to_end(path, last=False)
        raise copy.copy(failure)

    def next_refused(self, count: int | None = None) -> list[ListedObject]:
        """The refused objects to try again: those that were just read, and the others in turn."""
        with self._lock:
            items = list(islice(self._refused.values(), count))
            for item in items:
                self._refused.move_to_end(item.key)
        return items

    def repair(self, outcomes: Mapping[ListedObject, Outcome]) -> bool:
        """Take the content of refused objects that could now be read. Return whether any could."""
        contents = {item.key: it for item, it in outcomes.items() if isinstance(it, bytes)}
        with self._lock:
            self._repaired |= contents
            for key in contents:
                self._refused.pop(key, None)
        return bool(contents)
