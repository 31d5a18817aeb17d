"""A ManifestWork that carries a Subscription: the record that the hub keeps, and its manifest."""

import sys
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from controller.hub.rollout.versions import (
    PROGRESS,
    STAGE,
    Progress,
    Stage,
    read_progress,
    read_stage,
)
from controller.hub.signatures import SIGNATURE, Signer
from controller.hub.templates import Template
from controller.kube.health.model import Fields
from controller.kube.kinds import NAMESPACE, SUBSCRIPTION
from controller.kube.ocm import WORK, label_value
from controller.kube.works import (
    FEEDBACK_PATHS,
    TERMS,
    Feedback,
    Terms,
    copy_in,
    feedback_of,
    terms_of,
)
from controller.objects import annotations_of, host_of, key_of, labels_of, parse_key
from fetcher.formats.objects import HOSTING_SUBSCRIPTION
from fetcher.models import Manifest

_FEEDBACK_RULES = [
    {"type": "JSONPaths", "jsonPaths": [{"name": n, "path": p} for n, p in FEEDBACK_PATHS.items()]}
]
_MAX_MESSAGE_LENGTH = 500
_SIGNED = TERMS, STAGE, PROGRESS


class Content(NamedTuple):
    """All that the hub decides about a work. A work is written only if this differs."""

    copy: Template
    terms: Terms | None
    """None for a work that is still as OCM's hub wrote it."""
    stage: Stage | None = None
    progress: Progress = Progress()
    asks_for_feedback: bool = True
    is_signed: bool = False
    """It was made from the Subscription by this hub. What is carried over from a work is not."""


class Address(NamedTuple):
    """Where a work is, and whose. A signature holds for one address only."""

    subscription: str
    cluster: str
    name: str
    copy_name: str


class Work(NamedTuple):
    subscription: str
    cluster: str
    name: str
    uid: str
    copy_name: str
    content: Content
    other_annotations: tuple[tuple[str, str], ...]
    is_deleted: bool
    is_as_created: bool
    """Its spec has never changed, so its cluster has seen no other."""
    is_applied: bool
    """Whether the work agent has applied its present spec."""
    refusal: str
    """Why the work agent could not, if it has tried."""
    feedback: Feedback


class WorkReader:
    """Makes records. The works of one Subscription mostly hold equal copies, and share one.

    Without a `signer` every work is believed, which is good enough for showing it.
    """

    def __init__(self, signer: Signer | None = None) -> None:
        self._signer = signer
        self._copies: WeakValueDictionary[str, Template] = WeakValueDictionary()

    def __call__(self, work: Manifest) -> Work | None:
        """The work's record. One that a cluster has mangled has none, and stops nothing."""
        try:
            return self._read(work)
        except (AttributeError, KeyError, TypeError, RecursionError, msgspec.ValidationError):
            return None

    def _read(self, work: Manifest) -> Work | None:
        if not (sent := copy_in(work)):
            return None
        host, (namespace, name) = host_of(sent), key_of(sent)
        if (namespace, name) not in (parse_key(host), parse_key(f"{host}-local")):
            return None
        fields = {"labels": labels_of(sent), "annotations": annotations_of(sent)}
        copy = msgspec.convert(fields | {"spec": sent["spec"]}, Template)
        annotations, generation = annotations_of(work), work["metadata"].get("generation")
        signed = _signed(Address(host, *key_of(work), name), copy, annotations)
        is_signed = not self._signer or self._signer.verifies(
            signed, annotations.get(SIGNATURE, "")
        )
        stage = read_stage(annotations.get(STAGE, "")) if is_signed else None
        configs = work["spec"].get("manifestConfigs") or []
        content = Content(
            self._copies.setdefault(copy.digest, copy),
            terms_of(work),
            stage,
            read_progress(annotations.get(PROGRESS, "")) if stage else Progress(),
            any(config.get("feedbackRules") == _FEEDBACK_RULES for config in configs),
            is_signed,
        )
        applied, feedback = Fields(work).condition("Applied"), feedback_of(work)
        is_tried = applied.number("observedGeneration") == generation
        return Work(
            sys.intern(host),
            *key_of(work),
            uid=work["metadata"]["uid"],
            copy_name=sys.intern(name),
            content=content,
            other_annotations=(
                *(item for item in annotations.items() if item[0] not in (*_SIGNED, SIGNATURE)),
            ),
            is_deleted="deletionTimestamp" in work["metadata"],
            is_as_created=generation == 1,
            is_applied=is_tried and applied.is_true,
            refusal=refusal_of(work) if is_tried and applied.text("status") == "False" else "",
            feedback=Feedback(*(sys.intern(_shortened(value)) for value in feedback)),
        )


def work_label(subscription: str) -> str:
    return label_value(subscription.replace("/", "."))


def work_manifest(address: Address, content: Content, signer: Signer) -> Manifest:
    """The work in the shape that OCM's hub gives it, so that either hub can go on with it."""
    subscription, cluster, name, copy_name = address
    namespace = parse_key(subscription)[0]
    annotations = {TERMS: content.terms.model_dump_json()} if content.terms else {}
    if content.stage:
        annotations[STAGE] = msgspec.json.encode(content.stage).decode()
        annotations[PROGRESS] = msgspec.json.encode(content.progress).decode()
    if content.is_signed:
        annotations[SIGNATURE] = signer.sign(_signed(address, content.copy, annotations))
    home = {
        "apiVersion": NAMESPACE.api_version,
        "kind": NAMESPACE.name,
        "metadata": {"name": namespace, "annotations": {HOSTING_SUBSCRIPTION: subscription}},
    }
    target = {"group": SUBSCRIPTION.group, "resource": SUBSCRIPTION.plural}
    config = {
        "resourceIdentifier": target | {"namespace": namespace, "name": copy_name},
        "feedbackRules": _FEEDBACK_RULES,
        "feedbackScrapeType": "Watch",
    }
    kept = {"group": "", "resource": NAMESPACE.plural, "namespace": "", "name": namespace}
    return {
        "apiVersion": WORK.api_version,
        "kind": WORK.name,
        "metadata": {
            "name": name,
            "namespace": cluster,
            "labels": {HOSTING_SUBSCRIPTION: work_label(subscription)},
            "annotations": annotations,
        },
        "spec": {
            "workload": {"manifests": [home, content.copy.manifest(namespace, copy_name)]},
            "manifestConfigs": [config],
            "deleteOption": {
                "propagationPolicy": "SelectivelyOrphan",
                "selectivelyOrphans": {"orphaningRules": [kept]},
            },
        },
    }


def _signed(address: Address, copy: Template, annotations: dict[str, str]) -> list[str]:
    return [*address, copy.digest, *(annotations.get(name, "") for name in _SIGNED)]


def refusal_of(work: Manifest) -> str:
    """The work's own condition only says that something failed. Each manifest's says what."""
    fields = Fields(work)
    conditions = [
        condition
        for item in fields.at("status").at("resourceStatus").each("manifests")
        for condition in item.each("conditions")
        if condition.text("type") == "Applied" and not condition.is_true
    ]
    message = [*conditions, fields.condition("Applied")][0].text("message")
    return _shortened(message) or "the work agent gives no reason"


def _shortened(text: str) -> str:
    """Cut a long message, from where it says why the Subscription is not ready, if it does."""
    if len(text) <= _MAX_MESSAGE_LENGTH:
        return text
    start = max(0, text.find("Not ready"))
    return text[start : start + _MAX_MESSAGE_LENGTH]
