"""Writes Open Cluster Management's SubscriptionReports, for the tools that read them.

A Subscription's report, of the type Application, has its name and lists its clusters. A cluster's
report is its agent's. The hub adds to it only the Subscriptions that never reached the cluster.
"""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from controller.hub.cluster_states import ClusterState
from controller.hub.owned import OwnedInformer
from controller.hub.work import work_label
from controller.kube.api import Api, ignoring
from controller.kube.kinds import SUBSCRIPTION
from controller.kube.ocm import REPORT, blank_cluster_report
from controller.objects import SubscriptionObject, key_of, labels_of
from controller.runtime.events import best_effort
from controller.runtime.waiting import retry_on_conflict
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, json_digest
from fetcher.models import Manifest

_NOT_PROPAGATED = "propagationFailed"
_RESULTS = "deployed", "failed", _NOT_PROPAGATED
_OF_CLUSTER = ""


class Report(NamedTuple):
    subscription: str
    """Empty for a cluster's report."""
    digest: str = ""
    resources_digest: str = ""
    not_propagated: frozenset[str] = frozenset()
    """The Subscriptions that a cluster's report has with that result."""


def _read(item: Manifest) -> Report:
    results = item.get("results") or []
    if item.get("reportType") == "Cluster":
        failed = (r.get("source") for r in results if r.get("result") == _NOT_PROPAGATED)
        return Report(_OF_CLUSTER, not_propagated=frozenset(failed))
    owners = [owner.get("uid") for owner in item["metadata"].get("ownerReferences") or []]
    content = [results, item.get("summary"), owners, labels_of(item).get(HOSTING_SUBSCRIPTION)]
    resources = json_digest(item.get("resources") or [])
    return Report("/".join(key_of(item)), json_digest(content), resources)


class Reports:
    """The caller loads and runs `informer`."""

    def __init__(self, api: Api) -> None:
        self._api, self.informer = api, OwnedInformer(api, REPORT, _read)

    async def write(
        self,
        subscription: SubscriptionObject,
        states: Mapping[str, ClusterState],
        resources: list[Manifest] | None,
    ) -> None:
        """Write the Subscription's report if it differs. Unknown `resources` stay as they are."""
        stored = self.informer.find(subscription.key)
        if stored and stored.subscription == _OF_CLUSTER:
            return
        report = _application_report(subscription, states)
        report |= {} if resources is None else {"resources": resources}
        wanted = _read(report)
        if stored and resources is None:
            wanted = wanted._replace(resources_digest=stored.resources_digest)
        if wanted != stored:
            with best_effort(REPORT.name, subscription):
                if stored:
                    reply = await self._api.merge(REPORT.path(*subscription.key), report)
                else:
                    reply = await self._api.create(
                        REPORT.collection(subscription.namespace), report
                    )
                self.informer.record(reply)

    async def delete(self, subscription: SubscriptionObject) -> None:
        if self.informer.of(str(subscription)):
            with best_effort(REPORT.name, subscription):
                await self._api.delete(REPORT.path(*subscription.key))

    async def mark_not_propagated(
        self, subscription: SubscriptionObject, clusters: Collection[str]
    ) -> None:
        """Have the reports of just these clusters say that the Subscription did not reach them."""
        name, reports = str(subscription), self.informer.of(_OF_CLUSTER).items()
        marked = {key[1] for key, r in reports if name in r.not_propagated and key[0] == key[1]}
        for cluster in sorted(marked.symmetric_difference(clusters)):
            with best_effort(REPORT.name, subscription), ignoring(404):
                await retry_on_conflict(partial(self._mark, cluster, name, cluster not in marked))

    async def _mark(self, cluster: str, name: str, has_failed: bool) -> None:
        stored = await self._api.find(path := REPORT.path(cluster, cluster))
        report = stored or blank_cluster_report(cluster)
        results = [
            result
            for result in report.get("results") or []
            if result.get("source") != name
            or not (has_failed or result.get("result") == _NOT_PROPAGATED)
        ]
        if has_failed:
            moment = {"seconds": int(time.time()), "nanos": 0}
            results.append({"source": name, "result": _NOT_PROPAGATED, "timestamp": moment})
        report["results"] = results
        if stored:
            self.informer.record(await self._api.update(path, report))
        else:
            self.informer.record(await self._api.create(REPORT.collection(cluster), report))


def _application_report(
    subscription: SubscriptionObject, states: Mapping[str, ClusterState]
) -> Manifest:
    results = [
        {"source": name, "result": states[name].result}
        for name in sorted(states)
        if states[name].result
    ]
    counts = Counter(state.result for state in states.values())
    summary = {"clusters": len(states), "inProgress": counts[""]} | {r: counts[r] for r in _RESULTS}
    owner = {"apiVersion": SUBSCRIPTION.api_version, "kind": SUBSCRIPTION.name, "controller": True}
    return {
        "apiVersion": REPORT.api_version,
        "kind": REPORT.name,
        "metadata": {
            "namespace": subscription.namespace,
            "name": subscription.name,
            "labels": {HOSTING_SUBSCRIPTION: work_label(str(subscription))},
            "ownerReferences": [owner | {"name": subscription.name, "uid": subscription.uid}],
        },
        "reportType": "Application",
        "results": results,
        "summary": {name: str(number) for name, number in summary.items()},
    }
