"""Proxies that stand between a client and a real API server."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import requests

from tests.support.programs import free_port
from tests.support.web import Reply, WebServer

_NOT_FORWARDED = ("host", "connection", "content-length", "transfer-encoding", "content-encoding")


def _forwarded(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _NOT_FORWARDED}


class KubeProxy(WebServer):
    """A reverse proxy that serves the API under `prefix`. With `context`, it serves that TLS.

    `intercept` may answer in the API server's place, and may call `answer` for the real reply.
    """

    def __init__(self, kube, prefix="", context=None):
        super().__init__(tls=bool(context))
        self._kube, self._prefix = kube, prefix
        self._listener.tls = context

    def answer(self, call):
        if not call.path.startswith(self._prefix):
            return Reply(404)
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(
                call.method,
                self._kube.url + call.target.removeprefix(self._prefix),
                headers=_forwarded(call.headers),
                data=call.body,
                verify=self._kube.http.verify,
                stream=True,
            )
            is_watch = "watch=1" in call.target and response.ok
            body = self._events(response) if is_watch else response.content
            return Reply(response.status_code, body, _forwarded(response.headers))

    def _events(self, response):
        with response:
            for piece in response.iter_content(None):
                if self.closing.is_set():
                    return
                yield piece


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError):
            is_socks = self.rfile.read(1) == b"\x05"
            port = self._socks_port() if is_socks else self._connect_port()
            self.server.tunnels += 1
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=_copy, args=[upstream, self.request], daemon=True).start()
                _copy(self.request, upstream)

    def _connect_port(self):
        target = self.rfile.readline().split()[1]
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return int(target.rpartition(b":")[2])

    def _socks_port(self):
        read = self.rfile.read
        read(read(1)[0])
        self.wfile.write(b"\x05\x00")
        address_type = read(4)[3]
        read({1: 4, 4: 16}.get(address_type) or read(1)[0])
        port = int.from_bytes(read(2))
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return port


def _copy(source, sink):
    with suppress(OSError):
        while piece := source.recv(65536):
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class TunnelProxy(socketserver.ThreadingTCPServer):
    """A forward proxy for CONNECT and SOCKS5. Whatever host is named, it connects to loopback."""

    daemon_threads = True
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), _Tunnel)
        self.address, self.tunnels = f"127.0.0.1:{self.server_address[1]}", 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), self.server.carrying(self.request) as upstream:
            threading.Thread(target=_copy, args=[upstream, self.request], daemon=True).start()
            _copy(self.request, upstream)


class Wire(socketserver.ThreadingTCPServer):
    """Passes TCP from `url` to the API server, whose certificate holds for both. It can be cut."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self, kube):
        super().__init__(("127.0.0.1", free_port()), _Relay)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.refused = 0
        """How many connections were turned away while it was cut."""
        self._target = "127.0.0.1", int(kube.url.rpartition(":")[2])
        self._lock, self._clients, self._is_cut = threading.Lock(), set(), False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @contextmanager
    def carrying(self, client):
        with self._lock:
            if self._is_cut:
                self.refused += 1
                raise ConnectionRefusedError
            self._clients.add(client)
        try:
            with socket.create_connection(self._target) as upstream:
                yield upstream
        finally:
            with self._lock:
                self._clients.discard(client)

    @contextmanager
    def cut(self):
        """Open connections break, and during the block new ones are closed at once."""
        with self._lock:
            self._is_cut = True
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._is_cut = False

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
