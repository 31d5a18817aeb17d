"""Writes JSON for helm and kustomize, which read it with a YAML parser."""

import re

import orjson

# YAML refuses these characters, or reads them as line breaks. All others stay plain UTF-8, because
# YAML's escapes do not support surrogate pairs.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def encode(value: object) -> bytes:
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE).decode()
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
