"""`--from-file`: a change to the Subscriptions themselves, or to the objects that they name."""

from dataclasses import dataclass
from typing import Any

from api import inputs
from api.cli.review.model import Change, SubscriptionReview
from api.cli.review.scope import Pair
from api.cli.revisions import Request
from controller.objects import DELETE_RESOURCES
from fetcher.models import Notice

Selected = tuple[Request, Pair | SubscriptionReview]
"""A request, with what the scope has decided for it."""


@dataclass(frozen=True)
class Edit:
    """A Subscription that is new, deleted or different. A side that lacks it is None."""

    name: str
    before: Request | None
    after: Request | None

    @property
    def sides(self) -> tuple[Request | None, Request | None]:
        return self.before, self.after

    @property
    def change(self) -> Change:
        return "changed" if self.before and self.after else "added" if self.after else "removed"

    @property
    def leaves_objects(self) -> bool:
        """Whether it is deleted with the label that keeps its objects in the cluster."""
        if self.after or not self.before:
            return False
        labels = self.before["subscription"]["metadata"].get("labels") or {}
        return str(labels.get(DELETE_RESOURCES)).lower() == "false"

    def warnings(self) -> list[Notice]:
        """A result is the same for every cluster, so it cannot show these fields."""
        if not (self.before and self.after):
            return []
        return [
            Notice(
                code="ClustersNotCompared",
                message=f"spec.{key} changes, and what each cluster gains or loses is not shown",
            )
            for key in ("placement", "overrides")
            if spec_field(self.before, key) != spec_field(self.after, key)
        ]


def by_name(requests: list[Request]) -> dict[str, Request]:
    return {inputs.full_name(request["subscription"]): request for request in requests}


def edit_of(name: str, old: Selected | None, new: Selected | None) -> Edit | SubscriptionReview:
    """Put each side at its revision. One that the revisions do not reach stays as it selects."""
    before, after = _at_revision(old, is_old=True), _at_revision(new, is_old=False)
    if isinstance(before, SubscriptionReview) and isinstance(after, SubscriptionReview):
        return after
    if isinstance(before, SubscriptionReview):
        return before.only_at("from")
    if isinstance(after, SubscriptionReview):
        return after.only_at("to")
    return Edit(name, before, after)


def spec_field(request: Request, key: str) -> Any:
    """The field as it is written, which may be in a Subscription that is malformed."""
    spec = request["subscription"].get("spec")
    return spec.get(key) or None if isinstance(spec, dict) else None


def _at_revision(selected: Selected | None, is_old: bool) -> Request | SubscriptionReview | None:
    if selected is None:
        return None
    request, decision = selected
    if isinstance(decision, Pair):
        return decision.before if is_old else decision.after
    return decision if decision.error else request
