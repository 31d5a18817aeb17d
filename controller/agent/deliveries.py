"""Finds the Subscriptions that a deliverer's answer would create or change, before it is applied.

A delivered Subscription changes with its own manifest, and also with the Channels, Secrets and
ConfigMaps that are delivered beside it.
"""

from functools import cached_property

from controller.agent.managed.access import access_of
from controller.agent.roster import Roster
from controller.apply.peers import Peer
from controller.apply.volatile import to_apply
from controller.kube.kinds import CHANNEL, CONFIG_MAP, SECRET, SUBSCRIPTION, ObjectId
from controller.objects import SubscriptionObject, delivery_fingerprint
from controller.runtime.request import Reference, differs_in_inputs
from controller.runtime.service import Answer
from fetcher.formats.objects import locate
from fetcher.models import Manifest

_DELIVERED = f"{SUBSCRIPTION.group}/{SUBSCRIPTION.name}/"


class Delivery:
    """What one Subscription's answer holds for others."""

    def __init__(self, roster: Roster, deliverer: Peer) -> None:
        self._roster, self._deliverer = roster, deliverer

    @cached_property
    def children(self) -> dict[str, SubscriptionObject]:
        """The local Subscriptions in the answer, by `namespace/name`."""
        wanted = self._deliverer.wanted.items()
        manifests = (resource.manifest for id, resource in wanted if id.startswith(_DELIVERED))
        return {
            str(child): child for child in map(SubscriptionObject, filter(_is_local, manifests))
        }

    @cached_property
    def inputs(self) -> dict[Reference, Manifest]:
        """The objects in the answer that a Subscription may name."""
        return {
            (kind, target[2:]): to_apply(resource, None, renew=True)
            for id, resource in self._deliverer.wanted.items()
            for kind in (CHANNEL, SECRET, CONFIG_MAP)
            if (target := ObjectId.parse(id)).is_a(kind) and self._deliverer.owner.may_take(target)
        }

    def changes(self, live: SubscriptionObject, its_answer: Answer | None) -> bool:
        """Whether the answer has this Subscription with another spec, URL, values or filters."""
        if not (child := self.children.get(str(live))):
            return False
        owner = self._roster.tenancy.pending_owner(child, self._deliverer.owner, self.inputs)
        urls = self._roster.sources(child, self.inputs, access_of(owner))
        return (
            delivery_fingerprint(live.manifest) != delivery_fingerprint(child.manifest)
            or self._roster.sources(live) != urls
            or bool(its_answer and differs_in_inputs(live, its_answer.request, self.inputs))
        )


def _is_local(subscription: Manifest) -> bool:
    """Whether the placement is local. No schema has checked this manifest yet."""
    place = locate(subscription, "/spec/placement/local")
    return place is not None and place[0][place[1]] is True
