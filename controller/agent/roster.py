"""The cluster's Subscriptions as each other's peers: who exists, with which rights and URLs."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache

from cachetools import LRUCache

from controller.agent.desired import DesiredState
from controller.agent.managed.access import HubAccess
from controller.agent.managed.link import HubLink
from controller.agent.options import AgentOptions
from controller.agent.status import StatusReporter
from controller.agent.tenancy import Tenancy
from controller.apply.applier import ApplyContext
from controller.apply.health import awaited_deliveries
from controller.apply.ownership import Owner
from controller.apply.peers import Peer
from controller.errors import ReconcileError
from controller.kube.health.subscription import Readiness
from controller.kube.kinds import CHANNEL
from controller.objects import SubscriptionObject, host_of
from controller.runtime.context import ControllerContext
from controller.runtime.request import Reference
from fetcher.formats.objects import object_id
from fetcher.formats.urls import repository_key
from fetcher.models import Manifest

_REMEMBERED_LEAVERS = 100_000
_cached_key = lru_cache(maxsize=4096)(repository_key)


class Roster:
    def __init__(
        self,
        options: AgentOptions,
        context: ControllerContext,
        apply_context: ApplyContext,
        link: HubLink | None,
    ) -> None:
        self._options, self._context, self._apply_context = options, context, apply_context
        self._inventories = apply_context.inventories
        self.tenancy = Tenancy(options, context, self._inventories, link)
        self.desired: dict[str, DesiredState] = {}
        """The desired state of each Subscription that has a worker, by `namespace/name`."""
        self.reporters: dict[str, StatusReporter] = {}
        self.on_news: Callable[[str, str], None] = lambda listener, subject: None
        """Called with a Subscription that awaits news, and the one that has changed."""
        self._awaiting: dict[str, set[str]] = {}
        self.changes = 0
        """Counts the changes to Subscriptions, and to the objects that they name."""
        self.changed_at = datetime.now(UTC)
        """When a Subscription last came, went or changed what it asks for, or this term began."""
        self._leaving: LRUCache[str, bool] = LRUCache(_REMEMBERED_LEAVERS)

    def note_change(self, affects_answers: bool = True) -> None:
        self.changes += 1
        if affects_answers:
            self.changed_at = datetime.now(UTC)

    def await_news(self, listener: str, subject: str) -> None:
        """Have one Subscription hear of the next change of another, or of its readiness."""
        self._awaiting.setdefault(subject, set()).add(listener)

    def announce(self, subject: str) -> None:
        for listener in self._awaiting.pop(subject, ()):
            self.on_news(listener, subject)

    def readiness(self, name: str) -> Readiness | None:
        return self.reporters[name].readiness() if name in self.reporters else None

    def lags(self, listener: str, name: str) -> bool:
        """Whether a local Subscription is less ready than a watch may show. If so, await news.

        It is if one that it delivers is, since its own status has yet to tell of that.
        """
        reporter = self.reporters.get(name) if self._context.local_subscription(name) else None
        if reporter is None:
            return False
        if not reporter.is_settled:
            self.await_news(listener, name)
            return True
        delivered = awaited_deliveries(self._apply_context, name)
        return any(self.lags(listener, child) for child in delivered)

    def owner(self, subscription: SubscriptionObject) -> Owner:
        """The Subscription with its rights. Raises ReconcileError if they are in doubt."""
        return self.tenancy.owner(subscription)

    def find(self, name: str) -> Owner | None:
        subscription = self._context.local_subscription(name)
        if subscription is None:
            return None
        if self._is_leaving(subscription):
            if subscription.uid not in self._leaving:
                self._leaving[subscription.uid] = True
                self.note_change()
            return None
        try:
            return self.owner(subscription)
        except ReconcileError:
            # Its objects are protected, but `resolve` does not believe it.
            return self.tenancy.doubtful_owner(subscription)

    def sources(
        self,
        subscription: SubscriptionObject,
        given: Mapping[Reference, Manifest] | None = None,
        access: HubAccess | None = None,
    ) -> set[str]:
        """The URLs of the Subscription's Channels, in a form that can be compared.

        `given` and `access` are for one that has yet to be delivered in this form.
        """
        state = self.desired.get(str(subscription))
        access = access or self.tenancy.hub_access(subscription)
        channels = (
            (access.known_channel(key) or {})
            if access and access.has_channel(key)
            else (given or {}).get((CHANNEL, key))
            or self._context.channels.objects.get(key)
            # A pass reads a new Channel itself if the informer has yet to see it.
            or (state and state.requests.last_read((CHANNEL, key)))
            or {}
            for key in subscription.channels.values()
        )
        urls = ((channel.get("spec") or {}).get("pathname") for channel in channels)
        return {_cached_key(str(url)) for url in urls if url}

    async def resolve(self, owner: Owner, not_before: datetime) -> Peer:
        try:
            self.owner(owner.subscription)
        except ReconcileError as error:
            return Peer(owner, None, error.reason)
        desired = self.desired.get(str(owner.subscription)) or self.new_desired_state()
        return await desired.for_peer(owner, not_before)

    def all_sources(self, subscription: SubscriptionObject) -> set[str]:
        """Its present URLs and the recorded ones, since its Channel may be edited or deleted."""
        recorded = set(self._inventories.saved(str(subscription)).sources)
        try:
            self.owner(subscription)
        except ReconcileError:
            return recorded  # A tenant may have edited it, and must not choose whom it holds up.
        return recorded | self.sources(subscription)

    def deliverers(self, owners: Iterable[Owner]) -> list[Owner]:
        """The Subscriptions that delivered any of these, directly or not."""
        found: dict[str, Owner] = {}
        for owner in owners:
            while (name := host_of(owner.subscription.manifest)) not in found:
                is_proven = self._inventories.entry(name, object_id(owner.subscription.manifest))
                if not (is_proven and (parent := self.find(name))):
                    break
                owner = found[name] = parent
        return list(found.values())

    def new_desired_state(self) -> DesiredState:
        return DesiredState(self._options, self._context, self._apply_context)

    def _is_leaving(self, subscription: SubscriptionObject) -> bool:
        """Whether it is being deleted, or a Subscription that delivered it is about to do so.

        Such a one must hold up nothing, since its deliverer may be waiting for the pruner.
        """
        chain = [subscription]
        while not (child := chain[-1]).is_deleted:
            parent = self._context.local_subscription(host_of(child.manifest))
            entry = (
                self._inventories.entry(str(parent), object_id(child.manifest)) if parent else None
            )
            if not (parent and entry and entry.prune) or parent.keeps_resources or parent in chain:
                return False
            if entry.deleting:
                break
            chain.append(parent)
        return True
