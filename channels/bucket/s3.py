"""Lists and reads a bucket.

boto3 signs each request and parses each response, but does not send anything to S3 itself. A
`before-send` handler passes the request to the shared transport, so that the network policy, the
TLS settings and the deadline apply as they do to every other source.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from cachetools import LRUCache

from channels.bucket.failures import object_changed, translated
from channels.bucket.listing import ListedObject
from channels.bucket.location import locate
from channels.bucket.login import ClientFactory
from channels.transport import Deadline, Http, aws
from fetcher.backend import Source
from fetcher.errors import SourceInvalid
from fetcher.settings import Settings


class Buckets:
    """Keeps one `Bucket` per source identity. Its boto3 client remembers the bucket's region."""

    def __init__(self, settings: Settings) -> None:
        self._http, self._clients = Http(settings), ClientFactory(settings)
        self._lock = threading.Lock()
        self._buckets: LRUCache[str, Bucket] = LRUCache(64)

    def get(self, source: Source) -> "Bucket":
        with self._lock:
            if bucket := self._buckets.get(source.identity):
                return bucket
        bucket = Bucket(source, self._clients, self._http)
        with self._lock:
            return self._buckets.setdefault(source.identity, bucket)


class Bucket:
    def __init__(self, source: Source, clients: ClientFactory, http: Http) -> None:
        location = locate(source.url)
        self._source, self._http, self._name = source, http, location.bucket
        # At AWS the request's host depends on the region, so the allow-list is also checked against
        # the pathname and its `s3://` form.
        self._known_as = [f"s3://{self._name}", source.url] if location.is_trusted_endpoint else []
        self._call = threading.local()
        with translated(source):
            self._client = clients.create(source, location)
        self._client.meta.events.register("before-send.s3", self._send)  # type: ignore[arg-type]  # a handler may answer

    def items(self, prefix: str, deadline: Deadline) -> Iterator[ListedObject]:
        resume: dict[str, Any] = {}
        tokens = {None, ""}
        while True:
            with self._calling(deadline):
                page = self._client.list_objects_v2(Bucket=self._name, Prefix=prefix, **resume)
            token = page.get("NextContinuationToken")
            if "IsTruncated" not in page or (page["IsTruncated"] and token in tokens):
                raise self._no_listing()
            yield from (self._item(entry, prefix) for entry in page.get("Contents", []))
            if not page["IsTruncated"]:
                return
            tokens.add(token)
            resume = {"ContinuationToken": token}

    def read(self, item: ListedObject, deadline: Deadline) -> bytes:
        condition: dict[str, Any] = {"IfMatch": item.etag} if item.etag else {}
        with self._calling(deadline, item.key):
            answer = self._client.get_object(Bucket=self._name, Key=item.key, **condition)
            content = answer["Body"].read()
        # Not every server honours If-Match.
        if item.etag and _bare(answer.get("ETag", item.etag)) != _bare(item.etag):
            raise object_changed(self._source, item.key)
        if len(content) != item.size:
            raise object_changed(self._source, item.key)
        return content

    def _item(self, entry: Mapping[str, Any], prefix: str) -> ListedObject:
        key, size, etag = entry.get("Key", ""), entry.get("Size", -1), entry.get("ETag", "")
        modified = "" if etag else str(entry.get("LastModified", ""))
        if not (key.startswith(prefix) and size >= 0 and etag.isascii() and etag.isprintable()):
            raise self._no_listing()
        return ListedObject(key, size, etag, modified)

    def _no_listing(self) -> SourceInvalid:
        return SourceInvalid(
            f"{self._source} did not send a complete S3 listing; check the pathname"
        )

    @contextmanager
    def _calling(self, deadline: Deadline, key: str | None = None) -> Iterator[None]:
        self._call.deadline = deadline
        with translated(self._source, key):
            yield

    def _send(self, request: AWSPreparedRequest, **_: Any) -> AWSResponse:
        source = replace(self._source, url=request.url)
        return aws.send(self._http, source, request, self._call.deadline, self._known_as)


def _bare(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')
