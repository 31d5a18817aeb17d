"""Finds what is left of OCM's operator: processes that still run, and what its removal would take.

Removing its add-on from a managed cluster can destroy things in two ways. The add-on's pre-delete
Job deletes the HelmRelease and Subscription CRDs. And those CRDs are in the add-on's work, so the
work agent deletes them with it, unless the work orphans them.
"""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from controller.apply.legacy import HELM_RELEASE, owner_uids
from controller.errors import first_few
from controller.kube import ocm
from controller.kube.health.model import Fields
from controller.kube.kinds import CRD, SUBSCRIPTION, Kind
from controller.migrate.cluster import ClusterReader
from controller.migrate.model import Findings, Level
from controller.objects import key_of

_LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
_ADD_ON_GROUP = "addon.open-cluster-management.io"
_ADD_ON = Kind(f"{_ADD_ON_GROUP}/v1alpha1", "ManagedClusterAddOn", "managedclusteraddons")
_PRE_DELETE = f"{_ADD_ON_GROUP}/addon-pre-delete"
_ADD_ON_WORK = f"addon-{ocm.ADD_ON}-deploy"
_GUIDE = "see docs/migrating.md"


async def check_processes(found: Findings, cluster: ClusterReader, roles: Collection[str]) -> None:
    """`roles` says which of channel-fetcher's controllers would have work here."""
    for role, mode, what in (
        ("hub", "hub", "hub controller"),
        ("cluster", "remote", "agent"),
        ("cluster", "standalone", "stand-alone controller"),
    ):
        name = f"multicloud-operators-{mode}-subscription-leader.open-cluster-management.io"
        lease = await cluster.find(_LEASE, "kube-system", name) if role in roles else None
        if lease and (seconds := _seconds_left(Fields(lease).at("spec"))) > 0:
            found.block(
                "OcmStillRuns",
                f"OCM's {what} holds the Lease kube-system/{name}. Stop it as the last step. If it "
                f"has been stopped, the Lease ends in {seconds} s",
            )


async def check_helm_releases(found: Findings, cluster: ClusterReader, namespace: str) -> None:
    keys = ["/".join(key_of(item)) for item in await cluster.all(HELM_RELEASE, namespace)]
    if keys:
        found.add(
            Level.REMOVAL,
            "HelmReleasesRemain",
            f"deleting these HelmReleases or their CRD would delete their charts: {first_few(keys)}"
            ". A takeover retires those of its Subscription. Any other needs OCM's agent",
        )


async def check_crds(found: Findings, cluster: ClusterReader) -> None:
    """Our add-on has the same name. Only OCM's has the HelmRelease CRD in its work."""
    ours, theirs = [await cluster.find(CRD, "", k.resource) for k in (SUBSCRIPTION, HELM_RELEASE)]
    works = [
        owner
        for owner in Fields(ours).at("metadata").each("ownerReferences")
        if _ADD_ON_WORK in owner.text("name") and theirs and owner.text("uid") in owner_uids(theirs)
    ]
    if works:
        found.add(
            Level.REMOVAL,
            "AddOnOwnsCrds",
            "the Subscription CRD belongs to the work of OCM's add-on, so every Subscription would "
            f"be deleted with that; {_GUIDE}",
        )


async def check_add_ons(found: Findings, hub: ClusterReader, cluster_name: str) -> None:
    """Look on the hub at one cluster's add-on or, without a name, at all."""
    if cluster_name:
        add_ons = [await hub.find(_ADD_ON, cluster_name, ocm.ADD_ON) or {}]
    else:
        add_ons = [item for item in await hub.all(_ADD_ON) if key_of(item)[1] == ocm.ADD_ON]
    armed = [
        key_of(item)[0]
        for item in add_ons
        if _PRE_DELETE in (item.get("metadata", {}).get("finalizers") or [])
    ]
    if armed:
        found.add(
            Level.REMOVAL,
            "PreDeleteJob",
            f"deleting the add-on of {first_few(armed)} would run a Job that deletes the "
            f"HelmRelease and Subscription CRDs; {_GUIDE}",
        )


async def check_add_on_works(found: Findings, hub: ClusterReader) -> None:
    """Find the clusters whose Subscription CRD would go with the add-on's work."""
    selector = f"open-cluster-management.io/addon-name={ocm.ADD_ON}"
    works = await hub.listed(ocm.WORK, labelSelector=selector)
    if clusters := [
        key_of(work)[0] for work in works if _would_delete_crd(Fields(work).at("spec"))
    ]:
        found.add(
            Level.REMOVAL,
            "AddOnOwnsCrds",
            f"on {first_few(clusters)} the Subscription CRD would be deleted with the work of "
            f"OCM's add-on; {_GUIDE}",
        )


def _would_delete_crd(spec: Fields) -> bool:
    names = {item.at("metadata").text("name") for item in spec.at("workload").each("manifests")}
    option = spec.at("deleteOption")
    policy, rules = option.text("propagationPolicy"), option.at("selectivelyOrphans")
    is_named = any(r.text("name") == SUBSCRIPTION.resource for r in rules.each("orphaningRules"))
    is_orphaned = policy == "Orphan" or (policy == "SelectivelyOrphan" and is_named)
    return {SUBSCRIPTION.resource, HELM_RELEASE.resource} <= names and not is_orphaned


def _seconds_left(lease: Fields) -> int:
    with suppress(ValueError):
        renewed = datetime.fromisoformat(lease.text("renewTime"))
        end = renewed + timedelta(seconds=lease.number("leaseDurationSeconds"))
        return int((end - datetime.now(UTC)).total_seconds()) if lease.text("holderIdentity") else 0
    return 0
