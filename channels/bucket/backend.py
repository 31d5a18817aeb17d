"""The S3 backend. A revision is the listing of one folder of a bucket.

S3 has no snapshots, so `pin` lists the folder and takes a digest of the keys, sizes and ETags.
`open` downloads the listed objects that are not in the memory cache, several at a time. The cache
is keyed by source identity, so credentials never share objects.

An object may change between the listing and its download. Each download is therefore checked
against the listed ETag and size. On a mismatch `RevisionGone` is raised, and the core lists the
folder again.
"""

import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TYPE_CHECKING

from cachetools import LRUCache

from channels.bucket.listing import ListedObject, validated_files
from channels.transport import Deadline
from fetcher.backend import Context, MemoryTree, Revision, Selector, Source, Tree
from fetcher.errors import PathNotFound
from fetcher.formats.objects import json_digest

if TYPE_CHECKING:
    from channels.bucket.s3 import Bucket, Buckets

_DOWNLOADS_AT_ONCE = 8
_ITEM_BYTES = 400


class BucketBackend:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        self._lock = threading.Lock()
        self._buckets: Buckets | None = None
        self._objects: LRUCache[tuple[str, ListedObject], bytes] = LRUCache(
            self._settings.memory_cache_bytes // 8, lambda content: len(content) + 2 * _ITEM_BYTES
        )

    def pin(self, source: Source, selector: Selector) -> Revision:
        prefix = f"{selector.prefix}/" if selector.prefix else ""
        listing = self._bucket(source).items(prefix, Deadline(self._settings))
        items = validated_files(listing, f"{str(source).rstrip('/')}/{prefix}", self._settings)
        if prefix and not items:
            raise PathNotFound(
                f"{source} has no object under {prefix!r}; check the bucket-path annotation"
            )
        digest = json_digest([list(item) for item in items])
        size = sum(len(item.key) + _ITEM_BYTES for item in items)
        return Revision(f"sha256:{digest}", digest, items, size)

    def open(self, source: Source, revision: Revision) -> Tree:
        items: list[ListedObject] = revision.handle
        with self._lock:
            known = {item: self._objects.get((source.identity, item)) for item in items}
        missing = [item for item, content in known.items() if content is None]
        files = {item.key: content for item, content in known.items() if content is not None}
        return MemoryTree(files | self._download_all(source, missing))

    def _download_all(self, source: Source, items: list[ListedObject]) -> dict[str, bytes]:
        bucket, deadline = self._bucket(source), Deadline(self._settings)

        def download(item: ListedObject) -> bytes:
            content = bucket.read(item, deadline)
            with self._lock, suppress(ValueError):  # Raised if it is larger than the cache.
                self._objects[source.identity, item] = content
            return content

        pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "bucket")
        try:
            downloads = {pool.submit(download, item): item.key for item in items}
            done, _ = wait(downloads, return_when=FIRST_EXCEPTION)
            return {downloads[finished]: finished.result() for finished in done}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _bucket(self, source: Source) -> "Bucket":
        # Imported late: boto3 takes tens of megabytes, and many installations have no bucket.
        from channels.bucket.s3 import Buckets

        with self._lock:
            self._buckets = self._buckets or Buckets(self._settings)
        return self._buckets.get(source)
