"""Checks a Subscription against its source, and plans what each chosen cluster's work holds."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from controller.errors import LabelMissing
from controller.hub.context import HubContext
from controller.hub.copies import Copies, Plan, plan_at_once
from controller.hub.placement import Choice
from controller.hub.rights import gains_rights_unasked, has_cluster_admin
from controller.hub.rollout.planner import Planner
from controller.hub.rollout.strategy import read_strategy
from controller.hub.rollout.versions import Version, VersionId, latest
from controller.hub.source import Head, SourceWatch, Variant, variant_of
from controller.hub.templates import SKIP_VALIDATION, Template, template_of
from controller.hub.variables import check_variables, for_cluster
from controller.hub.work import Work
from controller.kube.health.model import Fields
from controller.kube.kinds import CONFIG_MAP
from controller.objects import SubscriptionObject, key_of
from controller.runtime.request import RequestBuilder
from fetcher.errors import MissingReference, SourceUnreachable, UnsupportedChannel
from fetcher.formats.objects import is_true
from fetcher.models import Manifest, ResolveRequest


class Planning:
    """One Subscription's. `on_news` is called when its source has changed."""

    def __init__(self, context: HubContext, on_news: Callable[[], None]) -> None:
        self._options = context.options
        self.requests = RequestBuilder(context.options, context.runtime)
        self.source = SourceWatch(context.options, context.runtime, on_news)
        self.head: Head | None = None
        """The source as the last plan found it, unless that had no need to ask."""
        self._refused: dict[str, VersionId] = {}
        """The id of the version that each cluster's work was last refused with."""

    async def plan(
        self,
        subscription: SubscriptionObject,
        choice: Choice,
        awaited: Collection[str],
        works: Callable[[], dict[str, Work]],
        is_patient: bool,
    ) -> Plan:
        """`awaited` are the clusters that a Placement has dropped, and may choose again.

        `works` is called after each wait, so that the plan rests on the latest feedback.
        """
        is_admin = has_cluster_admin(subscription, self._options)
        check_variables(subscription, template_of(subscription, is_admin, {}))
        base = await self.requests.build(subscription, is_admin)
        template = template_of(subscription, is_admin, _git_filter(subscription, base))
        check_variables(subscription, template)
        strategy, variants = read_strategy(subscription, template), _variants(template, choice)
        copies, self.head = Copies(subscription, self._options), None
        if not variants or (skips_validation(subscription) and not strategy):
            self.source.stop()
            _refuse_namespace_channels(base)
            return plan_at_once(template, choice, works(), copies)
        head = self.head = await self.source.head(base, variants, bool(strategy), is_patient)
        if gains_rights_unasked(subscription, is_admin, works().values()):
            await self.source.refuse_moves(base, variants)
        if not strategy:
            return plan_at_once(template, choice, works(), copies)
        version = await self._newest_version(template, head, base, variants, works())
        refused = {name for name, tried in self._refused.items() if tried == version.id}
        planner = Planner(strategy, version, choice, works(), awaited, refused, copies, time.time())
        suspension = "Paused" if subscription.is_paused else "TimeWindow" if head.is_blocked else ""
        return planner.plan(suspension)

    def note_refusals(self, plan: Plan, refused: Collection[str]) -> None:
        """Remember whose works could not be written, since no work can say that."""
        for name, content in plan.contents.items():
            if name in refused and content.stage:
                self._refused[name] = content.stage.version.id
            elif content.stage and self._refused.get(name) == content.stage.version.id:
                del self._refused[name]

    async def _newest_version(
        self,
        template: Template,
        head: Head,
        base: ResolveRequest,
        variants: list[Variant],
        works: dict[str, Work],
    ) -> Version:
        """The version in the works that is as good as the head, or else a new one."""
        held = [work.content.stage.version for work in works.values() if work.content.stage]
        known = latest(version for version in held if version.template.digest == template.digest)
        if held and head.is_secondary:
            # The secondary Channel may lag, and its revision would then roll the fleet back.
            if known:
                return known
            raise SourceUnreachable("the edit is rolled out once the primary Channel answers")
        if known and not await self.source.changes_inputs(base, variants, known.pins, head.pins):
            return known
        order = 1 + max((version.order for version in held), default=0)
        return Version(template, head.pins.source_type, head.pins.revision, order, head.pins.values)


def skips_validation(subscription: SubscriptionObject) -> bool:
    return is_true(subscription.annotation(SKIP_VALIDATION))


def _variants(template: Template, choice: Choice) -> list[Variant]:
    """The distinct copies. A template without variables is one, even with no cluster."""
    found: dict[tuple[str, str], Variant] = {}
    for name, cluster in choice.clusters.items():
        with suppress(LabelMissing):
            variant = variant_of(for_cluster(template, cluster), name)
            found.setdefault((variant.template.digest, variant.cluster), variant)
    return list(found.values()) or ([] if template.has_variables else [Variant(template, "")])


def _git_filter(subscription: SubscriptionObject, request: ResolveRequest) -> dict[str, str]:
    """The data of the `filterRef` ConfigMap, which only a Git Channel uses."""
    name = Fields(subscription.spec).at("packageFilter").at("filterRef").text("name")
    own = (item for item in request.channels if key_of(item) in subscription.own_channels.values())
    if not (name and _types_of(own) & {"git", "github"}):
        return {}
    for item in request.references:
        if (item.get("kind"), key_of(item)) == (CONFIG_MAP.name, (subscription.namespace, name)):
            return dict(item.get("data") or {})
    raise MissingReference(
        f"ConfigMap {subscription.namespace}/{name}, which spec.packageFilter.filterRef names, "
        "does not exist"
    )


def _refuse_namespace_channels(request: ResolveRequest) -> None:
    if "namespace" in _types_of(request.channels):
        raise UnsupportedChannel(
            "a Channel of the type Namespace cannot be delivered; publish its objects to Git or a "
            "bucket"
        )


def _types_of(channels: Iterable[Manifest]) -> set[str]:
    return {Fields(channel).at("spec").text("type").strip().lower() for channel in channels}
