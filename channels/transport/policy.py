"""The operator's limits on a fetch: where it may connect, and how long it may take.

FETCHER_ALLOWED_SOURCES is checked against URLs. A URL must have the origin of a listed prefix and
begin with its path segments, both as written and after percent-decoding, so that no spelling of
`..` can leave the prefix.

FETCHER_DENIED_NETWORKS is checked against addresses. `connect` resolves the name once and connects
to an address that it has checked, so a second DNS answer cannot lead elsewhere. HTTP and SSH both
open their sockets with it.

A `Deadline` is created for each look-up or fetch, and is passed to every step of it. It ends
early with the `Lifetime` in which it was created. Whatever waits on a socket does so inside
`interruptible`, so that abandoned work frees its thread at once. Only a DNS query cannot be ended.
"""

import posixpath
import re
import socket
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from urllib.parse import unquote

from fetcher.errors import SourceNotAllowed, SourceUnreachable, Timeout
from fetcher.formats.urls import origin_of, split, without_secrets
from fetcher.lifetime import Lifetime
from fetcher.settings import Settings

# Short, so that a dead address leaves time for the next one, or for the secondary channel.
_CONNECT_SECONDS = 10
# Matches a decoded segment that some servers would read as `..`.
_HIDDEN_PARENT = re.compile(r"(^|[/\\])\.\.($|[/\\;])")


class Deadline:
    def __init__(self, settings: Settings, seconds: float | None = None) -> None:
        self._settings = settings
        self.lifetime = Lifetime.current()
        """Kept here, because a deadline is also passed to other threads."""
        end = time.monotonic() + (settings.fetch_seconds if seconds is None else seconds)
        self._end = min(end, self.lifetime.ends_at)

    @property
    def lifetime_is_over(self) -> bool:
        return self.lifetime.is_abandoned or self.lifetime.ends_at <= time.monotonic()

    def remaining(self) -> float:
        """Return the seconds left, which are above zero, or raise Timeout if there are none."""
        seconds = self._end - time.monotonic()
        if seconds <= 0 or self.lifetime.is_abandoned:
            raise self.timeout_error()
        return seconds

    def check(self) -> None:
        self.remaining()

    def timeout_error(self) -> Timeout:
        return Timeout(f"the fetch took longer than {self._settings.named('fetch_seconds')}")


def shut_down(connection: socket.socket) -> None:
    """Wake whatever waits on the socket in another thread."""
    # TLS inside a proxy's TLS wraps the socket. And a TLS socket's own method would switch
    # encryption off under the other thread.
    with suppress(OSError):
        socket.socket.shutdown(getattr(connection, "socket", connection), socket.SHUT_RDWR)


def interruptible(connection: socket.socket, lifetime: Lifetime) -> AbstractContextManager[None]:
    """Shut the socket down if the lifetime is abandoned during the block."""
    return lifetime.interruptible(partial(shut_down, connection))


def is_allowed(url: str, settings: Settings) -> bool:
    prefixes = settings.allowed_sources
    return not prefixes or any(_is_under(url, f"{prefix}/") for prefix in prefixes)


def check_allowed(url: str, settings: Settings) -> None:
    if not is_allowed(url, settings):
        raise SourceNotAllowed(
            f"{without_secrets(url)} is not under any prefix of FETCHER_ALLOWED_SOURCES; "
            "ask the service's operator to add it"
        )


def _is_under(url: str, prefix: str) -> bool:
    origin = origin_of(url)
    if origin is None or origin != origin_of(prefix):
        return False
    path, start = split(url).path, split(prefix).path
    # A server may resolve `..` before it decodes the path, or after.
    return _has_prefix(path, start) and _has_prefix(unquote(path), unquote(start))


def _has_prefix(path: str, prefix: str) -> bool:
    steps, start = _segments(path), _segments(prefix)
    return steps[: len(start)] == start and not any(map(_HIDDEN_PARENT.search, steps[len(start) :]))


def _segments(path: str) -> list[str]:
    return [unquote(segment) for segment in posixpath.normpath(path or "/").split("/") if segment]


def connect(host: str, port: int, settings: Settings, deadline: Deadline) -> socket.socket:
    """Open a TCP connection to a permitted address. Its timeout is the time that is left."""
    addresses = resolve(host, port)
    permitted = [found for found in addresses if not _is_denied(found[1][0], settings)]
    if not permitted:
        raise SourceNotAllowed(
            f"the address of {host} is in FETCHER_DENIED_NETWORKS; "
            "use another host, or ask the service's operator"
        )
    return connect_to_any(permitted, f"{host}:{port}", deadline)


def resolve(host: str, port: int) -> list[tuple[int, Any]]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise SourceUnreachable(f"the host name {host!r} does not resolve") from None
    return [(family, address) for family, _, _, _, address in found]


def connect_to_any(
    addresses: Sequence[tuple[int, Any]], shown: str, deadline: Deadline
) -> socket.socket:
    reason = ""
    for family, address in addresses:
        try:
            return _connect_to(family, address, deadline)
        except OSError as error:
            reason = error.strerror or "no answer"
    deadline.check()
    raise SourceUnreachable(f"cannot connect to {shown}: {reason}")


def _connect_to(family: int, address: Any, deadline: Deadline) -> socket.socket:
    connection = socket.socket(family, socket.SOCK_STREAM)
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with interruptible(connection, deadline.lifetime):
            connection.settimeout(min(deadline.remaining(), _CONNECT_SECONDS))
            connection.connect(address)
        connection.settimeout(deadline.remaining())
    except BaseException:
        connection.close()
        raise
    return connection


def _is_denied(text: str, settings: Settings) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    if address.is_unspecified:  # The kernel treats 0.0.0.0 and :: as loopback.
        address = IPv4Address("127.0.0.1") if address.version == 4 else IPv6Address("::1")
    return any(address in network for network in settings.denied_networks)
