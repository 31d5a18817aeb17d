"""Decides who owns an existing object, and what a Subscription may do to it. It does no I/O.

A Subscription hosts an object whose `hosting-subscription` annotation names it, and only hosted
objects are pruned. Open Cluster Management runs a hub's Subscription `x` as its twin `x-local`, so
either name counts for the other, unless a local Subscription of that name exists. A Subscription
also owns what Helm installed for the same release, unless another Subscription hosts it.

A tenant may write only to objects that it owns. With clusterAdmin, the `reconcile-option`
annotation decides about any other object: `merge` sets fields and leaves it unowned, `mergeAndOwn`
also takes ownership, and `replace` also removes the fields that the source lacks. No option takes
what a rival would take back. A rival is another admin Subscription that applies the same object.

Server-side apply removes only fields that no other manager holds. So a claim also names the field
managers to take over from, such as Helm or an earlier agent.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from controller.errors import NotOurs
from controller.inventory.model import release_of
from controller.kube import fields
from controller.kube.kinds import NAMESPACE, SERVICE, SERVICE_ACCOUNT, ObjectId
from controller.kube.watches import MANAGER_PREFIX
from controller.objects import SubscriptionObject, annotations_of, host_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, RECONCILE_OPTION
from fetcher.models import Hook, Manifest, Resource

RELEASE_NAME = "meta.helm.sh/release-name"
_RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
_MAX_MANAGER_LENGTH = 128
# Clusters add to these what they need to work, as OpenShift adds a Namespace's range of user ids.
_NEVER_REPLACED = (NAMESPACE, SERVICE, SERVICE_ACCOUNT)


@dataclass(frozen=True)
class Claim:
    """What a Subscription takes when it applies to an object that exists."""

    owns: bool
    """Whether the object is marked as the Subscription's, which lets it be pruned later."""
    replaces: frozenset[str] = frozenset()
    """The field managers whose fields it takes. Fields that the source lacks are then removed."""


@dataclass(frozen=True)
class Owner:
    """A Subscription as the owner of objects."""

    subscription: SubscriptionObject
    cluster_admin: bool
    find_subscription: Callable[[str], SubscriptionObject | None]
    """Looks up a local Subscription by `namespace/name`."""
    user: str | None = None
    """The user as whom a tenant is applied, if that is not its namespace's ServiceAccount."""

    @property
    def field_manager(self) -> str:
        return field_manager_of(str(self.subscription))

    def may_take(self, target: ObjectId) -> bool:
        """Whether this Subscription can take the object from another, or hold up its pruning."""
        return self.cluster_admin or target.namespace == self.subscription.namespace

    def hosts(self, live: Manifest) -> bool:
        """Whether the object's hosting annotation names this Subscription.

        The same name with or without `-local` counts too, unless that Subscription exists.
        """
        host, own = host_of(live), str(self.subscription)
        twins = (f"{own}-local", own.removesuffix("-local"))
        return host == own or (host in twins and not self._has_other_host(live))

    def owns(self, live: Manifest, resource: Resource) -> bool:
        """Whether this Subscription hosts the object, or may take it over from Helm."""
        from_helm = _in_release(live, resource) or _is_helms_hook(live, resource)
        return self.hosts(live) or (from_helm and not self._has_other_host(live))

    def claim(
        self,
        live: Manifest,
        resource: Resource,
        rivals: Sequence["Owner"] = (),
        host_insists: bool = False,
    ) -> Claim:
        """Decide how `resource` is applied over `live`. Raises NotOurs if it may not be.

        `host_insists` says that the object's host is a rival whose option takes ownership too.
        """
        ours, option = self.owns(live, resource), self.reconcile_option(resource)
        if not ours and not self.cluster_admin:
            raise self.not_ours(live, resource)
        owns = ours or (self.takes_ownership(resource) and not host_insists)
        spared = {self.field_manager, *(rival.field_manager for rival in rivals)}
        if option == "replace":
            return Claim(owns, frozenset(fields.managers(live) - fields.CONTROL_PLANE - spared))
        if not ours:
            return Claim(owns)
        deployers = fields.managers_of_annotation(live, HOSTING_SUBSCRIPTION)
        if _in_release(live, resource):
            deployers |= fields.managers_of_annotation(live, RELEASE_NAME)
        return Claim(True, frozenset(deployers - spared))

    def not_ours(self, live: Manifest, resource: Resource) -> NotOurs:
        """Build the error for an object that this Subscription may not touch."""
        host = host_of(live)
        whose = f"belongs to Subscription {host}" if host else "is not this Subscription's"
        return NotOurs(
            f"{ObjectId.parse(resource.id)} exists and {whose}. Delete it, or hand it over with "
            f"the annotation {HOSTING_SUBSCRIPTION}={self.subscription}",
        )

    def takes_ownership(self, resource: Resource) -> bool:
        return self.reconcile_option(resource) in ("mergeandown", "replace")

    def reconcile_option(self, resource: Resource) -> str:
        """The option that holds for the object, in lower case."""
        own = annotations_of(resource.manifest).get(RECONCILE_OPTION)
        option = (own or self.subscription.annotation(RECONCILE_OPTION) or "merge").strip().lower()
        is_merged = option == "replace" and ObjectId.parse(resource.id).is_a(*_NEVER_REPLACED)
        return "mergeandown" if is_merged else option

    def _has_other_host(self, live: Manifest) -> bool:
        return self.find_subscription(host_of(live)) is not None


def field_manager_of(subscription: str) -> str:
    """Each Subscription has a field manager of its own, as several may write to one object."""
    name = f"{MANAGER_PREFIX}{subscription}"
    if len(name) <= _MAX_MANAGER_LENGTH:
        return name
    return f"{name[: _MAX_MANAGER_LENGTH - 33]}:{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def helm_release_of(live: Manifest) -> str:
    """The release that Helm's annotations on the object name, as `namespace/name`."""
    annotations = annotations_of(live)
    return f"{annotations.get(_RELEASE_NAMESPACE, '')}/{annotations.get(RELEASE_NAME, '')}"


def _in_release(live: Manifest, resource: Resource) -> bool:
    return helm_release_of(live) == release_of(resource)


def _is_helms_hook(live: Manifest, resource: Resource) -> bool:
    """Whether Helm left this object as a chart's hook. Helm does not mark a hook's release."""
    is_chart_hook = isinstance(resource, Hook) and resource.release is not None
    return is_chart_hook and "helm.sh/hook" in annotations_of(live)
