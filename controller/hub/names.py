"""Validates and builds the names of Kubernetes objects."""

import hashlib
import re

from fetcher.errors import InvalidRequest

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
# A name may have 253 characters. The work agent's own record of a ManifestWork takes the work's
# name with a prefix of 65 characters.
_LONGEST = 253 - 65


def dns_label(text: str, what: str) -> str:
    """Return the text if it is a valid DNS label. Otherwise raise an error that names `what`."""
    if len(text) > 63 or not re.fullmatch(_LABEL, text):
        raise InvalidRequest(
            f"{what} is {text!r}; it must be at most 63 lower-case letters, digits "
            "and inner hyphens"
        )
    return text


def object_name(*parts: str) -> str:
    """Join the parts with dots to make an object's name.

    A name that is too long or invalid is shortened and respelled, and ends in a hash of the
    original so that it stays unique.
    """
    name = ".".join(parts)
    if len(name) <= _LONGEST and re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]
    readable = re.sub("[^a-z0-9]+", "-", name.lower())[: _LONGEST - len(digest) - 1]
    return f"{readable.strip('-')}-{digest}"
