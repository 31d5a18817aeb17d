"""Makes a source fail, break off and stall."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from tests.servers.faults import Exchange
from tests.servers.routes import BULKY_BYTES, FOLLOW_UP_BYTES, UNREAD_BYTES
from tests.support.web import Reply

FETCH_SECONDS = 4
_FAULT_SHARE = 0.12
_CALLS_PER_OUTAGE = 300
_OUTAGE_SECONDS = 3
# Most replies are short, and an SSH login takes about this much.
_EARLY_BYTES = 4000
_FOLLOW_UP_SHARE = 0.25
_IN_A_FILE = "in a file fetched by id"


class Faults(Protocol):
    @property
    def counts(self) -> Counter[str]:
        """How often each fault struck."""

    def end(self) -> None: ...

    def shortcomings(self) -> Iterator[str]:
        """Why the run does not prove what it is meant to."""


class ReplyFaults:
    """Sees each call of a WebServer first."""

    def __init__(self, server: Any) -> None:
        self.counts = Counter[str]()
        self._server, self._down_until = server, 0.0
        self._kinds: dict[str, Callable[[Any], Any]] = {
            "error status": self._error,
            "hang-up": self._hang_up,
            "cut": lambda call: self._cut(call, framed=True),
            "cut with no length": lambda call: self._cut(call, framed=False),
            "stall, then answer": self._stall,
            "answer, then stall": self._late,
        }
        server.intercept = self._intercept

    def end(self) -> None:
        self._server.intercept = lambda call: None

    def shortcomings(self) -> Iterator[str]:
        return iter(())

    def _intercept(self, call: Any) -> Any:
        self._server.calls.clear()
        if not self._is_authorized(call):
            return None
        if time.monotonic() < self._down_until:
            return Reply(503)
        if random.randrange(_CALLS_PER_OUTAGE) == 0:
            self.counts["outage"] += 1
            self._down_until = time.monotonic() + _OUTAGE_SECONDS
        elif random.random() < _FAULT_SHARE:
            self.counts[kind := random.choice(list(self._kinds))] += 1
            return self._kinds[kind](call)
        return None

    def _is_authorized(self, call: Any) -> bool:
        """A fault that builds on the real answer must not hand it to just anyone."""
        return self._server.authorization in (None, call.headers.get("Authorization"))

    def _error(self, call: Any) -> Any:
        status = random.choice([429, 500, 502, 503])
        return Reply(status, headers={"Retry-After": 1} if status == 429 else {})

    def _hang_up(self, call: Any) -> None:
        raise ConnectionAbortedError

    def _cut(self, call: Any, framed: bool) -> Any:
        reply = self._server.answer(call)
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        length = {"Content-Length": len(body)} if framed else {}
        part = body[: random.randrange(len(body) or 1)]
        return Reply(reply.status, iter([part]), reply.headers | length)

    def _stall(self, call: Any) -> None:
        self._server.closing.wait(random.choice([0.1, 0.3, 0.3, 1.5, 1.5, FETCH_SECONDS + 1]))

    def _late(self, call: Any) -> Any:
        reply = self._server.answer(call)
        self._stall(call)
        return reply


class WireFaults:
    """Breaks the bytes of a Route, which works over SSH and for Gitea too."""

    def __init__(self, route: Any) -> None:
        self._route = route
        route.proxy.plan = self._plan

    @property
    def counts(self) -> Counter[str]:
        struck = (exchange for exchange in self._route.proxy.exchanges if exchange.struck)
        places = (
            (it.fault, _IN_A_FILE if it.after >= FOLLOW_UP_BYTES else "early") for it in struck
        )
        return Counter(f"{self._route.name}: {fault} {place}" for fault, place in places)

    def end(self) -> None:
        self._route.proxy.heal()

    def shortcomings(self) -> Iterator[str]:
        if (size := self._route.longest_reply) >= UNREAD_BYTES:
            yield f"a reply of {size} bytes was not that of a partial fetch"
        if not any(kind.endswith(_IN_A_FILE) for kind in self.counts):
            yield f"no fault struck {_IN_A_FILE}; run for longer"

    def _plan(self, index: int) -> Any:
        breaks = ["cut", "cut", "reset", "reset", "stall"]
        if random.random() < _FAULT_SHARE:
            return Exchange(random.choice(breaks), random.randrange(_EARLY_BYTES))
        if random.random() < _FOLLOW_UP_SHARE:
            # Only a pack has a checksum. Over plain HTTP, a flipped bit elsewhere is believed.
            fault = random.choice([*breaks, "flip", "flip"])
            return Exchange(fault, random.randrange(FOLLOW_UP_BYTES, BULKY_BYTES))
        return Exchange()
