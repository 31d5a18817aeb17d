"""Chooses a bucket's credentials, and creates the boto3 client that uses them.

The keys in the channel's Secret come first. Without keys, the service's own AWS identity is used if
the operator allows it, and otherwise requests are unsigned. Only a client with the service's
identity reads the service's AWS profile and configuration files.
"""

import logging
import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config

from channels.bucket.location import Location
from fetcher.backend import Source
from fetcher.errors import InvalidRequest
from fetcher.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_NO_PROFILE = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class ClientFactory:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._isolated, self._with_identity = _Session(_NO_PROFILE), _Session({})
        # botocore's debug logs contain signatures and session tokens.
        logging.getLogger("botocore").propagate = False

    def create(self, source: Source, location: Location) -> "S3Client":
        keys = _keys_of(source)
        uses_identity = not keys and self._may_use_identity(source, location)
        region = source.credential("Region") or location.region
        config = _config(location, signed=uses_identity or bool(keys))
        options = {"endpoint_url": location.endpoint, "region_name": region or "us-east-1", **keys}
        try:
            return (self._with_identity if uses_identity else self._isolated).client(
                config=config, **options
            )
        except ValueError:
            raise InvalidRequest(f"the host or the Region of {source} is not valid") from None

    def _may_use_identity(self, source: Source, location: Location) -> bool:
        """Whether the service's own AWS identity may be used for this source.

        Its session token must never go to a host that a tenant chose, or over a connection whose
        certificate check a tenant changed.
        """
        has_own_trust = source.insecure or "caCerts" in source.config
        return self._settings.aws_identity and location.is_trusted_endpoint and not has_own_trust


class _Session:
    """A boto3 session, created on first use because it is costly, and locked for thread safety."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._lock = threading.Lock()

    def client(self, **options: Any) -> "S3Client":
        with self._lock:
            client: S3Client = self._session.client("s3", **options)
        return client

    @cached_property
    def _session(self) -> boto3.Session:
        core = botocore.session.Session(self._variables)
        # Dates are only compared, and parsing them is most of a listing's cost.
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        return boto3.Session(botocore_session=core)


def _keys_of(source: Source) -> dict[str, str | None]:
    key_id = source.credential("AccessKeyID", "username")
    secret = source.credential("SecretAccessKey", "password")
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


def _config(location: Location, signed: bool) -> Config:
    style: Any = "auto" if location.endpoint is None else "virtual" if location.virtual else "path"
    options: dict[str, Any] = {"ignore_configured_endpoint_urls": True, "defaults_mode": "legacy"}
    return Config(
        signature_version="s3v4" if signed else UNSIGNED,
        s3={"addressing_style": style},
        retries={"mode": "standard", "total_max_attempts": 1},
        response_checksum_validation="when_required",
        **options,
    )
