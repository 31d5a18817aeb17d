"""Marks an Application's `operation`, so that the cluster's Argo CD runs it exactly once.

Argo CD removes `operation` when it has finished. The work agent writes the field again with each
change of the copy, and removes it as soon as the work lacks it. So an operation that leaves the
work too early is lost, and one that is still there at the next edit runs twice.

Each operation therefore gets an ID in its `info`, and the copy gets the same ID in an annotation.
The work reports both. The operation is over when the copy has the annotation and no longer the
`info`. The status cannot tell that, since an automated sync may overwrite it at once.
"""

import secrets
from collections.abc import Mapping

from controller.kube.health.model import Fields
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Manifest

ANNOTATION = f"{OCM_GROUP}/sync-request"
_INFO = "HubRequest"
# A work cannot report whether `operation` is there, but only single values in it.
_INITIATORS = {"operationUser": "username", "operationIsAutomated": "automated"}
FEEDBACK = {
    "receivedRequest": ".metadata.annotations." + ANNOTATION.replace(".", "\\."),
    "openRequest": f'.operation.info[?(@.name=="{_INFO}")].value',
    **{name: f".operation.initiatedBy.{field}" for name, field in _INITIATORS.items()},
}


def id_of(operation: Manifest | None) -> str:
    """The operation's ID, or the empty string if it has none."""
    marks = (item for item in Fields(operation).each("info") if item.text("name") == _INFO)
    return next((mark.text("value") for mark in marks), "")


def marked(operation: Manifest, id: str = "") -> Manifest:
    """The operation with this ID, or with a new one."""
    mark = {"name": _INFO, "value": id or secrets.token_hex(8)}
    return operation | {"info": [*(operation.get("info") or []), mark]}


def unmarked(operation: Manifest) -> Manifest:
    """The operation as it was asked for. It gets a new ID when it is sent again."""
    info = [item for item in operation.get("info") or [] if Fields(item).text("name") != _INFO]
    return operation | {"info": info}


def is_busy(feedback: Mapping[str, str]) -> bool:
    """Whether the copy has an operation, whoever has asked for it."""
    return not _INITIATORS.keys().isdisjoint(feedback)


def is_received(operation: Manifest, feedback: Mapping[str, str]) -> bool:
    return feedback.get("receivedRequest") == id_of(operation)


def is_finished(operation: Manifest, feedback: Mapping[str, str]) -> bool:
    return is_received(operation, feedback) and feedback.get("openRequest") != id_of(operation)


def is_sent(asked: Manifest, held: Manifest, feedback: Mapping[str, str]) -> bool:
    """Whether the operation that a work holds is the one that its Application asks for.

    An ApplicationSet sets its operation again and again until it sees a sync begin. On a single
    cluster that changes nothing, as the operation is still there.
    """
    if id_of(asked):
        return id_of(asked) == id_of(held)
    is_automated = Fields(asked).at("initiatedBy").text("automated") == "True"
    return is_automated and not is_finished(held, feedback) and marked(asked, id_of(held)) == held
