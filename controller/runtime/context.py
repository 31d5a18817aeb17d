"""What the workers of all Subscriptions share."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from controller.kube.api import Api
from controller.kube.discovery import Discovery
from controller.kube.informer import Mirror
from controller.kube.pool import Lanes
from controller.objects import Subscription, parse_key
from controller.options import Options


@dataclass(frozen=True)
class Shared:
    options: Options
    api: Api
    """Acts as the reconciler itself."""
    service: Lanes
    discovery: Discovery
    subscriptions: Mirror
    channels: Mirror
    object_locks: WeakValueDictionary[str, asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )
    """By id. Without them, two Subscriptions could both find an object free and claim it."""

    def subscription(self, name: str) -> Subscription | None:
        """The local Subscription called `namespace/name`, if there is one."""
        manifest = self.subscriptions.objects.get(parse_key(name))
        return found if manifest and (found := Subscription(manifest)).is_local else None
