"""The S3 backend. A revision is the listing of one folder of a bucket.

S3 has no snapshots, so `pin` lists the folder and takes a digest of the keys, sizes and ETags.
`open` downloads the listed objects that are not in the memory cache, several at a time. The cache
is keyed by source identity, so credentials never share objects.

An object may change between the listing and its download. Each download is therefore checked
against the listed ETag and size. On a mismatch `RevisionGone` is raised, and the core lists the
folder again.

`open` cannot know which objects a render will need, so it leaves the failure of a single object to
the tree (tree.py). A listing does not show that a permission was repaired, so `pin` also asks again
for the objects that were refused.
"""

import copy
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from cachetools import TTLCache

from channels.bucket.listing import ListedObject, layout_of, without_markers
from channels.bucket.tree import BucketTree, Outcome, is_passing
from channels.transport import Deadline
from fetcher.backend import Context, Revision, RevisionGone, Selector, Source, Tree
from fetcher.cache.memory import MemoryCache
from fetcher.errors import FetcherError, PathNotFound, Timeout
from fetcher.formats.objects import json_digest

if TYPE_CHECKING:
    from channels.bucket.s3 import Bucket, Buckets

_DOWNLOADS_AT_ONCE = 8
_ITEM_BYTES = 400
_RETRIED_PER_LOOK_UP = 16
# More passing failures than this are an outage of the server, and not faults of single objects.
_MOST_PASSING_FAILURES = 8
_NEEDED_SECONDS = 60


class BucketBackend:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        self._lock = threading.Lock()
        self._buckets: Buckets | None = None
        self._objects: MemoryCache[tuple[str, ListedObject], bytes] = MemoryCache(
            context.memory, lambda content: len(content) + 2 * _ITEM_BYTES
        )
        self._open_trees: WeakValueDictionary[tuple[str, str], BucketTree] = WeakValueDictionary()
        self._needed: TTLCache[tuple[str, str], bool] = TTLCache(4096, _NEEDED_SECONDS)
        """The keys, by source identity, that a reader wanted after a passing failure."""

    def pin(self, source: Source, selector: Selector) -> Revision:
        prefix = f"{selector.prefix}/" if selector.prefix else ""
        shown, deadline = f"{str(source).rstrip('/')}/{prefix}", Deadline(self._settings)
        items = without_markers(self._bucket(source).items(prefix, deadline), shown, self._settings)
        if prefix and not items:
            raise PathNotFound(
                f"{source} has no object under {prefix!r}; check the bucket-path annotation"
            )
        digest = json_digest([list(item) for item in items])
        with self._lock:
            tree = self._open_trees.get((source.identity, digest))
        if tree:
            self._retry_refused(source, tree, deadline)
        size = sum(len(item.key) + _ITEM_BYTES for item in items)
        return Revision(f"sha256:{digest}", digest, (items, shown), size)

    def open(self, source: Source, revision: Revision) -> Tree:
        listed, shown = revision.handle
        layout = layout_of(listed, shown, self._settings)
        items = [item for item in layout.values() if isinstance(item, ListedObject)]
        outcomes: dict[ListedObject, Outcome] = {}
        passing = 0
        with closing(self._fetch(source, items, Deadline(self._settings))) as fetched:
            for item, outcome in fetched:
                outcomes[item] = outcome
                if isinstance(outcome, Exception) and is_passing(outcome):
                    passing += 1
                    if passing > _MOST_PASSING_FAILURES or self._is_outage(source, item, outcome):
                        raise outcome
        failures = [it for item in items if isinstance(it := outcomes[item], Exception)]
        if failures and len(failures) == len(items):
            # The fault is then the source's, and the core may try the secondary channel.
            raise failures[0]
        tree = BucketTree(layout, outcomes, partial(self._mark_needed, source))
        with self._lock:
            self._open_trees[source.identity, revision.key] = tree
        return tree

    def _is_outage(self, source: Source, item: ListedObject, failure: Exception) -> bool:
        """Whether this passing failure fails the whole fetch."""
        if isinstance(failure, Timeout) or getattr(failure, "retry_after", None):
            return True
        with self._lock:
            return (source.identity, item.key) in self._needed

    def _mark_needed(self, source: Source, key: str) -> None:
        with self._lock:
            self._needed[source.identity, key] = True

    def _retry_refused(self, source: Source, tree: BucketTree, deadline: Deadline) -> None:
        """Try a few of the refused objects, and all of them if one of those can now be read."""
        if tree.repair(
            dict(self._fetch(source, tree.next_refused(_RETRIED_PER_LOOK_UP), deadline))
        ):
            tree.repair(dict(self._fetch(source, tree.next_refused(), deadline)))

    def _fetch(
        self, source: Source, items: list[ListedObject], deadline: Deadline
    ) -> Generator[tuple[ListedObject, Outcome], None, None]:
        """Yield each object's outcome, from the cache or as its download ends."""
        bucket = self._bucket(source)

        def download(item: ListedObject) -> Outcome:
            try:
                content = bucket.read(item, deadline)
            except (FetcherError, RevisionGone) as failure:
                # A copy has no traceback, which would keep the whole response in memory.
                return copy.copy(failure)
            self._objects.put((source.identity, item), content)
            return content

        known = {item: self._objects.get((source.identity, item)) for item in items}
        yield from ((item, content) for item, content in known.items() if content is not None)
        pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "bucket")
        try:
            downloads = {pool.submit(download, item): item for item in items if known[item] is None}
            yield from ((downloads[done], done.result()) for done in as_completed(downloads))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _bucket(self, source: Source) -> "Bucket":
        # Imported late: boto3 takes tens of megabytes, and many installations have no bucket.
        from channels.bucket.s3 import Buckets

        with self._lock:
            self._buckets = self._buckets or Buckets(self._settings)
        return self._buckets.get(source)
