"""Answers with the YAML that `channel-fetcher resolve` prints, for `kubectl apply -f -`.

`kubectl apply --prune` deletes what such a list lacks, and a list has no way to say "unchanged" or
"partial". So the answer always has every object, even if the caller knows its digest, and a request
for anything else is refused. The rest of a JSON answer goes into headers for programs, and into
comments for people.
"""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from api.install_order import install_order
from api.web.answer import Answer
from fetcher.cache.memory import MemoryBudget, MemoryCache
from fetcher.errors import InvalidRequest
from fetcher.formats import yamlio
from fetcher.models import Result, WireModel
from fetcher.plan.ocm import parse
from fetcher.service.response import RESULT_OPENING, Resolution
from fetcher.text import printable
from fetcher.threads import ThreadPool

MEDIA_TYPE = "application/yaml"

_THREADS = 2
_FIELDS = {
    "Fetcher-Digest": "digest",
    "Fetcher-Result-Digest": "resultDigest",
    "Fetcher-Revision": "source.revision",
    "Fetcher-Observed-At": "source.observedAt",
    "Fetcher-Stale": "source.stale",
    "Fetcher-Secondary": "source.secondary",
    "Fetcher-Blocked": "schedule.blocked",
}
HEADERS = {name: f"With a YAML answer: `{field}`." for name, field in _FIELDS.items()}
"""The descriptions of the headers that only a YAML answer has."""


class _JsonOnly(WireModel):
    """The request's fields whose answer is not a whole list of objects, or is more than one."""

    inputs_only: bool | None = None
    explain: bool | None = None
    explain_only: bool | None = None
    explain_paths: list[str | None] | None = None


def check_request(request: Any) -> None:
    for name, is_set in parse(_JsonOnly, request, "the request").model_dump().items():
        if is_set:
            raise InvalidRequest(
                f"the answer to {name} is not a list of objects to apply, so it has no YAML form; "
                "send Accept: application/json"
            )


class _Written(NamedTuple):
    text: bytes
    result_length: int


class YamlWriter:
    """Writes a result on a thread, and keeps the text for all the answers that carry it."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._threads = ThreadPool("yaml", _THREADS)
        # The key counts too, because it keeps a result alive that the result cache has evicted.
        self._cache: MemoryCache[bytes, _Written] = MemoryCache(
            memory, lambda written: len(written.text) + written.result_length
        )

    async def encode(self, resolution: Resolution) -> Answer:
        result = resolution.shaped.result
        written = self._cache.get(result) or await self._threads.run(self._write, result)
        envelope = orjson.loads(RESULT_OPENING + b"null" + resolution.json_after_result())
        comments = "".join(f"# {printable(text)}\n" for text in _comments(envelope))
        # The last part is sent in one piece, so the objects must not be the last.
        answer = Answer([comments.encode(), written.text, b""], media_type=MEDIA_TYPE.encode())
        answer.raw_headers += _headers(envelope)
        return answer

    def close(self) -> None:
        self._threads.close()

    def _write(self, result: bytes) -> _Written:
        # Another request may have written it while this one waited for a thread.
        if (written := self._cache.get(result)) is None:
            manifests = install_order(Result.model_validate(orjson.loads(result)))
            written = _Written(yamlio.dump_all(manifests).encode(), len(result))
            self._cache.put(result, written)
        return written


def _headers(envelope: dict[str, Any]) -> Iterator[tuple[bytes, bytes]]:
    for name, field in _FIELDS.items():
        value = reduce(getitem, field.split("."), envelope)
        # A backend may put any text into a revision.
        text = quote(value, safe=":+") if isinstance(value, str) else str(value).lower()
        yield name.lower().encode(), text.encode()


def _comments(envelope: dict[str, Any]) -> Iterator[str]:
    source, schedule = envelope["source"], envelope["schedule"]
    yield f"revision: {source['revision']}"
    yield f"digest: {envelope['digest']}"
    if schedule["blocked"]:
        until = f" until {schedule['until']}" if schedule["until"] else ""
        yield f"blocked: {schedule['reason']}{until}; do not apply this now"
    if source["stale"]:
        yield "stale: this is the last good revision; do not prune by it"
    if source["secondary"]:
        yield f"secondary: this is from the Channel {source['channel']}; do not prune by it"
    for warning in envelope["warnings"]:
        yield f"warning: {warning['code']}: {warning['message']}"
