"""Turns the body and the query of `POST /v1/resolve` into one request, as JSON values."""

import asyncio
from typing import Any

import orjson
from pydantic import ConfigDict, ValidationInfo, field_validator

from api import inputs
from api.web.requestlog import RequestRecord
from fetcher.errors import InvalidRequest
from fetcher.models import Polling
from fetcher.settings import Settings
from fetcher.text import without_bom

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
    explain: bool = False
    """Add `inputs` to the answer."""
    cluster: str = ""
    """The cluster's name, which selects an entry of the Subscription's `spec.overrides`."""
    kube_version: str = ""
    """Charts see it as `.Capabilities.KubeVersion`."""

    @field_validator("not_before", "max_age_seconds", "wait_seconds", mode="before")
    @classmethod
    def _restore_plus(cls, value: object) -> object:
        """A `+` that was not escaped, such as that of a time zone, arrives as a space."""
        return value.replace(" ", "+") if isinstance(value, str) else value

    @field_validator(
        "known_digest",
        "known_result_digest",
        "known_revision",
        "known_values_revisions",
        "release_revision",
    )
    @classmethod
    def _zero_is_default(cls, value: object, info: ValidationInfo) -> object:
        return value or cls.model_fields[str(info.field_name)].default

    def changed_fields(self) -> dict[str, Any]:
        """The parameters that are not at their defaults, which generated clients send unasked."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def as_request_fields(self) -> dict[str, Any]:
        fields = self.changed_fields()
        name, version = fields.pop("cluster", ""), fields.pop("kubeVersion", "")
        return fields | {"cluster": {"name": name, "kubeVersion": version}}


async def parse_request(
    record: RequestRecord, body: bytearray, query: YamlQuery | None, settings: Settings
) -> Any:
    """The request as JSON values, for the plan stage to validate."""
    content = bytes(body)
    if b"yaml" in record.headers.get(b"content-type", b"").lower():
        request = await asyncio.to_thread(_from_yaml, content, settings)
        return request | query.as_request_fields() if query else request
    if query and (changed := query.changed_fields()):
        raise InvalidRequest(
            f"query parameters ({', '.join(changed)}) go with a YAML body; in JSON they are fields"
        )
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
