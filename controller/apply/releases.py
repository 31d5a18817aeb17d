"""Decides what charts are told about their release, and keeps the inventory's releases current.

A chart may render differently once `isUpgrade` is true, at another `releaseRevision`, or when it
sees only the cluster's own APIs. None of these alone must look like a change. So the service is
first asked in the way that produced the inventory's digest. Only if the digest differs even then
are the three worked out anew. The rollout records them before its first hook, and its retries
reuse them for as long as they give the same digest.

One Subscription has one revision, which all its charts share. A takeover from Open Cluster
Management's agent keeps Helm's revision if the charts render as Helm recorded them, so that it is
no upgrade.
"""

from contextlib import suppress
from dataclasses import dataclass

from controller.apply.applier import Applier
from controller.apply.helm_records import is_as_recorded, read_record, revision_of
from controller.inventory.model import Inventory, InventoryEntry, Rendered, release_key, release_of
from controller.inventory.store import InventoryStore
from controller.kube.api import METADATA
from controller.kube.discovery import Discovery
from controller.kube.kinds import CONFIG_MAP, SECRET, ObjectId
from controller.objects import host_of
from controller.runtime.events import EventRecorder
from controller.runtime.service import Answer, ServiceClient
from fetcher.errors import EmptyResult, RenderFailed
from fetcher.models import Hook, ResolveRequest, Result


def releases_in(result: Result) -> set[str]:
    return set(filter(None, map(release_of, [*result.resources, *result.hooks])))


async def resolve_install_or_upgrade(
    inventory: Inventory, request: ResolveRequest, service: ServiceClient, applier: Applier
) -> Answer:
    """Ask the service for the answer to roll out.

    Releases that are found running in the cluster are added to the inventory. The caller saves it.
    """
    service.advance_not_before(inventory.observed_at)
    asker = _Asker(request, service, applier.context.discovery)
    if inventory.from_ocm and not inventory.digest:
        if running := await _resolve_as_running(inventory, asker, applier):
            inventory.found_running = running.response.digest
            return running
        inventory.found_running = None
    current = await _compare(inventory, asker)
    if current:
        if current.response.digest == inventory.digest or current.response.schedule.blocked:
            return current
        await _adopt_running_releases(inventory, current.result, applier)
    answer = await _resolve_next(inventory, current, asker, applier)
    # If the comparison failed by a fault of the service, nothing may have changed after all.
    if not current and (again := await _compare(inventory, asker)):
        return again if again.response.digest == inventory.digest else answer
    return answer


@dataclass
class _Asker:
    """Asks for one Subscription's manifests in several ways, during one pass."""

    request: ResolveRequest
    service: ServiceClient
    discovery: Discovery
    _last: Answer | None = None

    async def resolve(self, rendered: Rendered, is_upgrade: bool) -> Answer:
        cluster = self.request.cluster
        if rendered.api_versions_complete:
            cluster = self.discovery.as_helm_sees(cluster)
        fields = {"release_revision": rendered.release_revision, "is_upgrade": is_upgrade}
        request = self.request.model_copy(update={**fields, "cluster": cluster})
        if not (self._last and self._last.request == request):
            self._last = await self.service.resolve(request)
        return self._last


async def _resolve_as_running(
    inventory: Inventory, asker: _Asker, applier: Applier
) -> Answer | None:
    """The answer at Helm's revision, if its adopted releases are just as Helm recorded them."""
    api, discovery = applier.context.api, applier.context.discovery
    records = {name: await read_record(api, discovery, name) for name in inventory.adopted}
    if not (revision := max((r.revision for r in records.values() if r), default=0)):
        return None
    rendered = Rendered(release_revision=revision, api_versions_complete=True)
    # A chart may refuse to render an upgrade, since `lookup` finds no password.
    for is_upgrade in dict.fromkeys([revision > 1, False]):
        with suppress(RenderFailed, EmptyResult):
            answer = await asker.resolve(rendered, is_upgrade)
            kept = [(name, records[name]) for name in releases_in(answer.result) & records.keys()]
            is_same = all(r and is_as_recorded(answer.result, name, r) for name, r in kept)
            return answer if kept and is_same else None
    return None


async def _compare(inventory: Inventory, asker: _Asker) -> Answer | None:
    """The answer as it was last asked for, or None if the source no longer renders in that way."""
    if inventory.digest:
        ways: list[tuple[Rendered, bool]] = [(inventory, inventory.is_upgrade)]
    else:
        # A chart may need a value to be installed that a takeover, which is an upgrade, does not.
        first = inventory.progress or Rendered(api_versions_complete=True)
        ways = [(first, False), (first, True)]
    for rendered, is_upgrade in ways:
        with suppress(RenderFailed, EmptyResult):
            return await asker.resolve(rendered, is_upgrade)
    return None


async def _resolve_next(
    inventory: Inventory, current: Answer | None, asker: _Asker, applier: Applier
) -> Answer:
    """The answer of the unfinished rollout if that still holds, or else of the next revision."""
    releases = releases_in(current.result) if current else set(inventory.releases)
    is_upgrade = not releases.isdisjoint(inventory.releases)

    async def resolve(rendered: Rendered) -> Answer:
        try:
            return await asker.resolve(rendered, is_upgrade)
        except RenderFailed:
            if is_upgrade and current and _may_render_as_install(current):
                return await asker.resolve(rendered, is_upgrade=False)
            raise

    used = [inventory.release_revision]
    if progress := inventory.progress:
        with suppress(RenderFailed, EmptyResult):
            if (retry := await resolve(progress)).response.digest == progress.goal:
                return retry
        used.append(progress.release_revision)
    used += [await _revision_by_helm(release, applier) for release in inventory.adopted]
    revision = max(used) + 1 if is_upgrade else 1
    return await resolve(Rendered(release_revision=revision, api_versions_complete=True))


