"""JSON for the tools, which read it with a YAML parser."""

import re

import orjson

# YAML refuses these, or takes them for line breaks. Its escapes know no surrogate pairs, so all
# else stays plain UTF-8.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def encode(value: object) -> bytes:
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE).decode()
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
