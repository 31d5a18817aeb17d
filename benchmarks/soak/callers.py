"""Asks as a controller would, and holds each answer against the source's history."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from benchmarks.contender import WrongAnswer
from benchmarks.soak.sources import PASSWORD, Changing, Data, State
from fetcher.errors import BY_CODE, InternalError
from fetcher.models import Manifest, Problem, ResolveResponse

# The service's clock counts in microseconds.
_ROUNDING_SECONDS = 0.001


@dataclass(frozen=True)
class _Seen:
    answer: ResolveResponse
    data: Data
    states: list[State]
    """Those that fit the answer, oldest first."""


class Caller:
    def __init__(self, service: Any, source: Changing, folder: str, password: str) -> None:
        self.name = f"{source.name} {folder}".strip()
        self.counts = Counter[str]()
        self._service, self.source, self._folder = service, source, folder
        self._body, self._may_read = source.request(folder, password), password == PASSWORD
        self._last: _Seen | None = None

    def ask_at_random(self) -> None:
        polling: Manifest = {"maxAgeSeconds": random.choice([0, 0, 0.5, 2, 10, 10])}
        if self._last and random.random() < 0.5:
            polling["notBefore"] = self._last.answer.source.observed_at.isoformat()
        if self._last and random.random() < 0.4:
            polling["knownDigest"] = self._last.answer.digest
            polling["waitSeconds"] = random.choice([0, 0, 0, 2])
        self.ask(polling)

    def ask(self, polling: Manifest) -> bool:
        """Whether the answer was a 200. A wrong one raises WrongAnswer."""
        sent_at = time.time()
        response = self._service.post(self._body | polling)
        if response.status_code != 200:
            note = "" if self._may_read else " (wrong password)"
            self.counts[_code_of(response) + note] += 1
            return False
        if not self._may_read:
            raise WrongAnswer("a wrong password got an answer")
        answer, history = ResolveResponse.model_validate(response.json()), self.source.history()
        seen = self._identify(answer, polling, history)
        last, self._last = self._last, seen
        _check_age(seen, polling, sent_at, history)
        if last:
            _check_sequence(last, seen, polling)
        kind = "stale" if answer.source.stale else "whole" if answer.result else "unchanged"
        self.counts[f"200 {kind}"] += 1
        return True

    def _identify(self, answer: ResolveResponse, polling: Manifest, history: list[State]) -> _Seen:
        if answer.result:
            manifests = [resource.manifest for resource in answer.result.resources]
            data = {item["metadata"]["name"]: item["data"]["v"] for item in manifests}
        elif self._last and answer.digest == polling.get("knownDigest"):
            data = self._last.data
        else:
            raise WrongAnswer("there is no result, though the digest was not known")
        named = (state for state in history if state.revision in (None, answer.source.revision))
        states = [state for state in named if self._selected(state) == data]
        if not states:
            shown = {name: value[:8] for name, value in data.items()}
            raise WrongAnswer(f"{answer.source.revision} never held {shown}")
        return _Seen(answer, data, states)

    def _selected(self, state: State) -> Data:
        return {name: value for name, value in state.data.items() if name.startswith(self._folder)}


def _code_of(response: Any) -> str:
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        raise WrongAnswer(f"a {response.status_code} is not a problem document") from None
    error = BY_CODE.get(problem.code, InternalError)
    if error is InternalError or error.status != response.status_code:
        raise WrongAnswer(f"a {response.status_code} with {problem.code}: {problem.detail}")
    return problem.code


def _check_age(seen: _Seen, polling: Manifest, sent_at: float, history: list[State]) -> None:
    """The look-up is as new as was asked, and saw every push that had finished by then."""
    source, max_age = seen.answer.source, polling["maxAgeSeconds"]
    observed_at = source.observed_at.timestamp()
    if observed_at < sent_at - max_age - _ROUNDING_SECONDS and not (source.stale and max_age):
        age = sent_at - observed_at
        raise WrongAnswer(f"a look-up of {age:.3f} s ago for maxAgeSeconds {max_age}")
    for state in history[seen.states[-1].number + 1 :]:
        if state.pushed_at < observed_at - _ROUNDING_SECONDS:
            lead = observed_at - state.pushed_at
            raise WrongAnswer(f"push {state.number} is missing, {lead:.3f} s before observedAt")


def _check_sequence(last: _Seen, seen: _Seen, polling: Manifest) -> None:
    if (last.data == seen.data) != (last.answer.digest == seen.answer.digest):
        raise WrongAnswer("the digest and the content did not move together")
    if "notBefore" not in polling:
        return
    before, now = last.answer.source.observed_at, seen.answer.source.observed_at
    if now < before:
        raise WrongAnswer("observedAt is older than notBefore")
    if seen.states[-1].number < last.states[0].number:
        raise WrongAnswer(
            f"back from push {last.states[0].number} to {seen.states[-1].number} despite "
            f"notBefore, with an observedAt {(now - before).total_seconds():.3f} s later"
        )
