"""Brings each object of an answer into line with its manifest, and writes only where needed.

An object's inventory entry records a hash of the manifest that was applied, and of the state that
this left the object in. If the manifest is the same and the watch shows that state, the object
costs no request, even after a restart. Otherwise it is read. It is then taken from a host that has
let go of it, the fields that are others' are left out of its manifest, and the rest is applied.
"""

import secrets
from dataclasses import dataclass, field

from controller.apply import drift, volatile
from controller.apply.applier import Applier, LiveObject, Write
from controller.apply.autoscalers import leave_to_autoscaler
from controller.apply.conflicts import host_insists, leave_to_rivals
from controller.apply.foreign_fields import ForeignFields, filled_in_by_cluster, ignored_hashes
from controller.apply.handover import Handover
from controller.apply.hooks import refresh_mark
from controller.apply.ignore_fields import IgnoreRule, ignored_paths
from controller.errors import NotOurs, first_few
from controller.inventory.model import InventoryEntry, LastApply
from controller.kube import fields
from controller.kube.kinds import AUTOSCALER, CRD, JOB, SECRET, SUBSCRIPTION, ObjectId
from controller.kube.watches import observe, short_hash
from controller.objects import (
    MANUAL_REFRESH,
    WANTED_AGAIN,
    SubscriptionObject,
    annotations_of,
    host_of,
)
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, RECONCILE_OPTION, locate, pointer_to
from fetcher.models import Resource

_STAMPS = (HOSTING_SUBSCRIPTION, RECONCILE_OPTION)
_REFRESH_POINTER = pointer_to("/metadata/annotations", MANUAL_REFRESH)


@dataclass(frozen=True, kw_only=True)
class SyncOptions:
    ignore_rules: list[IgnoreRule]
    fights: drift.Fights
    is_refresh: bool
    """Somebody asked for this pass. It writes every object, and delays no repair."""


@dataclass
class _Attempt:
    """One object's sync: what is asked for, and what its latest read led to."""

    resource: Resource
    entry: InventoryEntry
    renew: bool
    record: LastApply
    """What the entry will record. It is completed as the sync goes on."""
    is_repair: bool
    """The same manifest has been applied before, with the same settings."""
    is_forced: bool
    """The object is written even if it seems to be unchanged."""
    is_drift: bool = False
    """Nothing on the Subscription's side has changed, so whatever the write changes was drift."""
    is_written: bool = False
    before: LiveObject | None = None
    writers: set[str] = field(default_factory=set)
    """The other field managers that had set the manifest's fields to other values."""


