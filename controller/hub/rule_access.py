"""Asks the API server which ManagedClusters the authors of PlacementRules may read.

RBAC is not watched. The answers are kept, and asked for again every few minutes. An answer stays
until a newer one arrives, so a review that fails takes no cluster away.
"""

import asyncio
from collections.abc import Collection, Iterable

from controller.hub.rule_choice import Author
from controller.kube.api import Api
from controller.kube.kinds import Kind
from controller.kube.ocm import MANAGED_CLUSTER
from controller.kube.replies import GarbledReply, shaped
from fetcher.models import Manifest

_REVIEWS = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", False)
_EVERY_CLUSTER = ""


class Access:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._answers: dict[tuple[Author, str], bool] = {}
        self._fresh: set[tuple[Author, str]] = set()

    def readable(self, author: Author, clusters: Collection[str]) -> set[str] | None:
        """Those of the clusters that the author may read, or None if an answer is missing."""
        if self._answers.get((author, _EVERY_CLUSTER)):
            return set(clusters)
        if any((author, name) not in self._answers for name in clusters):
            return None
        return {name for name in clusters if self._answers[author, name]}

    async def review(self, author: Author, clusters: Iterable[str]) -> None:
        """Ask what is unknown or old. The answers count only if all of them arrive."""
        answers = await self._ask_stale(author, [_EVERY_CLUSTER])
        every = author, _EVERY_CLUSTER
        if not answers.get(every, self._answers.get(every)):
            answers |= await self._ask_stale(author, clusters)
        self._answers |= answers
        self._fresh |= answers.keys()

    def expire(self, authors: Collection[Author], clusters: Collection[str]) -> None:
        """Mark every answer as old, and forget those about other authors and clusters."""
        self._fresh.clear()
        self._answers = {
            (author, name): answer
            for (author, name), answer in self._answers.items()
            if author in authors and (name == _EVERY_CLUSTER or name in clusters)
        }

    async def _ask_stale(
        self, author: Author, clusters: Iterable[str]
    ) -> dict[tuple[Author, str], bool]:
        questions = [(author, name) for name in clusters if (author, name) not in self._fresh]
        replies = await asyncio.gather(*(self._ask(*q) for q in questions), return_exceptions=True)
        for reply in replies:
            if isinstance(reply, BaseException):
                raise reply
        return dict(zip(questions, map(bool, replies), strict=True))

    async def _ask(self, author: Author, cluster: str) -> bool:
        about = {"group": MANAGED_CLUSTER.group, "resource": MANAGED_CLUSTER.plural}
        spec = {
            "user": author.user,
            "groups": author.groups,
            "resourceAttributes": about | {"verb": "get", "name": cluster},
        }
        review = await self._api.create(_REVIEWS.collection(), {"spec": spec})
        status = shaped(review.get("status"), Manifest)
        is_allowed = shaped(status.get("allowed"), bool)
        if not is_allowed and status.get("evaluationError"):
            raise GarbledReply("an authorizer could not answer a SubjectAccessReview")
        return is_allowed
