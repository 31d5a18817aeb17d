"""Sets a field by its dotted path."""

import copy
import re
from functools import reduce
from typing import Any

from fetcher.errors import InvalidRequest
from fetcher.formats.objects import pointer_to
from fetcher.models import Manifest

_MAX_STEPS = 32


def set_path(document: Manifest, path: str, value: Any, what: str) -> str:
    r"""Set the field at a dotted path, and return its JSON pointer. `\.` is a dot within a key."""
    steps = [step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", path.removeprefix("."))]
    if not all(steps) or len(steps) > _MAX_STEPS:
        raise InvalidRequest(f"{what}: {path!r} is not a dotted path such as spec.replicas")
    for step in steps[:-1]:
        if document.get(step) is None:
            document[step] = {}
        document = document[step]
        if not isinstance(document, dict):
            raise InvalidRequest(f"{what}: cannot set {path}, since {step} is not a map")
    document[steps[-1]] = copy.deepcopy(value)
    return reduce(pointer_to, steps, "")