class Syncer:
    """Syncs the objects of one answer, during one reconcile pass."""

    def __init__(
        self,
        applier: Applier,
        handover: Handover,
        events: EventRecorder,
        options: SyncOptions,
        answer: Answer,
    ) -> None:
        self._applier, self._handover, self._events = applier, handover, events
        self._options, self._digest = options, answer.response.digest
        self._autoscalers = [
            r.manifest for r in answer.result.resources if ObjectId.parse(r.id).is_a(AUTOSCALER)
        ]
        self._owner, self._context = applier.owner, applier.context

    def announce(self, resource: Resource, entry: InventoryEntry, was_rolled_out: bool) -> None:
        """Prepare the entry for being saved before any write.

        If the manifest has changed, the recorded state is dropped, since a crash could leave either
        manifest applied. `was_rolled_out` says that this very answer has been applied in full.
        """
        content = self._content(resource)
        if entry.applied and entry.applied.content != content:
            entry.applied = entry.applied.model_copy(update={"state": ""})
        elif entry.applied is None and was_rolled_out and _has_ttl(resource):
            # An older release kept no such record, but it has run this Job.
            entry.applied = LastApply(uid="", content=content, may_vanish=True)

    async def sync(self, resource: Resource, entry: InventoryEntry, renew: bool) -> bool:
        """Apply the object if need be, and update its entry. Return whether it was created."""
        options, last = self._options, entry.applied
        await self._start_watches(entry)
        content, settings = self._content(resource), self._settings(resource)
        is_repair = last is not None and (last.content, last.settings) == (content, settings)
        # A retry may have a new render, whose random values must reach all objects or none.
        is_forced = options.is_refresh or (renew and _has_changing_fields(resource))
        if options.is_refresh or not is_repair:
            options.fights.forget(entry.id)
        if last and is_repair and self._may_skip(entry, is_forced):
            self._applier.uids[entry.id] = last.uid
            return False
        record = LastApply(uid="", content=content, settings=settings)
        attempt = _Attempt(resource, entry, renew, record, is_repair, is_forced)
        attempt.is_drift = is_repair and not drift.has_new_inputs(self._context, entry)
        live = await self._applier.apply(resource, lambda live: self._decide(attempt, live))
        if attempt.before and not fields.managers(attempt.before.manifest):
            # The server did not track this object's fields. It has only now given those that exist
            # a manager, from which `replace` can take them.
            live = await self._applier.apply(resource, lambda live: self._decide(attempt, live))
        if live and attempt.is_written:
            await self._record(attempt, live)
        self._context.watches.note(entry.target, live.manifest if live else None)
        return attempt.is_written and attempt.before is None

    def _may_skip(self, entry: InventoryEntry, is_forced: bool) -> bool:
        if self._options.fights.is_paused(entry.id):
            return True
        return not is_forced and drift.is_settled(self._context, entry, self._owner.field_manager)

    async def _decide(self, attempt: _Attempt, live: LiveObject | None) -> Write | None:
        resource, entry, record = attempt.resource, attempt.entry, attempt.record
        manager, attempt.is_written = self._owner.field_manager, False
        finished = self._finished_run(entry, record.content) if live is None else None
        # Removing the annotation has every object written too, but asks for no Job to run again.
        is_asked_for = self._options.is_refresh and refresh_mark(self._owner.subscription)
        if finished and not (finished.has_failed and is_asked_for):
            entry.applied = finished.model_copy(update={"settings": record.settings})
            return None
        if live and attempt.is_repair and not attempt.is_forced:
            observation = observe(live.manifest, live.target.is_a(JOB))
            if drift.is_unchanged(self._context, entry, manager, observation):
                return None
        attempt.is_written, attempt.before = True, live
        manifest = volatile.to_apply(resource, live.manifest if live else None, attempt.renew)
        for pointer in filled_in_by_cluster(manifest):
            manifest.pop(pointer.removeprefix("/"), None)
        ignored = ignored_paths(self._options.ignore_rules, entry.target)
        if entry.target.is_a(SUBSCRIPTION):
            record.refresh = refresh_mark(SubscriptionObject(manifest))
        refresh = [_REFRESH_POINTER] if record.refresh else []
        record.ignored = ignored_hashes(manifest, ignored + refresh)
        if attempt.is_repair or (entry.applied and entry.applied.refresh == record.refresh):
            # Undoing somebody's refresh would be another one, and would abandon a running hook.
            ignored += refresh
        if live is None:
            entry.conflicts = {}
            return Write(manifest)
        live = await self._reclaim(attempt, live)
        set_before = entry.applied.ignored if entry.applied else []
        return await self._share(
            attempt, ForeignFields(manifest, live, manager, ignored, set_before)
        )

    def _finished_run(self, entry: InventoryEntry, content: str) -> LastApply | None:
        """The record of a finished Job with this manifest. It may have been another's until now."""
        if not entry.target.is_a(JOB):
            return None
        others = (str(o.subscription) for o in self._handover.others_listing(entry.target))
        theirs = (self._context.inventories.entry(name, entry.id) for name in others)
        records = (found.applied for found in ([entry] if entry.applied else theirs) if found)
        same = (record for record in records if record and record.content == content)
        return next((r for r in same if drift.has_run_its_course(self._context.watches, r)), None)

    async def _reclaim(self, attempt: _Attempt, live: LiveObject) -> LiveObject:
        """Make the object this Subscription's where it is due, and return it afterwards."""
        resource, last = attempt.resource, attempt.entry.applied
        if attempt.entry.deleting:
            # A leader that has been replaced may still have a delete in flight. Changing the
            # resourceVersion voids it, which applying an unchanged manifest would not do.
            mark = {"metadata": {"annotations": {WANTED_AGAIN: secrets.token_hex(4)}}}
            live = await self._applier.patch(live, mark, resource.sensitive)
        if last and last.hosted and last.uid == live.uid and not host_of(live.manifest):
            # The hosting annotation has drifted away, as it does in a `kubectl replace`.
            return await self._applier.set_host(live, self._owner, resource.sensitive) or live
        if attempt.entry.inherits(live.manifest) and not self._owner.owns(live.manifest, resource):
            # OCM's agent had installed it under another release name.
            return await self._applier.set_host(live, self._owner, resource.sensitive) or live
        taken = await self._handover.take(live, resource)
        if taken is not live:
            attempt.is_drift = False
        return taken

    async def _share(self, attempt: _Attempt, foreign: ForeignFields) -> Write:
        """Decide what is written to an object in which others may have fields."""
        resource, entry, handover = attempt.resource, attempt.entry, self._handover
        live, is_changed = foreign.live, not attempt.is_repair
        others = list(handover.others_listing(live.target))
        rivals = [other for other in others if other.cluster_admin]
        is_taking = self._owner.takes_ownership(resource)
        insists = is_taking and await host_insists(handover, live, resource, rivals)
        try:
            claim = self._owner.claim(live.manifest, resource, rivals, insists)
        except NotOurs:
            hosts = [other for other in others if other.hosts(live.manifest)]
            is_eligible = self._owner.may_take(live.target)
            entry.conflicts = await leave_to_rivals(
                handover, foreign, resource, hosts if is_eligible else [], is_changed
            )
            raise
        attempt.record.depends_on = await leave_to_autoscaler(
            self._context.api, foreign, self._autoscalers
        )
        entry.conflicts = await leave_to_rivals(handover, foreign, resource, rivals, is_changed)
        attempt.writers = {
            held.manager
            for held in foreign.held
            if held.wanted != held.live and locate(foreign.manifest, held.pointer)
        }
        return Write(foreign.manifest, claim, foreign.is_foreign)

    async def _record(self, attempt: _Attempt, live: LiveObject) -> None:
        resource, entry, record = attempt.resource, attempt.entry, attempt.record
        observation = observe(live.manifest, live.target.is_a(JOB))
        record.uid, record.hosted = live.uid, self._owner.hosts(live.manifest)
        record.shared = bool(entry.conflicts) or self._owner.reconcile_option(resource) == "replace"
        record.state = observation.state(self._owner.field_manager, record.shared) or ""
        record.rivals = drift.rivals_contents(self._context, entry)
        record.may_vanish = observation.is_finished or _has_ttl(resource)
        if warnings := self._applier.warnings.get(entry.id):
            # A later version of the CRD may have the fields that were dropped as unknown.
            definition = ObjectId(CRD.group, CRD.name, "", live.kind.resource)
            await self._context.watches.start(definition)
            if mark := self._context.watches.mark(definition):
                record.depends_on[definition.id] = mark
        last, was_deleting = entry.applied, entry.deleting
        entry.applied, entry.deleting, entry.inherited = record, False, None
        await self._start_watches(entry)
        if attempt.is_drift and last and last.state and not was_deleting:
            # After a handover, what changed is the previous host's fields.
            if last.hosted or not record.hosted:
                await self._report_drift(attempt, live)
        elif warnings:
            text = "some fields were left out" if resource.sensitive else first_few(warnings, "; ")
            await self._events.record("ManifestAdjusted", f"{live.target}: {text}", warning=True)

    async def _report_drift(self, attempt: _Attempt, live: LiveObject) -> None:
        resource, before = attempt.resource, attempt.before
        if before is None:
            what = "it was deleted"
        elif paths := drift.restored_paths(resource, before.manifest, live.manifest):
            who = f" by {first_few(sorted(attempt.writers))}" if attempt.writers else ""
            what = f"{first_few(drift.shown_paths(paths, resource.sensitive))} changed{who}"
        else:
            return
        description = f"{live.target}: {what}"
        self._options.fights.count_repair(attempt.entry.id, description)
        await self._events.record("DriftUndone", f"Restored {description}", warning=True)

    async def _start_watches(self, entry: InventoryEntry) -> None:
        for id in (entry.id, *(entry.applied.depends_on if entry.applied else ())):
            await self._context.watches.start(ObjectId.parse(id))

    def _content(self, resource: Resource) -> str:
        target, manifest = ObjectId.parse(resource.id), volatile.stable_content(resource)
        if target.is_a(SECRET):
            # A hash of the Secret alone would let readers of the inventory guess a weak password.
            return short_hash([self._digest, resource.id])
        if target.is_a(JOB):
            # Labels, which a Job inherits, and other stamps are no reason to run it again.
            notes = {k: v for k, v in annotations_of(manifest).items() if k not in _STAMPS}
            manifest = manifest | {"metadata": notes}
        return short_hash([manifest, self._digest if _has_changing_fields(resource) else ""])

    def _settings(self, resource: Resource) -> str:
        target, option = ObjectId.parse(resource.id), self._owner.reconcile_option(resource)
        ignored = ignored_paths(self._options.ignore_rules, target)
        stamps = resource.manifest["metadata"].get("labels") if target.is_a(JOB) else None
        return (
            short_hash([ignored, option, stamps]) if ignored or stamps or option != "merge" else ""
        )


def _has_changing_fields(resource: Resource) -> bool:
    """Whether the object has volatile fields that take new values with each new digest."""
    return any(volatile_field.keep == "untilChanged" for volatile_field in resource.volatile)


def _has_ttl(resource: Resource) -> bool:
    place = locate(resource.manifest, "/spec/ttlSecondsAfterFinished")
    return ObjectId.parse(resource.id).is_a(JOB) and bool(place and place[0][place[1]] is not None)
