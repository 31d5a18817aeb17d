"""Checks the Subscriptions that a hub would place, and the works that it would adopt."""

from collections import defaultdict

from controller.agent.managed.copy import CopyRecord, HubCopy, Sent
from controller.agent.managed.rights import copy_has_cluster_admin
from controller.apply.releases import releases_in
from controller.errors import ClusterNotBound, first_few
from controller.hub import rights, rule_choice
from controller.hub.fleet import FEATURES, Fleet, is_offline
from controller.hub.placement import Choice, choose, is_remote
from controller.hub.planning import skips_validation
from controller.hub.rules import Rules
from controller.hub.templates import Template, template_of
from controller.hub.variables import check_variables, for_cluster
from controller.hub.work import Work, WorkReader
from controller.kube import ocm
from controller.kube.kinds import CHANNEL
from controller.kube.works import WORK_SELECTORS, Terms
from controller.migrate.cluster import ClusterReader
from controller.migrate.model import Checked, CheckOptions, Findings, Level
from controller.migrate.source import Resolve, check_source, pin_of
from controller.objects import Key, SubscriptionObject, parse_key
from controller.runtime.references import channels_of, named_by_channel, named_by_subscription
from controller.runtime.request import stable_fields
from fetcher.errors import RenderFailed
from fetcher.formats.objects import CLUSTER_ADMIN, OCM_GROUP
from fetcher.models import Cluster, ResolveRequest


