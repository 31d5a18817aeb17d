"""Computes PlacementRules, since their controller is part of the operator that we replace.

A rule's outcome is computed from the informers' caches when somebody asks for it, and is kept until
the rule or a cluster changes. So the hub never acts on the outcome of an earlier spec, and never
waits for a status to be written. `run` does the slow part in the background: it asks what a rule's
author may read, and writes the outcomes where other tools look for them.

A rule that cannot be computed is undecided. Its status stays as it is, and it withdraws nothing.
"""

import asyncio
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import structlog

from controller.errors import ClusterUnreachable, InvalidPlacement
from controller.hub import rule_choice
from controller.hub.rule_access import Access
from controller.hub.rule_choice import Author
from controller.hub.rule_writer import RULE_LABEL, RuleWriter
from controller.kube.api import Api, ApiError
from controller.kube.informer import Informer
from controller.kube.kinds import Kind
from controller.kube.ocm import MANAGED_CLUSTER, PLACEMENT_RULE
from controller.objects import Key, key_of, labels_of
from fetcher.models import Manifest

log = structlog.get_logger()

_GATHER_SECONDS = 0.05
_RESYNC_SECONDS = 300
_MAX_RETRY_SECONDS = 30


class _Outcome(NamedTuple):
    picks: list[str] | None
    """In the order of the rule's status. None while it is undecided."""
    fault: str = ""
    author: Author | None = None
    candidates: tuple[str, ...] = ()
    """The clusters that need the author's right to read them."""


