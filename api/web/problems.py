"""Turns every error into an RFC 9457 problem, and describes those that a route can answer with."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Scope

from fetcher.errors import (
    FetcherError,
    InvalidRequest,
    MethodNotAllowed,
    RouteNotFound,
    Unauthenticated,
)
from fetcher.models import Problem

MEDIA_TYPE = "application/problem+json"
_MAX_RETRY_AFTER = 3600


def problem_response(scope: Scope, error: FetcherError) -> Response:
    """The response for an error, whose code and detail also go into the request's log line."""
    scope["state"]["record"].fields |= {"code": error.code, "detail": error.detail}
    headers = {}
    if error.retry_after:
        headers["Retry-After"] = str(math.ceil(min(error.retry_after, _MAX_RETRY_AFTER)))
    if isinstance(error, Unauthenticated):
        headers["WWW-Authenticate"] = "Bearer"
    return Response(error.problem().model_dump_json(), error.status, headers, MEDIA_TYPE)


async def _on_invalid_parameters(request: Request, error: RequestValidationError) -> Response:
    faults = map(_describe, error.errors()[:5])
    return problem_response(request.scope, InvalidRequest("; ".join(faults)))


def _describe(fault: dict[str, Any]) -> str:
    if fault["loc"][0] == "body":
        return "the request has no body"
    if fault["type"] == "extra_forbidden":
        return f"{fault['loc'][-1]!r} is not a known query parameter"
    return f"the query parameter {fault['loc'][-1]} is not valid ({fault['msg']})"


async def _on_unknown_path(request: Request, _: HTTPException) -> Response:
    return problem_response(request.scope, RouteNotFound("no such route; /docs lists them"))


async def _on_wrong_method(request: Request, error: HTTPException) -> Response:
    allowed = (error.headers or {})["Allow"]
    response = problem_response(request.scope, MethodNotAllowed(f"use {allowed}"))
    response.headers["Allow"] = allowed
    return response


HANDLERS: dict[int | type[Exception], Any] = {
    RequestValidationError: _on_invalid_parameters,
    404: _on_unknown_path,
    405: _on_wrong_method,
}
"""Handlers for the errors that FastAPI raises. `RequestLog` answers for all others."""


def documented(errors: Iterable[type[FetcherError]]) -> dict[int | str, dict[str, Any]]:
    """A route's `responses` for these errors: one for each status, listing its codes."""
    by_status = groupby(sorted(errors, key=lambda error: error.status), lambda error: error.status)
    return {
        status: {
            "model": Problem,
            "description": "\n".join(f"- `{error.__name__}`: {error.__doc__}" for error in group),
        }
        for status, group in by_status
    }
