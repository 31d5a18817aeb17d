"""Builds the two reports: a summary of every Subscription, and the details of a named one.

A report shows what can be read, and lists the rest as omissions. It fails only if the Subscriptions
themselves cannot be read.
"""

from collections.abc import Iterable, Iterator

from controller.errors import first_few
from controller.inventory.model import Inventory
from controller.kube.api import Api
from controller.kube.kinds import SUBSCRIPTION, ObjectId
from controller.objects import FINALIZER, Key, SubscriptionObject
from controller.report.clusters import is_on_hub, read_clusters
from controller.report.inventories import Inventories, Stored
from controller.report.listing import Scope
from controller.report.memory import Memory
from controller.report.model import Detail, Report, RolloutReport, Unreadable
from controller.report.objects import named_in_status, read_objects, report_on
from controller.report.reader import Found, Reader
from controller.report.summary import needs_inventory, summarize
from fetcher.models import Notice


class Reporter:
    def __init__(self, api: Api, memory: Memory, state_namespace: str) -> None:
        self._reader = Reader(api, memory)
        self._inventories = Inventories(api, self._reader, state_namespace)
        self._has_listed_all = False

    async def table(self, namespace: str, fallback: str = "") -> Report:
        """Sum up a namespace, or all. A user who may not list all gets the namespace `fallback`."""
        omissions = []
        listed = await self._reader.list(Scope(SUBSCRIPTION, False, namespace))
        # If a watch narrowed its table, the other namespaces' rows would look as if deleted.
        self._has_listed_all |= isinstance(listed, dict)
        may_narrow = fallback and not self._has_listed_all
        if may_narrow and isinstance(listed, Unreadable) and listed.code == "Forbidden":
            message = f"{listed.message}, so only the namespace {fallback} is shown"
            omissions.append(Notice(code=listed.code, message=message))
            listed = await self._reader.list(Scope(SUBSCRIPTION, False, fallback))
        if isinstance(listed, Unreadable):
            raise _with_advice(listed)
        subscriptions = [SubscriptionObject(listed[key]) for key in sorted(listed)]
        stored = await self._inventories.read([s.key for s in subscriptions if needs_inventory(s)])
        rows = [summarize(s, stored.get(s.key)) for s in subscriptions]
        omissions += (
            Notice(code=fault.code, message=f"some revisions are unknown: {fault.message}")
            for row in rows
            if not row.revision and isinstance(fault := stored.get(row.key), Unreadable)
        )
        return Report(subscriptions=rows, omissions=_distinct(omissions))

    async def locate(self, namespace: str, name: str) -> Key:
        """Check that the Subscription exists. Without a namespace, find the one that has it."""
        if namespace and await self._subscription((namespace, name)):
            return namespace, name
        listed = await self._reader.list(Scope(SUBSCRIPTION, True, "", name))
        if isinstance(listed, Unreadable) and not namespace:
            raise _with_advice(listed)
        keys = sorted(listed) if isinstance(listed, dict) else []
        if len(keys) == 1 and not namespace:
            return keys[0]
        choices = first_few(["/".join(key) for key in keys])
        if keys and not namespace:
            raise Unreadable("Ambiguous", f"several Subscriptions are named {name}: {choices}")
        where = f"the namespace {namespace}" if namespace else "any namespace"
        hint = f"; try {choices}" if keys else ""
        raise Unreadable("NotFound", f"there is no Subscription {name} in {where}{hint}")

    async def details(self, key: Key) -> Report:
        """The Subscription, and then each one that it delivers, directly or through others.

        Each appears once, so a Subscription that delivers its own deliverer is no endless loop.
        They are read a level at a time, so that hundreds of siblings share their requests.
        """
        root = await self._subscription(key)
        level, seen = {key: root} if root else {}, {key}
        details: list[Detail] = []
        omissions: list[Notice] = []
        while level:
            stored = await self._inventories.read([k for k in level if _may_have_applied(level[k])])
            readable = (found for found in stored.values() if isinstance(found, Inventory))
            targets = [entry.target for inventory in readable for entry in inventory.entries]
            live = await read_objects(self._reader, targets)
            for subscription in level.values():
                detail = _detail(subscription, stored.get(subscription.key), live)
                omissions += self._omissions(subscription, stored.get(subscription.key))
                if is_on_hub(subscription):
                    clusters, lacking = await read_clusters(self._reader, subscription)
                    detail = detail.model_copy(update={"clusters": clusters})
                    omissions += lacking
                details.append(detail)
            level = {
                (target.namespace, target.name): SubscriptionObject(found)
                for target in targets
                if target.is_a(SUBSCRIPTION) and target[2:] not in seen
                if isinstance(found := live[target], dict)
            }
            seen |= level.keys()
        return Report(subscriptions=details, omissions=_distinct(omissions))

    async def _subscription(self, key: Key) -> SubscriptionObject | None:
        found = (await self._reader.read(SUBSCRIPTION, [key]))[key]
        if isinstance(found, Unreadable):
            raise _with_advice(found)
        return SubscriptionObject(found) if found else None

    def _omissions(self, subscription: SubscriptionObject, stored: Stored) -> Iterator[Notice]:
        name = str(subscription)
        lost = "so warnings, revisions and healthy objects are not shown"
        if isinstance(stored, Unreadable):
            why = ", which holds the inventories" if stored.code == "Forbidden" else ""
            yield Notice(code=stored.code, message=f"{stored.message}{why}, {lost}")
        elif stored is None and _has_applied(subscription):
            message = (
                f"the namespace {self._inventories.namespace} has no inventory of {name}, {lost}; "
                "check that --state-namespace is the reconciler's"
            )
            yield Notice(code="InventoryNotFound", message=message)
        elif stored and stored.warnings and not stored.notices:
            message = f"an earlier release recorded the warnings of {name} only as Events"
            yield Notice(code="WarningsNotStored", message=message)


def _detail(
    subscription: SubscriptionObject, stored: Stored, live: dict[ObjectId, Found]
) -> Detail:
    summary, told = dict(summarize(subscription, stored)), named_in_status(subscription)
    if not isinstance(stored, Inventory):
        if stored is None and not _has_applied(subscription):
            return Detail(**summary, objects=[], warnings=[], history=[])
        return Detail(**summary, objects=told, warnings=None, history=None)
    return Detail(
        **summary,
        objects=[report_on(entry, live[entry.target], stored, told) for entry in stored.entries],
        warnings=stored.notices,
        history=[RolloutReport.model_validate(r, from_attributes=True) for r in stored.history],
    )


def _may_have_applied(subscription: SubscriptionObject) -> bool:
    """A hub applies nothing itself. It is the clusters' agents that keep inventories."""
    return FINALIZER in subscription.finalizers or not is_on_hub(subscription)


def _has_applied(subscription: SubscriptionObject) -> bool:
    """Whether it should have an inventory. The finalizer is set just before the first is saved."""
    has_revision = bool(summarize(subscription, None).revision) and not is_on_hub(subscription)
    return FINALIZER in subscription.finalizers or has_revision


def _with_advice(fault: Unreadable) -> Unreadable:
    """Add what to do when Subscriptions cannot be read."""
    advice = {
        "Forbidden": "; name your namespace with -n, or ask for the ClusterRole "
        "channel-fetcher-subscriber there",
        "UnknownKind": "; apply deploy/crds, or choose another cluster with --context",
    }
    return Unreadable(fault.code, fault.message + advice.get(fault.code, ""))


def _distinct(notices: Iterable[Notice]) -> list[Notice]:
    return list({notice.message: notice for notice in notices}.values())
