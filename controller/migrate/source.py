"""Resolves a Subscription, and finds where its source is read otherwise than by OCM."""

from collections.abc import Awaitable, Callable

from controller.apply.hooks import refuse_unsupported
from controller.errors import first_few
from controller.kube.health.model import Fields
from controller.migrate.model import Findings, Level
from controller.objects import SubscriptionObject, annotations_of, key_of, labels_of
from fetcher.errors import RenderFailed, ServiceUnreachable
from fetcher.formats.objects import OCM_GROUP, is_true
from fetcher.models import ResolveRequest, ResolveResponse, Result

Resolve = Callable[[ResolveRequest], Awaitable[ResolveResponse]]

_PART_OF = "app.kubernetes.io/part-of"
# After these warnings, something else would be deployed than OCM's agent has deployed.
_BLOCKING_WARNINGS = "NoClusterName", "OverrideIgnored"


async def check_source(
    found: Findings, resolve: Resolve, request: ResolveRequest
) -> tuple[ResolveResponse, Result]:
    """Return the answer. Raises the error with which a controller would fail."""
    _check_channels(found, request)
    try:
        answer = await resolve(request)
    except RenderFailed as error:
        # Many charts render either only as an install or only as an upgrade without `lookup`.
        try:
            answer = await resolve(
                request.model_copy(update={"is_upgrade": not request.is_upgrade})
            )
        except RenderFailed:
            raise error from None
    if not (result := answer.result):
        raise ServiceUnreachable("the service's answer has no result")
    for warning in answer.warnings:
        level = Level.BLOCKER if warning.code in _BLOCKING_WARNINGS else Level.NOTE
        found.add(level, warning.code, warning.message)
    refuse_unsupported(result.hooks)
    _check_objects(found, request, answer.source.type, result)
    return answer, result


def pin_of(subscription: SubscriptionObject) -> str:
    """The annotation that holds a Git source to a commit or a tag, if there is one."""
    names = "git-desired-commit", "git-tag", "git-tag-range"
    return next((name for name in names if subscription.annotation(f"{OCM_GROUP}/{name}")), "")


def _check_channels(found: Findings, request: ResolveRequest) -> None:
    for channel in request.channels:
        if is_true(annotations_of(channel).get(f"{OCM_GROUP}/webhook-enabled")):
            found.note(
                "StillPolled",
                f"Channel {'/'.join(key_of(channel))} is polled despite webhook-enabled. Point "
                "its webhook at the service",
            )
    if Fields(request.subscription).at("spec").text("secondaryChannel"):
        found.note(
            "FailoverDiffers",
            "the secondary Channel is used when the first is down or refuses access, not when it "
            "lacks the branch or path, and nothing is pruned meanwhile",
        )


def _check_objects(found: Findings, request: ResolveRequest, type: str, result: Result) -> None:
    subscription = SubscriptionObject(request.subscription)
    if hooks := sorted({hook.origin for hook in result.hooks if not hook.release}):
        found.note(
            "HooksWouldRun",
            f"OCM's agent skips {first_few(hooks)}. Here they run on each cluster, at the takeover "
            "and with each change. To prevent that, list them in .kubernetesignore",
        )
    plain = [resource for resource in result.resources if not resource.release]
    if len(plain) < len(result.resources) and not is_true(
        subscription.spec.get("watchHelmNamespaceScopedResources")
    ):
        found.note(
            "ChartDriftUndone",
            "edits to a chart's objects in the cluster are undone, from the takeover on. Move them "
            "into its values, or name them in the annotation ignore-fields",
        )
    part_of = labels_of(subscription.manifest).get(_PART_OF)
    differing = {r.origin for r in plain if labels_of(r.manifest).get(_PART_OF) != part_of}
    if part_of and differing:
        found.note(
            "LabelKept",
            f"objects in {first_few(sorted(differing))} get their own label {_PART_OF}, which OCM "
            "overwrites with the Subscription's",
        )
    has_lists = subscription.spec.get("allow") or subscription.spec.get("deny")
    if type == "objectbucket" and has_lists and request.cluster_admin:
        found.note("AllowDenyApplies", "spec.allow and spec.deny also filter a bucket's objects")
