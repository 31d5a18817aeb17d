"""Tables of Kubernetes' built-in kinds: their scope, apply order and removed API versions.

A kind is spelled `Kind.group`.
"""

import re

from fetcher.formats.objects import group_of
from fetcher.models import Manifest


def _kinds(by_group: dict[str, str]) -> frozenset[str]:
    return frozenset(
        f"{kind}.{group}" for group, kinds in by_group.items() for kind in kinds.split()
    )


CRD = "CustomResourceDefinition.apiextensions.k8s.io"
_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = {
    "admissionregistration.k8s.io": "MutatingWebhookConfiguration ValidatingWebhookConfiguration "
    "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "apiregistration.k8s.io": "APIService",
}

CLUSTER_SCOPED = {CRD} | _kinds(
    {
        "": "ComponentStatus Namespace Node PersistentVolume",
        "authentication.k8s.io": "SelfSubjectReview TokenReview",
        "authorization.k8s.io": "SelfSubjectAccessReview SelfSubjectRulesReview "
        "SubjectAccessReview",
        "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
        "extensions": "PodSecurityPolicy",
        "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
        "internal.apiserver.k8s.io": "StorageVersion",
        "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
        "node.k8s.io": "RuntimeClass",
        "policy": "PodSecurityPolicy",
        _RBAC: "ClusterRole ClusterRoleBinding",
        "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceSlice",
        "scheduling.k8s.io": "PriorityClass",
        "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
        "storagemigration.k8s.io": "StorageVersionMigration",
        **_ADMISSION,
    }
)

_APPLIED_FIRST = (
    {CRD, "Namespace."},
    _kinds({"": "ServiceAccount", _RBAC: "ClusterRole Role", "policy": "PodSecurityPolicy"}),
    _kinds({_RBAC: "ClusterRoleBinding RoleBinding"}),
    _kinds(
        {
            "": "ConfigMap LimitRange PersistentVolume ResourceQuota Secret",
            "networking.k8s.io": "IngressClass NetworkPolicy",
            "node.k8s.io": "RuntimeClass",
            "scheduling.k8s.io": "PriorityClass",
            "storage.k8s.io": "CSIDriver StorageClass VolumeAttributesClass",
        }
    ),
    {"PersistentVolumeClaim."},
    {"Service."},
)
_APPLIED_LAST = _kinds(_ADMISSION)
_BUILT_IN_GROUPS = {kind.partition(".")[2] for kind in CLUSTER_SCOPED} | {
    "apps",
    "autoscaling",
    "batch",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
}

# Maps each removed API version to the minor version of Kubernetes that stopped serving it. An entry
# ends in `/Kind` where the kinds of that API version were not all removed together.
_REMOVED = {
    name: minor
    for minor, names in {
        16: "apps/v1beta1 apps/v1beta2 extensions/v1beta1",
        22: "admissionregistration.k8s.io/v1beta1/MutatingWebhookConfiguration "
        "admissionregistration.k8s.io/v1beta1/ValidatingWebhookConfiguration "
        "apiextensions.k8s.io/v1beta1 apiregistration.k8s.io/v1beta1 "
        "certificates.k8s.io/v1beta1/CertificateSigningRequest coordination.k8s.io/v1beta1/Lease "
        "extensions/v1beta1/Ingress networking.k8s.io/v1beta1/Ingress "
        "networking.k8s.io/v1beta1/IngressClass rbac.authorization.k8s.io/v1beta1 "
        "scheduling.k8s.io/v1beta1/PriorityClass storage.k8s.io/v1beta1/CSIDriver "
        "storage.k8s.io/v1beta1/CSINode storage.k8s.io/v1beta1/StorageClass "
        "storage.k8s.io/v1beta1/VolumeAttachment",
        25: "autoscaling/v2beta1 batch/v1beta1 discovery.k8s.io/v1beta1 events.k8s.io/v1beta1 "
        "node.k8s.io/v1beta1 policy/v1beta1",
        26: "autoscaling/v2beta2 flowcontrol.apiserver.k8s.io/v1beta1",
        27: "storage.k8s.io/v1beta1/CSIStorageCapacity",
        29: "flowcontrol.apiserver.k8s.io/v1beta2",
        32: "flowcontrol.apiserver.k8s.io/v1beta3",
    }.items()
    for name in names.split()
}


def kind_of(manifest: Manifest) -> str:
    return f"{manifest['kind']}.{group_of(manifest)}"


def is_built_in(group: str) -> bool:
    return group in _BUILT_IN_GROUPS


def apply_rank(manifest: Manifest) -> int:
    """The kind's place in the apply order. Lower ranks are applied first.

    The groups of `_APPLIED_FIRST` are followed by other built-in kinds, then custom resources, and
    last the kinds that intercept API calls, such as webhooks.
    """
    kind = kind_of(manifest)
    for rank, group in enumerate(_APPLIED_FIRST):
        if kind in group:
            return rank
    if kind in _APPLIED_LAST:
        return len(_APPLIED_FIRST) + 2
    return len(_APPLIED_FIRST) + (not is_built_in(group_of(manifest)))


def removed_in(manifest: Manifest, kube_version: str) -> str | None:
    """The Kubernetes version that removed the object's `apiVersion`, up to `kube_version`."""
    api_version = manifest["apiVersion"]
    minor = _REMOVED.get(f"{api_version}/{manifest['kind']}") or _REMOVED.get(api_version)
    if minor and (running := re.match(r"v?1\.(\d{1,4})", kube_version)):
        return f"1.{minor}" if minor <= int(running[1]) else None
    return None
