"""One small app in a large private repository, behind a proxy that counts bytes."""

import itertools
import random
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from benchmarks import bulk
from benchmarks.apps import App
from benchmarks.contender import Wanted

_FILES = 100_000
_BINARIES = 300
_MB = 1_000_000
_APP = App("wanted", "kustomize")


class CountingProxy(ThreadingTCPServer):
    """Relays connections to another port of the loopback address."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.sizes = ("127.0.0.1", port), list[int]()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def megabytes(self) -> float:
        """In both directions, so far."""
        return sum(self.sizes) / _MB


class _Relay(BaseRequestHandler):
    server: CountingProxy

    def handle(self) -> None:
        with socket.create_connection(self.server.target) as upstream:
            requests = threading.Thread(target=self._copy, args=(self.request, upstream))
            requests.start()
            self._copy(upstream, self.request)
            requests.join()

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        buffer = memoryview(bytearray(_MB))
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while size := source.recv_into(buffer):
                self.server.sizes.append(size)
                target.sendall(buffer[:size])
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


class LargeRepository:
    """It needs a push before it is used."""

    def __init__(self, gitea: Any, proxy: CountingProxy, scale: float) -> None:
        self._gitea, self.proxy, self._tokens = gitea, proxy, itertools.count()
        self.repository = bulk.repository_in(gitea, "large", private=True)
        bulk.import_commits(self.repository.path, [_files(scale)])

    def with_new_token(self) -> Wanted:
        asked = {"name": f"large-{next(self._tokens)}", "scopes": ["read:repository"]}
        user = self._gitea.user
        token = self._gitea.call("POST", f"/api/v1/users/{user}/tokens", json=asked).json()["sha1"]
        url = f"http://127.0.0.1:{self.proxy.server_address[1]}/{user}/large.git"
        return Wanted(_APP.name, url, _APP, login=(user, token))


def _files(scale: float) -> Iterator[tuple[str, str | bytes]]:
    """The wanted app, thousands of plain apps beside it, and binaries that do not compress."""
    yield from _APP.files(0).items()
    others = (App(f"app-{number:05}", "plain") for number in itertools.count())
    files = (file for app in others for file in app.files(0).items())
    yield from itertools.islice(files, round(_FILES * scale))
    chance = random.Random(0)
    for number in range(round(_BINARIES * scale)):
        yield f"assets/{number:03}.bin", chance.randbytes(_MB)
