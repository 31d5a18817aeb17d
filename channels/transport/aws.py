"""Lets boto3 sign requests and parse responses, while the shared transport sends them.

Importing boto3 is slow, so `channels.transport` does not import this module by itself.
"""

import io
import logging
import os
import threading
from collections.abc import Collection
from functools import cached_property
from typing import Any, cast

import boto3
import botocore.session
from botocore import exceptions
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from urllib3 import HTTPResponse

from channels.transport.client import Http
from channels.transport.policy import Deadline
from fetcher.backend import Source
from fetcher.errors import InvalidRequest

NO_IDENTITY = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
)
_NO_PROFILE = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class Clients:
    """Only a client with the service's identity reads its AWS profile and configuration files."""

    def __init__(self) -> None:
        self._isolated, self._with_identity = _Session(_NO_PROFILE), _Session({})
        # botocore's debug logs contain signatures and session tokens.
        logging.getLogger("botocore").propagate = False

    def create(self, service: str, uses_identity: bool, **options: Any) -> Any:
        return (self._with_identity if uses_identity else self._isolated).client(service, **options)


class _Session:
    """A boto3 session, created on first use because it is costly, and locked for thread safety."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._lock = threading.Lock()

    def client(self, service: Any, **options: Any) -> Any:
        with self._lock:
            return self._session.client(service, **options)

    @cached_property
    def _session(self) -> boto3.Session:
        core = botocore.session.Session(self._variables)
        # A listing's dates are only compared, and parsing them would be most of its cost.
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        return boto3.Session(botocore_session=core)


def keys_of(source: Source, other_id: str = "", other_secret: str = "") -> dict[str, str | None]:
    """The client's options for the keys in the Secret, which may be under these other names."""
    key_id = source.credential("AccessKeyID", other_id)
    secret = source.credential("SecretAccessKey", other_secret)
    token = source.credential("SessionToken")
    if not (key_id or secret or token):
        return {}
    if not (key_id and secret):
        raise InvalidRequest("the channel's Secret needs both AccessKeyID and SecretAccessKey")
    if not all(text.isascii() and text.isprintable() for text in (key_id, token or "")):
        raise InvalidRequest("AccessKeyID and SessionToken must each be one line of ASCII")
    return {
        "aws_access_key_id": key_id,
        "aws_secret_access_key": secret,
        "aws_session_token": token,
    }


def send(
    http: Http,
    source: Source,
    request: AWSPreparedRequest,
    deadline: Deadline,
    known_as: Collection[str] = (),
) -> AWSResponse:
    """Answer a client's `before-send` event."""
    headers = {name: _text(value) for name, value in request.headers.items()}
    # Redirects are not followed, since they would send the signature to another host. boto3
    # handles a redirect to another region itself.
    with http.request(
        source,
        request.method,
        request.url,
        deadline,
        headers | {"Accept-Encoding": "identity"},
        cast(bytes | None, request.body) or None,
        follow=False,
        known_as=known_as,
    ) as response:
        if response.status in (408, 429) or (response.status >= 500 and response.status != 501):
            response.raise_for_status()
        body = response.read("max_file_bytes", f"the size of {response.shown}", decode=False)
    raw = HTTPResponse(io.BytesIO(body), preload_content=False)
    return AWSResponse(request.url, response.status, cast(Any, dict(response.headers)), raw)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
