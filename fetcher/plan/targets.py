"""Turns a Channel, and what a Subscription selects in it, into a source and a selector."""

from collections.abc import Collection
from dataclasses import dataclass

from pydantic import SecretStr

from fetcher.backend import Selector, Source
from fetcher.errors import InvalidRequest, UnsupportedChannel
from fetcher.formats.objects import is_true
from fetcher.formats.paths import resolve_path
from fetcher.models import Notice
from fetcher.plan.ocm import Channel, ObjectRef, PackageFilter, Subscription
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
    channel: Channel,
    subscription: Subscription,
    objects: RequestObjects,
    types: Collection[str],
    warnings: list[Notice],
) -> ChannelTarget:
    source = _source(channel, objects, types)
    metadata = subscription.metadata
    if source.type == "helmrepo":
        selector, path = _chart_selector(subscription), ""
    elif source.type == "objectbucket":
        path = _folder(metadata.annotation("bucket-path"))
        selector = Selector(prefix=path)
    else:
        selector = _git_selector(subscription)
        path = _folder(
            metadata.annotation("github-path", "git-path") or _filter_path(subscription, objects)
        )
    return ChannelTarget(channel.metadata.full_name, source, selector, path)


def _source(channel: Channel, objects: RequestObjects, types: Collection[str]) -> Source:
    what, spec = f"Channel {channel.metadata.full_name}", channel.spec
    channel_type = _type(spec.type, what, types)
    url = spec.pathname.strip()
    if not url or not url.isprintable():
        raise InvalidRequest(f"{what}: spec.pathname must be a URL on one line")

    def keys_of(kind: str, field: str, ref: ObjectRef) -> dict[str, str]:
        full_name = f"{ref.namespace or channel.metadata.namespace}/{ref.name}"
        return objects.text(kind, full_name, f"{field} of {what}") if ref.name else {}

    stored = keys_of("Secret", "spec.secretRef", spec.secret_ref)
    secret = {key: value for key, value in stored.items() if value}
    config = keys_of("ConfigMap", "spec.configMapRef", spec.config_map_ref)
    if ("clientCert" in secret) != ("clientKey" in secret):
        raise InvalidRequest(f"{what}: its Secret needs both clientCert and clientKey, or neither")
    insecure = spec.insecure_skip_verify or is_true(config.get("insecureSkipVerify"))
    credentials = {key: SecretStr(value) for key, value in secret.items()}
    return Source(channel_type, url, credentials, config, insecure)


def _type(spelled: str, what: str, types: Collection[str]) -> str:
    channel_type = spelled.strip().lower()
    if channel_type == "namespace":
        raise UnsupportedChannel(
            f"{what} has the type Namespace: such a channel keeps its objects inside a cluster, "
            "to which this service has no access; publish them to Git or a bucket"
        )
    known = sorted(name for name in types if ":" not in name)
    if channel_type not in known:
        raise UnsupportedChannel(
            f"{what} has the type {spelled!r}; the known types are {', '.join(known)}"
        )
    return "git" if channel_type == "github" else channel_type


def _git_selector(subscription: Subscription) -> Selector:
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
    return objects.text("ConfigMap", full_name, "spec.packageFilter.filterRef").get("path", "")


def _folder(path: str) -> str:
    folder = resolve_path("", path.strip("/"))
    if folder is None:
        raise InvalidRequest(f"the Subscription's path {path!r} leaves the source")
    return folder
