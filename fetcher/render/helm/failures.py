"""Describes a failed render without quoting helm, whose errors may contain a Secret's values."""

import re
from collections.abc import Iterable

from fetcher.formats.paths import join

WITHHELD = (
    "The rest is withheld, since some values come from a Secret; "
    "`channel-fetcher resolve --show-secrets` shows it"
)

_CLASSES = (
    (r"values don't meet the specifications", "the values do not meet the chart's schema"),
    (r"YAML parse error on ", "the output is not valid YAML"),
    (r"parse error (at|in) ", "the template does not parse"),
    (r"execution error (at|in) ", "a `required` or `fail` stopped the template"),
    (
        r"chart requires kubeVersion|invalid kube version",
        "the Kubernetes version is not valid or not supported by the chart",
    ),
    (r"(invalid )?release name", "the release name is not valid"),
    (r".*nil pointer evaluating", "a value is missing (nil pointer)"),
    (r".*(wrong type for value|can't evaluate field|range can't)", "a value has the wrong type"),
    (r".*error calling ", "a function failed"),
    (r"template: |\S+/templates/", "the template failed"),
)
# A template's path is trusted only at the very start of the message. Anywhere else it could be part
# of a value.
_PLACE = re.compile(
    r"(?:template: |(?:execution|parse) error (?:at|in) \(|(?P<output>YAML parse error on ))?"
    r"[^/\s]+/(?P<path>(?:charts/[^/\s]+/)*(?P<template>templates/[^:)\n]+))"
    r"(?::(?: error converting YAML to JSON: yaml: line )?(?P<line>\d+))?"
)


def without_values(message: str, folder: str, files: Iterable[str]) -> str:
    """Reduce helm's error message to the template, the line and the class of error."""
    kind = next((text for start, text in _CLASSES if re.match(start, message)), "helm failed")
    place = _PLACE.match(message)
    where = folder or "the chart"
    if place and any(path.endswith(place["template"]) for path in files):
        where = join(folder, place["path"])
        if place["line"]:
            where += (
                f", line {place['line']} of its output" if place["output"] else f":{place['line']}"
            )
    return f"{where}: {kind}. {WITHHELD}"
