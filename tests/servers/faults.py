"""A TCP proxy that breaks the replies of a server."""

import math
import socket
import socketserver
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.support.programs import free_port


@dataclass
class Exchange:
    """An HTTP request with its reply, or a whole connection if that is encrypted.

    The service opens an SSH connection for each of its requests, so either way it is one request.
    `fault` strikes once the server has sent `after` bytes. `size` counts the bytes that passed.
    """

    fault: str | None = None
    after: float = math.inf
    size: int = 0
    struck: bool = False


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.target)) as upstream,
        ):
            for side in (self.request, upstream):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._exchange = self.server.begin()
            threading.Thread(target=self._forward, args=[upstream], daemon=True).start()
            while piece := upstream.recv(65536):
                allowed, fault = self.server.spend(self._exchange, len(piece))
                if fault == "flip":
                    piece = piece[:allowed] + bytes([piece[allowed] ^ 1]) + piece[allowed + 1 :]
                elif fault:
                    self.request.sendall(piece[:allowed])
                    self._break(fault, upstream)
                    return
                self.request.sendall(piece)

    def _forward(self, upstream):
        with suppress(OSError):
            while piece := self.request.recv(65536):
                if self._exchange.size and piece.startswith((b"GET /", b"POST /")):
                    self._exchange = self.server.begin()
                upstream.sendall(piece)
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)

    def _break(self, fault, upstream):
        if fault == "stall":
            while upstream.recv(65536):  # Ends when the client hangs up.
                pass
        elif fault == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.shutdown(socket.SHUT_RD)
            self.request.close()


class FaultProxy(socketserver.ThreadingTCPServer):
    """After `arm(fault, budget)`, replies past that many bytes get `cut`, `reset` or `stall`.

    To aim at single requests, set `plan`. It is given each one's index in `exchanges`, and returns
    its Exchange. There the fault may also be `flip`, which changes one bit and lets the rest pass.
    """

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, target):
        super().__init__(("127.0.0.1", free_port()), _Relay)
        self.target, self.port = target, self.server_address[1]
        self.exchanges, self._lock = [], threading.Lock()
        self.heal()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def strikes(self):
        return sum(exchange.struck for exchange in self.exchanges)

    def arm(self, fault, budget):
        self.fault, self.budget, self.passed = fault, budget, 0

    def heal(self):
        self.arm(None, math.inf)
        self.plan = lambda index: Exchange()

    def begin(self):
        with self._lock:
            self.exchanges.append(exchange := self.plan(len(self.exchanges)))
            return exchange

    def spend(self, exchange, size):
        """How many of these bytes come before a fault, and that fault or None."""
        with self._lock:
            own = math.inf if exchange.struck else exchange.after - exchange.size
            allowed = min(size, own, self.budget - self.passed)
            fault = None if allowed == size else exchange.fault if allowed == own else self.fault
            passing = size if fault == "flip" else allowed
            self.passed += passing
            exchange.size += passing
            exchange.struck |= fault is not None
            return allowed, fault
