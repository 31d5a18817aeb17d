"""`POST /v1/resolve`.

FastAPI validates the query, and generates the OpenAPI description from `resolve`'s declaration.
It does not parse the body. That may be YAML, and a JSON body is validated by the plan stage, which
caches its work, since a controller sends the same body for every poll. Every request enters through
`ResolveGate`. One with no query skips FastAPI from there, and reaches the same `Answerer`.
"""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import PlainValidator
from starlette.types import ASGIApp, Receive, Scope, Send

from api.web import problems, yaml_answer
from api.web.accept import accepts_gzip, prefers_yaml
from api.web.answer import Answer, encode
from api.web.auth import Tokens
from api.web.body import read_body
from api.web.parsing import YamlQuery, parse_request
from api.web.requestlog import RequestRecord
from fetcher.errors import BY_CODE, MethodNotAllowed, RouteNotFound, ServiceUnreachable
from fetcher.formats import yamlio
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import ResolveRequest, ResolveResponse
from fetcher.service.compression import Compressor
from fetcher.service.resolver import Resolver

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
    **yaml_answer.HEADERS,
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


@dataclass(frozen=True, slots=True)
class Answerer:
    resolver: Resolver
    compressor: Compressor
    yaml_writer: yaml_answer.YamlWriter

    async def answer(self, scope: Scope, body: bytearray, query: YamlQuery | None) -> Answer:
        """Resolve the request, and hold it if it asks for that."""
        resolver = self.resolver
        record: RequestRecord = scope["state"]["record"]
        trace, gzip, as_yaml = record.trace, accepts_gzip(scope), prefers_yaml(scope)
        request = await parse_request(record, body, query, resolver.settings)
        if as_yaml:
            yaml_answer.check_request(request)
        plan, polling = await resolver.plan(request, trace)
        # A held request would keep all of these for minutes, and the outer frames refer to most.
        del request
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
            if as_yaml and not resolution.shaped.result:
                # The hold has let go of the known result, but YAML has no way to say "unchanged".
                at_once = polling.model_copy(update={"wait_seconds": 0})
                resolution = await resolver.resolve(plan, at_once, trace)
        record.fields["cache"] = trace.cache
        timing = ", ".join([f"{stage};dur={s * 1000:.2f}" for stage, s in trace.seconds.items()])
        if as_yaml:
            answer = await self.yaml_writer.encode(resolution)
        else:
            answer = await encode(resolution, polling, self.compressor if gzip else None)
        answer.raw_headers += [
            (b"cache-status", _CACHE_STATUS[trace.cache]),
            (b"server-timing", timing.encode()),
        ]
        return answer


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

    def __init__(self, app: ASGIApp, answerer: Answerer, tokens: Tokens) -> None:
        self._app, self._answerer, self._tokens = app, answerer, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != _PATH:
            await self._app(scope, receive, send)
            return
        record: RequestRecord = scope["state"]["record"]
        self._tokens.check(record.headers)
        body = await read_body(record, receive, self._answerer.resolver.settings)
        record.connection.cancel_on_disconnect()
        if scope["query_string"]:
            scope["state"]["body"] = body
            await self._app(scope, receive, send)
            return
        answer = await self._answerer.answer(scope, body, None)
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
            },
            "content": {yaml_answer.MEDIA_TYPE: {"schema": {"type": "string"}}},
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

    The query parameters go with YAML. In JSON they are fields of the body, and a parameter that
    is not at its default is an error.

    With `Accept: application/yaml`, the answer is the whole list of objects for `kubectl apply`.
    """
    answerer: Answerer = request.app.state.answerer
    return await answerer.answer(request.scope, body, query)