class Rules:
    """The caller loads and runs the informers, and passes each of their changes on."""

    def __init__(
        self, api: Api, clusters: Informer, rules: Informer, decisions: Informer | None
    ) -> None:
        self._clusters, self._rules, self._decisions = clusters, rules, decisions
        self._access, self._writer = Access(api), RuleWriter(api, rules, decisions)
        self._traits: dict[Key, object] = {}
        self._outcomes: dict[Key, _Outcome] = {}
        self._current: set[Key] = set()
        """The rules whose outcome still holds."""
        self._picks: dict[Key, tuple[str, list[str]]] = {}
        """Each rule's UID and latest picks, which its status may not show yet."""
        self._review_faults: dict[Author, str] = {}
        self._unannounced: set[Key] = set()
        self._unsettled: set[Key] = set()
        self._changed = asyncio.Event()
        self.on_decided: Callable[[Key], None] = lambda key: None
        """Called when a rule's clusters, or the reason why it has none, have changed."""

    def chosen(self, key: Key) -> list[str] | None:
        """The rule's clusters by name, or None if it is undecided or does not exist."""
        picks = self._outcome(key).picks
        return None if picks is None else sorted(picks)

    def fault(self, key: Key) -> str:
        """Why the rule is undecided. It is empty if the rule merely waits for an answer."""
        return self._outcome(key).fault

    def note_change(self, kind: Kind, key: Key) -> None:
        if kind == MANAGED_CLUSTER:
            cluster = self._clusters.objects.get(key)
            earlier = self._traits.pop(key, None)
            if cluster:
                self._traits[key] = rule_choice.traits_of(cluster)
                if self._traits[key] == earlier:
                    return
            self._current.clear()
        elif kind == PLACEMENT_RULE:
            self._writer.note_change(kind, key)
            self._current.discard(key)
            self._unsettled.add(key)
        else:
            self._writer.note_change(kind, key)
            decision = self._decisions.objects.get(key) if self._decisions else None
            label = labels_of(decision).get(RULE_LABEL) if decision else None
            self._unsettled.add((key[0], label or key[1].rpartition("-decision-")[0]))
        self._changed.set()

    async def run(self) -> None:
        """Keep the rules' status and decisions current until the task is cancelled."""
        resync_at, retry_seconds = 0.0, 0.25
        while True:
            if time.monotonic() >= resync_at:
                self._resync()
                resync_at = time.monotonic() + _RESYNC_SECONDS
            self._changed.clear()
            has_failed = not await self._round()
            retry_seconds = min(retry_seconds * 2, _MAX_RETRY_SECONDS) if has_failed else 0.25
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    retry_seconds if has_failed else resync_at - time.monotonic()
                ):
                    await self._changed.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    def _resync(self) -> None:
        authors = {outcome.author for outcome in self._outcomes.values() if outcome.author}
        self._access.expire(authors, {name for _, name in self._clusters.objects})
        self._writer.forget()
        self._unsettled |= self._rules.objects.keys()

    async def _round(self) -> bool:
        """Deal with all that has changed. Returns whether nothing has to be retried."""
        self._announce()
        keys, self._unsettled = self._unsettled, set()
        questions: dict[Author, dict[Key, tuple[str, ...]]] = {}
        for key in keys:
            if author := (outcome := self._outcome(key)).author:
                questions.setdefault(author, {})[key] = outcome.candidates
        reviews = await asyncio.gather(*(self._review(*item) for item in questions.items()))
        self._announce()
        return all([*reviews, *await asyncio.gather(*map(self._write, keys))])

    def _announce(self) -> None:
        for key in (self._rules.objects.keys() | self._outcomes.keys()) - self._current:
            self._outcome(key)
        while self._unannounced:
            try:
                self.on_decided(key := self._unannounced.pop())
            except Exception as error:
                _report("defect", key, error)

    async def _review(self, author: Author, candidates: dict[Key, tuple[str, ...]]) -> bool:
        try:
            await self._access.review(author, set().union(*candidates.values()))
            self._review_faults.pop(author, None)
        except Exception as error:
            cause = _report("access review failed", min(candidates), error)
            self._review_faults[author] = f"cannot ask which clusters its author may read: {cause}"
            self._unsettled |= candidates.keys()
        self._current -= {key for key, known in self._outcomes.items() if known.author == author}
        return author not in self._review_faults

    async def _write(self, key: Key) -> bool:
        if (picks := self._outcome(key).picks) is None:
            return True
        try:
            await self._writer.write(self._rules.objects[key], picks)
        except Exception as error:
            # A conflict means only that the informer is about to bring a newer version.
            if not (isinstance(error, ApiError) and error.code in (404, 409)):
                _report("decisions not written", key, error)
            self._unsettled.add(key)
            return False
        return True

    def _outcome(self, key: Key) -> _Outcome:
        if not (rule := self._rules.objects.get(key)):
            self._current.discard(key)
            self._picks.pop(key, None)
            if self._outcomes.pop(key, None):
                self._unannounced.add(key)
            return _Outcome(None)
        if key not in self._current:
            earlier, outcome = self._outcomes.get(key), self._compute(rule)
            self._outcomes[key] = outcome
            self._current.add(key)
            if outcome != earlier:
                self._unsettled.add(key)
                self._changed.set()
            if not earlier or (earlier.picks, earlier.fault) != (outcome.picks, outcome.fault):
                self._unannounced.add(key)
        return self._outcomes[key]

    def _compute(self, rule: Manifest) -> _Outcome:
        if not rule_choice.is_ours(rule):
            self._picks.pop(key_of(rule), None)
            return _Outcome(rule_choice.decided_in(rule) if "status" in rule else None)
        try:
            return self._decide(rule)
        except InvalidPlacement as error:
            return _Outcome(None, error.message)
        except Exception as error:
            return _Outcome(None, _report("defect", key_of(rule), error))

    def _decide(self, rule: Manifest) -> _Outcome:
        key, uid = key_of(rule), rule["metadata"]["uid"]
        clusters = rule_choice.candidates(rule, self._clusters.objects.values())
        names: tuple[str, ...] = ()
        if author := rule_choice.author_of(rule):
            names = tuple(key_of(cluster)[1] for cluster in clusters)
            if (readable := self._access.readable(author, names)) is None:
                return _Outcome(None, self._review_faults.get(author, ""), author, names)
            clusters = [cluster for cluster in clusters if key_of(cluster)[1] in readable]
        known_uid, earlier = self._picks.get(key, ("", []))
        earlier = earlier if known_uid == uid else rule_choice.decided_in(rule)
        self._picks[key] = uid, (picks := rule_choice.pick(rule, clusters, earlier))
        return _Outcome(picks, "", author, names)


def _report(event: str, rule: Key, error: Exception) -> str:
    """Log an error, and return its cause. An unexpected one's text may quote an object."""
    if not isinstance(error, ApiError | ClusterUnreachable):
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("defect", rule="/".join(rule), error=type(error).__name__, traceback=frames)
        return "the hub has hit an unexpected error; see its log"
    cause = error.text if isinstance(error, ApiError) else error.message
    log.warning(event, rule="/".join(rule), cause=cause)
    return cause
