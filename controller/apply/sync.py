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
from controller.apply.foreign_fields import ForeignFields
from controller.apply.handover import Handover
from controller.apply.ignore_fields import IgnoreRule, ignored_paths
from controller.errors import NotOurs, first_few
from controller.inventory.model import InventoryEntry, LastApply
from controller.kube import fields
from controller.kube.kinds import AUTOSCALER, JOB, SECRET, ObjectId
from controller.kube.watches import observe, short_hash
from controller.objects import WANTED_AGAIN, host_of
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer
from fetcher.formats.objects import locate
from fetcher.models import Resource


@dataclass(frozen=True, kw_only=True)
class SyncOptions:
    ignore_rules: list[IgnoreRule]
    fights: drift.Fights
    is_refresh: bool
    """Somebody asked for this pass. It trusts no watch, and delays no repair."""


@dataclass
class _Attempt:
    """One object's sync: what is asked for, and what its latest read led to."""

    resource: Resource
    entry: InventoryEntry
    renew: bool
    record: LastApply
    """What the entry will record. It is completed as the sync goes on."""
    is_repair: bool
    """The same manifest has been applied before, so any change that the write makes was drift."""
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
        record = LastApply(
            uid="", content=self._content(resource), settings=self._settings(resource)
        )
        is_same = last is not None and (last.content, last.settings) == (
            record.content,
            record.settings,
        )
        # A retry may have a new render, whose random values must reach all objects or none.
        is_repair = is_same and not (renew and _has_changing_fields(resource))
        if last and is_repair and not options.is_refresh:
            is_settled = drift.is_settled(self._context, entry, self._owner.field_manager)
            if is_settled or options.fights.is_paused(entry.id):
                self._applier.uids[entry.id] = last.uid
                return False
        if options.is_refresh or not is_repair:
            options.fights.forget(entry.id)
        attempt = _Attempt(resource, entry, renew, record, is_repair)
        live = await self._applier.apply(resource, lambda live: self._decide(attempt, live))
        if attempt.before and not fields.managers(attempt.before.manifest):
            # The server did not track this object's fields. It has only now given those that exist
            # a manager, from which `replace` can take them.
            live = await self._applier.apply(resource, lambda live: self._decide(attempt, live))
        if live:
            await self._record(attempt, live)
        return attempt.is_written and attempt.before is None

    async def _decide(self, attempt: _Attempt, live: LiveObject | None) -> Write | None:
        resource, entry, last = attempt.resource, attempt.entry, attempt.entry.applied
        manager, attempt.is_written = self._owner.field_manager, False
        if live is None:
            is_same = last is not None and last.content == attempt.record.content
            if last and is_same and drift.has_run_its_course(self._context.watches, last):
                entry.applied = last.model_copy(update={"settings": attempt.record.settings})
                return None
        elif attempt.is_repair:
            observation = observe(live.manifest, live.target.is_a(JOB))
            if drift.is_unchanged(self._context, entry, manager, observation):
                return None
        attempt.is_written, attempt.before = True, live
        manifest = volatile.to_apply(resource, live.manifest if live else None, attempt.renew)
        if entry.target.kind == "ClusterRole" and manifest.get("aggregationRule"):
            # The cluster fills in these rules, and resetting them would revoke access.
            manifest.pop("rules", None)
        if live is None:
            entry.conflicts = {}
            return Write(manifest)
        live = await self._reclaim(attempt, live)
        ignored = ignored_paths(self._options.ignore_rules, entry.target)
        return await self._share(attempt, live, ForeignFields(manifest, live, manager, ignored))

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
        taken = await self._handover.take(live, resource)
        if taken is not live:
            attempt.is_repair = False
        return taken

    async def _share(self, attempt: _Attempt, live: LiveObject, foreign: ForeignFields) -> Write:
        """Decide what is written to an object in which others may have fields."""
        resource, entry, handover = attempt.resource, attempt.entry, self._handover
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
                handover, foreign, resource, hosts if is_eligible else []
            )
            raise
        foreign.leave_to_controllers(is_new_content=not attempt.is_repair)
        autoscaler = await leave_to_autoscaler(self._context.api, foreign, self._autoscalers)
        attempt.record.autoscaler = autoscaler.id if autoscaler else None
        entry.conflicts = await leave_to_rivals(handover, foreign, resource, rivals)
        attempt.writers = {
            held.manager
            for held in foreign.held
            if held.wanted != held.live and locate(foreign.manifest, held.pointer)
        }
        return Write(foreign.manifest, claim, foreign.is_foreign)

    async def _record(self, attempt: _Attempt, live: LiveObject) -> None:
        resource, entry, last = attempt.resource, attempt.entry, attempt.entry.applied
        observation = observe(live.manifest, live.target.is_a(JOB))
        may_vanish = observation.is_finished or _has_ttl(resource)
        if last and not attempt.is_written:
            entry.applied = last.model_copy(update={"may_vanish": may_vanish})
            return
        record = attempt.record
        record.uid, record.hosted = live.uid, self._owner.hosts(live.manifest)
        record.shared = bool(entry.conflicts) or self._owner.reconcile_option(resource) == "replace"
        record.state = observation.state(self._owner.field_manager, record.shared) or ""
        record.may_vanish = may_vanish
        entry.applied, was_deleting, entry.deleting = record, entry.deleting, False
        await self._start_watches(entry)
        if attempt.is_repair and last and last.state and not was_deleting:
            await self._report_drift(attempt, live, last)
        elif warnings := self._applier.warnings.get(entry.id):
            text = (
                "fields were left out or merged"
                if resource.sensitive
                else first_few(warnings, "; ")
            )
            await self._events.record("ManifestAdjusted", f"{live.target}: {text}", warning=True)

    async def _report_drift(self, attempt: _Attempt, live: LiveObject, last: LastApply) -> None:
        if attempt.before is None:
            what = "it was deleted"
        elif attempt.record.hosted and not last.hosted:
            return  # What changed is the previous host's fields, which were handed over.
        elif paths := list(drift.changed_paths(attempt.before.manifest, live.manifest)):
            who = f" by {first_few(sorted(attempt.writers))}" if attempt.writers else ""
            what = f"{first_few(drift.shown_paths(paths, attempt.resource.sensitive))} changed{who}"
        else:
            return
        description = f"{live.target}: {what}"
        self._options.fights.count_repair(attempt.entry.id, description)
        await self._events.record("DriftUndone", f"Restored {description}", warning=True)

    async def _start_watches(self, entry: InventoryEntry) -> None:
        await self._context.watches.start(entry.target)
        if entry.applied and entry.applied.autoscaler:
            await self._context.watches.start(ObjectId.parse(entry.applied.autoscaler))

    def _content(self, resource: Resource) -> str:
        if ObjectId.parse(resource.id).is_a(SECRET):
            # A hash of the Secret alone would let readers of the inventory guess a weak password.
            return short_hash([self._digest, resource.id])
        digest = self._digest if _has_changing_fields(resource) else ""
        return short_hash([volatile.stable_content(resource), digest])

    def _settings(self, resource: Resource) -> str:
        ignored = ignored_paths(self._options.ignore_rules, ObjectId.parse(resource.id))
        option = self._owner.reconcile_option(resource)
        return short_hash([ignored, option]) if ignored or option != "merge" else ""


def _has_changing_fields(resource: Resource) -> bool:
    """Whether the object has volatile fields that take new values with each new digest."""
    return any(volatile_field.keep == "untilChanged" for volatile_field in resource.volatile)


def _has_ttl(resource: Resource) -> bool:
    place = locate(resource.manifest, "/spec/ttlSecondsAfterFinished")
    return ObjectId.parse(resource.id).is_a(JOB) and bool(place and place[0][place[1]] is not None)
