"""Checks and makes the names of Kubernetes objects."""

import hashlib
import re

from fetcher.errors import InvalidRequest

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
# The work agent names its own record after the ManifestWork, behind 65 more characters.
_LONGEST = 253 - 65


def dns_label(text: str, what: str) -> str:
    """The text, if a namespace could have it as its name."""
    if len(text) > 63 or not re.fullmatch(_LABEL, text):
        raise InvalidRequest(
            f"{what} is {text!r}; it must be at most 63 lower-case letters, digits "
            "and inner hyphens"
        )
    return text


def object_name(*parts: str) -> str:
    """The parts joined by dots. What has to be cut or respelled ends in a hash of the whole."""
    name = ".".join(parts)
    if len(name) <= _LONGEST and re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]
    readable = re.sub("[^a-z0-9]+", "-", name.lower())[: _LONGEST - len(digest) - 1]
    return f"{readable.strip('-')}-{digest}"
