"""Turns a channel's TLS settings into an SSL context."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from fetcher.backend import Source
from fetcher.errors import InvalidRequest

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class TlsSettings:
    """The settings in which two TLS connections to the same host can differ."""

    insecure: bool = False
    authorities: str = ""
    certificate: str = ""
    key: str = field(default="", repr=False)

    @classmethod
    def of(cls, source: Source, own_origin: bool, gets_login: bool) -> "TlsSettings":
        authorities = source.config.get("caCerts", "").strip()
        if not gets_login:
            return cls(authorities=authorities)
        certificate, key = source.credential("clientCert"), source.credential("clientKey")
        return cls(source.insecure and own_origin, authorities, certificate or "", key or "")

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in Go, any certificate in caCerts is a trust anchor, and not only a self-signed root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        else:
            _load_system_roots(context)
            if self.authorities:
                self._load_authorities(context)
        if self.certificate or self.key:
            self._load_client_certificate(context)
        return context

    def _load_authorities(self, context: ssl.SSLContext) -> None:
        blocks = "\n".join(_CERTIFICATE.findall(self.authorities))
        try:
            context.load_verify_locations(cadata=_unindented(blocks))
        except (ssl.SSLError, ValueError, TypeError):
            raise InvalidRequest(
                "caCerts in the channel's ConfigMap must contain PEM certificates, each from "
                "-----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----"
            ) from None

    def _load_client_certificate(self, context: ssl.SSLContext) -> None:
        pem = _unindented(f"{self.certificate}\n{self.key}\n").encode(errors="replace")
        with _private_file(pem) as path:
            try:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(path, password="")
            except ssl.SSLError:
                raise InvalidRequest(
                    "clientCert and clientKey in the channel's Secret must be a PEM certificate "
                    "and its unencrypted key"
                ) from None


def _unindented(pem: str) -> str:
    return re.sub(r"(?m)^[ \t]+", "", pem)


def _load_system_roots(context: ssl.SSLContext) -> None:
    paths = ssl.get_default_verify_paths()
    if paths.cafile or paths.capath:
        context.load_default_certs()
    else:
        context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH)


@contextmanager
def _private_file(content: bytes) -> Iterator[str]:
    """Yield a path to `content`, since `ssl` loads keys only by path. On Linux it is in memory."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("client-certificate"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
