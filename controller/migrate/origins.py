"""Works out which rights each of a cluster's Subscriptions would have, and where it would read.

The agent goes by its inventories to know which Subscription delivered which (see `agent.tenancy`).
Before the takeover there are none, so what OCM's agent has listed stands in for them.
"""

from dataclasses import dataclass, replace

from controller.agent.managed.copy import CopyRecord, HubCopy, claims_hub, join, sent_in
from controller.agent.managed.rights import copy_has_cluster_admin
from controller.apply.legacy import Legacy, LegacyReader
from controller.apply.ownership import Owner
from controller.errors import NotFromHub
from controller.inventory.model import Inventory
from controller.inventory.store import InventoryStore, record_name
from controller.kube import ocm
from controller.kube.kinds import CHANNEL, CONFIG_MAP, ObjectId
from controller.kube.works import WORK_SELECTORS
from controller.migrate.cluster import ClusterReader
from controller.migrate.model import CheckOptions
from controller.objects import SubscriptionObject, host_of, key_of, parse_key
from controller.runtime.references import (
    ChannelRules,
    channels_of,
    named_by_channel,
    named_by_subscription,
)
from controller.runtime.request import stable_fields
from fetcher.formats.objects import object_id
from fetcher.models import ResolveRequest


@dataclass(frozen=True)
class Origin:
    """A Subscription as the agent would see it."""

    owner: Owner
    inventory: Inventory
    legacy: Legacy
    copy: HubCopy | None
    """The hub's copy through which it reads from the hub: itself, or one that delivered it."""
    delivered: frozenset[str]
    """The ids of the objects that its deliverers have applied."""

    @property
    def applied(self) -> set[str]:
        ids = {live.target.id for live in self.legacy.objects}
        return ids | {entry.id for entry in self.inventory.entries}


class Origins:
    """`subscriptions` are all that can be read, and `hub` is None if no hub was named."""

    def __init__(
        self,
        options: CheckOptions,
        cluster: ClusterReader,
        subscriptions: list[SubscriptionObject],
        hub: ClusterReader | None,
    ) -> None:
        self._options, self._cluster, self._hub = options, cluster, hub
        self._local = {str(found): found for found in subscriptions if found.is_local}
        self._known: dict[str, Origin] = {}

    async def inventory(self, subscription: SubscriptionObject) -> Inventory:
        namespace = self._options.agent.state_namespace
        store = InventoryStore(self._cluster.api, namespace, str(subscription))
        store.load(await self._cluster.find(CONFIG_MAP, namespace, record_name(str(subscription))))
        return store.inventory

    async def of(self, live: SubscriptionObject, below: tuple[str, ...] = ()) -> Origin:
        """Raises the error with which the agent would refuse the Subscription."""
        if known := self._known.get(str(live)):
            return known
        copy, parent = await self._as_copy(live), None
        if copy:
            is_admin = copy_has_cluster_admin(self._options.agent, copy)
        else:
            parent = await self._deliverer(live, below)
            is_admin = live.namespace in self._options.agent.admin_namespaces
            is_admin |= bool(parent and parent.owner.cluster_admin)
        owner, inventory = (
            Owner(copy or live, is_admin, self._local.get),
            await self.inventory(live),
        )
        reader = LegacyReader(self._cluster.api, self._cluster.discovery, owner)
        legacy = Legacy(owner) if inventory.has_begun else await reader.read(inventory.releases)
        origin = Origin(owner, inventory, legacy, copy, frozenset())
        if parent and parent.owner.cluster_admin:
            origin = replace(origin, copy=parent.copy, delivered=parent.delivered | parent.applied)
        self._known[str(live)] = origin
        return origin

    async def request(self, origin: Origin) -> ResolveRequest:
        subscription, cluster, rules = origin.owner.subscription, self._cluster, self._options.agent
        hub, channels, references = (origin.copy and self._hub) or cluster, [], []
        for key in channels_of(subscription, rules):
            is_delivered = ObjectId(CHANNEL.group, CHANNEL.name, *key).id in origin.delivered
            home = cluster if is_delivered else hub
            for channel in await home.inputs([(CHANNEL, key)]):
                channels.append(channel)
                own_rules = rules if is_delivered else self._rules_on_hub(origin.copy)
                references += await home.inputs(named_by_channel(channel, own_rules))
        home = hub if subscription is origin.copy else cluster
        references += await home.inputs(named_by_subscription(subscription))
        return ResolveRequest(
            subscription=stable_fields(subscription.manifest),
            channels=channels,
            references=list({(r["kind"], key_of(r)): r for r in references}.values()),
            cluster=cluster.discovery.as_helm_sees(await cluster.discovery.cluster()),
            cluster_admin=origin.owner.cluster_admin,
        )

    def _rules_on_hub(self, copy: HubCopy | None) -> ChannelRules:
        if not (terms := copy.record.sent.terms if copy else None):
            return self._options.agent
        trusted = frozenset(parse_key(name)[0] for name in terms.admin_channels)
        return ChannelRules(
            admin_namespaces=trusted, cross_namespace_channels=True, guards_config_maps=True
        )

    async def _as_copy(self, live: SubscriptionObject) -> HubCopy | None:
        if not claims_hub(live):
            return None
        if not self._hub:
            raise NotFromHub(
                "it comes from a hub, so the agent and this check need --hub-kubeconfig and "
                "--cluster-name"
            )
        for work in await self._hub.listed(ocm.WORK, self._options.cluster_name, **WORK_SELECTORS):
            if (sent := sent_in(work)) and sent.key == live.key:
                copy = join(live.manifest, CopyRecord(uid=live.uid, sent=sent))
                return copy if isinstance(copy, HubCopy) else None
        raise NotFromHub(
            f"no work in the hub's namespace {self._options.cluster_name} carries it, so the agent "
            "would leave it alone. Check --cluster-name, or delete it"
        )

    async def _deliverer(self, child: SubscriptionObject, below: tuple[str, ...]) -> Origin | None:
        host, below = host_of(child.manifest), (*below, str(child))
        parent = self._local.get(host) or self._local.get(f"{host}-local")
        if parent is None or str(parent) in below:
            return None
        origin = await self.of(parent, below)
        return origin if object_id(child.manifest) in origin.applied else None
