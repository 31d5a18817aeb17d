"""Joins a Subscription on the cluster with the work that carries it. It does no I/O.

The live object is not to be believed. A tenant may have edited it, and OCM's work agent never
removes a label or an annotation that the hub has dropped. So the agent works on a `HubCopy`, which
has the spec, labels and annotations of the work, and only the identity and status of the live
object. Three things can still be asked of the live object, since none changes what is delivered: a
pause, keeping the objects on deletion, and a refresh.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from controller.agent.managed.records import Record
from controller.kube import works
from controller.objects import (
    DELETE_RESOURCES,
    HUB_FINGERPRINT,
    MANUAL_REFRESH,
    Key,
    SubscriptionObject,
    annotations_of,
    host_of,
    labels_of,
)
from fetcher.formats.objects import CLUSTER_ADMIN, OCM_GROUP, PAUSE_LABEL
from fetcher.models import Manifest, WireModel

LOCAL_SUFFIX = "-local"
"""Ends the name of the copy on the hub's own cluster, where the original has the plain name."""
LOCAL_LABELS = PAUSE_LABEL, DELETE_RESOURCES
_REMOTE_FIELDS = "placementRef", "clusters", "clusterSelector"
_GIT_PATH = f"{OCM_GROUP}/git-path"


class Sent(WireModel):
    """A Subscription as a work carries it."""

    namespace: str
    name: str
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: dict[str, Any]
    terms: works.Terms | None
    """None if OCM's own hub wrote the work."""

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def cluster_admin(self) -> str:
        """What the hub says of clusterAdmin: `true`, `false` or nothing."""
        return self.annotations.get(CLUSTER_ADMIN, "").strip().lower()


class CopyRecord(Record):
    """What is known of one copy. It outlives the work, for as long as the copy exists."""

    uid: str
    sent: Sent
    is_withdrawn: bool = False
    """No work carries it any longer."""
    cluster_admin: bool | None = None
    """The rights with which it was last applied, or None if it never was."""
    refresh: str = ""
    """The `manual-refresh-time` that was last set, be it on the hub or on the cluster."""
    live_refresh: str = ""
    """That annotation as the live object last had it."""


def sent_in(work: Manifest) -> Sent | None:
    """The Subscription that the work carries, unless it has none or a malformed one."""
    try:
        if not (copy := works.copy_in(work)):
            return None
        sent = Sent(
            namespace=copy["metadata"].get("namespace"),
            name=copy["metadata"].get("name"),
            labels=labels_of(copy),
            annotations=annotations_of(copy),
            spec=copy.get("spec") or {},
            terms=works.terms_of(work),
        )
    except (ValidationError, AttributeError):
        return None
    return sent if isinstance(sent.spec.get("placement") or {}, dict) else None


def updated(record: CopyRecord | None, live: SubscriptionObject, sent: Sent) -> CopyRecord:
    """The record after the work or the live object has changed.

    The hub's refresh shows up twice, in the work and on the live object, and must count once.
    """
    on_hub = sent.annotations.get(MANUAL_REFRESH, "")
    on_cluster = live.annotation(MANUAL_REFRESH) or ""
    if record is None:
        refresh = on_hub or on_cluster
        return CopyRecord(uid=live.uid, sent=sent, refresh=refresh, live_refresh=on_cluster)
    if on_hub not in ("", record.sent.annotations.get(MANUAL_REFRESH)):
        refresh = on_hub
    elif on_cluster not in ("", record.live_refresh, on_hub):
        refresh = on_cluster
    else:
        refresh = record.refresh
    changes = {"sent": sent, "refresh": refresh, "live_refresh": on_cluster}
    return record.model_copy(update=changes)


@dataclass(frozen=True)
class HubCopy(SubscriptionObject):
    """A Subscription that a work carries, or did carry."""

    live: SubscriptionObject
    record: CopyRecord

    @property
    def stored(self) -> Manifest:
        return self.live.manifest

    @property
    def hub_fingerprint(self) -> str | None:
        return None if self.record.is_withdrawn else self.annotation(HUB_FINGERPRINT)

    @property
    def is_twin(self) -> bool:
        """Whether this is the copy on the hub's own cluster."""
        return str(self) == host_of(self.manifest) + LOCAL_SUFFIX

    @cached_property
    def fingerprint(self) -> str:
        """It begins with that of the live object, since readers of the status know no other."""
        own, live = SubscriptionObject(self.manifest).fingerprint, self.live.fingerprint
        return live if own == live else f"{live}.{own}"

    def _desired_state(self) -> tuple[object, ...]:
        standing = self.record.sent, self.record.is_withdrawn
        return *super()._desired_state(), self.fingerprint, standing


class ForHub(SubscriptionObject):
    """A Subscription that names other clusters. It is a hub's business, even if also `local`."""

    @property
    def is_local(self) -> bool:
        return False


def join(manifest: Manifest, record: CopyRecord | None) -> SubscriptionObject:
    """The Subscription as the agent is to see it."""
    live = SubscriptionObject(manifest)
    if record is None or record.uid != live.uid:
        placement = live.spec.get("placement") or {}
        is_remote = any(placement.get(field) not in (None, []) for field in _REMOTE_FIELDS)
        return ForHub(manifest) if is_remote else live
    sent = record.sent
    labels = dict(sent.labels)
    if live.is_paused:
        labels[PAUSE_LABEL] = "true"
    if live.keeps_resources:
        labels[DELETE_RESOURCES] = "false"
    # Our hub empties an annotation that it has dropped.
    annotations = {
        k: v for k, v in (sent.annotations | {MANUAL_REFRESH: record.refresh}).items() if v
    }
    metadata = manifest["metadata"] | {"labels": labels, "annotations": annotations}
    return HubCopy(manifest | {"metadata": metadata, "spec": _spec(sent)}, live, record)


def _spec(sent: Sent) -> Manifest:
    """The spec, without a `filterRef` that OCM's hub has resolved.

    That hub puts the ConfigMap's path into the annotation, and lets no cluster read the ConfigMap.
    """
    wanted = sent.spec.get("packageFilter")
    if sent.terms or not (isinstance(wanted, dict) and sent.annotations.get(_GIT_PATH)):
        return sent.spec
    return sent.spec | {"packageFilter": {k: v for k, v in wanted.items() if k != "filterRef"}}


def claims_hub(subscription: SubscriptionObject) -> bool:
    """Whether it is annotated as a hub annotates its copies. Anybody can write that."""
    name = str(subscription)
    return host_of(subscription.manifest) in (name, name.removesuffix(LOCAL_SUFFIX))