class _ReadOnlyRules(Rules):
    """Computes PlacementRules as the hub does, but asks for no access review and writes nothing."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def chosen(self, key: Key) -> list[str]:
        rule = self._fleet.find(ocm.PLACEMENT_RULE, *key) or {}
        earlier = rule_choice.decided_in(rule)
        # OCM's controller has applied the author's rights to these.
        if not rule_choice.is_ours(rule) or rule_choice.author_of(rule):
            return earlier
        fitting = rule_choice.candidates(rule, self._fleet.all(ocm.MANAGED_CLUSTER))
        return rule_choice.pick(rule, fitting, earlier)


class HubCheck:
    """Call `load` first."""

    def __init__(self, options: CheckOptions, hub: ClusterReader, resolve: Resolve) -> None:
        self._options, self._hub, self._resolve = options, hub, resolve
        self._fleet = Fleet(hub.api, [kind for kind in FEATURES if hub.serves(kind)])
        self._fleet.rules = _ReadOnlyRules(self._fleet)
        self._works: dict[str, dict[str, Work]] = defaultdict(dict)
        self._holders: dict[Key, str] = {}

    async def load(self) -> None:
        for informer in self._fleet.informers.values():
            await informer.load()
        if self._hub.serves(ocm.WORK):
            listed = await self._hub.listed(ocm.WORK, **WORK_SELECTORS)
            for work in filter(None, map(WorkReader(), listed)):
                self._holders[work.cluster, work.name] = work.subscription
                if not work.is_deleted:
                    self._works[work.subscription][work.cluster] = work

    def has_works(self, subscription: SubscriptionObject) -> bool:
        return bool(self._works.get(str(subscription)))

    def check_orphans(self, found: Findings, existing: set[str]) -> None:
        for name, works in sorted(self._works.items()):
            if name not in existing and self._options.namespace in ("", parse_key(name)[0]):
                places = sorted(f"{work.cluster}/{work.name}" for work in works.values())
                found.block(
                    "OrphanedWork",
                    f"Subscription {name} is gone, but its works remain ({first_few(places)}), and "
                    "their clusters would lose access to its Channel. Restore it, or delete them "
                    "to uninstall it",
                )

    async def check(self, subscription: SubscriptionObject) -> Checked:
        found = Checked(namespace=subscription.namespace, name=subscription.name, role="hub")
        works, choice = self._works.get(str(subscription), {}), Choice({})
        is_admin = rights.has_cluster_admin(subscription, self._options.hub)
        template = template_of(subscription, is_admin, {})
        with found.catching():
            _check_rights(found, subscription, is_admin, works)
            self._check_admission(subscription, template)
        with found.catching():
            if is_remote(subscription):
                choice = choose(subscription, self._fleet, self._options.hub)
            self._check_choice(found, subscription, choice, works)
        _check_annotations(found, template, works)
        with found.catching():
            check_variables(subscription, template)
            await self._check_source(found, subscription, template, choice)
        return found

    def _check_admission(self, subscription: SubscriptionObject, template: Template) -> None:
        """Raise the error with which an agent would refuse the copy."""
        sent = Sent(
            namespace=subscription.namespace,
            name=subscription.name,
            labels=template.labels,
            annotations=template.annotations,
            spec=template.spec,
            terms=Terms(),
        )
        live = SubscriptionObject(template.manifest(*subscription.key))
        copy = HubCopy(live.manifest, live, CopyRecord(uid="", sent=sent))
        copy_has_cluster_admin(self._options.agent, copy)

    def _check_choice(
        self,
        found: Checked,
        subscription: SubscriptionObject,
        choice: Choice,
        works: dict[str, Work],
    ) -> None:
        is_selective = not choice.is_by_name and choice.clusters
        if unbound := sorted(choice.unbound & works.keys() if is_selective else choice.unbound):
            found.block(
                ClusterNotBound.reason,
                f"no ManagedClusterSet that is bound to {subscription.namespace} holds "
                f"{first_few(unbound)}, where no work would be written or updated. Add a "
                "ManagedClusterSetBinding, or pass --no-cluster-sets",
            )
        leaving = sorted(works.keys() - choice.clusters.keys() - choice.unbound)
        if leaving := [name for name in leaving if not self._is_awaited(name, choice)]:
            found.block(
                "WouldWithdraw",
                f"it has works on {first_few(leaving)}, which spec.placement does not choose, so "
                "it would be uninstalled there. Correct the placement, or delete those works",
            )
        if new := sorted(choice.clusters.keys() - works.keys()):
            found.note("WouldPlace", f"it would be newly installed on {first_few(new)}")
        usual = str(subscription).replace("/", "-")
        if others := {self._holders[name, usual] for name in new if (name, usual) in self._holders}:
            found.note(
                "WorkNameCollides",
                f"the work {usual} carries Subscription {first_few(sorted(others))}, so this one's "
                "would get a suffix. OCM's hub lets the two overwrite each other",
            )

    def _is_awaited(self, name: str, choice: Choice) -> bool:
        """Whether the cluster keeps its work, since it was dropped only for being offline."""
        cluster = self._fleet.find(ocm.MANAGED_CLUSTER, "", name) if choice.is_by_decision else None
        return bool(cluster and is_offline(cluster))

    async def _check_source(
        self, found: Checked, subscription: SubscriptionObject, template: Template, choice: Choice
    ) -> None:
        """Resolve it for one cluster. That cluster's APIs are unknown here."""
        hub, rules, name = self._hub, self._options.hub, min(choice.clusters, default="")
        channels = await hub.inputs((CHANNEL, key) for key in channels_of(subscription, rules))
        named = [item for channel in channels for item in named_by_channel(channel, rules)]
        if name:
            template = for_cluster(template, choice.clusters[name])
        elif template.has_variables:
            return
        copy = template.manifest(*subscription.key)
        copy["metadata"]["uid"] = subscription.uid
        request = ResolveRequest(
            subscription=stable_fields(copy),
            channels=channels,
            references=await hub.inputs([*named, *named_by_subscription(subscription)]),
            cluster=Cluster(name=name or "any"),
            cluster_admin=template.is_admin,
        )
        with found.catching(Level.NOTE if skips_validation(subscription) else Level.BLOCKER):
            try:
                answer, result = await check_source(found, self._resolve, request)
            except RenderFailed:
                # A chart may need its cluster's APIs. Only what fails without a render is certain.
                await self._resolve(request.model_copy(update={"inputs_only": True}))
                found.note("NotRendered", "it does not render on the hub; check it on its clusters")
                return
            works = self._works.get(str(subscription), {}).values()
            if rights.gains_rights_unasked(subscription, template.is_admin, works):
                await rights.refuse_moves(self._resolve, request)
            if answer.source.type == "git" and releases_in(result) and pin_of(subscription):
                found.note(
                    "ChartMovesBack",
                    f"OCM installs charts from the branch's head, whatever {pin_of(subscription)} "
                    "says. Check on its clusters whether they would move back",
                )


def _check_rights(
    found: Checked, subscription: SubscriptionObject, is_admin: bool, works: dict[str, Work]
) -> None:
    rights.refuse_loss_of_rights(subscription, is_admin, works.values())
    had_it = any(work.content.copy.is_admin for work in works.values())
    if is_admin and works and not had_it:
        found.note(
            "GainsClusterAdmin",
            "it would have clusterAdmin on its clusters, so its objects go to the namespaces that "
            "they name, and spec.allow and spec.deny apply",
        )


def _check_annotations(found: Checked, template: Template, works: dict[str, Work]) -> None:
    copies = [work.content.copy for work in works.values() if work.content.terms is None]
    names = {name for copy in copies for name in template.annotations.keys() - copy.annotations}
    if new := sorted(name.removeprefix(f"{OCM_GROUP}/") for name in names - {CLUSTER_ADMIN}):
        found.note("AnnotationsPassed", f"its copies would also get {', '.join(new)}")
