"""Helpers for Kubernetes objects that the service and the reconciler share.

They cover OCM's annotation names, object ids, digests, JSON pointers and label selectors.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from fetcher.models import Manifest

OCM_GROUP = "apps.open-cluster-management.io"
HOSTING_SUBSCRIPTION = f"{OCM_GROUP}/hosting-subscription"
CLUSTER_ADMIN = f"{OCM_GROUP}/cluster-admin"
RECONCILE_OPTION = f"{OCM_GROUP}/reconcile-option"
DO_NOT_DELETE = f"{OCM_GROUP}/do-not-delete"
PAUSE_LABEL = "subscription-pause"


def group_of(manifest: Manifest) -> str:
    return str(manifest["apiVersion"]).rpartition("/")[0]


def object_id(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    namespace = metadata.get("namespace") or ""
    return f"{group_of(manifest)}/{manifest['kind']}/{namespace}/{metadata['name']}"


def is_true(value: object) -> bool:
    return str(value).strip().lower() == "true"


def is_marked_to_keep(annotations: Mapping[str, str]) -> bool:
    """Whether Helm's or OCM's annotation says that the object must never be deleted."""
    policy = annotations.get("helm.sh/resource-policy", "")
    return policy.strip().lower() == "keep" or is_true(annotations.get(DO_NOT_DELETE))


def json_digest(value: object) -> str:
    """The SHA-256, in hex, of JSON with sorted keys."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


def pointer_to(parent: str, key: str | int) -> str:
    return f"{parent}/{str(key).replace('~', '~0').replace('/', '~1')}"


def locate(document: Any, pointer: str) -> tuple[Any, str | int] | None:
    """The container and the key of the field at a JSON pointer, if the document has it."""
    found: tuple[Any, Any] | None = None
    for step in pointer.split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        if isinstance(document, dict) and name in document:
            key: Any = name
        elif isinstance(document, list) and name.isdecimal() and int(name) < len(document):
            key = int(name)
        else:
            return None
        found, document = (document, key), document[key]
    return found


Operator = Literal["In", "NotIn", "Exists", "DoesNotExist"]


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


@dataclass(frozen=True)
class LabelSelector:
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)
