"""What a staged rollout takes to the clusters, and how the works remember it.

A version is a template together with the revisions that it is pinned to. Each work names the
version that it holds, and notes how far its cluster has come with it. The hub keeps nothing else,
so a restart or a new leader goes on where the last one stopped.
"""

import copy
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec

from controller.hub.templates import COMMIT, REFS, TAG, TAG_RANGE, Template
from controller.kube.health.model import Fields
from controller.objects import parse_key, values_in_channels
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, OCM_GROUP
from fetcher.models import Manifest, SourceInfo

STAGE = f"{OCM_GROUP}/rollout-version"
PROGRESS = f"{OCM_GROUP}/rollout-progress"


class ValuesPin(NamedTuple):
    """The commit at which a values Channel's `ref` was."""

    channel: str
    ref: str
    commit: str


class Pins(NamedTuple):
    """The revisions of a Subscription's sources at one time."""

    source_type: str
    revision: str
    """A commit, a chart's version or an OCI digest. It is empty if the source cannot be pinned."""
    values: tuple[ValuesPin, ...] = ()


VersionId = tuple[str, str, tuple[ValuesPin, ...]]


class Version(msgspec.Struct, frozen=True, dict=True, rename="camel", omit_defaults=True):
    """Three of its fields are those of `Pins`."""

    template: Template
    source_type: str
    revision: str
    order: int
    """Higher for a version whose rollout began later."""
    values: tuple[ValuesPin, ...] = ()

    @property
    def id(self) -> VersionId:
        return self.template.digest, self.revision, self.values

    @property
    def pins(self) -> Pins:
        return Pins(self.source_type, self.revision, self.values)

    @cached_property
    def pinned(self) -> Template:
        return pin(self.template, self.pins)


class Stage(msgspec.Struct, frozen=True, rename="camel"):
    """The annotation STAGE. It is the same in all works of one version."""

    version: Version
    fallback: Version | None = None
    """The last version to have succeeded before. No other work may hold it by the end."""
    format: int = 1


class Progress(msgspec.Struct, frozen=True, rename="camel"):
    """The annotation PROGRESS. Its times are seconds since 1970, on the hub's clock."""

    started_at: int = 0
    ready_at: int | None = None
    """Since when the cluster has been ready, if the strategy has a `minSuccessTime`."""
    has_passed: bool = False
    """The cluster has been ready for long enough, so no soak time or deadline applies any more."""
    group: tuple[str, int] = ("", 0)
    """Its decision group, which is unknown once the Placement has dropped it."""
    succeeded: bool = False
    """The version's rollout has ended, within the failures that it may have."""


@lru_cache(maxsize=1024)
def read_stage(text: str) -> Stage | None:
    """A work whose annotation cannot be read holds no version, and waits for its turn."""
    try:
        return msgspec.json.decode(text, type=Stage)
    except msgspec.MsgspecError:
        return None


def read_progress(text: str) -> Progress:
    try:
        return msgspec.json.decode(text, type=Progress)
    except msgspec.MsgspecError:
        return Progress()


def pins_of(source: SourceInfo) -> Pins:
    """A bucket's revision is the digest of its listing, by which nothing can be fetched."""
    values = (ValuesPin(it.channel, it.ref, it.revision) for it in source.values)
    revision = source.revision if source.type in ("git", "helmrepo") else ""
    return Pins(source.type, revision, tuple(it for it in values if ":" not in it.commit))


def pin(template: Template, pins: Pins) -> Template:
    annotations, spec = template.annotations, copy.deepcopy(template.spec)
    if pins.source_type == "git":
        # A tag beside a commit would only earn a warning. OCM's agent does need the branch.
        annotations = {k: v for k, v in annotations.items() if k not in (TAG, TAG_RANGE)}
        annotations[COMMIT] = pins.revision
    elif pins.source_type == "helmrepo":
        wanted = spec["packageFilter"] = _map(spec.get("packageFilter"))
        if pins.revision.startswith("sha256:"):
            wanted["annotations"] = _map(wanted.get("annotations")) | {"digest": pins.revision}
        else:
            wanted["version"] = _exactly(pins.revision)
    commits = {(parse_key(channel), ref): commit for channel, ref, commit in pins.values}
    namespace = parse_key(annotations.get(HOSTING_SUBSCRIPTION, ""))[0]
    for _, item in values_in_channels(spec):
        if commit := commits.get((parse_key(item["channel"], namespace), _ref_of(item))):
            item["ref"] = commit
    return msgspec.structs.replace(template, annotations=annotations, spec=spec)


def pin_shared(earlier: Template, version: Version) -> Template | None:
    """Pin each source of an earlier template that the version follows alike, if there is one."""
    is_shared = _selects_alike(earlier, version.template)
    pinned = pin(earlier, version.pins if is_shared else Pins("", "", version.values))
    return None if _selects_alike(pinned, earlier) and pinned.spec == earlier.spec else pinned


def _selects_alike(one: Template, other: Template) -> bool:
    """Whether both take the same revision from the same Channel, apart from values Channels."""

    def selection(template: Template) -> list[object]:
        spec, wanted = template.spec, Fields(template.spec).at("packageFilter")
        return [
            *(template.annotations.get(name, "") for name in REFS),
            *map(spec.get, ("channel", "secondaryChannel", "name")),
            wanted.text("version"),
            wanted.at("annotations").text("digest"),
        ]

    return selection(one) == selection(other)


def latest(versions: Iterable[Version | None]) -> Version | None:
    return max(filter(None, versions), key=lambda version: version.order, default=None)


def _map(value: object) -> Manifest:
    """A cluster can edit the copy in its work into any shape."""
    return value if isinstance(value, dict) else {}


def _ref_of(item: Manifest) -> str:
    return Fields(item).text("ref").strip()


def _exactly(version: str) -> str:
    """The constraint for one version. Helm reads the version `1.2` as 1.2.0, but that as 1.2.x."""
    return re.sub(r"^v?[0-9.]+", lambda core: core[0] + ".0" * (2 - core[0].count(".")), version)