def _may_render_as_install(current: Answer) -> bool:
    """Many charts refuse to render an upgrade when `lookup` finds no password.

    The install render is safe for them, because the password in the cluster is kept.
    """
    fields = (field for resource in current.result.resources for field in resource.volatile)
    return not current.request.is_upgrade and any(field.keep == "always" for field in fields)


async def _adopt_running_releases(inventory: Inventory, result: Result, applier: Applier) -> None:
    """Count a release as installed if it has an object in the cluster that the inventory lacks."""
    listed = {entry.id for entry in inventory.entries}
    for resource in result.resources:
        release, target = release_of(resource), ObjectId.parse(resource.id)
        if not release or release in inventory.releases or resource.id in listed:
            continue
        served = applier.context.discovery.known(target.group, target.kind)
        live = await applier.read_as_reconciler(target) if served else None
        if live is None:
            continue
        # A release may also be moving here from another Subscription.
        of_host = applier.context.inventories.saved(host_of(live.manifest)).releases
        if applier.owner.owns(live.manifest, resource) or release in of_host:
            inventory.adopt(release)


async def _revision_by_helm(release: str, applier: Applier) -> int:
    """The highest revision among Helm's records of the release, or 1 if there are none."""
    namespace, _, name = release.partition("/")
    revisions = [1]
    for kind in (SECRET, CONFIG_MAP):
        records = await applier.context.api.get(
            kind.collection(namespace), f"{METADATA}List", labelSelector=f"owner=helm,name={name}"
        )
        revisions += map(revision_of, records["items"] or [])
    return max(revisions)


async def update_records(
    answer: Answer, store: InventoryStore, events: EventRecorder, cluster_admin: bool
) -> None:
    """Take note of what has changed about the releases, though it calls for no hook or deletion."""
    inventory, before = store.inventory, set(store.inventory.releases)
    let_go = _let_go_of_filtered(inventory, answer)
    forgotten = before.difference(inventory.releases)
    is_relabelled = answer.response.digest == inventory.digest and _relabel(
        inventory, answer.result
    )
    if not (let_go or forgotten or is_relabelled):
        return
    if stored := await store.load_delete_hooks(cluster_admin):
        latest = {hook.id: hook for hook in answer.result.hooks} if is_relabelled else {}
        kept = [hook for hook in stored if release_of(hook) not in forgotten]
        await store.save_delete_hooks(
            [_labelled_as(h, latest.get(h.id, h)) for h in kept], cluster_admin
        )
    await store.save()
    if let_go:
        message = (
            "spec.packageFilter.labelSelector now applies to charts. What it leaves out stays in "
            f"the cluster, and is no longer managed: {', '.join(str(e.target) for e in let_go)}"
        )
        await events.record("LetGo", message, warning=True)


def _let_go_of_filtered(inventory: Inventory, answer: Answer) -> list[InventoryEntry]:
    """Spare the objects that were applied only because charts were not filtered by label.

    Nobody has asked for their removal. A later change of the filter prunes as any change does.
    """
    # A service that sends no `resultDigest` does not filter charts yet.
    if inventory.filters_charts or not answer.response.result_digest:
        return []
    inventory.filters_charts = not answer.degraded
    result = answer.result
    skipped = filter(None, (item.filtered_release for item in result.skipped))
    filtered = set(map(release_key, skipped))
    # A release stays if the filter selects another version of its chart.
    gone = filtered - releases_in(result)
    wanted = {resource.id for resource in [*result.resources, *result.hooks]}
    inventory.releases = [release for release in inventory.releases if release not in gone]
    let_go = [
        e for e in inventory.entries if e.release in filtered and e.id not in wanted and e.prune
    ]
    for entry in let_go:
        entry.prune = False
    return let_go


def _relabel(inventory: Inventory, result: Result) -> bool:
    """Copy `release` and `sensitive` from an answer with the same digest. Return whether any moved.

    A new alias that changes no manifest only renames the release. Without this, the old name would
    count as a release that left the source, and its delete hooks would run.
    """
    latest = {item.id: item for item in [*result.hooks, *result.resources]}
    renamed, is_changed = {}, False
    for entry in inventory.entries:
        if item := latest.get(entry.id):
            sensitive = entry.sensitive or item.sensitive
            is_changed |= (entry.release, entry.sensitive) != (release_of(item), sensitive)
            entry.sensitive = sensitive
            if entry.release and (release := release_of(item)):
                renamed[entry.release] = release
    for entry in inventory.entries:
        entry.release = renamed.get(entry.release or "", entry.release)
    inventory.releases = sorted({renamed.get(name, name) for name in inventory.releases})
    return is_changed


def _labelled_as(stored: Hook, latest: Hook) -> Hook:
    return stored.model_copy(update={"release": latest.release, "sensitive": latest.sensitive})
