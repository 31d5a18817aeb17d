"""Pools of HTTP connections that obey the network policy and the deadline.

urllib3's connections are subclassed for two reasons. They must open their sockets through
`policy.connect`, which checks the address. And a socket's timeout applies to each read, whereas the
deadline must cover the whole response.

A socket is interruptible only during each handshake, write and read. In between, urllib3 may have
returned it to the pool, where another fetch may have taken it.
"""

import http.client
import io
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, select_proxy
from urllib3 import HTTPConnectionPool, HTTPResponse, Timeout
from urllib3.connection import HTTPConnection, HTTPSConnection

from channels.transport import policy
from channels.transport.policy import Deadline, interruptible
from fetcher.lifetime import Lifetime
from fetcher.settings import Settings

_IDLE_CONNECTIONS = 8


class StaleConnection(Exception):
    """The server had closed an idle pooled connection. The request can be sent again."""


class _TimedReader(io.RawIOBase):
    """Applies the socket's timeout to all reads together, so a trickling response times out."""

    def __init__(self, stream: io.RawIOBase, connection: socket.socket) -> None:
        self._stream = stream
        self._connection = connection
        self._end = time.monotonic() + (connection.gettimeout() or 0)
        self._lifetime = Lifetime.current()
        self.at_end = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(seconds)
        with interruptible(self._connection, self._lifetime):
            count = self._stream.readinto(buffer)
        if self._lifetime.is_abandoned:  # Or the shutdown could pass for the end of the body.
            raise TimeoutError
        self.at_end = count == 0
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self._reader = _TimedReader(self.fp.detach(), sock)
        self.fp = io.BufferedReader(self._reader)

    def begin(self) -> None:
        try:
            super().begin()
        except http.client.BadStatusLine as error:
            if isinstance(error, ConnectionError) or not self._reader.at_end:
                raise
        # http.client would accept a stream that ends in the middle of the headers.
        if self._reader.at_end:
            raise http.client.IncompleteRead(b"")


class GuardedConnection(HTTPConnection):
    response_class = _TimedResponse

    def __init__(self, *arguments: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._settings = settings
        self._has_served = False
        self._handshake = ExitStack()

    def connect(self) -> None:
        with self._handshake:
            super().connect()

    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        with interruptible(self.sock, Lifetime.current()):
            super().send(data)

    def _new_conn(self) -> socket.socket:
        self._has_served = False
        connection = self._open()
        # TLS takes the socket object's descriptor away, so its handshake is ended through a copy.
        copy = self._handshake.enter_context(connection.dup())
        self._handshake.enter_context(interruptible(copy, Lifetime.current()))
        return connection

    def _open(self) -> socket.socket:
        seconds = self.timeout if isinstance(self.timeout, float) else None
        deadline = Deadline(self._settings, seconds)
        if self.proxy:  # The operator chose the proxy, so the denied networks do not apply to it.
            addresses = policy.resolve(self._dns_host, self.port)
            return policy.connect_to_any(addresses, f"the proxy {self.host}", deadline)
        return policy.connect(self._dns_host, self.port, self._settings, deadline)

    def getresponse(self) -> HTTPResponse:  # type: ignore[override]  # as in urllib3
        try:
            response = super().getresponse()
        except (ConnectionError, ssl.SSLEOFError):
            if self._has_served:
                raise StaleConnection from None
            raise
        self._has_served = True
        return response


class GuardedTlsConnection(GuardedConnection, HTTPSConnection):
    def connect(self) -> None:
        super().connect()
        # Silence urllib3's warning about unverified requests: the channel asked to skip the check.
        self.is_verified = True

    def request(self, *arguments: Any, **options: Any) -> None:
        # A server that refuses a client certificate closes the connection. Its TLS alert, which
        # gives the reason, can still be read as the response.
        with suppress(ssl.SSLEOFError):
            super().request(*arguments, **options)


class OriginPool(HTTPAdapter):
    """The open connections to one origin, with one set of TLS settings.

    It is used without a `requests.Session`, which would read ~/.netrc and share cookies between
    channels.
    """

    def __init__(self, origin: str, context: ssl.SSLContext | None, settings: Settings) -> None:
        super().__init__(pool_connections=1, pool_maxsize=_IDLE_CONNECTIONS)
        proxy = select_proxy(origin, get_environ_proxies(origin))
        self._proxies = {"all": proxy} if proxy else {}
        self._context = context
        first = PreparedRequest()
        first.url = origin
        pool: Any = super().get_connection_with_tls_context(first, True, self._proxies)
        pool.ConnectionCls = GuardedTlsConnection if pool.scheme == "https" else GuardedConnection
        pool.conn_kw["settings"] = settings
        self._pool: HTTPConnectionPool = pool

    def round_trip(self, request: PreparedRequest, deadline: Deadline) -> HTTPResponse:
        # Each stale connection is closed, so the loop ends at the latest when a new one is opened.
        while True:
            timeout: Any = Timeout(total=deadline.remaining())
            send = partial(self.send, request, stream=True, timeout=timeout, proxies=self._proxies)
            try:
                # urllib3 cannot pass the lifetime to a connection, and this thread may have none.
                response = deadline.lifetime.run(send)
            except StaleConnection:
                continue
            raw: HTTPResponse = response.raw
            return raw

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {"ssl_context": self._context} if self._context else {}

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Do nothing. requests would load its own roots into our context for each connection."""
