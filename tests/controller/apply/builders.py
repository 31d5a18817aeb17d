"""Builds the inputs of the tests that need no API server. The Subscription is `team/app`."""

from controller.apply.ownership import Owner
from controller.objects import SubscriptionObject
from fetcher.formats.objects import object_id
from fetcher.models import Hook, Resource
from tests.controller.harness import manifest


def resource(item, volatile=None, **fields):
    """An object of an answer, or a hook if it has `events`. `volatile` maps paths to `keep`."""
    model, defaults = (Hook, {"weight": 0}) if "events" in fields else (Resource, {})
    return model(
        id=object_id(item),
        manifest=item,
        volatile=[{"path": path, "keep": keep} for path, keep in (volatile or {}).items()],
        **{"origin": "main.yaml", "prune": True} | defaults | fields,
    )


def owner(name="app", *, admin=False, annotations=None, others=()):
    """`others` names the other local Subscriptions that exist, as `namespace/name`."""

    def subscription(key, annotations=None):
        namespace, name = key.split("/")
        item = manifest("Subscription", name, namespace, annotations)
        item["metadata"]["uid"] = key
        return SubscriptionObject(item)

    existing = {key: subscription(key) for key in (f"team/{name}", *others)}
    return Owner(subscription(f"team/{name}", annotations), admin, existing.get)
