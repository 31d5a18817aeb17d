"""Checks what the API server sends, before anything acts on it.

A proxy, a load balancer or a failing server can answer with anything: a web page, half a body, or
JSON of another shape. The danger is less a crash than a wrong conclusion. A proxy's 404 would mean
that an inventory does not exist, and `{}` that no Subscription does.

So the request's path decides what the reply must be: the object of that name, a list, or a Status.
Anything else raises GarbledReply, which callers treat like no answer at all. Its message never
quotes the body, which may hold a secret.
"""

from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

import httpx2
import msgspec
import orjson

from controller.errors import ClusterUnreachable
from controller.kube.kinds import CHANNEL, CONFIG_MAP, JOB, POD, SECRET, SUBSCRIPTION
from controller.kube.nesting import cut_deep_values
from controller.kube.ocm import WORK
from fetcher.models import Manifest

Shape = TypeVar("Shape")
Text = Annotated[str, msgspec.Meta(min_length=1)]

NOT_SERVED = b"404 page not found"
"""What the API server answers, in place of a Status, for a path that it does not serve."""
_METADATA_VERSION = "meta.k8s.io/v1"
_READ_BY_CONTROLLERS = {
    (kind.api_version, kind.plural)
    for kind in (CHANNEL, CONFIG_MAP, JOB, POD, SECRET, SUBSCRIPTION)
}
_FREE_FORM = {(kind.api_version, kind.plural) for kind in (CHANNEL, SUBSCRIPTION, WORK)}
"""The kinds that are read in full, and into which a tenant or a cluster can put any JSON."""


class ApiError(Exception):
    """An error Status from the API server. `text` may quote a secret, so `str` omits it.

    A field of the wrong type is left out, so callers can rely on the types.
    """

    def __init__(self, code: int, status: Manifest) -> None:
        super().__init__(f"HTTP {code}")
        self.code = code
        self.reason: str = _strings(status).get("reason", "")
        self.text: str = _strings(status).get("message") or f"HTTP {code}"
        details = status.get("details")
        self.details: Manifest = {**_strings(details)}
        self.details.pop("causes", None)
        if isinstance(details, dict) and isinstance(causes := details.get("causes"), list):
            self.details["causes"] = [_strings(cause) for cause in causes]


class GarbledReply(ClusterUnreachable):
    """Something answered, but not as an API server does."""

    def __init__(self, fault: str, code: int = 200, body: bytes = b"") -> None:
        super().__init__(f"an odd reply from the API server, or from a proxy before it: {fault}")
        self.code, self.body = code, body


class _Metadata(msgspec.Struct, rename="camel"):
    name: Text
    uid: Text
    resource_version: str = ""
    namespace: str = ""
    generation: int = 0
    deletion_timestamp: Text = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: list[str] | None = None
    managed_fields: list[Manifest] | None = None
    owner_references: list[Manifest] | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Sections(msgspec.Struct):
    spec: Manifest | None = None
    status: Manifest | None = None


class _Position(msgspec.Struct, rename="camel"):
    resource_version: Text
    continue_: str | None = msgspec.field(name="continue", default=None)


class _Bookmark(msgspec.Struct):
    metadata: _Position


class _List(msgspec.Struct):
    kind: Text
    metadata: _Position
    items: list[Any] | None


