"""Turns a Channel, and what a Subscription selects in it, into a source and a selector."""

from collections.abc import Collection
from dataclasses import dataclass

from fetcher.backend import Selector, Source
from fetcher.errors import InvalidRequest
from fetcher.formats.paths import resolve_path
from fetcher.plan.channel_source import source_of
from fetcher.plan.ocm import Channel, PackageFilter, Subscription
from fetcher.plan.request_objects import RequestObjects


@dataclass(frozen=True)
class ChannelTarget:
    """What to fetch from one Channel, and the path in it to deliver."""

    channel: str
    source: Source
    selector: Selector
    path: str

    @property
    def is_chart(self) -> bool:
        """Whether the source is a Helm repository, whose backend selects the chart itself."""
        return self.source.type == "helmrepo"

    @property
    def reads_every_file(self) -> bool:
        return self.source.type == "objectbucket"


def target_in(
    channel: Channel, subscription: Subscription, objects: RequestObjects, types: Collection[str]
) -> ChannelTarget:
    source = source_of(channel, objects, types)
    metadata = subscription.metadata
    if source.type == "helmrepo":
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


def git_selector(subscription: Subscription) -> Selector:
    annotation = subscription.metadata.annotation
    if commit := annotation("git-desired-commit"):
        return Selector(commit=commit)
    if tag := annotation("git-tag"):
        return Selector(tag=tag.removeprefix("refs/tags/"))
    return Selector(branch=annotation("git-branch", "github-branch").removeprefix("refs/heads/"))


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
