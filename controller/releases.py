"""Decides whether charts are rendered for an install or for an upgrade.

A chart may render otherwise once `isUpgrade` is set. So the service is asked as it was for the
digest in the inventory, and the flag changes only after that digest has moved by itself.
"""

from controller.apply.applier import Applier
from controller.inventory.model import Inventory, release_of
from controller.kube.kinds import ObjectId
from controller.runtime.service import Answer, Resolver
from fetcher.errors import RenderFailed
from fetcher.models import ResolveRequest, Result


def releases_in(result: Result) -> set[str]:
    return set(filter(None, map(release_of, [*result.resources, *result.hooks])))


async def resolve_for(
    inventory: Inventory, request: ResolveRequest, resolver: Resolver, applier: Applier
) -> Answer:
    """Releases that are found running are added to the inventory, which the caller saves."""
    resolver.never_before(inventory.observed_at)
    answer = await resolver.resolve(request, is_upgrade=inventory.is_upgrade)
    if answer.response.digest == inventory.digest or answer.response.schedule.blocked:
        return answer
    await _adopt_running(inventory, answer.result, applier)
    is_upgrade = not releases_in(answer.result).isdisjoint(inventory.releases)
    if is_upgrade == inventory.is_upgrade:
        return answer
    try:
        return await resolver.resolve(request, is_upgrade=is_upgrade)
    except RenderFailed:
        # Many charts refuse an upgrade when `lookup` finds no password. Here the live one is kept.
        fields = (field for resource in answer.result.resources for field in resource.volatile)
        if is_upgrade and any(field.keep == "always" for field in fields):
            return answer
        raise


async def _adopt_running(inventory: Inventory, result: Result, applier: Applier) -> None:
    listed = {entry.id for entry in inventory.entries}
    for resource in result.resources:
        release, target = release_of(resource), ObjectId.parse(resource.id)
        if not release or release in inventory.releases or resource.id in listed:
            continue
        served = applier.owner.shared.discovery.known(target.group, target.kind)
        live = await applier.peek(target) if served else None
        if live and applier.owner.owns(live.manifest, resource):
            inventory.releases.append(release)
            inventory.adopted.append(release)
