"""Translates the HTTP and TLS libraries' exceptions into the errors of `fetcher.errors`.

The original messages are dropped, because they contain URLs with their queries.
"""

import http.client
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from urllib3.exceptions import HTTPError, ProxyError

from channels.transport.policy import Deadline
from fetcher.errors import (
    FetcherError,
    SourceAuthFailed,
    SourceInvalid,
    SourceUnreachable,
    SourceUntrusted,
)

_CLIENT_REFUSED = ("CERTIFICATE", "UNKNOWN_CA", "ACCESS_DENIED", "HANDSHAKE_FAILURE", "DECRYPT_ERR")
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNKNOWN_PROTOCOL")


@contextmanager
def translated(shown: str, deadline: Deadline) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, HTTPError, http.client.HTTPException) as error:
        deadline.check()
        raise _translate(error, shown) from None


def _translate(error: BaseException, shown: str) -> FetcherError:
    for cause in _causes(error):
        if isinstance(cause, ProxyError):
            return SourceUnreachable(f"the proxy did not provide a connection to {shown}")
        if isinstance(cause, ssl.SSLError):
            return _translate_tls(cause, shown)
        if type(cause) is http.client.BadStatusLine:
            return SourceInvalid(f"{shown} does not speak HTTP; check the scheme and the port")
    return SourceUnreachable(f"{shown} closed the connection before its response was complete")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
        error = error.__cause__ or next(wrapped, None) or error.__context__


def _translate_tls(error: ssl.SSLError, shown: str) -> FetcherError:
    reason = getattr(error, "reason", None) or ""
    if isinstance(error, ssl.SSLCertVerificationError):
        return SourceUntrusted(
            f"the certificate of {shown} is not trusted ({error.verify_message}); put its "
            "certificate authority into caCerts in the channel's ConfigMap"
        )
    if "ALERT" in reason and any(word in reason for word in _CLIENT_REFUSED):
        return SourceAuthFailed(
            f"{shown} refused the TLS handshake ({reason}); "
            "check clientCert and clientKey in the channel's Secret"
        )
    if reason in _NOT_TLS:
        return SourceInvalid(f"{shown} does not speak TLS; check the scheme and the port")
    return SourceUnreachable(f"the TLS connection to {shown} was interrupted")
