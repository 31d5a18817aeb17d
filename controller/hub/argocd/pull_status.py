"""Turns what a work reports of its copy into the status of the hub's Application. It does no I/O.

Only the fields that are fed back are written, and the two conditions below. The rest of the status
is left to whoever wrote it.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from controller.hub import argocd_pull
from controller.kube.health.model import Fields
from controller.objects import merge_patch
from controller.runtime.events import timestamp
from fetcher.models import Manifest

# Argo CD shows a condition as an error or a warning by the ending of its type.
ERROR, WARNING = "PullError", "PullWarning"
_UNKNOWN = "Unknown"
_OPERATION_FIELDS = {
    "operationStatePhase": "phase",
    "operationStateStartedAt": "startedAt",
    "operationStateFinishedAt": "finishedAt",
    "operationStateMessage": "message",
}


class Condition(NamedTuple):
    type: str
    message: str


def feedback_paths(application: Manifest) -> dict[str, str]:
    """A work can report only single values, so each of several sources has a path of its own."""
    sources = range(len(Fields(application).at("spec").each("sources")))
    return {
        **argocd_pull.FEEDBACK,
        "syncRevision": ".status.sync.revision",
        **{f"syncRevision{n}": f".status.sync.revisions[{n}]" for n in sources},
        **{name: f".status.operationState.{field}" for name, field in _OPERATION_FIELDS.items()},
    }


def is_syncing(feedback: Mapping[str, str]) -> bool:
    return feedback.get("operationStatePhase") in ("Running", "Terminating")


def outdated(feedback: Mapping[str, str]) -> dict[str, str]:
    """The feedback of a cluster that is offline, whose application may be in any state by now."""
    return {name: value for name, value in feedback.items() if name not in argocd_pull.FEEDBACK}


def patches(
    application: Manifest, feedback: Mapping[str, str], condition: Condition | None
) -> list[Manifest]:
    """The merge patches of the status, in order. There is none if it is right already."""
    stored = application.get("status") or {}
    if not (patch := merge_patch(stored, _status(stored, feedback, condition))):
        return []
    # The ApplicationSet controller of Argo CD 2 moves a rolling sync on only if it has seen the
    # Application progress, and a short sync can begin and end between two reports.
    was_progressing = Fields(stored).at("health").text("status") == "Progressing"
    is_news = bool(patch.keys() - {"conditions"})
    if feedback.get("healthStatus") == "Healthy" and is_news and not was_progressing:
        return [patch | {"health": {"status": "Progressing"}}, {"health": {"status": "Healthy"}}]
    return [patch]


def _status(stored: Manifest, feedback: Mapping[str, str], condition: Condition | None) -> Manifest:
    """None stands for a field that must be absent."""
    revisions: list[str] = []
    while revision := feedback.get(f"syncRevision{len(revisions)}"):
        revisions.append(revision)
    operation = {field: feedback.get(name) or None for name, field in _OPERATION_FIELDS.items()}
    has_operation = operation["phase"] and operation["startedAt"]
    return {
        "health": {"status": feedback.get("healthStatus") or _UNKNOWN},
        "sync": {
            "status": feedback.get("syncStatus") or _UNKNOWN,
            "revision": feedback.get("syncRevision") or None,
            "revisions": revisions or None,
        },
        # An old time, from when the hub's Argo CD ran the Application, would stall a rolling sync.
        "reconciledAt": None,
        # The CRD requires `operation`, which a work cannot report.
        "operationState": operation | {"operation": {}} if has_operation else None,
        "conditions": _conditions(stored.get("conditions") or [], condition) or None,
    }


def _conditions(stored: list[Manifest], condition: Condition | None) -> list[Manifest]:
    others = [found for found in stored if found.get("type") not in (ERROR, WARNING)]
    ours = [(found.get("type"), found.get("message")) for found in stored if found not in others]
    if not condition:
        return others
    if ours == [condition]:
        return stored
    return [*others, condition._asdict() | {"lastTransitionTime": timestamp(datetime.now(UTC))}]
