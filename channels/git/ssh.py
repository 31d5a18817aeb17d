"""Carries a conversation with a Git server (conversation.py) over SSH, with paramiko.

Every look-up and fetch logs in again, because a session that stayed open would keep working after
its key was revoked.
"""

import logging
import re
import shlex
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from cachetools import LRUCache
from paramiko import (
    AuthenticationException,
    Channel,
    ChannelException,
    PKey,
    SSHException,
    Transport,
)
from paramiko.ssh_exception import IncompatiblePeer

from channels.git.conversation import Conversation, DuplexClient
from channels.git.hostkeys import HostKeys
from channels.git.protocol import PackRequest, Ref, RefFilter
from channels.git.screening import read_advertisement
from channels.git.ssh_login import load_key
from channels.git.stream import Malformed, Refused, Stream, Truncated
from channels.transport import Deadline, check_allowed, connect, interruptible, shut_down
from fetcher.backend import Source
from fetcher.errors import InvalidRequest, SourceAuthFailed
from fetcher.formats.urls import split
from fetcher.models import Notice
from fetcher.settings import Settings

_CHUNK_BYTES = 1 << 16
_KEPT_KEYS = 256
_KNOWN_SOURCES = 2000
_NO_SUCH_COMMAND = 127
_NO_LFS_COMMAND = re.compile(rb"git-lfs-authenticate.*not found")


@dataclass(frozen=True)
class _Address:
    user: str
    host: str
    port: int
    path: str

    @classmethod
    def of(cls, source: Source) -> "_Address":
        parts = split(source.url)
        if "://" in source.url:
            path = unquote(parts.path)
            path = path[1:] if path.startswith("/~") else path
        # In `user@host:path`, the path is never percent-encoded. It is relative to the user's home
        # unless it begins with a slash.
        else:
            path = source.url.removeprefix(parts.netloc + ":")
        user = unquote(parts.username or "git")
        if not path.strip("/") or path.startswith("-") or not (user + path).isprintable():
            raise InvalidRequest(f"{str(source)!r} does not have a valid user and repository path")
        return cls(user, parts.hostname or "", parts.port or 22, path)

    @property
    def known_as(self) -> str:
        """The host as `known_hosts` spells it."""
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"

    @property
    def command(self) -> str:
        """The remote command.

        Like Git, it always quotes the path: some hosts parse it with no shell.
        """
        return "git-upload-pack '{}'".format(self.path.replace("'", r"'\''").replace("!", r"'\!'"))


class SshClient:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.host_keys = HostKeys(settings)
        # Keys are cached, because decrypting one is slow by design.
        self.load_key = lru_cache(_KEPT_KEYS)(load_key)
        self.lock = threading.Lock()
        self.can_filter = LRUCache[str, bool](_KNOWN_SOURCES)
        # paramiko would log tracebacks, and text that the server sent.
        logging.getLogger("paramiko").setLevel(logging.CRITICAL + 1)

    def remote(self, source: Source, deadline: Deadline) -> "SshRemote":
        check_allowed(source.url, self.settings)
        return SshRemote(self, source, deadline)


