"""Asks the service what one Subscription's source wants, for its own passes and for its peers.

A peer needs the answer whatever the Subscription's worker is doing: it may be paused, waiting for a
hook, or not polling at all. So a peer's question is answered from the latest answer if that is new
enough, and otherwise by a request that leaves the worker's own state untouched. When one commit
makes many Subscriptions prune, they all share that one answer.
"""

import asyncio
import copy
from collections.abc import Mapping
from datetime import datetime

from controller.agent.managed.access import access_of
from controller.agent.options import AgentOptions
from controller.agent.standing import reason_and_message
from controller.apply.applier import Applier, ApplyContext
from controller.apply.ownership import Owner
from controller.apply.peers import Peer
from controller.apply.releases import resolve_install_or_upgrade
from controller.inventory.model import Inventory
from controller.runtime.context import ControllerContext
from controller.runtime.request import Reference, RequestBuilder
from controller.runtime.service import Answer, ServiceClient
from controller.runtime.waiting import time_limit
from fetcher.errors import Overloaded
from fetcher.models import Manifest

_PEER_SECONDS = 45


class DesiredState:
    def __init__(
        self, options: AgentOptions, context: ControllerContext, apply_context: ApplyContext
    ) -> None:
        self.requests, self.service = RequestBuilder(options, context), ServiceClient(context)
        self.latest: Peer | None = None
        """The newest outcome, unless the Subscription or an object that it names has changed."""
        self._apply_context = apply_context
        self._changes = 0
        self._asking = asyncio.Lock()

    def invalidate(self) -> None:
        self.latest, self._changes = None, self._changes + 1

    async def resolve(
        self, applier: Applier, inventory: Inventory, max_age_seconds: float | None
    ) -> Answer:
        """The answer for a pass of the Subscription's own worker."""
        owner, changes = applier.owner, self._changes
        access = access_of(owner)
        request = await self.requests.build(owner.subscription, owner.cluster_admin, access)
        if access:
            access.release_unused()
        request.max_age_seconds = max_age_seconds
        answer = await resolve_install_or_upgrade(inventory, request, self.service, applier)
        self._remember(Peer(owner, answer, answer.degradation), changes)
        return answer

    def _known(self, owner: Owner, not_before: datetime) -> Peer | None:
        """The latest outcome, if it is an answer that is new enough."""
        peer = self.latest
        if (
            not (peer and peer.answer)
            or peer.problem
            or peer.owner.cluster_admin != owner.cluster_admin
        ):
            return None
        is_edited = owner.subscription.needs_pass_after(peer.owner.subscription)
        return None if is_edited or peer.answer.response.source.observed_at < not_before else peer

    async def for_peer(
        self, owner: Owner, not_before: datetime, given: Mapping[Reference, Manifest] | None = None
    ) -> Peer:
        """The outcome for another Subscription's pass. It never raises, and takes bounded time."""
        changes = self._changes
        try:
            async with time_limit(_PEER_SECONDS, "no answer"), self._asking:
                if peer := self._known(owner, not_before):
                    return peer
                answer = await self._ask(owner, not_before, given or {})
        except Exception as error:
            # An older answer still tells of objects that must not be deleted.
            earlier = self.latest.answer if self.latest else None
            return Peer(owner, earlier, reason_and_message(error)[0])
        # Whatever a peer concludes from this, the worker must not act on anything older.
        self.service.advance_not_before(answer.response.source.observed_at)
        return self._remember(Peer(owner, answer, answer.degradation), changes)

    async def _ask(
        self, owner: Owner, not_before: datetime, given: Mapping[Reference, Manifest]
    ) -> Answer:
        # A copy, since the worker's long poll must go on naming the digest that it has applied.
        service = copy.copy(self.service)
        service.advance_not_before(not_before)
        requests = self.requests.fork(given)
        request = await requests.build(owner.subscription, owner.cluster_admin, access_of(owner))
        reader = Applier(self._apply_context, owner, asyncio.Event())
        while True:
            store = self._apply_context.inventories.copy_of(str(owner.subscription))
            try:
                return await resolve_install_or_upgrade(store.inventory, request, service, reader)
            except Overloaded as error:
                await asyncio.sleep(error.retry_after or 1)

    def _remember(self, peer: Peer, changes: int) -> Peer:
        if changes == self._changes:
            self.latest = peer
        return peer
