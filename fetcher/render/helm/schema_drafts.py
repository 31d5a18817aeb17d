"""What each draft of JSON Schema means to helm: where subschemas are, and which of them it uses."""

import re
from collections.abc import Iterator
from typing import Any

Pointer = tuple[str, ...]

LATEST = 2020
URLS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
BUILT_IN = re.compile(
    r"https?://json-schema\.org/(?:(?:draft-0([467])/)?schema|draft/(2019-09|2020-12)/(?:schema"
    r"|meta/(?:core|applicator|validation|meta-data|content"
    r"|(?<=09/meta/)format|(?<=12/meta/)(?:unevaluated|format-annotation|format-assertion))))"
)
"""The schemas that helm has with it."""

# Each of these tables gives a keyword's first draft.
REFERENCES = {"$ref": 4, "$recursiveRef": 2019, "$dynamicRef": 2020}
_MAPS = {
    **dict.fromkeys(("definitions", "properties", "patternProperties", "dependencies"), 4),
    **dict.fromkeys(("$defs", "dependentSchemas"), 2019),
}
_SUBSCHEMAS = {
    **_MAPS,
    **dict.fromkeys(("not", "allOf", "anyOf", "oneOf", "additionalProperties"), 4),
    **dict.fromkeys(("items", "additionalItems"), 4),
    **dict.fromkeys(("propertyNames", "contains"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems", "contentSchema"), 2019),
    "prefixItems": 2020,
}


def built_in_draft(url: str) -> int | None:
    found = BUILT_IN.fullmatch(url)
    return int((found[1] or found[2] or str(LATEST))[:4]) if found else None


def id_keyword(draft: int) -> str:
    return "id" if draft == 4 else "$id"


def id_of(schema: dict[str, Any], draft: int) -> str:
    """A schema's id with its fragment. Up to draft 7, a `$ref` beside it disables it."""
    own = schema.get(id_keyword(draft))
    return own if isinstance(own, str) and (draft > 7 or "$ref" not in schema) else ""


def anchors_of(schema: dict[str, Any], draft: int) -> list[str]:
    if draft <= 7:
        return [id_of(schema, draft).partition("#")[2]]
    names = schema.get("$anchor"), draft > 2019 and schema.get("$dynamicAnchor")
    return [name for name in names if isinstance(name, str)]


def subschemas(schema: dict[str, Any], draft: int) -> Iterator[tuple[Pointer, Any]]:
    for keyword, value in schema.items():
        if _SUBSCHEMAS.get(keyword, LATEST + 1) > draft:
            continue
        if isinstance(value, list):
            yield from (((keyword, str(index)), item) for index, item in enumerate(value))
        elif keyword in _MAPS and isinstance(value, dict):
            yield from (((keyword, name), item) for name, item in value.items())
        else:
            yield (keyword,), value


def is_used(keyword: str, schema: dict[str, Any], draft: int) -> bool:
    """Whether helm compiles the subschemas under a keyword even if nothing refers to them."""
    if draft <= 7 and "$ref" in schema and _SUBSCHEMAS[keyword] == 4:
        return False
    if keyword in ("then", "else"):
        return "if" in schema and schema["if"] is not (keyword == "else")
    if keyword == "additionalItems":
        return draft < 2020 and isinstance(schema.get("items"), list)
    return keyword not in ("definitions", "$defs", "contentSchema")


def has_usual_vocabularies(metaschema: Any, draft: int) -> bool:
    """Whether a custom `$schema` makes helm check just what its draft does."""
    listed = metaschema.get("$vocabulary") if isinstance(metaschema, dict) else None
    if draft <= 7 or not isinstance(listed, dict):
        return True
    prefix = URLS[draft].removesuffix("schema") + "vocab/"
    required = {name.removeprefix(prefix) for name, needed in listed.items() if needed is True}
    checking = required - {"core", "meta-data", "content", "format-annotation"}
    return checking == {"applicator", "validation", *(["unevaluated"] if draft > 2019 else [])}
