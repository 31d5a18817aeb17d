"""The FastAPI application. Its OpenAPI document is generated from the routes declared on it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from api.web import docs_page, openapi, problems, resolve, webhook
from api.web.auth import Tokens
from api.web.requestlog import RequestLog
from api.web.yaml_answer import YamlWriter
from fetcher.service.compression import Compressor
from fetcher.service.resolver import Resolver

_operations = APIRouter()


@_operations.get("/healthz", operation_id="healthz", summary="The process is alive")
@_operations.get("/readyz", operation_id="readyz", summary="The service takes requests")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@_operations.get(
    "/metrics", operation_id="metrics", summary="Prometheus metrics", response_class=Response
)
def metrics(request: Request) -> Response:
    registry = request.app.state.resolver.metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return openapi.amended(super().openapi())


def create_app(resolver: Resolver, tokens: Tokens) -> FastAPI:
    compressor = Compressor(resolver.memory, resolver.metrics)
    yaml_writer = YamlWriter(resolver.memory)
    answerer = resolve.Answerer(resolver, compressor, yaml_writer)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        rotation = asyncio.create_task(tokens.follow_file())
        async with resolver.running():
            yield
        rotation.cancel()
        compressor.close()
        yaml_writer.close()

    app = _App(
        title="channel-fetcher",
        version=version("channel-fetcher"),
        lifespan=lifespan,
        exception_handlers=problems.HANDLERS,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # FastAPI's own telemetry would export exception messages, which may quote a secret.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.resolver, app.state.answerer = resolver, answerer
    routers = (resolve.router, webhook.router, docs_page.router, _operations)
    for router in routers:
        app.include_router(router)
    paths = {getattr(route, "path", "") for r in (app.router, *routers) for route in r.routes}
    app.add_middleware(resolve.ResolveGate, answerer=answerer, tokens=tokens)
    # The middleware that is added last is the outermost.
    app.add_middleware(RequestLog, metrics=resolver.metrics, paths=paths)
    return app
