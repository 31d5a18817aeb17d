"""`--from-file`: a change to the Subscriptions themselves, or to the objects that they name."""

from dataclasses import dataclass
from typing import Any

from api import inputs
from api.cli import revisions
from api.cli.review.model import Change, Side, SubscriptionReview
from api.cli.review.scope import Pair
from api.cli.revisions import Request
from controller.objects import keeps_resources, labels_of
from fetcher.formats.objects import json_digest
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
        return keeps_resources(labels_of(self.before["subscription"]))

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


def edited_names(earlier: dict[str, Request], present: dict[str, Request]) -> set[str]:
    """Digests are compared, since to Python 0 equals false."""
    return {
        name
        for name in earlier | present
        if earlier.get(name) is not present.get(name)
        and json_digest(earlier.get(name)) != json_digest(present.get(name))
    }


def edit_of(name: str, old: Selected | None, new: Selected | None) -> Edit | SubscriptionReview:
    """Put each side at its revision. One that the revisions do not reach stays as it selects."""
    # To compare both sides "as if" they followed `--from` would erase an edit of the branch.
    as_if = not (old and new) or _branches_of(old) == _branches_of(new)
    before, after = _at_revision(old, "from", as_if), _at_revision(new, "to", as_if)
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


def _branches_of(selected: Selected) -> object:
    request, decision = selected
    if not isinstance(decision, Pair):
        return None
    return revisions.selector_of(request), revisions.values_requests(request).keys()


def _at_revision(
    selected: Selected | None, side: Side, as_if: bool
) -> Request | SubscriptionReview | None:
    if selected is None:
        return None
    request, decision = selected
    if isinstance(decision, Pair):
        moved = decision.before if side == "from" else decision.after
        return moved if decision.is_followed or as_if else request
    return decision if decision.error else request
