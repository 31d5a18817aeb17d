"""Follows one Subscription's source through the service, for the hub.

The hub sends no manifests, so it asks for little: the newest revision, whether the Subscription can
be delivered at all, and a digest of the files that it reads. It asks with `inputsOnly`, because a
chart may render otherwise, or fail, without its cluster's APIs, which the hub does not know. A full
render is tried only for the list of objects in the SubscriptionReport, and for a look at the hooks.

Each distinct copy is a variant, with a request of its own. One is enough to learn the revision.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from controller.apply.hooks import refuse_unsupported
from controller.hub import rights
from controller.hub.options import HubOptions
from controller.hub.rollout.versions import Pins, pin, pins_of
from controller.hub.templates import Template
from controller.objects import MANUAL_REFRESH, SubscriptionObject, annotations_of, key_of
from controller.runtime.context import ControllerContext
from controller.runtime.pacing import Pacing
from controller.runtime.service import Answer, ServiceClient
from controller.runtime.waiting import first_of
from fetcher.errors import ContentError, FetcherError, Overloaded, ServiceUnreachable
from fetcher.models import Cluster, Manifest, ResolveRequest, ResolveResponse, Result

# A cluster's own path or values may be missing, which must not hold up the other clusters.
_VARIANTS_TRIED = 5
_SERVICE_DEFAULT_MAX_AGE_SECONDS = 10


class Variant(NamedTuple):
    template: Template
    """With its variables replaced."""
    cluster: str
    """The cluster's name if `spec.overrides` has an entry for it, and otherwise empty."""


class Head(NamedTuple):
    """What the source has now."""

    pins: Pins
    is_secondary: bool
    is_blocked: bool
    """A time window is closed."""
    resources: list[Manifest] | None
    """References to the objects that one variant has, or None if the hub cannot render them."""


class Question(NamedTuple):
    requests: list[ResolveRequest]
    is_staged: bool


