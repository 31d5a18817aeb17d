"""Reads which source and revision a request selects, and points it at another revision."""

import copy
import re
from typing import Any

from fetcher.backend import Selector
from fetcher.formats.objects import OCM_GROUP
from fetcher.plan.ocm import Channel, Subscription, parse
from fetcher.plan.targets import git_selector

Request = dict[str, Any]

COMMIT, TAG, BRANCH = "git-desired-commit", "git-tag", "git-branch"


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
    return git_selector(subscription_of(request))


def git_annotations(revision: str) -> list[str]:
    """The annotations that may select a Git revision, in Git's order: tag, branch, short id."""
    if re.fullmatch("[0-9a-fA-F]{40}", revision):
        return [COMMIT]
    if revision.startswith("refs/"):
        return [TAG if revision.startswith("refs/tags/") else BRANCH]
    return [TAG, BRANCH, COMMIT] if re.fullmatch("[0-9a-fA-F]{4,64}", revision) else [TAG, BRANCH]


def annotated(request: Request, name: str, value: str) -> Request:
    """A copy of the request in which this OCM annotation alone selects the revision."""
    subscription = copy.deepcopy(request["subscription"])
    metadata = subscription["metadata"]
    chosen = dict.fromkeys((COMMIT, TAG, BRANCH), "") | {name: value}
    given = metadata.get("annotations") or {}
    metadata["annotations"] = given | {f"{OCM_GROUP}/{key}": text for key, text in chosen.items()}
    return request | {"subscription": subscription}
