"""Writes Open Cluster Management's SubscriptionStatus, where its CRD exists, for OCM's tools.

It has the Subscription's name, and lists each object as a package. OCM's own agent prunes by that
list, which has three consequences:

- A list that it wrote is left alone until the `takeover` has read it.
- A Subscription that release 09ee873 began had no takeover. A package that this agent did not put
  there stays listed, as the only record of an object that OCM deployed and that left the source.
- OCM's agent knows a chart only as a HelmRelease. If it were started again, it would prune each of
  the chart's objects that is listed. It passes over a package with no `apiVersion`, so they get
  none for as long as the cluster has the HelmRelease CRD, without which that agent cannot run.
  That protects them until it lists them itself, which it does when it upgrades the chart.
"""

from datetime import UTC, datetime

from controller.agent.conditions import Verdict
from controller.apply.applier import ApplyContext
from controller.apply.legacy import (
    HELM_RELEASE,
    LEFT_BEHIND,
    MANAGED_BY,
    SUBSCRIPTION_STATUS,
    status_key,
)
from controller.inventory.model import InventoryEntry
from controller.kube.health.model import Fields
from controller.kube.kinds import SUBSCRIPTION, Kind, ObjectId
from controller.kube.ocm import label_value
from controller.kube.watches import short_hash
from controller.objects import Key, SubscriptionObject, labels_of
from controller.runtime.context import ControllerContext
from controller.runtime.events import best_effort, timestamp
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, OCM_GROUP
from fetcher.models import Manifest

_KIND = SUBSCRIPTION_STATUS
_TIME = "lastUpdateTime"


class OcmStatus:
    """One Subscription's SubscriptionStatus."""

    def __init__(self, runtime: ControllerContext, apply: ApplyContext) -> None:
        self._runtime, self._apply = runtime, apply
        self._written = ""

    async def write(self, verdict: Verdict, phase: str | None) -> None:
        """Write it if it differs. `phase` is the Subscription's, which has none at first."""
        subscription, watches = verdict.present, self._apply.watches
        if not (phase and self._is_served(_KIND)):
            return
        inventory = self._apply.inventories.saved(str(subscription))
        unhealthy = {finding.target.id: finding.message for finding in verdict.findings}
        errors = inventory.failure.message.splitlines() if inventory.failure else []
        packages = [
            self._package(entry, unhealthy.get(entry.id), errors)
            for entry in inventory.entries
            if not entry.hook and (entry.applied or errors or not inventory.progress)
        ]
        overall = {
            "phase": "Failed" if phase == "Failed" else "Deployed",
            "message": verdict.message,
        }
        target = ObjectId(_KIND.group, _KIND.name, *self._key(subscription))
        await watches.start(target)
        if (content := short_hash([packages, overall])) != self._written or (
            watches.is_current(target) and not watches.exists(target)
        ):
            with best_effort(_KIND.name, subscription):
                if await self._store(subscription, packages, overall, inventory.has_begun):
                    self._written = content

    async def delete(self, subscription: SubscriptionObject) -> None:
        if self._is_served(_KIND):
            with best_effort(_KIND.name, subscription):
                await self._runtime.api.delete(_KIND.path(*self._key(subscription)))

    def _is_served(self, kind: Kind) -> bool:
        return kind in self._runtime.discovery.known(kind.group, kind.name)

    def _key(self, subscription: SubscriptionObject) -> Key:
        return status_key(subscription, self._runtime.local_subscription)

    def _package(
        self, entry: InventoryEntry, ill_health: str | None, errors: list[str]
    ) -> Manifest:
        target = entry.target
        served = self._runtime.discovery.known(target.group, target.kind)
        error = next((line for line in errors if line.startswith(f"{target}: ")), None)
        package = {
            "apiVersion": served[0].api_version if served else f"{target.group}/",
            "kind": target.kind,
            "namespace": target.namespace,
            "name": target.name,
            "phase": "Failed" if error or (errors and not entry.applied) else "Deployed",
            "message": error or ill_health,
        }
        if entry.release and self._is_served(HELM_RELEASE):
            del package["apiVersion"]
        return {key: value for key, value in package.items() if value}

    async def _store(
        self,
        subscription: SubscriptionObject,
        packages: list[Manifest],
        overall: Manifest,
        has_begun: bool,
    ) -> bool:
        """Return whether it is now as wanted."""
        path, now = _KIND.path(*self._key(subscription)), timestamp(datetime.now(UTC))
        stored = await self._runtime.api.find(path) or {"metadata": {}}
        statuses, is_ours = stored.get("statuses") or {}, MANAGED_BY in labels_of(stored).items()
        if stored["metadata"] and not (is_ours or has_begun):
            return False
        earlier = {_id_of(package): package for package in statuses.get("packages") or []}
        listed = [_dated(package, earlier.get(_id_of(package)), now) for package in packages]
        own = set(map(_id_of, packages))
        listed += [
            package | {"message": LEFT_BEHIND}
            for id, package in earlier.items()
            if id not in own and (not is_ours or package.get("message") == LEFT_BEHIND)
        ]
        wanted = {
            "packages": listed,
            "subscription": _dated(overall, statuses.get("subscription"), now),
        }
        owners = [owner["uid"] for owner in stored["metadata"].get("ownerReferences") or []]
        if wanted != statuses or subscription.uid not in owners:
            await self._runtime.api.apply(path, self._manifest(subscription) | {"statuses": wanted})
        return True

    def _manifest(self, subscription: SubscriptionObject) -> Manifest:
        labels = {
            f"{OCM_GROUP}/cluster": label_value(self._runtime.options.cluster_name),
            HOSTING_SUBSCRIPTION: label_value(".".join(self._key(subscription))),
            MANAGED_BY[0]: MANAGED_BY[1],
        }
        owner = {"apiVersion": SUBSCRIPTION.api_version, "kind": SUBSCRIPTION.name}
        owner |= {"name": subscription.name, "uid": subscription.uid}
        metadata = {
            "name": self._key(subscription)[1],
            "labels": labels,
            "ownerReferences": [owner],
        }
        return {"apiVersion": _KIND.api_version, "kind": _KIND.name, "metadata": metadata}


def _dated(item: Manifest, earlier: Manifest | None, now: str) -> Manifest:
    """The item with the time of its last change."""
    is_same = earlier is not None and earlier == item | {_TIME: earlier.get(_TIME)}
    return earlier if earlier and is_same else item | {_TIME: now}


def _id_of(package: Manifest) -> tuple[str, ...]:
    return tuple(map(Fields(package).text, ("kind", "namespace", "name")))
