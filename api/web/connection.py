"""One caller's connection: it notices a caller that leaves, and times out one that is slow.

An ASGI application hears of a disconnect only while it awaits `receive`, which would take another
task or two for every request. So this subclass of uvicorn's protocol cancels the request's own
task, and the core drops the work behind it. A route has to ask for that, since a webhook must take
effect even if its sender does not wait for the answer.

Whenever the service waits for the caller, to send a request or to take an answer, the caller has
`FETCHER_CALLER_SECONDS` to finish or to move another piece of the body. No connection has a timer
for that. `time_out_slow_callers` visits them all a few times in each period, and counts the visits
that find one still waiting. A stalled event loop makes no visits, so it is not held against anyone.

This module relies on uvicorn's internals, which is why pyproject.toml bounds its version.
"""

import asyncio
import socket
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

PIECE_BYTES = 64 * 1024
"""How much of a body counts as progress, and how much of an answer is written at a time."""

_VISITS_PER_PERIOD = 4
_MAX_HEADER_BYTES = 1 << 20
_MAX_PIPELINED = 8
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Connection(HttpToolsProtocol):
    """The application finds it as `scope["state"]["connection"]`."""

    # CPython shares the keys of instance dicts only up to 30 attributes, which uvicorn nearly has.
    __slots__ = ("_body_bytes", "_current", "_header_bytes", "_receiving", "_task", "_visits")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The request that is being answered. `self.cycle` may be a later, pipelined one.
        self._current: RequestResponseCycle | None = None
        self._task: asyncio.Task[Any] | None = None
        self._receiving = True
        self._visits = self._body_bytes = self._header_bytes = 0

    @property
    def closed(self) -> bool:
        return self.transport.is_closing() or self.parser is None

    @property
    def overdue(self) -> bool:
        return self._visits > _VISITS_PER_PERIOD

    def ensure_open(self) -> None:
        """Raise ClientDisconnect if nothing can be sent. uvicorn hears of that a moment later."""
        if self.closed:
            if self._current:
                self._current.disconnected = True
            raise ClientDisconnect

    def cancel_on_disconnect(self) -> None:
        """Cancel the calling task if the caller leaves before its answer is complete."""
        self.ensure_open()
        self._task = asyncio.current_task()

    def visit(self) -> None:
        """Count one more part of the period against a caller that the service is waiting for."""
        self._visits = self._visits + 1 if self._waits_for_caller() else 0
        if not self.overdue:
            return
        request = self._current
        if request and not request.response_started and self._visits == _VISITS_PER_PERIOD + 1:
            # Wake the reader of the body, which has until the next visit to tell the caller why.
            request.keep_alive = False
            request.message_event.set()
        else:
            self._reset()

    def _waits_for_caller(self) -> bool:
        if self.closed or self.flow.write_paused or self.transport.get_write_buffer_size():
            return True
        if self._current:
            return self._current.more_body
        # uvicorn times an idle connection, but stops for good at any byte, even of a blank line.
        return self._receiving or self.timeout_keep_alive_task is None

    def _reset(self) -> None:
        """After a plain close, the transport and then the kernel would keep what is unsent."""
        if raw := self.transport.get_extra_info("socket"):
            with suppress(OSError):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.transport.abort()

    # The rest are uvicorn's methods.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # A TLS transport would encrypt half a megabyte ahead of each caller.
        transport.set_write_buffer_limits(PIECE_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        if self._current:
            self._current.disconnected = True
            self._current.message_event.set()
        if self._task:
            self._task.cancel()
        # Each request refers back to this object, so all would wait for the garbage collector.
        self.pipeline.clear()
        self._task = self._current = self.cycle = self.scope = None  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES and not self.closed:
            self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._unset_keepalive_if_required()
        self.scope["state"]["connection"] = self
        self._receiving = True
        self._visits = self._body_bytes = 0

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        # uvicorn stops reading behind a pipelined request, and would not see the caller leave.
        if 0 < len(self.pipeline) <= _MAX_PIPELINED:
            self.flow.resume_reading()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes = 0
        self._body_bytes += len(body)
        # The body of a refused request is thrown away, and earns no more time.
        if self._body_bytes >= PIECE_BYTES and not self.cycle.response_complete:
            self._visits = self._body_bytes = 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._receiving = False
        self._visits = self._header_bytes = 0
        if self.cycle.response_complete:
            # The answer came before the body's end, so the connection is idle only from now on.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._current = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self._task = self._current = None
        super().on_response_complete()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._visits = 0


async def time_out_slow_callers(connections: Collection[Any], seconds: float) -> None:
    """Visit the server's connections until cancelled."""
    while True:
        await asyncio.sleep(seconds / _VISITS_PER_PERIOD)
        for connection in list(connections):
            connection.visit()
