"""Identifies kinds and objects, and builds their paths on the API server."""

from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import quote

from controller.errors import InvalidName
from fetcher.formats.objects import OCM_GROUP


@dataclass(frozen=True)
class Kind:
    """A kind in one API version, and the paths at which it is served."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """The name that RBAC and CRDs use for the kind, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}".removesuffix(".")

    def collection(self, namespace: str = "") -> str:
        root = f"/{'apis' if self.group else 'api'}/{self.api_version}"
        scope = f"/namespaces/{_segment(namespace)}" if self.namespaced and namespace else ""
        return f"{root}{scope}/{self.plural}"

    def path(self, namespace: str, name: str) -> str:
        return f"{self.collection(namespace)}/{_segment(name)}"


class ObjectId(NamedTuple):
    """An object's identity, parsed from `group/Kind/namespace/name`. It has no API version."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split("/", 3))

    @property
    def id(self) -> str:
        return "/".join(self)

    def is_a(self, *kinds: Kind) -> bool:
        return any((self.group, self.kind) == (kind.group, kind.name) for kind in kinds)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


def is_name(text: str) -> bool:
    """Whether the text can be a segment of a URL's path without leading to another object."""
    return text not in ("", ".", "..") and "/" not in text and "%" not in text


def _segment(name: str) -> str:
    if not is_name(name):
        raise InvalidName(f"{name!r} cannot be the name of a Kubernetes object")
    return quote(name, safe="")


CHANNEL = Kind(f"{OCM_GROUP}/v1", "Channel", "channels")
SUBSCRIPTION = Kind(f"{OCM_GROUP}/v1", "Subscription", "subscriptions")
ROLE = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
APPLICATION = Kind("argoproj.io/v1alpha1", "Application", "applications")
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
JOB = Kind("batch/v1", "Job", "jobs")
NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
POD = Kind("v1", "Pod", "pods")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
CRD = Kind(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    namespaced=False,
)
