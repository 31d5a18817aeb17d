"""The ASGI application: FastAPI, behind a gate that logs, counts and serves the /v1 routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import Message, Receive, Scope, Send

from api import logs
from api.web import openapi
from api.web.auth import Tokens
from api.web.exchange import Disconnected, Exchange, Reply, problem
from api.web.routes import Routes
from fetcher.errors import FetcherError, InternalError, MethodNotAllowed, RouteNotFound
from fetcher.service.resolver import Resolver

_PLAIN_PATHS = ("/healthz", "/readyz", "/metrics", "/openapi.json", "/docs")
_CALLER_GONE = 499

Handler = Callable[[Exchange], Awaitable[Reply]]


def create_api(resolver: Resolver, tokens: Tokens) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        rotation = asyncio.create_task(tokens.follow_file())
        async with resolver.running():
            yield
        rotation.cancel()

    class Api(FastAPI):
        def openapi(self) -> dict[str, Any]:
            if self.openapi_schema is None:
                openapi.extend(super().openapi())
            return super().openapi()

    api = Api(
        title="channel-fetcher",
        version=version("channel-fetcher"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
    )

    @api.get("/healthz", operation_id="healthz", summary="The process is alive")
    @api.get("/readyz", operation_id="readyz", summary="It takes requests")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get(
        "/metrics", operation_id="metrics", summary="Prometheus metrics", response_class=Response
    )
    def metrics() -> Response:
        return Response(generate_latest(resolver.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @api.exception_handler(404)
    @api.exception_handler(405)
    async def no_route(request: Request, _: Exception) -> Response:
        known = request.url.path in _PLAIN_PATHS
        error = MethodNotAllowed("use GET") if known else RouteNotFound("/docs lists the routes")
        reply, headers = problem(error), {"Allow": "GET"} if known else None
        return Response(reply.body, reply.status, headers, reply.content_type.decode())

    return api


class Gate:
    """FastAPI's layers would double the cost of a cached answer, so /v1 is served here."""

    def __init__(self, resolver: Resolver, tokens: Tokens) -> None:
        routes = Routes(resolver, tokens)
        self._handlers: dict[str, Handler] = {
            "/v1/resolve": routes.resolve,
            "/v1/webhook": routes.webhook,
        }
        self._api = create_api(resolver, tokens)
        self._errors = resolver.metrics.errors
        self._requests = cache(resolver.metrics.requests.labels)
        self._stages = cache(resolver.metrics.stages.labels)
        self._log = structlog.get_logger().bind()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._api(scope, receive, send)
            return
        began, exchange, path = time.perf_counter(), Exchange(scope, receive), scope["path"]
        if path not in self._handlers:
            await self._api(scope, receive, self._observed(send, exchange, path, began))
            return
        reply = await self._reply(self._handlers[path], scope["method"], exchange)
        self._record(self._log.info, exchange, path, reply.status, began)
        headers = [
            (b"content-type", reply.content_type),
            (b"content-length", b"%d" % len(reply.body)),
            (b"x-request-id", exchange.id),
            *reply.headers,
        ]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    async def _reply(self, handler: Handler, method: str, exchange: Exchange) -> Reply:
        if method != "POST":
            reply = self._refusal(MethodNotAllowed("use POST"), exchange)
            reply.headers.append((b"allow", b"POST"))
            return reply
        try:
            return await handler(exchange)
        except Disconnected:
            return Reply(_CALLER_GONE, b"")
        except FetcherError as error:
            return self._refusal(error, exchange)
        except Exception as error:
            self._log.error("defect", request_id=exchange.id.decode(), **logs.place_of(error))
            detail = f"a defect in the service; its log has the request {exchange.id.decode()}"
            return self._refusal(InternalError(detail), exchange)

    def _refusal(self, error: FetcherError, exchange: Exchange) -> Reply:
        self._errors.labels(error.code).inc()
        exchange.log_fields |= {"code": error.code, "detail": error.detail}
        return problem(error)

    def _observed(self, send: Send, exchange: Exchange, path: str, began: float) -> Send:
        async def observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", exchange.id)]
                route = path if path in _PLAIN_PATHS else "other"
                self._record(self._log.debug, exchange, route, message["status"], began)
            await send(message)

        return observe

    def _record(
        self, log: Callable[..., None], exchange: Exchange, route: str, status: int, began: float
    ) -> None:
        self._requests(route, status).inc()
        for stage, seconds in exchange.trace.seconds.items():
            self._stages(stage).observe(seconds)
        log(
            "request",
            request_id=exchange.id.decode(),
            route=route,
            status=status,
            ms=round((time.perf_counter() - began) * 1000, 2),
            **exchange.log_fields,
        )
