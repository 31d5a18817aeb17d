"""Tells how each managed cluster stands with a Subscription on a hub.

There are two sources. Each work has its cluster's feedback, which is judged as the hub judges it.
The Subscription's `status.clusters` has the hub's verdict on clusters that are not ready. It wins,
since only the hub knows that a cluster is offline, waits for its turn, or got no work.
"""

from controller.hub.cluster_states import Health, state_of
from controller.hub.work import Work, WorkReader, work_label
from controller.kube.health.model import Fields, State
from controller.kube.ocm import WORK
from controller.objects import SubscriptionObject
from controller.report.listing import Scope
from controller.report.model import ClusterReport, Unreadable
from controller.report.reader import Reader
from controller.report.summary import revision_in
from fetcher.formats.objects import HOSTING_SUBSCRIPTION
from fetcher.models import Notice


def is_on_hub(subscription: SubscriptionObject) -> bool:
    """Whether a hub has reported on it, and so it may have works."""
    return Fields(subscription.manifest).at("status").text("phase").startswith("Propagat")


async def read_clusters(
    reader: Reader, subscription: SubscriptionObject
) -> tuple[list[ClusterReport], list[Notice]]:
    """Its clusters by name, and what could not be read about them."""
    label = f"{HOSTING_SUBSCRIPTION}={work_label(str(subscription))}"
    listed = await reader.list(Scope(WORK, False, labels=label))
    omissions = []
    if isinstance(listed, Unreadable):
        lost = "so ready clusters and the clusters' revisions are not shown"
        omissions.append(Notice(code=listed.code, message=f"{listed.message}, {lost}"))
        listed = {}
    # The label is cut short, so it may select another Subscription's works too.
    records = filter(None, map(WorkReader(), listed.values()))
    works = [work for work in records if work.subscription == str(subscription)]
    newest = max(map(_order, works), default=0)
    # A cluster has two works while one that is being deleted makes way for another.
    works.sort(key=lambda work: not work.is_deleted)
    clusters = {work.cluster: _of_work(work, newest) for work in works}
    for told in Fields(subscription.manifest).at("status").each("clusters"):
        known = clusters.get(told.text("name"))
        clusters[told.text("name")] = ClusterReport(
            **{field: told.text(field) for field in ("name", "health", "reason", "message")},
            revision=known.revision if known else None,
        )
    return [clusters[name] for name in sorted(clusters)], omissions


def _order(work: Work) -> int:
    return work.content.stage.version.order if work.content.stage else 0


def _of_work(work: Work, newest: int) -> ClusterReport:
    state = state_of(work)
    health, reason, message = str(state.health), state.reason, state.message
    if work.is_deleted:
        health, reason, message = State.TERMINATING, "", "its work is being deleted"
    elif not (work.content.asks_for_feedback or work.refusal):
        health, reason, message = State.UNKNOWN, "", "its work asks for no feedback"
    elif state.health is Health.READY and _order(work) < newest:
        # The hub's status lists only the first few such clusters, and none under OCM's CRD.
        health, message = Health.WAITING, "it has yet to get the newest version"
    revision = revision_in(work.feedback.revision, work.feedback.message)
    return ClusterReport(
        name=work.cluster, health=health, reason=reason, message=message, revision=revision or None
    )
