"""Decides whether a hub's Subscription has clusterAdmin, and guards against a change of that.

A tenant's objects all go into its own namespace, and an admin's where they say. So a change of
rights in either direction can move objects, and the originals, volumes included, would be pruned.
It has to be asked for with the annotation `cluster-admin`.
"""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from controller.errors import WouldLoseClusterAdmin, WouldMoveObjects, first_few
from controller.hub.options import HubOptions
from controller.hub.templates import steps_down
from controller.hub.work import Work
from controller.kube.kinds import ObjectId
from controller.objects import SubscriptionObject, host_of
from fetcher.errors import ContentError, NamespaceNotAllowed
from fetcher.formats.objects import CLUSTER_ADMIN, is_true
from fetcher.models import ResolveRequest, ResolveResponse


def has_cluster_admin(subscription: SubscriptionObject, options: HubOptions) -> bool:
    return subscription.namespace in options.admin_namespaces and not steps_down(subscription)


def refuse_loss_of_rights(
    subscription: SubscriptionObject, is_admin: bool, works: Collection[Work]
) -> None:
    """Raise WouldLoseClusterAdmin if it is a tenant's, and asks for more or has had more."""
    if is_admin or steps_down(subscription):
        return
    asks = _asks(subscription)
    if asks or True in _rights_in(works):
        raise WouldLoseClusterAdmin(
            f"it {'asks for' if asks else 'has had'} clusterAdmin, but {subscription.namespace} is "
            "not an --admin-namespace of the hub, so its objects would move into that namespace. "
            f'Add the flag or, to accept the move, set the annotation {CLUSTER_ADMIN}: "false"'
        )


def gains_rights_unasked(
    subscription: SubscriptionObject, is_admin: bool, works: Collection[Work]
) -> bool:
    return is_admin and not _asks(subscription) and _rights_in(works) == {False}


async def refuse_moves(
    resolve: Callable[[ResolveRequest], Awaitable[ResolveResponse]], request: ResolveRequest
) -> None:
    """Raise WouldMoveObjects if an object that it has as a tenant's is not among an admin's."""

    async def ids(is_admin: bool) -> set[str]:
        changes = {"cluster_admin": is_admin, "inputs_only": False, "allow_empty": True}
        result = (await resolve(request.model_copy(update=changes))).result
        return {resource.id for resource in result.resources} if result else set()

    # What does not render on the hub cannot be compared.
    with suppress(ContentError, NamespaceNotAllowed):
        if lost := sorted(await ids(False) - await ids(True)):
            raise WouldMoveObjects(
                "it has run as a tenant's, and would now have clusterAdmin, which moves or drops "
                f"{first_few([str(ObjectId.parse(id)) for id in lost])}. Set the annotation "
                f'{CLUSTER_ADMIN} to "false" to keep them, or to "true" to have them deleted there'
            )


def _asks(subscription: SubscriptionObject) -> bool:
    # Every Subscription that an admin's delivers has the annotation, so there it says nothing.
    return is_true(subscription.annotation(CLUSTER_ADMIN)) and not host_of(subscription.manifest)


def _rights_in(works: Collection[Work]) -> set[bool]:
    """Whether the copies have clusterAdmin.

    Once the hub has signed works, a cluster must not stop all the others by editing its own.
    """
    believed = [work for work in works if work.content.is_signed] or works
    return {work.content.copy.is_admin for work in believed if not work.is_deleted}
