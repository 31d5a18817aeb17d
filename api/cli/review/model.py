"""What a review finds. It is also the document that `diff -o json` prints."""

from collections import Counter
from typing import Literal, Self

from pydantic import Field

from api.cli.output import in_flags
from fetcher.errors import FetcherError
from fetcher.models import Notice, WireModel

Change = Literal["added", "changed", "removed"]
Side = Literal["from", "to"]


class FileChange(WireModel):
    path: str
    change: Change


class ObjectChange(WireModel):
    name: str
    """The object's id, or its kind and origin if its name is random or may hold a secret."""
    change: Change
    diff: list[str]
    """The lines of a unified diff, with secrets masked."""


class Removal(WireModel):
    """A resource that the Subscription no longer delivers."""

    name: str
    id: str = Field(exclude=True)
    outcome: Literal["deleted", "kept", "moved"]
    moves_to: str | None = None


class Failure(WireModel):
    code: str
    detail: str
    sides: list[Side]


class SubscriptionReview(WireModel):
    name: str
    status: Literal["added", "changed", "removed", "unchanged", "failed", "skipped"]
    edit: Change | None = None
    """What happens to the Subscription itself, or to an object that it names."""
    rendered: bool = False
    """It is edited, or reads a file that has changed."""
    reason: str | None = None
    """Why it was skipped."""
    from_revision: str | None = None
    to_revision: str | None = None
    files: list[FileChange] = Field(default_factory=list)
    objects: list[ObjectChange] = Field(default_factory=list)
    removals: list[Removal] = Field(default_factory=list)
    warnings: list[Notice] = Field(default_factory=list)
    error: Failure | None = None
    new_ids: set[str] = Field(default_factory=set, exclude=True)

    @classmethod
    def skipped(cls, name: str, reason: str) -> Self:
        return cls(name=name, status="skipped", reason=reason)

    @classmethod
    def failed(cls, name: str, old: object, new: object) -> Self:
        """One of the two outcomes is an error. If both are, the newer one is reported."""
        sides: dict[Side, object] = {"from": old, "to": new}
        errors = {side: it for side, it in sides.items() if isinstance(it, FetcherError)}
        *_, error = errors.values()
        failure = Failure(code=error.code, detail=in_flags(error.detail), sides=list(errors))
        return cls(name=name, status="failed", error=failure)

    def only_at(self, side: Side) -> Self:
        """The same failure, as that of one side."""
        error = self.error and self.error.model_copy(update={"sides": [side]})
        return self.model_copy(update={"error": error})

    def warn(self, *warnings: Notice) -> None:
        """Add the warnings that it does not have yet."""
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)


class Summary(WireModel):
    changed: int
    """This and the next three count Subscriptions. Added and removed ones count as changed."""
    unchanged: int
    failed: int
    skipped: int
    objects_added: int
    objects_changed: int
    objects_removed: int
    deletions: int


class Review(WireModel):
    old: str = Field(serialization_alias="from")
    new: str = Field(serialization_alias="to")
    warnings: list[Notice]
    subscriptions: list[SubscriptionReview]
    summary: Summary

    @property
    def exit_status(self) -> int:
        return 2 if self.summary.failed else int(self.summary.changed > 0)


def summarise(subscriptions: list[SubscriptionReview]) -> Summary:
    statuses = Counter(item.status for item in subscriptions)
    objects = Counter(change.change for item in subscriptions for change in item.objects)
    return Summary(
        changed=statuses["added"] + statuses["changed"] + statuses["removed"],
        unchanged=statuses["unchanged"],
        failed=statuses["failed"],
        skipped=statuses["skipped"],
        objects_added=objects["added"],
        objects_changed=objects["changed"],
        objects_removed=objects["removed"],
        deletions=sum(it.outcome == "deleted" for item in subscriptions for it in item.removals),
    )
