"""What a pass can learn about the other Subscriptions of the cluster, here called its peers."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Protocol

from controller.apply.ownership import Owner
from controller.runtime.service import Answer
from fetcher.models import Resource


@dataclass(frozen=True)
class Peer:
    """A Subscription, and what its source asks for."""

    owner: Owner
    answer: Answer | None
    problem: str = ""
    """Why the answer is missing or may be out of date, as the reason of a status."""
    is_pending: bool = False
    """Another Subscription's source has it in this form, but the cluster does not yet."""

    @cached_property
    def name(self) -> str:
        return str(self.owner.subscription)

    @cached_property
    def wanted(self) -> dict[str, Resource]:
        """The objects and hooks of the answer, by id."""
        result = self.answer.result if self.answer else None
        return {item.id: item for item in [*result.hooks, *result.resources]} if result else {}


class Peers(Protocol):
    def find(self, name: str) -> Owner | None:
        """The local Subscription of this name, unless it is being deleted or is about to be."""

    async def resolve(self, owner: Owner, not_before: datetime) -> Peer:
        """Resolve one Subscription, from a look-up that is no older than `not_before`."""

    async def survey(
        self, asker: Owner, namespaces: Collection[str], not_before: datetime
    ) -> list[Peer]:
        """Resolve all that share a URL with `asker`, and may take objects in these namespaces.

        `asker` is among them unless it is being deleted, since its source may have moved on.
        """
