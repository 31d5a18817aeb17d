"""Decides what charts are told about their release, and keeps the inventory's releases current.

A chart may render differently once `isUpgrade` is true, at another `releaseRevision`, or when it
sees only the cluster's own APIs. None of these alone must look like a change. So the service is
first asked in the way that produced the inventory's digest. Only if the digest differs even then
are the three worked out anew. The rollout records them before its first hook, and its retries
reuse them for as long as they give the same digest.

One Subscription has one revision, which all its charts share.
"""

from contextlib import suppress

from controller.apply.applier import Applier
from controller.inventory.model import Inventory, Rendered, release_of
from controller.inventory.store import InventoryStore
from controller.kube.api import METADATA
from controller.kube.kinds import CONFIG_MAP, SECRET, ObjectId
from controller.objects import labels_of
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
    request = request.model_copy(update={"is_upgrade": inventory.is_upgrade})
    first = inventory.progress or Rendered(api_versions_complete=True)
    current = None
    # A chart that has changed may render only as what it now is: the next revision.
    with suppress(RenderFailed, EmptyResult):
        current = await service.resolve(
            (inventory if inventory.digest else first).in_request(request)
        )
    if current:
        if current.response.digest == inventory.digest or current.response.schedule.blocked:
            return current
        await _adopt_running_releases(inventory, current.result, applier)
    releases = releases_in(current.result) if current else set(inventory.releases)
    is_upgrade = not releases.isdisjoint(inventory.releases)

    async def resolve(rendered: Rendered) -> Answer:
        wanted = rendered.in_request(request)
        return await _resolve_as(wanted, is_upgrade, current, service)

    used = inventory.release_revision if is_upgrade and inventory.digest else 0
    if progress := inventory.progress:
        with suppress(RenderFailed, EmptyResult):
            if (retry := await resolve(progress)).response.digest == progress.goal:
                return retry
        used = max(used, progress.release_revision)
    for release in inventory.adopted:
        used = max(used, await _revision_by_helm(release, applier))
    return await resolve(
        Rendered(release_revision=used + 1 if releases else 1, api_versions_complete=True)
    )


async def _resolve_as(
    request: ResolveRequest, is_upgrade: bool, current: Answer | None, service: ServiceClient
) -> Answer:
    """Resolve with this `isUpgrade`. `current` is the answer that was compared, if there is one."""

    async def resolve(is_upgrade: bool) -> Answer:
        wanted = request.model_copy(update={"is_upgrade": is_upgrade})
        return current if current and current.request == wanted else await service.resolve(wanted)

    try:
        return await resolve(is_upgrade)
    except RenderFailed:
        # Many charts refuse to render an upgrade when `lookup` finds no password. The install
        # render is safe for them, because the password in the cluster is kept.
        if is_upgrade and current and not current.request.is_upgrade:
            fields = (field for resource in current.result.resources for field in resource.volatile)
            if any(field.keep == "always" for field in fields):
                return await resolve(False)
        raise


async def _adopt_running_releases(inventory: Inventory, result: Result, applier: Applier) -> None:
    """Count a release as installed if it has an object in the cluster that the inventory lacks."""
    listed = {entry.id for entry in inventory.entries}
    for resource in result.resources:
        release, target = release_of(resource), ObjectId.parse(resource.id)
        if not release or release in inventory.releases or resource.id in listed:
            continue
        served = applier.context.discovery.known(target.group, target.kind)
        live = await applier.read_as_reconciler(target) if served else None
        if live and applier.owner.owns(live.manifest, resource):
            inventory.releases.append(release)
            inventory.adopted.append(release)


async def _revision_by_helm(release: str, applier: Applier) -> int:
    """The highest revision among Helm's records of the release, or 1 if there are none."""
    namespace, _, name = release.partition("/")
    revisions = [1]
    for kind in (SECRET, CONFIG_MAP):
        records = await applier.context.api.get(
            kind.collection(namespace), f"{METADATA}List", labelSelector=f"owner=helm,name={name}"
        )
        labels = (labels_of(item).get("version", "") for item in records["items"] or [])
        revisions += (int(label) for label in labels if label.isdecimal() and len(label) < 10)
    return max(revisions)


async def update_records(
    answer: Answer, store: InventoryStore, events: EventRecorder, cluster_admin: bool
) -> None:
    """Take note of what has changed about the releases, though it calls for no hook or deletion."""
    inventory = store.inventory
    let_go = _let_go_of_filtered(inventory, answer)
    is_relabelled = answer.response.digest == inventory.digest and _relabel(
        inventory, answer.result
    )
    if not (let_go or is_relabelled):
        return
    if stored := await store.load_delete_hooks(cluster_admin):
        latest = {hook.id: hook for hook in answer.result.hooks} if is_relabelled else {}
        kept = [_labelled_as(h, latest.get(h.id, h)) for h in stored if release_of(h) not in let_go]
        await store.save_delete_hooks(kept, cluster_admin)
    await store.save()
    for release in sorted(let_go):
        message = (
            f"The objects of the release {release} stay in the cluster, and are no longer managed: "
            "its chart does not match spec.packageFilter.labelSelector, which used to be ignored "
            "for charts"
        )
        await events.record("LetGo", message, warning=True)


def _let_go_of_filtered(inventory: Inventory, answer: Answer) -> set[str]:
    """Forget the releases that were installed only because charts were not filtered by label.

    Nobody has asked for their removal. A later change of the filter prunes as any change does.
    """
    # A service that sends no `resultDigest` does not filter charts yet.
    if inventory.filters_charts or not answer.response.result_digest:
        return set()
    inventory.filters_charts = not answer.degraded
    skipped = filter(None, (item.filtered_release for item in answer.result.skipped))
    filtered = {f"{release.namespace}/{release.name}" for release in skipped}
    entries = [entry for entry in inventory.entries if entry.release in filtered]
    let_go = {entry.release for entry in entries if entry.release and entry.prune}
    let_go |= filtered.intersection(inventory.releases)
    for entry in entries:
        entry.prune = False
    inventory.releases = [release for release in inventory.releases if release not in filtered]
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
            is_changed |= (entry.release, entry.sensitive) != (release_of(item), item.sensitive)
            entry.sensitive = item.sensitive
            if entry.release and (release := release_of(item)):
                renamed[entry.release] = release
    for entry in inventory.entries:
        entry.release = renamed.get(entry.release or "", entry.release)
    inventory.releases = sorted({renamed.get(name, name) for name in inventory.releases})
    return is_changed


def _labelled_as(stored: Hook, latest: Hook) -> Hook:
    return stored.model_copy(update={"release": latest.release, "sensitive": latest.sensitive})
