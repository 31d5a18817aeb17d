"""What a staged rollout takes to the clusters, and how the works remember it.

A version is a template together with the revision that it is pinned to. Each work names the version
that it holds, and notes how far its cluster has come with it. The hub keeps nothing else, so a
restart or a new leader goes on where the last one stopped.
"""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache

import msgspec

from controller.hub.templates import BRANCH, COMMIT, TAG, Template
from controller.kube.health.model import Fields
from fetcher.formats.objects import OCM_GROUP

STAGE = f"{OCM_GROUP}/rollout-version"
PROGRESS = f"{OCM_GROUP}/rollout-progress"
PINNED_TYPES = "git", "helmrepo"


class Version(msgspec.Struct, frozen=True, dict=True, rename="camel"):
    template: Template
    source_type: str
    revision: str
    """A commit or a chart's version. It is empty for a source that cannot be pinned."""
    order: int
    """Higher for a version whose rollout began later."""

    @property
    def id(self) -> tuple[str, str]:
        return self.template.digest, self.revision

    @cached_property
    def pinned(self) -> Template:
        return pin(self.template, self.source_type, self.revision)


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


def pin(template: Template, source_type: str, revision: str) -> Template:
    if source_type == "git":
        # A tag beside a commit would only earn a warning. OCM's agent does need the branch.
        annotations = {name: value for name, value in template.annotations.items() if name != TAG}
        return msgspec.structs.replace(template, annotations=annotations | {COMMIT: revision})
    if source_type == "helmrepo":
        wanted = (template.spec.get("packageFilter") or {}) | {"version": _exactly(revision)}
        return msgspec.structs.replace(template, spec=template.spec | {"packageFilter": wanted})
    return template


def selects_alike(one: Template, other: Template) -> bool:
    """Whether both take the same revision from the same Channels."""

    def selection(template: Template) -> list[object]:
        spec, version = template.spec, Fields(template.spec).at("packageFilter").text("version")
        refs = [template.annotations.get(name, "") for name in (BRANCH, TAG, COMMIT)]
        return [*refs, version, *map(spec.get, ("channel", "secondaryChannel", "name"))]

    return selection(one) == selection(other)


def latest(versions: Iterable[Version | None]) -> Version | None:
    return max(filter(None, versions), key=lambda version: version.order, default=None)


def _exactly(version: str) -> str:
    """The constraint for one version. Helm reads the version `1.2` as 1.2.0, but that as 1.2.x."""
    return re.sub(r"^v?[0-9.]+", lambda core: core[0] + ".0" * (2 - core[0].count(".")), version)
