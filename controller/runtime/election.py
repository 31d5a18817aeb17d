"""Leader election on a Lease: of several replicas, only the one that holds it does any work.

The leader renews the Lease every 3 seconds. A standby watches it, and takes it when it is released
or has not changed for 15 seconds. Each replica measures that time on its own monotonic clock, so
the machines' clocks need not agree.

The leader's term ends 10 seconds after it sent its last successful renewal, which is at least 5
seconds before a standby may take over. Every write checks that deadline just before it is sent, so
a process that was frozen starts no write when it resumes. A request that is already on its way
cannot be stopped. When the term ends, the work is cancelled and the replica stands by again.

A Lease that is deleted or emptied does not mean that its holder has stopped. The leader writes it
again at its next renewal, and a standby that has seen a holder waits for the usual 15 seconds.

The election has a thread, an event loop and connections of its own. A thousand Subscriptions that
start at once keep the main loop busy for longer than a renewal can wait.
"""

import asyncio
import random
import secrets
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

import structlog

from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError
from controller.kube.pool import ConnectionPool
from controller.objects import Key
from controller.runtime.lease import Claim, LeaseRecord, advice_on_rights
from controller.runtime.side_loop import side_loop

log = structlog.get_logger()

_LEASE_SECONDS = 15
_MAX_LEASE_SECONDS = 60
_TERM_SECONDS = 10
_RENEW_SECONDS = 3
_SILENCE_SECONDS = 4
_CALL_SECONDS = 5
_RETRY_SECONDS = 1

Work = Callable[[Callable[[], None]], Coroutine[Any, Any, None]]
"""Runs until it is cancelled. It is given the fence, which it must call before every write."""


class LeaseLost(ClusterUnreachable):
    """A write was not sent, because another replica may be the leader by now."""


class _Term:
    """The time for which this replica may write. Once it is over, it never begins again."""

    def __init__(self, sent_at: float) -> None:
        self.renewed_at, self.is_ended = sent_at, False

    @property
    def seconds_left(self) -> float:
        return 0 if self.is_ended else max(0, self.renewed_at + _TERM_SECONDS - time.monotonic())

    def fence(self) -> None:
        if not self.seconds_left:
            self.is_ended = True
            raise LeaseLost("this replica no longer holds the lease")


class Election:
    """One replica's part in an election. It takes over `pool`, which nothing else may use."""

    def __init__(self, pool: ConnectionPool, lease: Key) -> None:
        # A restarted container has the same host name, and must not pass for its predecessor.
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(6)}"
        self._pool, self._key = pool, lease
        self._lease = LeaseRecord(Api(pool), lease, self.identity)
        self._seen, self._free_at = Claim(), 0.0
        self._may_hold = False
        self._last_failure = ""

    async def run(self, work: Work) -> None:
        """Run `work` during each term, until cancelled. Then release the lease."""
        with side_loop() as aside:
            try:
                while True:
                    term = await aside(self._campaign())
                    async with asyncio.TaskGroup() as tasks:
                        working = tasks.create_task(work(term.fence))
                        try:
                            cause = await aside(self._keep(term))
                        finally:
                            term.is_ended = True
                            working.cancel()
                    log.warning("lost the lease", cause=cause)
            finally:
                # The task group has waited for the work to stop.
                await aside(self._resign())

    async def _campaign(self) -> _Term:
        """Stand by until this replica holds the lease."""
        while True:
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    await self._lease.read()
                if self._seconds_until_free() <= 0:
                    return _Term(await self._hold(_CALL_SECONDS))
                await self._follow_holder()
            except Exception as error:
                self._note_failure(error)
                await asyncio.sleep(_RETRY_SECONDS * random.uniform(0.5, 1))

    async def _follow_holder(self) -> None:
        """Watch the lease until it is free, or until renewals stop coming.

        A silent watch may be a broken one, so the caller then reads the lease and watches anew.
        """

        def deadline() -> float:
            seconds = min(self._seconds_until_free(), _SILENCE_SECONDS)
            return asyncio.get_running_loop().time() + seconds

        with suppress(TimeoutError):
            async with (
                asyncio.timeout_at(deadline()) as limit,
                aclosing(self._lease.changes()) as changes,
            ):
                async for _ in changes:
                    if self._seconds_until_free() <= 0:
                        return
                    if not limit.expired():
                        limit.reschedule(deadline())
                await asyncio.sleep(_RETRY_SECONDS)  # A proxy may end every watch at once.

    def _seconds_until_free(self) -> float:
        """Take note of the lease as it was last seen, and say when this replica may write it."""
        claim, now = self._lease.claim, time.monotonic()
        if claim != self._seen:
            holder, earlier_holder = claim.holder_identity, self._seen.holder_identity
            if holder == self.identity or claim.is_released:
                self._free_at = now
            elif holder or earlier_holder:
                # The bounds keep a garbled duration from causing a race, or an endless wait.
                seconds = max(claim.lease_duration_seconds, _LEASE_SECONDS)
                self._free_at = now + min(seconds, _MAX_LEASE_SECONDS)
            if holder not in ("", self.identity, earlier_holder):
                log.info("standing by", leader=holder)
            self._seen = claim
        return self._free_at - now

    async def _keep(self, term: _Term) -> str:
        """Renew the lease for as long as that works, and then say why the term is over."""
        is_current, due = True, term.renewed_at + _RENEW_SECONDS
        while True:
            await asyncio.sleep(min(due - time.monotonic(), term.seconds_left))
            if not term.seconds_left:
                return "it could not be renewed in time"
            try:
                if not is_current:
                    async with asyncio.timeout(min(_CALL_SECONDS, term.seconds_left)):
                        await self._lease.read()
                if self._lease.claim.holder_identity not in ("", self.identity):
                    term.is_ended = True
                    return f"{self._lease.claim.holder_identity} has taken it"
                sent_at = await self._hold(min(_CALL_SECONDS, term.seconds_left))
                if term.seconds_left:
                    term.renewed_at = sent_at
                is_current, due = True, sent_at + _RENEW_SECONDS
            except Exception as error:
                self._note_failure(error)
                # The first failure is usually a conflict, so the lease is read again at once.
                is_current, due = False, time.monotonic() + (0 if is_current else _RETRY_SECONDS)

    async def _hold(self, seconds: float) -> float:
        """Write the lease, and return when the request began. No standby saw it any earlier."""
        self._may_hold, sent_at = True, time.monotonic()
        async with asyncio.timeout(seconds):
            await self._lease.hold(_LEASE_SECONDS)
        self._seen, self._last_failure = self._lease.claim, ""
        return sent_at

    async def _resign(self) -> None:
        async with aclosing(self._pool):
            # A renewal that was cancelled on its way may still arrive, and cause one conflict.
            for _ in range(2 if self._may_hold else 0):
                try:
                    async with asyncio.timeout(_RENEW_SECONDS):
                        await self._lease.release()
                    break
                except Exception as error:
                    self._note_failure(error)

    def _note_failure(self, error: Exception) -> None:
        """Log a failure, unless it repeats the last one or is only a lost race."""
        if isinstance(error, ApiError):
            if error.code == 409:
                return
            advice = f". {advice_on_rights(self._key)}" if error.code == 403 else ""
            cause = f"{error.text}{advice}"
        else:
            cause = str(error) if isinstance(error, ClusterUnreachable) else type(error).__name__
        if cause != self._last_failure:
            log.warning("cannot use the lease", cause=cause)
        self._last_failure = cause
