"""The inventory: the record of what one Subscription has put into the cluster.

Pruning needs to know what an earlier answer held. Searching the cluster for it would mean listing
every kind, and trusting marks that anyone can set. So the inventory lists each object by id. It
also holds what a restart must not forget: the digest that is rolled out, the installed Helm
releases, the hooks that an unfinished rollout has run, and the state in which each object was left.
For `channel-fetcher status` it has the latest rollouts and warnings. It holds no manifests.

These models are a stored format, which every later release must be able to read. A field may be
added if an older reader can ignore it. Any other change, including one to how fingerprints or slots
are hashed, needs a new `FORMAT` and a reader for the old one.
"""

import secrets
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, Field

from controller.kube.kinds import SUBSCRIPTION, ObjectId
from controller.objects import delivery_fingerprint, host_of
from fetcher.models import Hook, Manifest, Notice, ReleaseInfo, ResolveRequest, Resource, WireModel

FORMAT = 1
_MAX_HISTORY = 10


class LastApply(WireModel):
    """How an object was last applied. While all of this still holds, it needs no write."""

    uid: str
    content: str
    """A hash of the manifest, without its volatile fields."""
    settings: str = ""
    """A hash of the Subscription's settings that decide how the manifest is applied."""
    state: str = ""
    """A hash of the live object's field ownership. It is empty while a write may be under way."""
    shared: bool = False
    """The state covers every manager's fields, and not only this Subscription's."""
    hosted: bool = True
    """The object's hosting annotation named this Subscription."""
    may_vanish: bool = False
    """The object is a Job that has finished or has a TTL, so its absence is no drift."""
    has_failed: bool = False
    """The object is a Job that was seen to fail. That still counts once its TTL has removed it."""
    depends_on: dict[str, str] = Field(default_factory=dict)
    """The id and mark of the autoscaler that has its replicas, or of a CRD that lacked fields."""
    rivals: dict[str, str] = Field(default_factory=dict)
    """For each Subscription to which fields were left, the `content` that it had applied."""
    ignored: list[str] = Field(default_factory=list)
    """A hash of the path of each ignored field that the manifest had."""
    refresh: str | None = None
    """If the object is a Subscription, a hash of the `manual-refresh-time` in the manifest."""


class InventoryEntry(WireModel):
    """One object that the Subscription has applied, or is about to apply."""

    id: Annotated[str, Field(pattern=r"^[^/]*/[^/]+/[^/]*/")]
    prune: bool = True
    sensitive: bool = False
    hook: bool = False
    release: str | None = None
    slot: str | None = None
    """Identifies the object across renders, if each render gives it another name."""
    grants: list[str] = Field(default_factory=list)
    """If the object is a Subscription, the fingerprints with which it inherits clusterAdmin."""
    applied: LastApply | None = None
    conflicts: dict[str, list[str]] = Field(default_factory=dict)
    """The Subscriptions to which fields were left, with the fields on which they disagree."""
    deleting: bool = False
    """A request to delete the object has been sent, or is about to be."""
    obsolete: bool = False
    """The object has left the source, and waits to be pruned."""
    inherited: str | None = None
    """The UID of an object that was taken over from OCM's agent, and has not been applied since."""

    @property
    def target(self) -> ObjectId:
        return ObjectId.parse(self.id)

    def inherits(self, live: Manifest) -> bool:
        """Whether this is the very object that was taken over. One from a chart has no host yet."""
        return (
            bool(self.inherited)
            and self.inherited == live["metadata"].get("uid")
            and (not host_of(live))
        )

    def succeeding(self, earlier: "InventoryEntry | None") -> "InventoryEntry":
        """A copy of this entry, with what the one that it replaces knew of the live object.

        That includes the earlier fingerprints. Until the new form of a delivered Subscription is
        applied, the cluster has the earlier form, which must keep clusterAdmin meanwhile. An object
        stays sensitive for good, since its controller may quote the earlier values at any time.
        """
        if earlier is None:
            return self.model_copy()
        names = "applied", "conflicts", "deleting", "inherited"
        known = {name: getattr(earlier, name) for name in names}
        grants = sorted({*self.grants, *earlier.grants}) if self.grants else []
        sensitive = self.sensitive or earlier.sensitive
        return self.model_copy(update=known | {"grants": grants, "sensitive": sensitive})


class Rendered(WireModel):
    """What charts were told in the request behind a digest, so that it can be reproduced."""

    release_revision: int = 1
    api_versions_complete: bool = False

    def copy_from(self, request: ResolveRequest) -> None:
        self.release_revision = request.release_revision
        self.api_versions_complete = request.cluster.api_versions_complete


class Progress(Rendered):
    """How far an unfinished rollout or uninstall has come, so that a retry repeats no hook."""

    goal: str
    """The digest that is being rolled out, or `deletion`."""
    run: str = Field(default_factory=lambda: secrets.token_hex(8))
    """A random id, which marks the hook objects that were created for this goal."""
    hooks_done: list[str] = Field(default_factory=list)
    applied: bool = False
    refreshed: str | None = None
    """A hash of the `manual-refresh-time` under which the latest hook was awaited."""


