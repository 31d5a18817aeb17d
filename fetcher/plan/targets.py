"""Turns a Channel, and what a Subscription selects in it, into a source and a selector."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from fetcher.backend import Selector, Source
from fetcher.errors import InvalidRequest
from fetcher.formats.paths import resolve_path
from fetcher.formats.semver import Constraint
from fetcher.plan.channel_source import source_of
from fetcher.plan.ocm import Channel, PackageFilter, Subscription
from fetcher.plan.request_objects import RequestObjects

_OCI_TAG = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)


@dataclass(frozen=True)
class ChannelTarget:
    """What to fetch from one Channel, and the path in it to deliver."""

    channel: str
    source: Source
    selector: Selector
    path: str
    is_artifact: bool = False
    """It is known only once the source is pinned."""

    @property
    def is_chart(self) -> bool:
        """Whether the tree is one chart, which the backend of a Helm repository has selected."""
        return self.source.type == "helmrepo" and not self.is_artifact

    @property
    def reads_every_file(self) -> bool:
        return self.source.type == "objectbucket"


def target_in(
    channel: Channel, subscription: Subscription, objects: RequestObjects, types: Collection[str]
) -> ChannelTarget:
    source = source_of(channel, objects, types)
    metadata = subscription.metadata
    if is_registry(source):
        selector, path = _registry_selector(subscription), _folder(metadata.annotation("oci-path"))
    elif source.type == "helmrepo":
        selector, path = _chart_selector(subscription), ""
    elif source.type == "objectbucket":
        path = _folder(metadata.annotation("bucket-path"))
        selector = Selector(prefix=path)
    else:
        selector = git_selector(subscription)
        path = _folder(
            metadata.annotation("github-path", "git-path") or _filter_path(subscription, objects)
        )
    return ChannelTarget(channel.metadata.full_name, source, selector, path)


def is_registry(source: Source) -> bool:
    return source.type == "helmrepo" and source.url.lower().startswith("oci://")


def git_selector(subscription: Subscription) -> Selector:
    annotation = subscription.metadata.annotation
    if commit := annotation("git-desired-commit"):
        return Selector(commit=commit)
    if tag := annotation("git-tag"):
        return Selector(tag=tag.removeprefix("refs/tags/"))
    if tag_range := annotation("git-tag-range"):
        check_constraint(tag_range, "the annotation git-tag-range")
        return Selector(tag_range=tag_range)
    return Selector(branch=annotation("git-branch", "github-branch").removeprefix("refs/heads/"))


def check_constraint(text: str, field: str) -> None:
    try:
        Constraint(text)
    except ValueError:
        raise InvalidRequest(f"{field}: {text!r} is not a Helm constraint such as ^1.2") from None


def _registry_selector(subscription: Subscription) -> Selector:
    selector, tag = _chart_selector(subscription), subscription.metadata.annotation("oci-tag")
    if tag and not _OCI_TAG.fullmatch(tag):
        raise InvalidRequest(
            f"the annotation oci-tag: {tag[:200]!r} is not a tag; a digest goes in "
            "spec.packageFilter.annotations.digest"
        )
    if tag and selector.version:
        raise InvalidRequest(
            "both the annotation oci-tag and spec.packageFilter.version select a tag; keep one"
        )
    return replace(selector, tag=tag, takes_artifacts=True)


def _chart_selector(subscription: Subscription) -> Selector:
    if not (chart := subscription.spec.name.strip()):
        raise InvalidRequest(
            "a Subscription to a HelmRepo channel needs spec.name, the chart's name"
        )
    wanted = subscription.spec.package_filter or PackageFilter()
    keywords = wanted.label_selector.selector()
    return Selector(
        chart=chart,
        version=wanted.version.strip(),
        digest=wanted.annotations.get("digest", "").strip(),
        keywords=keywords if keywords.requirements else None,
    )


def _filter_path(subscription: Subscription, objects: RequestObjects) -> str:
    wanted = subscription.spec.package_filter
    if not wanted or not wanted.filter_ref.name:
        return ""
    full_name = f"{subscription.metadata.namespace}/{wanted.filter_ref.name}"
    config_map = "ConfigMap", full_name, "spec.packageFilter.filterRef"
    if "path" in objects.not_text(*config_map):
        raise InvalidRequest(f"ConfigMap {full_name}: the value of path is not UTF-8")
    return objects.text(*config_map).get("path", "")


def _folder(path: str) -> str:
    folder = resolve_path("", path.strip("/"))
    if folder is None:
        raise InvalidRequest(f"the Subscription's path {path!r} leaves the source")
    return folder
