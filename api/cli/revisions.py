"""Reads which source and revision a request selects, and points it at another revision."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from controller.objects import values_in_channels
from fetcher.backend import Selector
from fetcher.errors import InvalidRequest, PathNotFound, ServiceUnreachable
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import InputSource, ResolveResponse
from fetcher.plan.ocm import Channel, Subscription, parse
from fetcher.plan.targets import git_selector

Request = dict[str, Any]
ValuesRef = tuple[str, str]
"""The full name of a values Channel, and a `ref` in it."""

COMMIT, TAG, BRANCH = "git-desired-commit", "git-tag", "git-branch"
OCI_TAG = "oci-tag"
EXPLAIN_ONLY = {"explainOnly": True}


def subscription_of(request: Request) -> Subscription:
    return parse(Subscription, request["subscription"], "the Subscription")


def channel_of(request: Request) -> Channel | None:
    """The Channel that `spec.channel` names. Raises InvalidRequest for a malformed object."""
    subscription = subscription_of(request)
    wanted = subscription.channel_name(subscription.spec.channel)
    channels = (parse(Channel, item, "a Channel") for item in request["channels"])
    return next((channel for channel in channels if channel.metadata.full_name == wanted), None)


def source_type(channel: Channel) -> str:
    """The type in lower case, with `github` as `git`."""
    spelled = channel.spec.type.strip().lower()
    return "git" if spelled == "github" else spelled


def selector_of(request: Request) -> Selector:
    """The commit, tag or branch that the Subscription selects if its Channel is a Git one."""
    selector = git_selector(subscription_of(request))
    tag = selector.branch.removeprefix("refs/tags/")
    return selector if tag == selector.branch else Selector(tag=tag)


def source_and_selector(request: Request) -> tuple[str, str, Selector]:
    """The full names of its Channel and of the secondary one, if any, and what it selects."""
    subscription = subscription_of(request)
    names = subscription.spec.channel, subscription.spec.secondary_channel
    primary, secondary = (name and subscription.channel_name(name) for name in names)
    return primary, secondary, git_selector(subscription)


def git_annotations(revision: str) -> list[str]:
    """The annotations that may select a Git revision, in Git's order: tag, branch, short id."""
    if re.fullmatch("[0-9a-fA-F]{40}", revision):
        return [COMMIT]
    if revision.startswith("refs/"):
        return [TAG if revision.startswith("refs/tags/") else BRANCH]
    return [TAG, BRANCH, COMMIT] if re.fullmatch("[0-9a-fA-F]{4,64}", revision) else [TAG, BRANCH]


def annotated(request: Request, name: str, value: str) -> Request:
    """A copy of the request in which this OCM annotation alone selects the revision."""
    subscription = request["subscription"]
    metadata = subscription["metadata"]
    chosen = dict.fromkeys((COMMIT, TAG, "git-tag-range", BRANCH, "github-branch"), "") | {
        name: value
    }
    added = {f"{OCM_GROUP}/{key}": text for key, text in chosen.items()}
    annotations = (metadata.get("annotations") or {}) | added
    changed = subscription | {"metadata": metadata | {"annotations": annotations}}
    return request | {"subscription": changed}


def values_requests(request: Request) -> dict[ValuesRef, Request]:
    """For each of its values Channels, a request whose own Channel that one is.

    A `ref` may be a branch, a tag or a commit, so these requests select no revision yet.
    """
    try:
        subscription = subscription_of(request)
    except InvalidRequest:
        return {}  # The plan stage reports it, with the Subscription's name.
    metadata = {"name": subscription.metadata.name, "namespace": subscription.metadata.namespace}
    return {
        (channel, ref): request
        | {"subscription": {"metadata": metadata, "spec": {"channel": channel}}}
        for channel, ref in subscription.values_channels()
    }


def with_values_refs(request: Request, refs: Mapping[ValuesRef, str]) -> Request:
    """A copy of the request in which these values Channels have another `ref`."""
    if not refs:
        return request
    parsed, subscription = subscription_of(request), copy.deepcopy(request["subscription"])
    for _, item in values_in_channels(subscription["spec"]):
        key = parsed.channel_name(item["channel"].strip()), (item.get("ref") or "").strip()
        item |= {"ref": refs[key]} if key in refs else {}
    return request | {"subscription": subscription}


def inputs_of(answer: ResolveResponse) -> list[InputSource]:
    if not answer.inputs:
        raise ServiceUnreachable("the service's answer has no inputs")
    return answer.inputs


def missing_path(answer: ResolveResponse) -> PathNotFound | None:
    """With `explainOnly`, a path that does not exist is a warning. Give it as the error."""
    messages = (it.message for it in answer.warnings if it.code == PathNotFound.__name__)
    return next(map(PathNotFound, messages), None)
