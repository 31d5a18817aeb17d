"""What the reconciler reads of a Subscription."""

from dataclasses import dataclass

from controller.kube.informer import Key
from controller.kube.kinds import SUBSCRIPTION
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Manifest

FINALIZER = f"{OCM_GROUP}/channel-fetcher"
MANUAL_REFRESH = f"{OCM_GROUP}/manual-refresh-time"
DELETE_RESOURCES = "subscription-delete-resources"


def annotations_of(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("annotations") or {}


def labels_of(manifest: Manifest) -> dict[str, str]:
    return manifest["metadata"].get("labels") or {}


def parse_key(text: str, default_namespace: str = "") -> Key:
    """Reads `namespace/name`."""
    namespace, _, name = text.strip().rpartition("/")
    return namespace or default_namespace, name


@dataclass(frozen=True)
class Subscription:
    manifest: Manifest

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
    def path(self) -> str:
        return SUBSCRIPTION.path(self.namespace, self.name)

    @property
    def spec(self) -> Manifest:
        return self.manifest.get("spec") or {}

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
        return labels_of(self.manifest).get(DELETE_RESOURCES, "").lower() == "false"

    def annotation(self, name: str) -> str | None:
        return annotations_of(self.manifest).get(name)

    def asks_the_same_as(self, earlier: "Subscription") -> bool:
        """True after the reconciler's own writes, which must not start another pass."""
        lost_finalizer = FINALIZER in earlier.finalizers and FINALIZER not in self.finalizers
        return self._intent() == earlier._intent() and not lost_finalizer

    def _intent(self) -> tuple[object, ...]:
        return self.spec, labels_of(self.manifest), annotations_of(self.manifest), self.is_deleted

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"
