"""Whose an object is, and what a Subscription may do to it."""

import hashlib
from dataclasses import dataclass

from controller.errors import Failure
from controller.inventory.model import release_of
from controller.kube import fields
from controller.kube.kinds import ObjectId
from controller.objects import Subscription, annotations_of
from controller.runtime.context import Shared
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, RECONCILE_OPTION
from fetcher.models import Hook, Manifest, Resource

_RELEASE_NAME = "meta.helm.sh/release-name"
_RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
_MAX_MANAGER_LENGTH = 128
# What these wrote, such as a claim's volume, is part of the object's life and not a setting.
_CONTROL_PLANE = frozenset({"kube-apiserver", "kube-controller-manager", "kube-scheduler"})


@dataclass(frozen=True)
class Claim:
    owns: bool
    replaces: frozenset[str] = frozenset()
    """The field managers whose fields become the Subscription's, to keep or to drop."""


@dataclass(frozen=True)
class Owner:
    shared: Shared
    subscription: Subscription
    cluster_admin: bool

    @property
    def manager(self) -> str:
        """Each Subscription has its own, since several may merge into one object."""
        name = f"channel-fetcher:{self.subscription}"
        if len(name) <= _MAX_MANAGER_LENGTH:
            return name
        return (
            f"{name[: _MAX_MANAGER_LENGTH - 33]}:{hashlib.sha256(name.encode()).hexdigest()[:32]}"
        )

    def hosts(self, live: Manifest) -> bool:
        host, own = annotations_of(live).get(HOSTING_SUBSCRIPTION), str(self.subscription)
        twins = (f"{own}-local", own.removesuffix("-local"))
        return host == own or (host in twins and not self._has_other_host(live))

    def owns(self, live: Manifest, resource: Resource) -> bool:
        from_helm = _in_release(live, resource) or _is_helms_hook(live, resource)
        return self.hosts(live) or (from_helm and not self._has_other_host(live))

    def claim(self, live: Manifest, resource: Resource) -> Claim:
        ours, option = self.owns(live, resource), self._option(resource)
        if not ours and not self.cluster_admin:
            raise self.not_ours(live, resource)
        if option == "replace":
            return Claim(True, frozenset(fields.managers(live) - _CONTROL_PLANE - {self.manager}))
        if not ours:
            return Claim(owns=option == "mergeandown")
        deployers = fields.managers_of_annotation(live, HOSTING_SUBSCRIPTION)
        if _in_release(live, resource):
            deployers |= fields.managers_of_annotation(live, _RELEASE_NAME)
        return Claim(True, frozenset(deployers - {self.manager}))

    def not_ours(self, live: Manifest, resource: Resource) -> Failure:
        host = annotations_of(live).get(HOSTING_SUBSCRIPTION)
        whose = f"belongs to Subscription {host}" if host else "is not this Subscription's"
        return Failure(
            "NotOurs",
            f"{ObjectId.parse(resource.id)} exists and {whose}. Delete it, or hand it over with "
            f"the annotation {HOSTING_SUBSCRIPTION}={self.subscription}",
        )

    def _option(self, resource: Resource) -> str:
        own = annotations_of(resource.manifest).get(RECONCILE_OPTION)
        return (own or self.subscription.annotation(RECONCILE_OPTION) or "merge").strip().lower()

    def _has_other_host(self, live: Manifest) -> bool:
        host = annotations_of(live).get(HOSTING_SUBSCRIPTION, "")
        return self.shared.subscription(host) is not None


def _in_release(live: Manifest, resource: Resource) -> bool:
    marks = annotations_of(live)
    return f"{marks.get(_RELEASE_NAMESPACE)}/{marks.get(_RELEASE_NAME)}" == release_of(resource)


def _is_helms_hook(live: Manifest, resource: Resource) -> bool:
    """Helm leaves hook objects behind with no mark of their release."""
    is_chart_hook = isinstance(resource, Hook) and resource.release is not None
    return is_chart_hook and "helm.sh/hook" in annotations_of(live)
