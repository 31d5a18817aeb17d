"""What `channel-fetcher status` reports.

These models are its JSON, which scripts rely on, so a field may be added but never changed. No
field depends on the clock: two reports are equal unless something changed in the cluster.
"""

from pydantic import AwareDatetime, Field

from controller.kube.health import State
from controller.kube.kinds import ObjectId
from fetcher.models import Notice, WireModel


class ObjectReport(WireModel):
    group: str
    kind: str
    namespace: str
    name: str
    health: State
    message: str
    hook: bool = False
    obsolete: bool = False

    @property
    def target(self) -> ObjectId:
        return ObjectId(self.group, self.kind, self.namespace, self.name)


class RolloutReport(WireModel):
    """A rollout. It is not the inventory's own model, so that the two can change separately."""

    revision: str
    started_at: AwareDatetime
    finished_at: AwareDatetime | None
    error: str


class ClusterReport(WireModel):
    """A managed cluster of a Subscription on a hub."""

    name: str
    health: str
    reason: str
    message: str
    revision: str | None
    """That of the cluster's last complete rollout."""


class Summary(WireModel):
    """A Subscription as a row of the table."""

    namespace: str
    name: str
    ready: bool | None
    """None if it is not local, and no hub reports on it."""
    stalled: bool
    deleting: bool
    reason: str
    message: str
    revision: str | None
    created_at: AwareDatetime

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


class Detail(Summary):
    objects: list[ObjectReport]
    warnings: list[Notice] | None
    """None if the inventory cannot be read. `objects` then has only what the status names."""
    history: list[RolloutReport] | None
    clusters: list[ClusterReport] | None = None
    """None unless a hub has reported on it."""


class Report(WireModel):
    subscriptions: list[Detail] | list[Summary]
    omissions: list[Notice] = Field(default_factory=list)
    """What could not be read, and why."""


class Unreadable(Exception):
    """Something cannot be read. The message says why, and what to do about it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message

    @property
    def notice(self) -> Notice:
        return Notice(code=self.code, message=self.message)