class SshRemote:
    """A `Remote` over SSH."""

    def __init__(self, client: SshClient, source: Source, deadline: Deadline) -> None:
        self._client, self._source, self._deadline = client, source, deadline
        self._settings = client.settings
        self._address = _Address.of(source)
        self.warnings: tuple[Notice, ...] = ()

    def refs(self, wanted: RefFilter) -> dict[str, Ref]:
        with self._upload_pack(wanted) as conversation:
            return conversation.refs(wanted)

    def can_filter(self) -> bool:
        with self._client.lock:
            known = self._client.can_filter.get(self._source.identity)
        if known is not None:
            return known
        with self._upload_pack(RefFilter()) as conversation:
            return conversation.advertisement.can_filter

    @contextmanager
    def pack(self, wanted: PackRequest) -> Iterator[Iterator[bytes]]:
        with self._upload_pack(RefFilter()) as conversation:
            yield conversation.pack(wanted)

    def lfs_login(self) -> bytes | None:
        """What `git-lfs-authenticate` prints, or None if the server has no such command."""
        command = f"git-lfs-authenticate {shlex.quote(self._address.path)} download"
        with self._run(command) as (channel, stream):
            printed = bytearray()
            try:
                for piece in stream.rest():
                    printed += piece
                    self._settings.check("max_file_bytes", len(printed), "the Git LFS login")
            except Refused as refusal:
                unknown = _NO_LFS_COMMAND.search(refusal.server_text)
                if unknown or channel.recv_exit_status() == _NO_SUCH_COMMAND:
                    return None
                raise
            return bytes(printed)

    @contextmanager
    def _upload_pack(self, wanted: RefFilter) -> Iterator[Conversation]:
        with self._run(self._address.command) as (channel, stream):
            advertisement = read_advertisement(stream, wanted, self._settings)
            with self._client.lock:
                self._client.can_filter[self._source.identity] = advertisement.can_filter

            def send(request: bytes) -> Stream:
                # A server that has left in the middle of the request may have said why.
                with suppress(OSError):
                    channel.sendall(request)
                return stream

            yield Conversation(DuplexClient, advertisement, send, self._settings)
            _end_session(channel)

    @contextmanager
    def _run(self, command: str) -> Iterator[tuple[Channel, Stream]]:
        with self._transport() as transport:
            with _translating_parse_errors():
                channel = transport.open_session(timeout=self._deadline.remaining())
            channel.set_environment_variable("GIT_PROTOCOL", "version=2")
            # A command that fails at once may close the channel before its start is confirmed.
            with suppress(SSHException):
                channel.exec_command(command)
            yield channel, Stream(_output(channel), self._settings)

    @contextmanager
    def _transport(self) -> Iterator[Transport]:
        address, key = self._address, self._user_key()
        key_types = self._client.host_keys.expected_types(self._source, address.known_as)
        connection = connect(address.host, address.port, self._settings, self._deadline)
        with (
            connection,
            _shut_down_at(self._deadline, connection),
            closing(Transport(connection)) as ssh,
        ):
            try:
                with _translating_parse_errors():
                    self._handshake(ssh, key_types)
                    self._log_in(ssh, key)
                yield ssh
            except IncompatiblePeer as error:
                raise Malformed("no SSH version or algorithm that is still safe") from error
            except ChannelException as error:
                raise Refused from error
            except (SSHException, OSError, EOFError, Truncated) as error:
                self._deadline.check()
                raise Truncated from error

    def _user_key(self) -> PKey:
        text = self._source.credential("sshKey")
        if text is None:
            raise SourceAuthFailed(
                f"{self._source} needs sshKey in the channel's Secret, "
                "which is used only for the channel's own host and port"
            )
        return self._client.load_key(text, self._source.credential("passphrase"))

    def _handshake(self, ssh: Transport, key_types: set[str]) -> None:
        options = ssh.get_security_options()
        options.key_types = sorted(
            options.key_types,
            key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in key_types,
        )
        ssh.banner_timeout = ssh.handshake_timeout = ssh.auth_timeout = self._deadline.remaining()
        ssh.start_client()
        host, key = self._address.known_as, ssh.get_remote_server_key()
        self.warnings = self._client.host_keys.check(self._source, host, key)

    def _log_in(self, ssh: Transport, key: PKey) -> None:
        with suppress(AuthenticationException):
            ssh.auth_publickey(self._address.user, key)
        if not ssh.is_authenticated():
            self._deadline.check()
            if not ssh.is_active():
                raise Truncated
            raise SourceAuthFailed(
                f"{self._source} refused the key {key.fingerprint} for the user "
                f"{self._address.user!r}; check sshKey in the channel's Secret"
            )


@contextmanager
def _translating_parse_errors() -> Iterator[None]:
    """Raise Malformed for the built-in exceptions that escape from paramiko's parsers."""
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise Malformed("a message that is not SSH") from error


def _output(channel: Channel) -> Iterator[bytes]:
    while chunk := channel.recv(_CHUNK_BYTES):
        yield chunk
    stderr = channel.recv_stderr(_CHUNK_BYTES)
    # No exit status, or that of a signal, means a lost connection or a killed process, and not a
    # refusal.
    if not 0 <= (status := channel.recv_exit_status()) <= 128:
        raise Truncated
    if status:
        raise Refused(stderr)


def _end_session(channel: Channel) -> None:
    """Send a flush packet so that the server logs no error. The server may have left already."""
    with suppress(SSHException, OSError, EOFError):
        channel.sendall(b"0000")


@contextmanager
def _shut_down_at(deadline: Deadline, connection: socket.socket) -> Iterator[None]:
    """Shut the socket down at the deadline, since some of paramiko's waits take no timeout."""
    timer = threading.Timer(deadline.remaining(), shut_down, [connection])
    timer.daemon = True
    timer.start()
    try:
        with interruptible(connection, deadline.lifetime):
            yield
    finally:
        timer.cancel()
