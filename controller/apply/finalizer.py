"""The finalizer that keeps a deleted Subscription until its objects have been dealt with."""

from controller.kube.api import Api, ignoring
from controller.kube.kinds import SUBSCRIPTION
from controller.objects import FINALIZER, SubscriptionObject
from controller.runtime.waiting import Interrupted, retry_on_conflict


async def set_finalizer(
    api: Api, subscription: SubscriptionObject, present: bool, finalizer: str = FINALIZER
) -> None:
    """Add or remove a finalizer, which by default is the reconciler's.

    Raises Interrupted if the Subscription is gone, or if the finalizer is to be added to one that
    is being deleted.
    """
    path = SUBSCRIPTION.path(*subscription.key)
    cached = [subscription]  # Only the first attempt uses the informer's copy.

    async def attempt() -> None:
        current = cached.pop() if cached else SubscriptionObject(await api.get(path))
        if current.uid != subscription.uid or (present and current.is_deleted):
            raise Interrupted
        if (finalizer in current.finalizers) != present:
            others = [name for name in current.finalizers if name != finalizer]
            metadata = {
                "finalizers": [*others, finalizer] if present else others,
                "resourceVersion": current.manifest["metadata"]["resourceVersion"],
            }
            await api.merge(path, {"metadata": metadata})

    with ignoring(404):
        return await retry_on_conflict(attempt)
    raise Interrupted
