"""The stored record of what a Subscription put into the cluster.

Every later release must open what this one writes. A field may be added if a reader can ignore
it; any other change needs a new `FORMAT`, and a reader for the old one.
"""

import secrets
from typing import Annotated

from pydantic import AwareDatetime, Field

from controller.kube.kinds import ObjectId
from fetcher.models import Hook, Resource, WireModel

FORMAT = 1


class Entry(WireModel):
    id: Annotated[str, Field(pattern=r"^[^/]*/[^/]+/[^/]*/")]
    prune: bool = True
    sensitive: bool = False
    hook: bool = False
    release: str | None = None
    slot: str | None = None
    """Stands for the name, where each render gives another."""
    grants: list[str] = Field(default_factory=list)
    """For a Subscription delivered with clusterAdmin: the fingerprints that inherit it."""

    @property
    def target(self) -> ObjectId:
        return ObjectId.parse(self.id)


class Progress(WireModel):
    """Work that has begun, so that a retry or a restart repeats no hook."""

    goal: str
    """A digest, or `deletion`."""
    run: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Marks the hook objects created for this goal."""
    hooks_done: list[str] = Field(default_factory=list)
    applied: bool = False


class Inventory(WireModel):
    format: int
    subscription: str
    digest: str | None = None
    """That of the last answer that was rolled out to its end."""
    is_upgrade: bool = False
    """The `isUpgrade` that gave this digest."""
    observed_at: AwareDatetime | None = None
    releases: list[str] = Field(default_factory=list)
    """The Helm releases that are installed."""
    adopted: list[str] = Field(default_factory=list)
    """Those of them that were found running, until their first rollout ends."""
    progress: Progress | None = None
    entries: list[Entry] = Field(default_factory=list)
    """In the order of applying."""

    def pursue(self, goal: str) -> Progress:
        if self.progress is None or self.progress.goal != goal:
            self.progress = Progress(goal=goal)
        return self.progress

    def entry(self, id: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == id), None)

    def forget(self, ids: set[str]) -> None:
        self.entries = [entry for entry in self.entries if entry.id not in ids]


class DeleteHooks(WireModel):
    """Kept in the cluster, so that deletion needs neither the service nor the source."""

    format: int
    cluster_admin: bool
    """False: a tenant chose them, so they never run with more than a tenant's rights."""
    hooks: list[Hook]


def release_of(resource: Resource) -> str | None:
    release = resource.release
    return f"{release.namespace}/{release.name}" if release else None
