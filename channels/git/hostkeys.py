"""Whether an SSH server is the one that the channel means."""

import base64
import hmac
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from fetcher.backend import Source
from fetcher.errors import InvalidRequest, SourceUntrusted
from fetcher.models import Notice
from fetcher.settings import Settings

if TYPE_CHECKING:
    from paramiko import PKey


@dataclass(frozen=True)
class _HostKey:
    marker: str
    key_type: str
    key: bytes


class HostKeys:
    """`host` is spelled as `known_hosts` has it: `name`, or `[name]:port`."""

    def __init__(self, settings: Settings) -> None:
        self._required = settings.require_known_hosts
        self._lock = threading.Lock()
        self._first_seen: dict[str, _HostKey] = {}

    def expected_types(self, source: Source, host: str) -> set[str]:
        """A server has keys of several types, and must be asked for one that we know."""
        if "knownHosts" in source.config:
            return {line.key_type for line in _lines_for(source, host) if not line.marker}
        if self._required:
            raise SourceUntrusted(
                f"FETCHER_REQUIRE_KNOWN_HOSTS is set, so {source} needs knownHosts "
                "in the channel's ConfigMap"
            )
        first = self._first_seen.get(host)
        return {first.key_type} if first else set()

    def check(self, source: Source, host: str, key: "PKey") -> tuple[Notice, ...]:
        if source.insecure and not self._required:
            return ()
        if "knownHosts" in source.config:
            _check_listed(source, host, key)
            return ()
        with self._lock:
            first = self._first_seen.setdefault(host, _HostKey("", key.get_name(), key.asbytes()))
        if first.key != key.asbytes():
            raise SourceUntrusted(
                f"the host key of {host} has changed to {key.fingerprint}; "
                "if that is right, put it into knownHosts in the channel's ConfigMap"
            )
        message = (
            f"the host key of {host} ({key.fingerprint}) was trusted on first use; "
            "put it into knownHosts in the channel's ConfigMap"
        )
        return (Notice(code="HostKeyNotPinned", message=message),)


def _check_listed(source: Source, host: str, key: "PKey") -> None:
    markers = {line.marker for line in _lines_for(source, host) if line.key == key.asbytes()}
    if "@revoked" in markers or "" not in markers:
        state = "revoked" if "@revoked" in markers else "not listed for that host"
        raise SourceUntrusted(
            f"the host key of {host} ({key.fingerprint}) is {state} in knownHosts "
            "of the channel's ConfigMap; check the key, and list it if it is right"
        )


def _lines_for(source: Source, host: str) -> Iterator[_HostKey]:
    for number, line in enumerate(source.config["knownHosts"].splitlines(), 1):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        marker = fields.pop(0) if fields[0].startswith("@") else ""
        try:
            hosts, key_type, key = fields[:3]
            if _lists_host(hosts, host):
                yield _HostKey(marker, key_type, base64.b64decode(key, validate=True))
        except ValueError:
            raise InvalidRequest(
                f"line {number} of knownHosts in the channel's ConfigMap is not of the form "
                "`host ssh-ed25519 AAAA...` that ssh-keyscan prints"
            ) from None


def _lists_host(hosts: str, host: str) -> bool:
    if not hosts.startswith("|1|"):
        return matches_patterns(host, hosts.lower())
    salt, digest = map(base64.b64decode, hosts.removeprefix("|1|").split("|"))
    return hmac.digest(salt, host.encode(), "sha1") == digest


def matches_patterns(text: str, patterns: str) -> bool:
    """Comma-separated, with `*` and `?`. A match of one that begins with `!` rules the text out."""
    hits = [
        pattern.startswith("!")
        for pattern in patterns.split(",")
        if fnmatchcase(text, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(hits) and not any(hits)
