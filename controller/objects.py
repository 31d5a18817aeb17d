"""Reads the metadata of Kubernetes objects, and the fields of a Subscription. It does no I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fetcher.formats.objects import (
    HOSTING_SUBSCRIPTION,
    OCM_GROUP,
    PAUSE_LABEL,
    is_true,
    json_digest,
)
from fetcher.models import Manifest

DEPENDS_ON = f"{OCM_GROUP}/depends-on"
FINALIZER = f"{OCM_GROUP}/channel-fetcher"
HUB_FINGERPRINT = f"{OCM_GROUP}/hub-fingerprint"
"""Set by the hub on a copy. The copy's status repeats it, to show which version it answers."""
IGNORE_FIELDS = f"{OCM_GROUP}/ignore-fields"
MANUAL_REFRESH = f"{OCM_GROUP}/manual-refresh-time"
SKIP_HEALTH_CHECK = f"{OCM_GROUP}/skip-health-check"
WANTED_AGAIN = f"{OCM_GROUP}/wanted-again"
"""Set on an object that came back into the source while it was about to be deleted."""
DELETE_RESOURCES = "subscription-delete-resources"
"""A label. With the value `false`, deleting the Subscription leaves its objects in place."""
_NOT_DELIVERY = MANUAL_REFRESH, SKIP_HEALTH_CHECK, WANTED_AGAIN

Key = tuple[str, str]
"""An object's namespace and name."""


def annotations_of(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def labels_of(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("labels") or {}


def key_of(manifest: Manifest) -> Key:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def host_of(manifest: Manifest) -> str:
    """The Subscription that the object's hosting annotation names, or the empty string."""
    return annotations_of(manifest).get(HOSTING_SUBSCRIPTION) or ""


def keeps_resources(labels: Mapping[str, object]) -> bool:
    """Whether a Subscription with these labels leaves its objects in place when it is deleted."""
    return str(labels.get(DELETE_RESOURCES)).lower() == "false"


def skips_health_check(manifest: Manifest) -> bool:
    return is_true(annotations_of(manifest).get(SKIP_HEALTH_CHECK))


def is_later(version: str, other: str) -> bool:
    """Whether a resourceVersion is later than another of the same kind. They are decimal."""
    return (len(version), version) > (len(other), other)


def merge_patch(stored: Manifest, wanted: Manifest) -> Manifest:
    """The JSON merge patch that gives `stored` the wanted values. None is for a key to remove."""
    patch: Manifest = {}
    for key, value in wanted.items():
        found = stored.get(key)
        if isinstance(value, dict) and isinstance(found, dict):
            patch |= {key: inner} if (inner := merge_patch(found, value)) else {}
        elif value != found:
            patch[key] = value
    return patch


def parse_key(text: str, default_namespace: str = "") -> Key:
    """Parse `namespace/name`, or a bare name in the default namespace."""
    namespace, _, name = text.strip().rpartition("/")
    return namespace or default_namespace, name


@dataclass(frozen=True)
class SubscriptionObject:
    """A Subscription as the API server returned it, with the fields that controllers read."""

    manifest: Manifest

    @property
    def stored(self) -> Manifest:
        """What the API server returned. For a hub's copy, `manifest` has what the hub sent."""
        return self.manifest

    @property
    def hub_fingerprint(self) -> str | None:
        """The hub's name for this version. Only a copy that a work proves has one."""
        return None

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"])

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def spec(self) -> Manifest:
        return self.manifest.get("spec") or {}

    @property
    def own_channels(self) -> dict[str, Key]:
        """The Channels that it delivers from, by the field of the spec that names each."""
        fields = (field for field in ("channel", "secondaryChannel") if self.spec.get(field))
        return {field: parse_key(str(self.spec[field]), self.namespace) for field in fields}

    @property
    def channels(self) -> dict[str, Key]:
        """Those, and the Channels of its values files."""
        return self.own_channels | {
            f"{place}.channel": parse_key(item["channel"], self.namespace)
            for place, item in values_in_channels(self.spec)
        }

    @property
    def finalizers(self) -> list[str]:
        return self.manifest["metadata"].get("finalizers") or []

    @property
    def is_local(self) -> bool:
        return (self.spec.get("placement") or {}).get("local") is True

    @property
    def is_deleted(self) -> bool:
        return "deletionTimestamp" in self.manifest["metadata"]

    @property
    def keeps_resources(self) -> bool:
        return keeps_resources(labels_of(self.manifest))

    @property
    def is_paused(self) -> bool:
        return is_true(labels_of(self.manifest).get(PAUSE_LABEL))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a status answers. Unlike the generation, it covers the annotations."""
        asked = delivery_fingerprint(self.manifest), self.annotation(MANUAL_REFRESH), self.is_paused
        return json_digest(asked)[:32]

    @property
    def wish(self) -> str:
        """The part of the fingerprint that covers `manifest`. A hub's copy puts another first."""
        return self.fingerprint.rpartition(".")[2]

    def annotation(self, name: str) -> str | None:
        return annotations_of(self.manifest).get(name)

    def needs_pass_after(self, earlier: "SubscriptionObject") -> bool:
        """Whether the change from `earlier` calls for a reconcile pass.

        The reconciler's own writes, which set the status and add the finalizer, do not.
        """
        lost_finalizer = FINALIZER in earlier.finalizers and FINALIZER not in self.finalizers
        return self._desired_state() != earlier._desired_state() or lost_finalizer

    def _desired_state(self) -> tuple[object, ...]:
        return self.spec, labels_of(self.manifest), annotations_of(self.manifest), self.is_deleted

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def override_items(spec: Manifest) -> Iterator[tuple[str, Manifest]]:
    """Each item of `packageOverrides`, with its place. The CRD lets them have any shape."""
    packages = spec.get("packageOverrides")
    for outer, package in enumerate(packages if isinstance(packages, list) else []):
        items = package.get("packageOverrides") if isinstance(package, dict) else None
        for inner, item in enumerate(items if isinstance(items, list) else []):
            if isinstance(item, dict):
                yield f"packageOverrides[{outer}].packageOverrides[{inner}]", item


def values_in_channels(spec: Manifest) -> Iterator[tuple[str, Manifest]]:
    """Those of the items that name a values file in another Channel."""
    for place, item in override_items(spec):
        if isinstance(name := item.get("channel"), str) and name.strip():
            yield place, item


def delivery_fingerprint(manifest: Manifest) -> str:
    """Hash everything in a Subscription that decides what it delivers.

    That includes its labels, because the delivered objects inherit them.
    """
    labels = {
        name: value
        for name, value in labels_of(manifest).items()
        if name not in (PAUSE_LABEL, DELETE_RESOURCES)
    }
    annotations = {
        name: value
        for name, value in annotations_of(manifest).items()
        if name.startswith(f"{OCM_GROUP}/") and name not in _NOT_DELIVERY
    }
    return json_digest([_as_stored(manifest.get("spec")), labels, annotations])


def _as_stored(value: Any, keep_nulls: bool = False) -> Any:
    """Normalize a spec as the API server does, so that storing it keeps its fingerprint.

    The server writes 1.0 as 1, and drops nulls except in an override's free-form value.
    """
    if isinstance(value, dict):
        return {
            key: _as_stored(item, keep_nulls or key == "value")
            for key, item in value.items()
            if item is not None or keep_nulls or key == "value"
        }
    if isinstance(value, list):
        return [_as_stored(item, keep_nulls) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1 << 63
    return int(value) if is_whole else value