class _Event(msgspec.Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Manifest


class _Target(NamedTuple):
    """What a path names. Parts that the path lacks are empty, and `/version` lacks all."""

    api_version: str
    namespace: str
    plural: str
    name: str
    subresource: str


def shaped(value: object, shape: type[Shape]) -> Shape:
    """Convert part of a reply to a type, or raise GarbledReply."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        # msgspec's message is left out, because it may quote a value.
        raise GarbledReply("its JSON has the wrong shape") from None


def read_success(method: str, path: str, body: bytes, *, is_dry_run: bool) -> Manifest:
    """Parse the reply to a request that succeeded."""
    target = _target(path)
    reply = _parse_for(target, body)
    if not target.plural:
        return reply
    if reply.get("kind") == "Status" and reply.get("status") == "Success" and method == "DELETE":
        return reply
    if target.subresource in ("", "status"):
        _check_version(reply, target)
    if target.name or (method == "POST" and not target.plural.endswith("reviews")):
        _check_object(reply, target, is_stored=not is_dry_run)
    elif method == "POST":  # A review is a question to the API server, so it has no identity.
        shaped(reply.get("metadata"), Manifest)
    else:
        _check_list(reply, target)
    return reply


def read_event(collection: str, line: bytes) -> Manifest:
    """Parse one line of a watch. An error event is raised."""
    target = _target(collection)
    event = _parse_for(target, line)
    found = shaped(event, _Event)
    if found.type == "ERROR":
        raise _status_error(shaped(found.object.get("code", 500), int), found.object, line)
    if found.type == "BOOKMARK":
        shaped(found.object, _Bookmark)
    else:
        _check_version(found.object, target)
        _check_object(found.object, target)
    return event


def read_failure(code: int, headers: httpx2.Headers, body: bytes) -> ApiError | GarbledReply:
    """The error for a request that failed. It is an ApiError only if it can be believed."""
    # The API server refuses a few requests in plain text: a path that it does not serve, and one
    # whose aggregated API is down. Proxies that are written in Go use the same words, but only the
    # API server adds an Audit-Id.
    plain = (code, body.strip()) in ((404, NOT_SERVED), (503, b"service unavailable"))
    if plain and "Audit-Id" in headers:
        return ApiError(code, {})
    status: Manifest = {}
    with suppress(GarbledReply):
        status = _parse(body)
    # "Too large" and "too many" mean the same whoever says them.
    return ApiError(code, status) if code in (413, 429) else _status_error(code, status, body)


def _status_error(code: int, status: Manifest, body: bytes) -> ApiError | GarbledReply:
    is_failure = status.get("kind") == "Status" and 400 <= code < 600
    if is_failure and (code != 404 or status.get("reason") == "NotFound"):
        return ApiError(code, status)
    return GarbledReply(f"HTTP {code} without a matching Status", code, body)


def _parse(body: bytes) -> Manifest:
    with suppress(orjson.JSONDecodeError):
        if isinstance(parsed := orjson.loads(body), dict):
            return parsed
    raise GarbledReply("it is not a JSON object")


def _parse_for(target: _Target, body: bytes) -> Manifest:
    """Parse a reply. One object that nests too deeply must not make a whole list unreadable."""
    if (target.api_version, target.plural) not in _FREE_FORM:
        return _parse(body)
    with suppress(GarbledReply, orjson.JSONEncodeError):
        orjson.dumps(parsed := _parse(body))  # It can write less depth than it can read.
        return parsed
    return _parse(cut_deep_values(body))


def _target(path: str) -> _Target:
    root, *parts = path.strip("/").split("/")
    length = 1 if root == "api" else 2
    api_version, parts, namespace = "/".join(parts[:length]), parts[length:], ""
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        _, namespace, *parts = parts
    plural, name, subresource, *_ = [*map(unquote, parts), "", "", ""]
    return _Target(api_version, unquote(namespace), plural, name, subresource)


def _check_version(reply: Manifest, target: _Target) -> None:
    shaped(reply.get("kind"), str)
    if reply.get("apiVersion") not in (target.api_version, _METADATA_VERSION):
        raise GarbledReply(f"it is not from the API {target.api_version}")


def _check_list(reply: Manifest, target: _Target) -> None:
    if shaped(reply, _List).items is None:
        # Only a list of metadata says null when it is empty.
        if reply["apiVersion"] != _METADATA_VERSION:
            raise GarbledReply("the list has no items")
        reply["items"] = []
    for item in reply["items"]:
        _check_object(item, target)


def _check_object(manifest: object, target: _Target, *, is_stored: bool = True) -> None:
    metadata = shaped(manifest, _Object).metadata
    if is_stored and not metadata.resource_version:
        raise GarbledReply("an object has no resourceVersion")
    if target.name not in ("", metadata.name) or target.namespace not in ("", metadata.namespace):
        raise GarbledReply("it is about another object")
    # Other kinds may have no namespace, and a custom resource's spec may have any type.
    if (target.api_version, target.plural) in _READ_BY_CONTROLLERS:
        shaped(manifest, _Sections)
        if not metadata.namespace:
            raise GarbledReply("an object has no namespace")


def _strings(value: object) -> dict[str, str]:
    items = value.items() if isinstance(value, dict) else ()
    return {key: text for key, text in items if isinstance(text, str)}