class SourceWatch:
    def __init__(
        self, options: HubOptions, context: ControllerContext, on_news: Callable[[], None]
    ) -> None:
        self._options, self._context, self._on_news = options, context, on_news
        self._service = ServiceClient(context)
        self._question: Question | None = None
        self._outcome: Head | Exception | None = None
        self._asked, self._answered = asyncio.Event(), asyncio.Event()
        self._is_refresh = self._is_patient = False
        self._rendered: tuple[object, list[Manifest] | None] = None, None
        self._inputs_for: tuple[list[Manifest], list[Manifest]] = [], []
        self._inputs: dict[tuple[Pins, str, str], str | None] = {}

    async def head(
        self, base: ResolveRequest, variants: Sequence[Variant], is_staged: bool, is_patient: bool
    ) -> Head:
        """Raises the source's error. With `is_patient`, a short outage of the service is none."""
        requests = [_request(base, variant) for variant in variants[:_VARIANTS_TRIED]]
        if (question := Question(requests, is_staged)) != (earlier := self._question):
            self._is_refresh = bool(earlier and _refresh_mark(earlier) != _refresh_mark(question))
            if is_staged and not (earlier and earlier.is_staged):
                # An older look-up than the last leader's would roll the fleet back.
                self._service.advance_not_before(datetime.now(UTC))
            self._question, self._is_patient = question, is_patient
            self._answered.clear()
            self._asked.set()
        await self._answered.wait()
        if isinstance(self._outcome, Head):
            return self._outcome
        raise (self._outcome or AssertionError()).with_traceback(None)

    def stop(self) -> None:
        """Stop following, until `head` is called again."""
        self._question = None
        self._asked.set()

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            if self._question:
                await first_of(self._asked.wait(), self._follow(self._question))

    async def changes_inputs(
        self, base: ResolveRequest, variants: Iterable[Variant], pins: Pins, newer: Pins
    ) -> bool:
        """Whether any variant reads something else at the newer commits, or cannot be read."""
        if pins == newer:
            return False
        # Another chart or artifact is always news. A registry may drop the one that lost its tag.
        if (pins.source_type, newer.source_type) != ("git", "git") and pins[:2] != newer[:2]:
            return True
        if self._inputs_for != (named := (base.channels, base.references)):
            self._inputs_for, self._inputs = named, {}
        self._inputs = {key: v for key, v in self._inputs.items() if key[0] in (pins, newer)}
        for variant in variants:
            before, after = [await self._inputs_at(base, variant, at) for at in (pins, newer)]
            if before != after or after is None:
                return True
        return False

    async def refuse_moves(self, base: ResolveRequest, variants: Sequence[Variant]) -> None:
        """Raise WouldMoveObjects if clusterAdmin would move an object of a tenant's copy."""

        async def resolve(request: ResolveRequest) -> ResolveResponse:
            return (await ServiceClient(self._context).resolve(request)).response

        for variant in variants[:_VARIANTS_TRIED]:
            await rights.refuse_moves(resolve, _request(base, variant))

    async def _inputs_at(self, base: ResolveRequest, variant: Variant, pins: Pins) -> str | None:
        if (key := (pins, variant.template.digest, variant.cluster)) not in self._inputs:
            request = _request(base, variant._replace(template=pin(variant.template, pins)))
            try:
                answer = await ServiceClient(self._context).resolve(request)
                self._inputs[key] = answer.response.source.inputs_digest
            except ContentError:
                self._inputs[key] = None
        return self._inputs[key]

    async def _follow(self, question: Question) -> None:
        pacing, outage_began = Pacing(self._options.poll_seconds), None
        while True:
            try:
                answer = await self._resolve(question.requests)
                self._publish(question, await self._head_of(answer))
            except Exception as error:
                is_outage = isinstance(error, ServiceUnreachable | Overloaded)
                outage_began = (outage_began or time.monotonic()) if is_outage else None
                grace = self._options.grace_seconds if self._is_patient else 0
                if not outage_began or time.monotonic() >= outage_began + grace:
                    self._publish(question, error)
                await asyncio.sleep(pacing.after_failure(error))
                continue
            pacing.reset()
            outage_began, self._is_patient = None, True
            await self._await_change(answer, pacing)

    async def _await_change(self, answer: Answer, pacing: Pacing) -> None:
        seconds, period = pacing.after_success(answer, []), pacing.poll_period(answer)
        if seconds is None:
            await asyncio.Event().wait()
        elif period:
            source = answer.response.source
            known = {
                "known_revision": source.revision,
                "known_values_revisions": source.values_revisions,
            }
            polled = replace(answer, request=answer.request.model_copy(update=known))
            await self._service.await_change(polled, seconds, period)
        else:
            await asyncio.sleep(seconds)

    async def _resolve(self, requests: list[ResolveRequest]) -> Answer:
        poll = self._options.poll_seconds or _SERVICE_DEFAULT_MAX_AGE_SECONDS
        max_age = (
            0 if self._is_refresh else poll if poll < _SERVICE_DEFAULT_MAX_AGE_SECONDS else None
        )
        errors = []
        for request in requests:
            try:
                answer = await self._service.resolve(request, max_age_seconds=max_age)
                if not (answer.result.resources or _has_unrendered(answer.result)):
                    # The service then refuses the empty result, and says what it skipped.
                    await self._service.resolve(request, inputs_only=False, allow_empty=False)
            except ContentError as error:
                errors.append(error)
            else:
                self._is_refresh = False
                return answer
        raise errors[0]

    async def _head_of(self, answer: Answer) -> Head:
        source, request = answer.response.source, answer.request
        refuse_unsupported(answer.result.hooks)
        inputs = source.inputs_digest, request.subscription, request.references, request.cluster
        if not _has_unrendered(answer.result):
            self._rendered = inputs, _references(answer.result)
        elif self._rendered[0] != inputs:
            try:
                whole = await ServiceClient(self._context).resolve(request, inputs_only=False)
                refuse_unsupported(whole.result.hooks)
                self._rendered = inputs, _references(whole.result)
            except FetcherError as error:
                self._rendered = None if error.retryable else inputs, None
        is_blocked = answer.response.schedule.blocked
        return Head(pins_of(source), source.secondary, is_blocked, self._rendered[1])

    def _publish(self, question: Question, outcome: Head | Exception) -> None:
        if question is self._question:
            is_news = self._answered.is_set() and _comparable(outcome) != _comparable(self._outcome)
            self._outcome = outcome
            self._answered.set()
            if is_news:
                self._on_news()


def variant_of(template: Template, cluster: str) -> Variant:
    entries = template.spec.get("overrides") or []
    is_named = any(entry.get("clusterName") == cluster for entry in entries)
    return Variant(template, cluster if is_named else "")


def _request(base: ResolveRequest, variant: Variant) -> ResolveRequest:
    """`base` is the request for the hub's own Subscription, which names the same objects."""
    subscription = variant.template.manifest(*key_of(base.subscription))
    subscription["metadata"]["uid"] = SubscriptionObject(base.subscription).uid
    changes = {"subscription": subscription, "cluster": Cluster(name=variant.cluster)}
    return base.model_copy(update=changes | {"inputs_only": True, "allow_empty": True})


def _has_unrendered(result: Result) -> bool:
    return any(item.reason == "inputsOnly" for item in result.skipped)


def _refresh_mark(question: Question) -> str | None:
    return annotations_of(question.requests[0].subscription).get(MANUAL_REFRESH)


def _references(result: Result) -> list[Manifest]:
    return [
        {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"]}
        | {k: v for k in ("namespace", "name") if (v := manifest["metadata"].get(k))}
        for manifest in (resource.manifest for resource in result.resources)
    ]


def _comparable(outcome: Head | Exception | None) -> object:
    """A retry that fails in the same way is no news."""
    return (type(outcome), str(outcome)) if isinstance(outcome, Exception) else outcome
