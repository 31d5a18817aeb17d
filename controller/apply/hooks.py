"""Runs hooks, each once for a goal, however often the work is taken up again."""

from collections.abc import Collection, Sequence

from controller.agent.status import Reporter
from controller.apply import volatile
from controller.apply.applier import Applier, Live
from controller.entries import entry_for
from controller.errors import Failure
from controller.inventory.model import Entry, release_of
from controller.inventory.store import Ledger
from controller.kube.completion import Outcome, await_outcome, outcome_of
from controller.kube.kinds import CRD, JOB, NAMESPACE, POD, ObjectId
from controller.objects import annotations_of
from controller.runtime.waiting import time_limit, unless
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Hook, Manifest

HOOK_FAILED = "HookFailed"
DELETE_EVENTS = frozenset({"pre-delete", "post-delete"})
_RUN = f"{OCM_GROUP}/hook-run"
_TTL = "ttlSecondsAfterFinished"


def refuse_unsupported(hooks: Sequence[Hook]) -> None:
    for hook in hooks:
        if hook.manifest["kind"] == "AnsibleJob":
            raise Failure(
                "NotSupported",
                f"{hook.origin}: AnsibleJob hooks are not supported; use a Job, or remove it",
            )


def runs_to_an_end(target: ObjectId) -> bool:
    return target.is_a(JOB, POD)


class HookRunner:
    def __init__(self, applier: Applier, ledger: Ledger, reporter: Reporter, goal: str) -> None:
        self._applier, self._ledger, self._reporter, self._goal = applier, ledger, reporter, goal
        self._owner, self._inventory = applier.owner, ledger.inventory

    async def run(
        self, event: str, hooks: Sequence[Hook], releases: Collection[str | None]
    ) -> None:
        """Those of `hooks`, which come in weight order, that are for this event and releases."""
        due = [
            (hook, slot)
            for hook, slot in zip(hooks, volatile.slots(hooks), strict=True)
            if event in hook.events and release_of(hook) in releases
        ]
        for hook, slot in due:
            done = self._inventory.pursue(self._goal).hooks_done
            if (step := f"{event} {slot or hook.id}") not in done:
                await self._run_one(event, hook, slot)
                done.append(step)
                await self._ledger.save()
        # Only now: a Job may need the account that an earlier hook created.
        for hook, slot in reversed(due):
            await self._tidy(event, hook, slot, "hook-succeeded")

    async def _run_one(self, event: str, hook: Hook, slot: str | None) -> None:
        run, earlier = self._run_mark(event), self._recorded(hook, slot)
        live = await self._applier.read(volatile.renamed(hook, earlier.id) if earlier else hook)
        if not (live and _is_under_way(live, run)):
            live = await self._start(_prepared(hook, live, run), slot, live)
        if not runs_to_an_end(live.target):
            return
        await self._reporter.event("HookRunning", f"Waiting for the {event} hook {live.target}")
        shared, complaint = self._owner.shared, f"the {event} hook {live.target}"
        async with time_limit(shared.options.timeout_seconds, f"{complaint} is still running"):
            ending = await_outcome(shared.api, live.kind, live.manifest)
            outcome = await unless(self._applier.interruption, ending)
        if outcome is not Outcome.SUCCEEDED:
            await self._tidy(event, hook, slot, "hook-failed")
            raise Failure(HOOK_FAILED, f"{complaint} {outcome.value}; it will be run again")

    async def _start(self, hook: Hook, slot: str | None, earlier: Live | None) -> Live:
        if earlier and _must_make_way(earlier, hook):
            if self._owner.owns(earlier.manifest, hook):
                await self._applier.delete(earlier, hook.sensitive)
                await self._applier.await_deletion(earlier)
            elif runs_to_an_end(earlier.target):
                raise self._owner.not_ours(earlier.manifest, hook)
        replaced = self._recorded(hook, slot)
        self._inventory.forget({hook.id, replaced.id} if replaced else {hook.id})
        self._inventory.entries.append(entry_for(hook, slot, self._owner.cluster_admin))
        await self._ledger.save()
        return await self._applier.apply(hook, renew=True)

    async def _tidy(self, event: str, hook: Hook, slot: str | None, policy: str) -> None:
        deletes, spec = policy in _policies(hook) and _is_disposable(hook), _job_spec(hook)
        entry = self._recorded(hook, slot)
        if not (entry and entry.hook and (deletes or _TTL in spec)):
            return
        live = await self._applier.peek(entry.target)
        # The hook may be for a later event too, and be running for that one now.
        if live is None or annotations_of(live.manifest).get(_RUN) != self._run_mark(event):
            return
        if not self._owner.hosts(live.manifest):
            return
        if deletes:
            await self._applier.delete(live, hook.sensitive)
        else:
            await self._applier.patch(live, {"spec": {_TTL: spec[_TTL]}}, hook.sensitive)

    def _run_mark(self, event: str) -> str:
        return f"{self._inventory.pursue(self._goal).run}-{event}"

    def _recorded(self, hook: Hook, slot: str | None) -> Entry | None:
        if slot is None:
            return self._inventory.entry(hook.id)
        return next((entry for entry in self._inventory.entries if entry.slot == slot), None)


def _is_under_way(live: Live, run: str) -> bool:
    started = annotations_of(live.manifest).get(_RUN) == run
    return started and outcome_of(live.manifest) is not Outcome.FAILED


def _prepared(hook: Hook, earlier: Live | None, run: str) -> Hook:
    """Marked with its run. A Job gets its time to live only once its outcome is on record."""
    manifest = volatile.to_apply(hook, earlier.manifest if earlier else None, renew=True)
    manifest["metadata"]["name"] = hook.manifest["metadata"]["name"]
    manifest["metadata"]["annotations"] = annotations_of(manifest) | {_RUN: run}
    if _TTL in _job_spec(hook):
        manifest["spec"] = {key: value for key, value in manifest["spec"].items() if key != _TTL}
    return hook.model_copy(update={"manifest": manifest})


def _job_spec(hook: Hook) -> Manifest:
    spec = hook.manifest.get("spec")
    return spec if ObjectId.parse(hook.id).is_a(JOB) and isinstance(spec, dict) else {}


def _must_make_way(earlier: Live, hook: Hook) -> bool:
    target = ObjectId.parse(hook.id)
    replaced = earlier.target != target or "before-hook-creation" in _policies(hook)
    return (runs_to_an_end(target) and earlier.target == target) or (
        replaced and _is_disposable(hook)
    )


def _is_disposable(hook: Hook) -> bool:
    return hook.prune and not ObjectId.parse(hook.id).is_a(CRD, NAMESPACE)


def _policies(hook: Hook) -> set[str]:
    default = "before-hook-creation" if hook.release else ""
    text = annotations_of(hook.manifest).get("helm.sh/hook-delete-policy") or default
    return {policy.strip().lower() for policy in text.split(",")}
