"""Cuts JSON down to a depth that can be parsed and hashed.

The API server stores values that nest 10,000 deep. What is left after the cut is still deeper than
the service accepts, so such a Subscription fails by name, and the shortened values are not applied.
"""

import re

_MAX_DEPTH = 245
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{}]')


def cut_deep_values(text: bytes) -> bytes:
    """Replace each list or map below the greatest depth by null."""
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in (b"[", b"{"):
            if (depth := depth + 1) == _MAX_DEPTH + 1:
                kept += [text[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}") and (depth := depth - 1) == _MAX_DEPTH:
            start = token.end()
    return b"".join([*kept, text[start:]])
