"""Finds the other Channel that a chart's `valuesFile` is in."""

from collections.abc import Collection
from dataclasses import dataclass

from fetcher.backend import Selector, Source
from fetcher.errors import InvalidRequest
from fetcher.formats.paths import resolve_path
from fetcher.plan.channel_source import source_of
from fetcher.plan.ocm import Override, Subscription
from fetcher.plan.request_objects import RequestObjects

_BRANCHES = "refs/heads/"


@dataclass(frozen=True)
class ValuesChannel:
    """Where one values file is. The source has its own Channel's login, and no other."""

    channel: str
    ref: str
    source: Source
    selector: Selector
    path: str

    @property
    def key(self) -> tuple[str, Selector]:
        """That of its pin."""
        return self.source.identity, self.selector


def values_channel(
    item: Override, subscription: Subscription, objects: RequestObjects, types: Collection[str]
) -> ValuesChannel | None:
    """None if the file is in the chart's own source."""
    if not item.channel.strip():
        return None
    name, ref = subscription.channel_name(item.channel.strip()), item.ref.strip()
    what = f"valuesFile {item.values_file!r}"
    source = source_of(objects.channel(name, f"the channel of {what}"), objects, types)
    if not (path := resolve_path("", item.values_file.lstrip("/"))):
        raise InvalidRequest(f"{what} must be a file's path from the root of Channel {name}")
    if source.type == "git":
        is_branch = ref.startswith(_BRANCHES)
        selector = Selector(branch=ref.removeprefix(_BRANCHES)) if is_branch else Selector(ref=ref)
    elif source.type != "objectbucket":
        raise InvalidRequest(f"{what}: Channel {name} must be a Git repository or a bucket")
    elif ref:
        raise InvalidRequest(f"{what}: Channel {name} is a bucket, which has no ref; remove that")
    else:
        selector = Selector(prefix=path.rpartition("/")[0])
    return ValuesChannel(name, ref, source, selector, path)
