"""Amends FastAPI's OpenAPI document where the Python types say less than the service promises."""

from copy import deepcopy
from typing import Any

from api.web import problems
from fetcher.errors import BY_CODE, ServiceUnreachable

Json = dict[str, Any]

_REQUEST_SCHEMAS = ("ResolveRequest", "Cluster")


def amended(generated: Json) -> Json:
    document = deepcopy(generated)  # FastAPI keeps its own for the next call.
    _correct_media_types(document)
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        if name in _REQUEST_SCHEMAS:
            _allow_nulls(schema)
        else:
            _open_enums(schema)
    # The model takes 0 for absent before it checks the range.
    schemas["ResolveRequest"]["properties"]["releaseRevision"]["minimum"] = 0
    schemas["Problem"]["properties"]["code"]["description"] = _codes()
    return document


def _correct_media_types(document: Json) -> None:
    """FastAPI documents a route's errors under the media type of its success, so move them."""
    for operations in document["paths"].values():
        for operation in operations.values():
            for status, response in operation["responses"].items():
                if int(status) >= 400 and "application/json" in (content := response["content"]):
                    response["content"] = {problems.MEDIA_TYPE: content["application/json"]}


def _allow_nulls(schema: Json) -> None:
    """Mark the lists and objects, for which Go writes null by itself.

    The scalars take null too, but generators would wrap each in a type and drop its default.
    """
    for field in schema["properties"].values():
        if field.get("type") == "array":
            own = {"type": field.pop("type"), "items": field.pop("items")}
            if own["items"]["type"] == "object":
                # Without a title, its class would be named as in `ChannelsType0Item`.
                own["items"]["title"] = f"{field['title']}Item"
        elif "$ref" in field:
            own = {"$ref": field.pop("$ref")}
            # For an object as `default`, openapi-generator writes Go that does not compile.
            field["x-default"] = field.pop("default")
        else:
            continue
        field["anyOf"] = [own, {"type": "null"}]


def _open_enums(schema: Json) -> None:
    """A client that was generated from an `enum` refuses the whole answer for one new value."""
    for field in schema["properties"].values():
        for choice in field.get("anyOf", [field]):
            if values := choice.pop("enum", None):
                choice["x-extensible-enum"] = values
                listed = ", ".join(f"`{value}`" for value in values)
                field["description"] += f" One of {listed}; a later release may add values."


def _codes() -> str:
    # Only the Python client raises ServiceUnreachable.
    errors = [error for error in BY_CODE.values() if error is not ServiceUnreachable]
    lines = [f"- `{error.__name__}` ({error.status}): {error.__doc__}" for error in errors]
    opening = "What went wrong. A later release may add codes; for those, go by `retryable`."
    return "\n".join([opening, "", *lines])
