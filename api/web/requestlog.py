"""The outermost middleware.

It gives each request an id, turns its exceptions into problem responses, and logs and counts it.
"""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Collection
from functools import cache
from typing import Any

import structlog
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api import logs
from api.web.connection import Connection
from api.web.problems import problem_response
from fetcher.errors import FetcherError, InternalError
from fetcher.metrics import Metrics, Trace

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
# This is the status that nginx logs for a caller that has left.
_CALLER_GONE = 499


class RequestRecord:
    """A request's id and headers, and what its route adds to the log line and the metrics.

    Routes find it as `request.state.record`.
    """

    __slots__ = ("began", "connection", "fields", "headers", "id", "logged", "trace")

    def __init__(self, scope: Scope) -> None:
        self.connection: Connection = scope["state"]["connection"]
        self.logged = False
        self.began = time.perf_counter()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        # The caller's id is used only if it is safe to repeat in a header and in the log.
        given = self.headers.get(b"x-request-id")
        self.id = given.decode() if given and _REQUEST_ID.fullmatch(given) else _new_id()
        self.trace = Trace()
        self.fields: dict[str, Any] = {}


def _new_id() -> str:
    return f"{random.getrandbits(64):016x}"


class RequestLog:
    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        """A path that is not among `paths` is counted as `other`, since callers choose it."""
        self._app, self._paths = app, paths
        self._errors = metrics.errors
        self._requests = cache(metrics.requests.labels)
        self._stages = cache(metrics.stages.labels)
        self._log = structlog.get_logger().bind()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        record = scope["state"]["record"] = RequestRecord(scope)

        def send_recorded(message: Message) -> Awaitable[None]:
            record.connection.ensure_open()
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", record.id.encode())]
                self._write(record, scope["path"], message["status"])
            return send(message)

        try:
            try:
                await self._app(scope, receive, send_recorded)
            except ClientDisconnect:
                raise
            except Exception as error:
                problem = problem_response(scope, self._explain(record, error))
                await problem(scope, receive, send_recorded)
        except (ClientDisconnect, asyncio.CancelledError):
            if not record.connection.closed:
                raise  # The service is shutting down, and its time to drain is over.
            if not record.logged:
                self._write(record, scope["path"], _CALLER_GONE)

    def _explain(self, record: RequestRecord, error: Exception) -> FetcherError:
        if isinstance(error, FetcherError):
            return error
        self._log.error("defect", request_id=record.id, **logs.describe_safely(error))
        return InternalError(f"a bug in the service; its log has the request {record.id}")

    def _write(self, record: RequestRecord, path: str, status: int) -> None:
        record.logged = True
        route = path if path in self._paths else "other"
        is_api = route.startswith("/v1/")
        self._requests(route, status).inc()
        if is_api and (code := record.fields.get("code")):
            self._errors.labels(code).inc()
        for stage, seconds in record.trace.seconds.items():
            self._stages(stage).observe(seconds)
        if record.trace.miss:
            record.fields["miss"] = record.trace.miss
        # Probes and scrapes come every few seconds, and would drown the rest.
        (self._log.info if is_api else self._log.debug)(
            "request",
            request_id=record.id,
            route=route,
            status=status,
            ms=round((time.perf_counter() - record.began) * 1000, 2),
            **record.fields,
        )
