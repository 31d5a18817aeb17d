"""Describes the /v1 routes, which are served below FastAPI's routing."""

from itertools import groupby
from typing import Any

from pydantic.json_schema import models_json_schema

from api.web.routes import CLUSTER_QUERY_FIELDS, QUERY_FIELDS
from fetcher.errors import BY_CODE, FetcherError
from fetcher.formats import yamlio
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Problem, ResolveRequest, ResolveResponse

_SCHEMAS = "#/components/schemas/"
_NOT_OF_RESOLVE = ("ServiceUnreachable", "RouteNotFound", "MethodNotAllowed")
_OF_WEBHOOK = ("InvalidRequest", "Unauthenticated", "RouteNotFound", "RequestTooLarge")
_HEADERS = {
    "Cache-Status": "RFC 9211: `hit`, `fwd=stale` if the source was asked, or `fwd=miss`.",
    "Server-Timing": "Milliseconds per stage.",
    "X-Request-Id": "The caller's, or a new one. The log has it too.",
}
_CHANNEL = {
    "apiVersion": f"{OCM_GROUP}/v1",
    "kind": "Channel",
    "metadata": {"name": "apps", "namespace": "team"},
    "spec": {"type": "Git", "pathname": "https://git.example.com/team/apps.git"},
}
_SUBSCRIPTION = {
    "apiVersion": f"{OCM_GROUP}/v1",
    "kind": "Subscription",
    "metadata": {
        "name": "web",
        "namespace": "team",
        "annotations": {f"{OCM_GROUP}/git-path": "web"},
    },
    "spec": {"channel": "team/apps"},
}
_UNCHANGED: dict[str, Any] = {
    "digest": "sha256:" + "9f" * 32,
    "source": {
        "type": "git",
        "channel": "team/apps",
        "secondary": False,
        "stale": False,
        "revision": "4c" * 20,
        "observedAt": "2026-01-05T09:30:00.250000Z",
    },
    "schedule": {"blocked": False, "reason": None, "until": None, "requeueAfterSeconds": 180},
    "warnings": [],
    "result": None,
}


def extend(document: dict[str, Any]) -> None:
    models = (ResolveRequest, ResolveResponse, Problem)
    _, found = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}"
    )
    schemas = found["$defs"]
    document["components"] = {
        "schemas": schemas,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    document["paths"] = {
        "/v1/resolve": {"post": _resolve(schemas["ResolveRequest"]["properties"])},
        "/v1/webhook": {"post": _webhook()},
        **document["paths"],
    }


def _resolve(fields: dict[str, Any]) -> dict[str, Any]:
    query = {name: fields[name] for name in QUERY_FIELDS}
    query |= {name: {"type": "string"} for name in CLUSTER_QUERY_FIELDS}
    request = {"subscription": _SUBSCRIPTION, "channels": [_CHANNEL]}
    as_yaml = {"schema": {"type": "string"}, "example": yamlio.dump_all([_CHANNEL, _SUBSCRIPTION])}
    return {
        "operationId": "resolve",
        "summary": "Resolve a Subscription to manifests that are ready to apply",
        "security": [{"token": []}, {}],
        "parameters": [
            {"name": name, "in": "query", "description": "Only with a YAML body.", "schema": schema}
            for name, schema in query.items()
        ],
        "requestBody": {
            "required": True,
            "content": {
                "application/json": _content("ResolveRequest", request),
                "application/yaml": as_yaml,
            },
        },
        "responses": {
            "200": {
                "description": "The whole result, or none if `knownDigest` holds.",
                "headers": {
                    name: {"description": text, "schema": {"type": "string"}}
                    for name, text in _HEADERS.items()
                },
                "content": {"application/json": _content("ResolveResponse", _UNCHANGED)},
            },
            **_errors([error for code, error in BY_CODE.items() if code not in _NOT_OF_RESOLVE]),
        },
    }


def _webhook() -> dict[str, Any]:
    named = {"repositories": {"type": "array", "items": {"type": "string"}}}
    return {
        "operationId": "webhook",
        "summary": "Take a push notification from GitHub, GitLab, Gitea or Bitbucket",
        "requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}},
        "responses": {
            "202": {
                "description": "These repositories are looked up anew.",
                "content": {
                    "application/json": {"schema": {"type": "object", "properties": named}}
                },
            },
            **_errors([BY_CODE[code] for code in _OF_WEBHOOK]),
        },
    }


def _errors(errors: list[type[FetcherError]]) -> dict[str, Any]:
    responses = {}
    for status, group in groupby(sorted(errors, key=lambda e: e.status), lambda e: e.status):
        members = list(group)
        example = members[0](members[0].__doc__ or "").problem().model_dump()
        responses[str(status)] = {
            "description": "\n".join(f"- `{error.__name__}`: {error.__doc__}" for error in members),
            "content": {"application/problem+json": _content("Problem", example)},
        }
    return responses


def _content(schema: str, example: object) -> dict[str, Any]:
    return {"schema": {"$ref": _SCHEMAS + schema}, "example": example}
