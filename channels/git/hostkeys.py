"""Checks an SSH server's host key.

If the channel's ConfigMap has `knownHosts`, the key must be listed there for the host, and not be
revoked. The text has OpenSSH's format, including hashed names and patterns; `@cert-authority` lines
are ignored.

Without `knownHosts`, the first key that this process sees for a host and port is trusted, with a
warning, and any other key is then refused. That record is kept only in memory.

`insecureSkipVerify` skips the check. FETCHER_REQUIRE_KNOWN_HOSTS overrides it, and also turns off
trust on first use.
"""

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
    """Checks host keys, and remembers those that were trusted on first use.

    A `host` argument is spelled as in `known_hosts`: `name`, or `[name]:port`.
    """

    def __init__(self, settings: Settings) -> None:
        self._required = settings.require_known_hosts
        self._lock = threading.Lock()
        self._first_seen: dict[str, _HostKey] = {}

    def expected_types(self, source: Source, host: str) -> set[str]:
        """The key types known for the host, so that the server is asked for one of those."""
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
        """Raise SourceUntrusted unless the key is accepted. Return the warnings to report."""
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
    """Whether the hosts field of a `known_hosts` line, hashed or not, covers `host`."""
    if not hosts.startswith("|1|"):
        return matches_patterns(host, hosts.lower())
    salt, digest = map(base64.b64decode, hosts.removeprefix("|1|").split("|"))
    return hmac.digest(salt, host.encode(), "sha1") == digest


def matches_patterns(text: str, patterns: str) -> bool:
    """Match an OpenSSH pattern list, as used in `known_hosts` and allowed signers files.

    Patterns are separated by commas, and may use `*` and `?`. If a pattern that begins with `!`
    matches, the whole list does not.
    """
    hits = [
        pattern.startswith("!")
        for pattern in patterns.split(",")
        if fnmatchcase(text, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(hits) and not any(hits)