class Failure(WireModel):
    """An error as the status reported it, and the digest that was being applied."""

    digest: str
    reason: str
    message: str


class Revision(WireModel):
    """A rollout of new manifests."""

    revision: str
    digest: str
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    """When it was applied in full, with its hooks."""
    error: str = ""
    """The reason of its latest failure, unless it has succeeded since."""


class Inventory(Rendered):
    format: int
    subscription: str
    digest: str | None = None
    """The digest of the last answer that was rolled out completely."""
    is_upgrade: bool = False
    """The value of `isUpgrade` in the request that produced this digest."""
    observed_at: AwareDatetime | None = None
    """When the source was looked up for the latest rollout. It is sent as `notBefore`."""
    releases: list[str] = Field(default_factory=list)
    """The Helm releases that are installed."""
    adopted: list[str] = Field(default_factory=list)
    """The releases that were found running, and whose first rollout has not finished."""
    from_ocm: bool = False
    """What Open Cluster Management's agent had deployed was entered in this inventory."""
    found_running: str | None = None
    """The digest of an answer whose adopted releases are as Helm left them, and need no hook."""
    filters_charts: bool = False
    """The releases were selected by a service that applies `labelSelector` to charts."""
    progress: Progress | None = None
    entries: list[InventoryEntry] = Field(default_factory=list)
    """The objects, in the order in which they are applied."""
    sources: list[str] = Field(default_factory=list)
    """The URLs of the Channels that the objects came from, as `repository_key` gives them."""
    warnings: list[str] = Field(default_factory=list)
    """A hash of each warning about the answer that an Event has reported."""
    notices: list[Notice] = Field(default_factory=list)
    """The same warnings in words, since Events expire."""
    failure: Failure | None = None
    """Why the latest attempt to apply an answer failed, if it did."""
    history: list[Revision] = Field(default_factory=list)
    """The latest rollouts, newest first."""
    refreshed: str | None = None
    """A hash of the last `manual-refresh-time` that was acted on."""
    tombstones: dict[str, AwareDatetime] = Field(default_factory=dict)
    """The ids of recently pruned objects, each with the time when it was pruned."""

    @property
    def has_begun(self) -> bool:
        """Whether a rollout was ever begun. Entries alone may have been handed over."""
        return bool(self.digest or self.progress)

    def advance_observed_at(self, moment: datetime) -> None:
        self.observed_at = max(moment, self.observed_at or moment)

    def progress_for(self, goal: str) -> Progress:
        """The progress towards this goal. Progress towards any other goal is discarded."""
        if self.progress is None or self.progress.goal != goal:
            self.progress = Progress(goal=goal)
        return self.progress

    def begin_revision(self, revision: str, digest: str, now: datetime) -> None:
        """Add a rollout to the history, unless this is a retry of the newest one."""
        if not self.history or self.history[0].digest != digest:
            newest = Revision(revision=revision, digest=digest, started_at=now)
            self.history = [newest, *self.history[: _MAX_HISTORY - 1]]

    def record_failure(self, failure: Failure) -> None:
        self.failure = failure
        newest = self.history[0] if self.history else None
        if newest and newest.digest == failure.digest and not newest.finished_at:
            newest.error = failure.reason

    def adopt(self, release: str | None) -> None:
        """Count a release that somebody else installed as installed, so that it is upgraded."""
        if release and release not in self.releases:
            self.releases.append(release)
            self.adopted.append(release)

    def entry(self, id: str) -> InventoryEntry | None:
        return next((entry for entry in self.entries if entry.id == id), None)

    def remove(self, ids: set[str]) -> None:
        self.entries = [entry for entry in self.entries if entry.id not in ids]

    def put_first(self, entries: list[InventoryEntry]) -> None:
        """Put these entries at the front, replacing any with the same ids."""
        self.remove({entry.id for entry in entries})
        self.entries[:0] = entries
        for entry in entries:
            self.tombstones.pop(entry.id, None)


class DeleteHooks(WireModel):
    """Charts' delete hooks, stored so that an uninstall needs neither service nor source."""

    format: int
    cluster_admin: bool
    """Whether the Subscription had clusterAdmin then. A tenant's hooks never run with it."""
    hooks: list[Hook]


def entry_for(resource: Resource, slot: str | None, cluster_admin: bool) -> InventoryEntry:
    """Build the entry for a resource or hook of an answer."""
    inherits = cluster_admin and ObjectId.parse(resource.id).is_a(SUBSCRIPTION)
    return InventoryEntry(
        id=resource.id,
        prune=resource.prune,
        sensitive=resource.sensitive,
        hook=isinstance(resource, Hook),
        release=release_of(resource),
        slot=slot,
        grants=[delivery_fingerprint(resource.manifest)] if inherits else [],
    )


def release_of(resource: Resource) -> str | None:
    """The resource's Helm release as `namespace/name`, or None if it is not from a chart."""
    return release_key(resource.release) if resource.release else None


def release_key(release: ReleaseInfo) -> str:
    """The form in which the inventory stores a release."""
    return f"{release.namespace}/{release.name}"
