"""Finds what Open Cluster Management's agent deployed for a Subscription. It only reads.

That agent lists what it applied in a SubscriptionStatus. For a chart it applies only a HelmRelease,
whose controller installs the chart with Helm. The chart's objects have Helm's annotations and no
host, and those in the HelmRelease's namespace have the HelmRelease as their owner.

A tenant can write a SubscriptionStatus, a HelmRelease and Helm's records. So all three only say
where to look. An object counts if its own metadata says that it is the Subscription's.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.apply.applier import LiveObject
from controller.apply.helm_records import identify, objects_in, read_record
from controller.apply.ownership import RELEASE_NAME, Owner, helm_release_of
from controller.apply.releases import releases_in
from controller.errors import WouldLoseClusterAdmin, first_few
from controller.kube import fields
from controller.kube.api import METADATA, Api, ignoring
from controller.kube.discovery import Discovery
from controller.kube.health.model import Fields
from controller.kube.kinds import Kind, ObjectId
from controller.objects import Key, SubscriptionObject, annotations_of, host_of, key_of, labels_of
from fetcher.formats.objects import CLUSTER_ADMIN, OCM_GROUP, is_true, object_id
from fetcher.models import Manifest, Result

HELM_RELEASE = Kind(f"{OCM_GROUP}/v1", "HelmRelease", "helmreleases")
SUBSCRIPTION_STATUS = Kind(f"{OCM_GROUP}/v1alpha1", "SubscriptionStatus", "subscriptionstatuses")
MANAGED_BY = "app.kubernetes.io/managed-by", "channel-fetcher"
"""The label of a SubscriptionStatus that this agent has written."""
LEFT_BEHIND = "Deployed by another agent; channel-fetcher does not manage it"
"""The message of a package that OCM's agent listed, in a SubscriptionStatus that is now ours."""
_OCM_MANAGER = "multicluster-operators-subscription"


class Chart(NamedTuple):
    """A HelmRelease, and the objects that Helm's annotations place in its release."""

    helm_release: LiveObject
    objects: list[LiveObject]

    @property
    def release(self) -> str:
        return "/".join(self.helm_release.target[2:])


@dataclass
class Legacy:
    """What OCM's agent left for one Subscription. Of the objects, only the metadata was read."""

    owner: Owner
    is_listed: bool = False
    """OCM's agent has written a SubscriptionStatus for it."""
    objects: list[LiveObject] = field(default_factory=list)
    """The objects that it hosts, in the order in which they were applied."""
    charts: list[Chart] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.is_listed or bool(self.charts)

    def outside(self) -> list[ObjectId]:
        """The objects that are not in the Subscription's namespace, which a tenant cannot keep."""
        home = self.owner.subscription.namespace
        return [live.target for live in self._all() if live.target.namespace != home]

    def refuse_loss_of_rights(self) -> None:
        """Raise WouldLoseClusterAdmin if it is now a tenant's, and had or needs more than that."""
        said = (self.owner.subscription.annotation(CLUSTER_ADMIN) or "").strip().lower()
        if self.owner.cluster_admin or said == "false" or not self:
            return
        marks = (annotations_of(live.manifest).get(CLUSTER_ADMIN) for live in self._all())
        if outside := self.outside():
            past = f"got objects outside its namespace ({first_few(list(map(str, outside)))})"
        elif any(map(is_true, [said, *marks])):
            past = "ran with cluster-admin"
        else:
            return
        raise WouldLoseClusterAdmin(
            f"under Open Cluster Management this Subscription {past}. Here it would be a tenant's, "
            "so it is left untouched. Make its namespace an --admin-namespace (of the hub, for a "
            f"hub's copy), or accept a tenant's rights with the annotation {CLUSTER_ADMIN}: "
            '"false"'
        )

    def generated(self, result: Result, is_degraded: bool) -> list[Chart]:
        """The charts that OCM's agent made of the source.

        A source may also hold a HelmRelease as a plain manifest, which is applied like any other.
        """
        wanted, releases = {item.id for item in result.resources}, releases_in(result)
        return [
            chart
            for chart in self.charts
            if chart.helm_release.target.id not in wanted
            and (chart.release in releases or not is_degraded)
        ]

    def inheritance(self, charts: list[Chart], result: Result) -> list[tuple[LiveObject, str]]:
        """The objects that become the Subscription's to prune, each with its release, if any."""
        found, releases = [(live, "") for live in self.objects], releases_in(result)
        for chart in charts:
            found += [
                (live, chart.release)
                for live in chart.objects
                if chart.release in releases or _is_installed_by(live, chart.helm_release)
            ]
        return [(live, release) for live, release in found if self.owner.may_take(live.target)]

    def _all(self) -> Iterable[LiveObject]:
        yield from self.objects
        for chart in self.charts:
            yield from [chart.helm_release, *chart.objects]


