"""`POST /v1/resolve`.

FastAPI validates the query, and generates the OpenAPI description from `resolve`'s declaration.
It does not parse the body. That may be YAML, and a JSON body is validated by the plan stage, which
caches its work, since a controller sends the same body for every poll. Every request enters through
`ResolveGate`. One with no query skips FastAPI from there, and gets the same `_answer`.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Body, Query, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import ConfigDict, PlainValidator, field_validator
from starlette.types import ASGIApp, Receive, Scope, Send

from api import inputs
from api.web import problems
from api.web.answer import Answer, accepts_gzip, encode
from api.web.auth import Tokens
from api.web.body import read_body
from api.web.requestlog import RequestRecord
from fetcher.errors import (
    BY_CODE,
    InvalidRequest,
    MethodNotAllowed,
    RouteNotFound,
    ServiceUnreachable,
)
from fetcher.formats import yamlio
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Polling, ResolveRequest, ResolveResponse
from fetcher.service.compression import Compressor
from fetcher.service.resolver import Resolver
from fetcher.settings import Settings
from fetcher.text import without_bom

_PATH = "/v1/resolve"
_CACHE_STATUS = {
    "hit": b"channel-fetcher; hit",
    "revalidated": b"channel-fetcher; fwd=stale; fwd-status=304",
    "miss": b"channel-fetcher; fwd=miss",
}
_HEADERS = {
    "Cache-Status": "RFC 9211: `hit`, `fwd=stale` if the source was asked, or `fwd=miss`.",
    "Content-Encoding": "`gzip`, if the caller accepts it and the result has 2 KiB or more.",
    "Server-Timing": "Milliseconds per stage.",
    "X-Request-Id": "The caller's id for the request, or a new one. The log has it too.",
}
_ERRORS = [
    error
    for error in BY_CODE.values()
    if error not in (ServiceUnreachable, RouteNotFound, MethodNotAllowed)
]
_EXAMPLE_CHANNEL = {
    "apiVersion": f"{OCM_GROUP}/v1",
    "kind": "Channel",
    "metadata": {"name": "apps", "namespace": "team"},
    "spec": {"type": "Git", "pathname": "https://git.example.com/team/apps.git"},
}
_EXAMPLE_SUBSCRIPTION = {
    "apiVersion": f"{OCM_GROUP}/v1",
    "kind": "Subscription",
    "metadata": {
        "name": "web",
        "namespace": "team",
        "annotations": {f"{OCM_GROUP}/git-path": "web"},
    },
    "spec": {"channel": "team/apps"},
}
# Below this size, a hop to a thread costs the event loop more than the parsing does.
_SMALL_BODY_BYTES = 128 * 1024


class YamlQuery(Polling):
    """The fields of a request that a YAML body has no place for."""

    model_config = ConfigDict(validate_by_name=False)

    cluster_admin: bool = False
    """Lets objects keep other namespaces, and turns on `spec.allow` and `spec.deny`."""
    is_upgrade: bool = False
    """Charts see it as `.Release.IsUpgrade`."""
    release_revision: int = 1
    """Charts see it as `.Release.Revision`."""
    allow_empty: bool = False
    """Accept a result with no resources."""
    cluster: str = ""
    """The cluster's name, which selects an entry of the Subscription's `spec.overrides`."""
    kube_version: str = ""
    """Charts see it as `.Capabilities.KubeVersion`."""

    @field_validator("not_before", "max_age_seconds", "wait_seconds", mode="before")
    @classmethod
    def _restore_plus(cls, value: object) -> object:
        """A `+` that was not escaped, such as that of a time zone, arrives as a space."""
        return value.replace(" ", "+") if isinstance(value, str) else value

    def as_request_fields(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json")
        cluster = {"name": fields.pop("cluster"), "kubeVersion": fields.pop("kubeVersion")}
        return fields | {"cluster": cluster}


class _UnparsedRequest(Request):
    """Gives FastAPI the body that `ResolveGate` has read, as bytes even if it is JSON."""

    async def body(self) -> Any:
        return self.state.body

    async def json(self) -> Any:
        return self.state.body


class _ResolveRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        validate_and_call = super().get_route_handler()

        async def handle(request: Request) -> Response:
            return await validate_and_call(_UnparsedRequest(request.scope))

        return handle


class ResolveGate:
    """A middleware that checks the token, and only then reads the body, as FastAPI would not.

    It answers a request with no query, such as a poll, by itself. FastAPI has nothing to validate
    there, and its routing and its request and response objects would make a cached answer dearer.
    """

    def __init__(
        self, app: ASGIApp, resolver: Resolver, compressor: Compressor, tokens: Tokens
    ) -> None:
        self._app, self._tokens = app, tokens
        self._resolver, self._compressor = resolver, compressor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != _PATH:
            await self._app(scope, receive, send)
            return
        record: RequestRecord = scope["state"]["record"]
        self._tokens.check(record.headers)
        body = await read_body(record, receive, self._resolver.settings)
        record.connection.cancel_on_disconnect()
        if scope["query_string"]:
            scope["state"]["body"] = body
            await self._app(scope, receive, send)
            return
        answer = await _answer(self._resolver, self._compressor, scope, body, None)
        await answer(scope, receive, send)


router = APIRouter(route_class=_ResolveRoute)


@router.post(
    _PATH,
    operation_id="resolve",
    summary="Resolve a Subscription to manifests that are ready to apply",
    # This declares the scheme. The token has been checked by the time that dependencies run.
    dependencies=[Security(HTTPBearer(scheme_name="token", auto_error=False))],
    response_model=ResolveResponse,
    response_description="The whole result, or none if the caller's known digest still holds.",
    responses={
        200: {
            "headers": {
                name: {"description": text, "schema": {"type": "string"}}
                for name, text in _HEADERS.items()
            }
        },
        **problems.documented(_ERRORS),
    },
    openapi_extra={
        "security": [{}],  # A service on loopback may run with no token.
        "requestBody": {
            "content": {
                "application/yaml": {
                    "schema": {"type": "string"},
                    "example": yamlio.dump_all([_EXAMPLE_CHANNEL, _EXAMPLE_SUBSCRIPTION]),
                }
            }
        },
    },
)
async def resolve(
    request: Request,
    body: Annotated[
        bytearray,
        PlainValidator(lambda content: content, json_schema_input_type=ResolveRequest),
        Body(examples=[{"subscription": _EXAMPLE_SUBSCRIPTION, "channels": [_EXAMPLE_CHANNEL]}]),
    ],
    query: Annotated[YamlQuery, Query()],
) -> Response:
    """The body is a request in JSON, or the YAML that you would apply with kubectl.

    The query parameters go only with YAML. In JSON they are fields of the body.
    """
    state = request.app.state
    return await _answer(state.resolver, state.compressor, request.scope, body, query)


async def _answer(
    resolver: Resolver,
    compressor: Compressor,
    scope: Scope,
    body: bytearray,
    query: YamlQuery | None,
) -> Answer:
    """Resolve the request, and hold it if it asks for that."""
    record: RequestRecord = scope["state"]["record"]
    trace, gzip = record.trace, accepts_gzip(scope)
    plan, polling = await resolver.plan(await _parse(record, body, query, resolver.settings), trace)
    # The outer frames refer to these too, and a held request would keep them for minutes.
    body.clear()
    record.headers.clear()
    scope["headers"].clear()
    record.fields["subscription"] = plan.subscription.metadata.full_name
    ends_at = time.monotonic() + polling.wait_seconds
    resolution = await resolver.resolve(plan, polling, trace)
    if polling.wait_seconds and resolution.is_known(polling):
        hold = resolver.await_change(resolution, polling, trace, ends_at - time.monotonic())
        del resolution  # It would keep the result in memory, outside the caches' bound.
        resolution = await hold
    record.fields["cache"] = trace.cache
    timing = ", ".join([f"{stage};dur={s * 1000:.2f}" for stage, s in trace.seconds.items()])
    answer = await encode(resolution, polling, compressor if gzip else None)
    answer.raw_headers += [
        (b"cache-status", _CACHE_STATUS[trace.cache]),
        (b"server-timing", timing.encode()),
    ]
    return answer


async def _parse(
    record: RequestRecord, body: bytearray, query: YamlQuery | None, settings: Settings
) -> Any:
    """The request as JSON values, for the plan stage to validate."""
    content = bytes(body)
    if b"yaml" in record.headers.get(b"content-type", b"").lower():
        request = await asyncio.to_thread(_from_yaml, content, settings)
        return request | query.as_request_fields() if query else request
    if query:
        raise InvalidRequest("query parameters go with a YAML body; in JSON they are fields")
    if len(content) > _SMALL_BODY_BYTES:
        return await asyncio.to_thread(_from_json, content)
    return _from_json(content)


def _from_yaml(body: bytes, settings: Settings) -> dict[str, Any]:
    request, *others = inputs.requests_in([inputs.parse(body, "body", settings)]).bodies
    if others:
        raise InvalidRequest(f"the body has {len(others) + 1} Subscriptions; send one at a time")
    return request


def _from_json(body: bytes) -> Any:
    try:
        return orjson.loads(without_bom(body))
    except orjson.JSONDecodeError as error:
        raise InvalidRequest(
            f"the body is not JSON (line {error.lineno}, column {error.colno}); "
            "for YAML, send Content-Type: application/yaml"
        ) from None
