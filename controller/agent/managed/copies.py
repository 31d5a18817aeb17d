"""Knows which of the cluster's Subscriptions are the hub's, from the works that carry them.

A work and its copy arrive by different ways, and so in either order. Whenever one of them changes,
the copy's record is worked out again. The record is tied to the copy's UID, and only a work that
the hub shows at that moment can begin one. So whoever creates a Subscription under the name of one
that was withdrawn inherits nothing, even while the hub is down.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import structlog

from controller.agent.managed.connection import ANSWER_SECONDS, HubInformer, unreachable
from controller.agent.managed.copy import (
    LOCAL_LABELS,
    CopyRecord,
    HubCopy,
    Sent,
    claims_hub,
    join,
    sent_in,
    updated,
)
from controller.agent.managed.records import Records
from controller.errors import HubUnreachable
from controller.kube import ocm
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.kinds import SUBSCRIPTION, Kind
from controller.kube.works import WORK_SELECTORS
from controller.objects import Key, SubscriptionObject, labels_of, parse_key
from controller.runtime.context import ControllerContext
from fetcher.models import Manifest

log = structlog.get_logger()


class Copies:
    def __init__(self, context: ControllerContext, hub: Api, state_namespace: str) -> None:
        self._context, self._cluster = context, context.options.cluster_name
        self.store = Records(context.api, state_namespace, "copy", CopyRecord)
        self.records: dict[Key, CopyRecord] = {}
        """The present records. A pass saves its own before it acts on it."""
        self.problem: HubUnreachable | None = HubUnreachable("the hub has not answered yet")
        """Why the works are not known at this moment, if they are not."""
        self.on_change: Callable[[Key], None] = lambda key: None
        """Called when there is news of a Subscription's work. It must lead to `review`."""
        self.on_listed: Callable[[], None] = lambda: None
        self._works = HubInformer(hub, ocm.WORK, self._cluster, WORK_SELECTORS)
        self._works.on_change, self._works.on_listed = self._on_work, self._on_listed
        self._works.on_failure = self._on_failure
        self._carried: dict[Key, Key] = {}
        """The Subscription that each work carries."""
        self._sent: defaultdict[Key, dict[Key, tuple[bool, Sent]]] = defaultdict(dict)
        """For a Subscription, its works, each with whether it is being deleted and what it says."""
        self._views: dict[Key, tuple[CopyRecord | None, SubscriptionObject]] = {}
        self._has_tried = asyncio.Event()

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Begin with the stored records, and give the hub a moment to correct them."""
        self.records = {parse_key(name): record for name, record in self.store.saved.items()}
        tasks.create_task(self._works.run())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_tried.wait(), ANSWER_SECONDS)
        for key in {*self.records, *self._context.subscriptions.objects}:
            self.review(key)

    def interpret(self, manifest: Manifest) -> SubscriptionObject:
        """The Subscription as the agent is to see it. The last result for each is kept."""
        key = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        record, cached = self.records.get(key), self._views.get(key)
        if cached and cached[0] is record and cached[1].stored is manifest:
            return cached[1]
        view = join(manifest, record)
        if manifest is self._context.subscriptions.objects.get(key):
            self._views[key] = record, view
        return view

    def review(self, key: Key) -> None:
        """Work out a Subscription's record again, because it or its work has changed."""
        manifest, record = self._context.subscriptions.objects.get(key), self.records.pop(key, None)
        if manifest is None:
            self._views.pop(key, None)
            return
        live = SubscriptionObject(manifest)
        record = record if record and record.uid == live.uid else None
        is_leaving, sent = self._choose(key)
        if self.problem:
            record = record and updated(record, live, record.sent)
        elif sent and (record or not is_leaving):
            record = updated(record, live, sent).model_copy(update={"is_withdrawn": False})
        elif record:
            record = record.model_copy(update={"is_withdrawn": True})
        # Taking the annotation off a copy that the hub has let go makes it the cluster's own.
        if record and not (record.is_withdrawn and not live.is_deleted and not claims_hub(live)):
            self.records[key] = record

    async def save(self, copy: HubCopy, cluster_admin: bool | None = None) -> None:
        """Store the copy's record, and with `cluster_admin` the rights that it is about to use."""
        if not (record := self.records.get(copy.key)) or record.uid != copy.uid:
            return
        if earlier := self.store.saved.get(str(copy)):
            await self._remove_dropped_labels(copy, earlier.sent, record.sent)
        rights = {} if cluster_admin is None else {"cluster_admin": cluster_admin}
        await self.store.put(str(copy), record.model_copy(update=rights))
        if rights and (record := self.records.get(copy.key)) and record.uid == copy.uid:
            self.records[copy.key] = record.model_copy(update=rights)

    async def _remove_dropped_labels(self, copy: HubCopy, earlier: Sent, now: Sent) -> None:
        """A pause that the hub has dropped would linger, and pass for one that was set here."""
        live = labels_of(copy.stored)
        dropped = [name for name in LOCAL_LABELS if name in earlier.labels.keys() - now.labels]
        if lingering := [name for name in dropped if live.get(name) == earlier.labels[name]]:
            patch = {"metadata": {"uid": copy.uid, "labels": dict.fromkeys(lingering)}}
            with ignoring(404):
                await self._context.api.merge(SUBSCRIPTION.path(*copy.key), patch)

    def _choose(self, key: Key) -> tuple[bool, Sent | None]:
        """Of several works that carry one Subscription, one that stays comes first, then ours."""
        ranked = (
            (is_leaving, sent.terms is None, work, sent)
            for work, (is_leaving, sent) in self._sent.get(key, {}).items()
        )
        best = min(ranked, key=lambda rank: rank[:3], default=None)
        return (best[0], best[3]) if best else (False, None)

    def _on_work(self, kind: Kind, work_key: Key, version: str) -> None:
        touched = set()
        if key := self._carried.pop(work_key, None):
            touched.add(key)
            del self._sent[key][work_key]
            if not self._sent[key]:
                del self._sent[key]
        if (work := self._works.objects.get(work_key)) and (sent := sent_in(work)):
            touched.add(sent.key)
            self._carried[work_key] = sent.key
            self._sent[sent.key][work_key] = "deletionTimestamp" in work["metadata"], sent
        for key in touched if self.problem is None else ():
            self.on_change(key)

    def _on_listed(self) -> None:
        log.info("hub connected", works=len(self._works.objects))
        self.problem = None
        self._has_tried.set()
        for key in list(self._context.subscriptions.objects):
            self.on_change(key)
        self.on_listed()

    def _on_failure(self, error: Exception) -> None:
        self.problem = unreachable(error)
        if isinstance(error, ApiError) and error.code == 403:
            self.problem = HubUnreachable(
                f"the hub does not let this agent read the ManifestWorks in {self._cluster}. Check "
                "--cluster-name, and bind the ClusterRole channel-fetcher-agent in that namespace"
            )
        elif isinstance(error, ApiError) and error.code == 404:
            self.problem = HubUnreachable(
                "the cluster in --hub-kubeconfig has no ManifestWork CRD, so it is not a hub"
            )
        log.warning("hub unreachable", cause=self.problem.message)
        self._has_tried.set()