class LegacyReader:
    """Reads with the rights of `api`. The kinds in `discovery` must have been loaded."""

    def __init__(self, api: Api, discovery: Discovery, owner: Owner) -> None:
        self._api, self._discovery, self._owner = api, discovery, owner
        self._subscription = owner.subscription
        key = status_key(owner.subscription, owner.find_subscription)
        self.status_path = SUBSCRIPTION_STATUS.path(*key)

    async def read(self, releases: Collection[str] = ()) -> Legacy:
        """Find all of it. `releases` are known ones, which may be in other namespaces."""
        legacy, packages = Legacy(self._owner), await self._packages()
        legacy.is_listed = packages is not None
        listed = dict.fromkeys(filter(None, map(self._identify, packages or [])))
        listed.pop(ObjectId.parse(object_id(self._subscription.manifest)), None)
        named = ["/".join(target[2:]) for target in listed if target.is_a(HELM_RELEASE)]
        found = await self.metadata(t for t in listed if not t.is_a(HELM_RELEASE))
        legacy.objects = [live for live in found if self._owner.hosts(live.manifest)]
        for helm_release in await self.helm_releases([*releases, *named]):
            chart = Chart(helm_release, [])
            recorded = await self.recorded(helm_release)
            # The SubscriptionStatus has a chart's objects too, but only those of the latest chart.
            others = [live for live in found if live.target not in recorded]
            chart.objects.extend(
                live
                for live in [*await self.metadata(recorded), *others]
                if helm_release_of(live.manifest) == chart.release
                and (self._owner.hosts(live.manifest) or not host_of(live.manifest))
            )
            legacy.charts.append(chart)
        return legacy

    async def helm_releases(self, releases: Collection[str]) -> list[LiveObject]:
        """The Subscription's HelmReleases: those in its namespace, and those of these releases."""
        if not self._is_served(HELM_RELEASE):
            return []
        home, found = self._subscription.namespace, []
        with ignoring(404):
            listed = await self._api.get(HELM_RELEASE.collection(home), f"{METADATA}List")
            keys = [key_of(item) for item in listed["items"] or [] if self._is_ours(item)]
            elsewhere = {release.partition("/")[::2] for release in releases}
            for key in [*keys, *sorted(key for key in elsewhere if key[0] != home)]:
                item = await self._api.find(HELM_RELEASE.path(*key))
                if item and self._is_ours(item):
                    found.append(LiveObject(ObjectId.parse(object_id(item)), HELM_RELEASE, item))
        return found

    async def recorded(self, helm_release: LiveObject) -> list[ObjectId]:
        """The objects that Helm's record, or else the HelmRelease's status, says are deployed."""
        namespace, name = helm_release.target[2:]
        if record := await read_record(self._api, self._discovery, f"{namespace}/{name}"):
            return list(record.objects)
        text = Fields(helm_release.manifest).at("status").at("deployedRelease").text("manifest")
        return list(await objects_in(text, namespace, self._discovery))

    async def metadata(self, targets: Iterable[ObjectId]) -> list[LiveObject]:
        """Those of the objects that exist, with only their metadata."""
        found = []
        for target in targets:
            for kind in self._discovery.known(target.group, target.kind)[:1]:
                with ignoring(404, 405):  # Some kinds, such as a TokenReview, cannot be read.
                    item = await self._api.get(kind.path(*target[2:]), METADATA)
                    found.append(LiveObject(target, kind, item))
        return found

    async def _packages(self) -> list[Fields] | None:
        """What OCM's agent has listed, or None if it has not."""
        if not self._is_served(SUBSCRIPTION_STATUS):
            return None
        stored = await self._api.find(self.status_path)
        packages = list(Fields(stored or {}).at("statuses").each("packages"))
        if stored and MANAGED_BY not in labels_of(stored).items():
            return packages
        return [package for package in packages if package.text("message") == LEFT_BEHIND] or None

    def _identify(self, package: Fields) -> ObjectId | None:
        names = map(package.text, ("apiVersion", "kind", "namespace", "name"))
        return identify(self._discovery, *names)

    def _is_served(self, kind: Kind) -> bool:
        return kind in self._discovery.known(kind.group, kind.name)

    def _is_ours(self, helm_release: Manifest) -> bool:
        return self._subscription.uid in owner_uids(helm_release) or self._owner.hosts(helm_release)


def status_key(
    subscription: SubscriptionObject, find_subscription: Callable[[str], SubscriptionObject | None]
) -> Key:
    """Where its SubscriptionStatus is. That of a hub's copy `x-local` on the hub is called `x`."""
    host = host_of(subscription.manifest)
    is_twin = str(subscription) == f"{host}-local" and not find_subscription(host)
    return subscription.namespace, host.partition("/")[2] if is_twin else subscription.name


def owner_uids(manifest: Manifest) -> list[str]:
    return [owner["uid"] for owner in manifest["metadata"].get("ownerReferences") or []]


def _is_installed_by(live: LiveObject, helm_release: LiveObject) -> bool:
    """Whether OCM's agent installed it, and not somebody whose release a forgery is named after."""
    installers = fields.managers_of_annotation(live.manifest, RELEASE_NAME)
    return helm_release.uid in owner_uids(live.manifest) or _OCM_MANAGER in installers
