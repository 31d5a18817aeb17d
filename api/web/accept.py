"""Reads what a caller accepts, from the headers `Accept` and `Accept-Encoding`."""

import re

from starlette.types import Scope

_MAX_HEADER_BYTES = 1024
# A name, with any parameters before its weight. An entry with a malformed weight does not match.
_ENTRY = re.compile(rb"([\w*+./-]+)(?:;(?!q=)[^;]*)*(?:;q=([01](?:\.\d*)?))?")
# The first is the registered name. The others were in use before it, and still are.
_YAML_TYPES = (b"application/yaml", b"application/x-yaml", b"text/yaml", b"text/x-yaml")


def accepts_gzip(scope: Scope) -> bool:
    """Whether `Accept-Encoding` allows gzip, and does not rank `identity` above it."""
    if not (header := _header(scope, b"accept-encoding")):
        return False
    weights = _weights(header)
    others = weights.get(b"*", 0)
    gzip = weights.get(b"gzip", weights.get(b"x-gzip", others))
    return gzip > 0 and gzip >= weights.get(b"identity", others)


def prefers_yaml(scope: Scope) -> bool:
    """Whether `Accept` names YAML, and ranks it above JSON.

    A tie goes to JSON, since a generated client may list every media type that is documented.
    """
    if b"yaml" not in (header := _header(scope, b"accept")):
        return False
    weights = _weights(header)
    others = weights.get(b"application/*", weights.get(b"*/*", 0))
    yaml = max(weights.get(name, 0) for name in _YAML_TYPES)
    return yaml > weights.get(b"application/json", others)


def _header(scope: Scope, wanted: bytes) -> bytes:
    header = b",".join([value for name, value in scope["headers"] if name == wanted])
    return header.lower() if len(header) <= _MAX_HEADER_BYTES else b""


def _weights(header: bytes) -> dict[bytes, float]:
    matches = map(_ENTRY.fullmatch, header.translate(None, b" \t").split(b","))
    return {match[1]: float(match[2] or 1) for match in matches if match}
