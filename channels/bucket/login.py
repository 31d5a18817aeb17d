"""Chooses a bucket's credentials, and creates the boto3 client that uses them.

The keys in the channel's Secret come first. Without keys, the service's own AWS identity is used if
the operator allows it, and otherwise requests are unsigned.
"""

from typing import TYPE_CHECKING, Any

from botocore import UNSIGNED
from botocore.config import Config

from channels.bucket.location import Location
from channels.transport import aws
from fetcher.backend import Source
from fetcher.errors import InvalidRequest
from fetcher.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class ClientFactory:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients = aws.Clients()

    def create(self, source: Source, location: Location) -> "S3Client":
        keys = aws.keys_of(source, "username", "password")
        uses_identity = not keys and self._may_use_identity(source, location)
        region = source.credential("Region") or location.region
        config = _config(location, signed=uses_identity or bool(keys))
        options = {"endpoint_url": location.endpoint, "region_name": region or "us-east-1", **keys}
        try:
            client: S3Client = self._clients.create("s3", uses_identity, config=config, **options)
        except ValueError:
            raise InvalidRequest(f"the host or the Region of {source} is not valid") from None
        return client

    def _may_use_identity(self, source: Source, location: Location) -> bool:
        """Whether the service's own AWS identity may be used for this source.

        Its session token must never go to a host that a tenant chose, or over a connection whose
        certificate check a tenant changed.
        """
        return (
            self._settings.aws_identity
            and location.is_trusted_endpoint
            and not source.has_own_trust
        )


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
