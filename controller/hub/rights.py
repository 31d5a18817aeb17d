"""Keeps a Subscription from losing clusterAdmin by accident. It does no I/O."""

from collections.abc import Collection

from controller.errors import WouldLoseClusterAdmin
from controller.hub.templates import steps_down
from controller.hub.work import Work
from controller.objects import SubscriptionObject, host_of
from fetcher.formats.objects import CLUSTER_ADMIN, is_true


def refuse_loss_of_rights(
    subscription: SubscriptionObject, is_admin: bool, works: Collection[Work]
) -> None:
    """Raise WouldLoseClusterAdmin if it is a tenant's, and asks for more or has had more."""
    if is_admin or steps_down(subscription):
        return
    # Every Subscription that an admin's delivers has the annotation, so there it says nothing.
    asks = is_true(subscription.annotation(CLUSTER_ADMIN)) and not host_of(subscription.manifest)
    # Once the hub has signed works, a cluster must not stop all the others by editing its own.
    believed = [work for work in works if work.content.is_signed] or works
    if asks or any(work.content.copy.is_admin and not work.is_deleted for work in believed):
        raise WouldLoseClusterAdmin(
            f"it {'asks for' if asks else 'has had'} clusterAdmin, but {subscription.namespace} is "
            "not an --admin-namespace of the hub, so its objects would move into that namespace. "
            f'Add the flag or, to accept the move, set the annotation {CLUSTER_ADMIN}: "false"'
        )
