"""Checks a Subscription that this cluster's agent would apply."""

from collections.abc import Iterable

from controller.agent.managed.copy import join
from controller.apply.helm_records import is_as_recorded, read_record
from controller.apply.legacy import Chart, LegacyReader
from controller.apply.releases import releases_in
from controller.errors import ObjectForbidden
from controller.kube.kinds import CLAIM, CRD, NAMESPACE, SUBSCRIPTION, VOLUME, ObjectId
from controller.migrate import rbac
from controller.migrate.cluster import ClusterReader
from controller.migrate.model import Checked, CheckOptions
from controller.migrate.origins import Origin, Origins
from controller.migrate.source import Resolve, check_source, pin_of
from controller.objects import SubscriptionObject, annotations_of
from fetcher.formats.objects import CLUSTER_ADMIN, is_marked_to_keep, is_true
from fetcher.models import ResolveResponse, Result


class ClusterCheck:
    def __init__(
        self, options: CheckOptions, cluster: ClusterReader, origins: Origins, resolve: Resolve
    ) -> None:
        self._options, self._cluster = options, cluster
        self._origins, self._resolve = origins, resolve

    async def check(self, live: SubscriptionObject) -> Checked:
        found = Checked(namespace=live.namespace, name=live.name, role="cluster")
        with found.catching():
            # From then on its own status says how it stands.
            found.is_taken_over = bool((await self._origins.inventory(live)).digest)
            if not found.is_taken_over:
                await self._check(found, live, await self._origins.of(live))
        return found

    async def _check(self, found: Checked, live: SubscriptionObject, origin: Origin) -> None:
        legacy = origin.legacy
        if join(live.manifest, None).is_local != live.is_local:
            found.block(
                "LocalAndRemote",
                "spec.placement has `local: true` and names clusters too. OCM applies it nowhere, "
                "and the reconciler would apply it here; keep one of the two",
            )
        legacy.refuse_loss_of_rights()
        if legacy and origin.owner.cluster_admin and not is_true(live.annotation(CLUSTER_ADMIN)):
            found.note(
                "GainsClusterAdmin",
                "it would have clusterAdmin, so its objects go to the namespaces that they name, "
                "and spec.allow and spec.deny apply",
            )
        if not origin.owner.cluster_admin and (outside := legacy.outside()):
            found.note("LeftBehind", f"a tenant does not prune {_names(outside)}")
        api, discovery = self._cluster.api, self._cluster.discovery
        records = {c.release: await read_record(api, discovery, c.release) for c in legacy.charts}
        revision = max((record.revision for record in records.values() if record), default=1)
        as_running = {"release_revision": revision, "is_upgrade": revision > 1}
        request = (await self._origins.request(origin)).model_copy(update=as_running)
        answer, result = await check_source(found, self._resolve, request)
        if not origin.owner.cluster_admin:
            await self._check_rights(origin, result, found)
        charts = legacy.generated(result, is_degraded=False)
        running = [chart for chart in charts if chart.release in releases_in(result)]
        changed = [
            chart
            for chart in running
            if not ((r := records[chart.release]) and is_as_recorded(result, chart.release, r))
        ]
        for chart in changed:
            _report_upgrade(found, origin.owner.subscription, chart, answer)
        if changed and (others := [chart.release for chart in running if chart not in changed]):
            found.note(
                "ChartUpgraded",
                f"a Subscription's charts share one revision, so {_names(others)} would be "
                "upgraded too, with their upgrade hooks",
            )
        if legacy or origin.inventory.from_ocm:
            await self._check_changes(found, origin, charts, result)

    async def _check_changes(
        self, found: Checked, origin: Origin, charts: list[Chart], result: Result
    ) -> None:
        reader = LegacyReader(self._cluster.api, self._cluster.discovery, origin.owner)
        # A Subscription that is paused or waits has been taken over, but not yet rolled out.
        recorded = await reader.metadata(e.target for e in origin.inventory.entries if e.inherited)
        inherited = {live.target: live for live in recorded}
        inherited |= {live.target: live for live, _ in origin.legacy.inheritance(charts, result)}
        wanted = {ObjectId.parse(item.id): item for item in [*result.hooks, *result.resources]}
        pruned = [
            target
            for target, live in inherited.items()
            if target not in wanted and not is_marked_to_keep(annotations_of(live.manifest))
        ]
        if data := [t for t in pruned if t.is_a(CLAIM, VOLUME, NAMESPACE, CRD, SUBSCRIPTION)]:
            found.block(
                "WouldPruneData",
                f"the source lacks {_names(data)}, which may hold data. Put it back, mark it with "
                "the annotation do-not-delete, or delete it yourself",
            )
        if others := [target for target in pruned if target not in data]:
            found.note("WouldPrune", f"the source lacks {_names(others)}")
        unlisted = [t for r in result.resources if (t := ObjectId.parse(r.id)) not in inherited]
        existing = {live.target for live in await reader.metadata(unlisted)}
        # The name of an object that was rendered with a Secret's values may hold one.
        if new := [
            f"a {target.kind} of {wanted[target].origin}" if wanted[target].sensitive else target
            for target in unlisted
            if target not in existing
        ]:
            found.note("WouldCreate", f"the cluster lacks {_names(new)}")

    async def _check_rights(self, origin: Origin, result: Result, found: Checked) -> None:
        cluster, options, refused = self._cluster, self._options.agent, set()
        home, is_copy = (
            origin.owner.subscription.namespace,
            origin.owner.subscription is origin.copy,
        )
        for target in (ObjectId.parse(item.id) for item in [*result.resources, *result.hooks]):
            if is_copy:
                rules = await rbac.rules_of_role(
                    cluster, rbac.CLUSTER_ROLE, "", options.tenant_role
                )
                rules = rules if target.namespace == home else []
            else:
                account = options.service_account
                rules = await rbac.rules_of_account(cluster, home, account, target.namespace)
            served = cluster.discovery.known(target.group, target.kind)
            refused |= {k.resource for k in served[:1] if not rbac.may_apply(rules, k, target)}
        if not refused:
            return
        who, remedy = f"ServiceAccount {home}/{options.service_account}", "Bind a role to it"
        if is_copy:
            who, remedy = f"the ClusterRole {options.tenant_role} in {home}", "Widen --tenant-role"
        found.block(
            ObjectForbidden.reason,
            f"it would be applied with the rights of {who}, which do not cover "
            f"{', '.join(sorted(refused))}. {remedy}, or give the Subscription clusterAdmin",
        )


def _report_upgrade(
    found: Checked, subscription: SubscriptionObject, chart: Chart, answer: ResolveResponse
) -> None:
    if answer.source.type == "git" and (pin := pin_of(subscription)):
        found.block(
            "ChartMovesBack",
            f"OCM installed the release {chart.release} from the branch's head, and {pin} selects "
            "something else. Set that to the head, or remove it",
        )
    else:
        found.note(
            "ChartUpgraded",
            f"the release {chart.release} does not render as Helm recorded it, so the takeover "
            f"upgrades it to {answer.source.revision} and runs its upgrade hooks",
        )


def _names(targets: Iterable[object]) -> str:
    return ", ".join(map(str, targets))
