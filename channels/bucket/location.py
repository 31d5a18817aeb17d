"""Parses a bucket channel's pathname into a bucket, an endpoint and a region."""

import os
import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qs, urlsplit

from fetcher.errors import InvalidRequest
from fetcher.formats.urls import origin_of, without_secrets

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]{0,254}", re.ASCII)
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]+"
# The pattern is strict, because any AWS customer can get other host names under amazonaws.com.
_AWS_HOST = re.compile(
    r"(?:(?P<bucket>.+)\.)?(?P<service>s3(?:-external-1|(?P<fips>-fips))?(?P<dual>\.dualstack)?"
    rf"(?:[.-](?P<region>{_REGION}))?\.amazonaws\.com(?:\.cn)?)"
)
_CONSOLE_HOST = re.compile(r"(?:[a-z0-9.-]+\.)?console\.aws\.amazon\.com")
_HOST_REGION = re.compile(rf"(?:^|\.)s3[.-]({_REGION})\.")


@dataclass(frozen=True)
class Location:
    bucket: str
    endpoint: str | None = None
    """None for AWS, where boto3 derives the endpoint from the region."""
    region: str | None = None
    virtual: bool = False
    """True for virtual-host addressing, where the bucket's name is put before the host."""

    @property
    def is_trusted_endpoint(self) -> bool:
        """Whether the endpoint is AWS itself, or the one that the operator configured."""
        if self.endpoint is None:
            return True
        if self.endpoint.startswith("https://") and _AWS_HOST.fullmatch(self.endpoint[8:]):
            return True
        return self.endpoint == _default_endpoint() and not self.virtual


def locate(pathname: str) -> Location:
    url = pathname if "://" in pathname else f"https://{pathname}"
    parts = urlsplit(url if origin_of(url) else "")
    if parts.scheme in ("s3", "http", "https") and "@" not in parts.netloc:
        location = _read(parts, [name for name in parts.path.split("/") if name])
        if location and _BUCKET.fullmatch(location.bucket):
            return location
    raise InvalidRequest(
        f"{without_secrets(pathname)!r} does not name a bucket; write https://endpoint/bucket or "
        "s3://bucket, with a folder in the bucket-path annotation and keys in the Secret"
    )


def _read(parts: SplitResult, path: list[str]) -> Location | None:
    host = parts.netloc.lower()
    if parts.scheme == "s3":
        return None if path else Location(parts.netloc, _default_endpoint())
    if _CONSOLE_HOST.fullmatch(host):
        region = parse_qs(parts.query).get("region", [None])[0]
        is_bucket = len(path) == 3 and path[:2] == ["s3", "buckets"]
        return Location(path[2], _default_endpoint(), region) if is_bucket else None
    if aws := _AWS_HOST.fullmatch(host):
        names = [aws["bucket"], *path] if aws["bucket"] else path
        is_special = aws["fips"] or aws["dual"] or (host.endswith(".cn") and not aws["region"])
        endpoint = f"https://{aws['service']}" if is_special else None
        return Location(names[0], endpoint, aws["region"], True) if len(names) == 1 else None
    return _custom_endpoint(parts.scheme, host, path)


def _custom_endpoint(scheme: str, host: str, path: list[str]) -> Location | None:
    region = found[1] if (found := _HOST_REGION.search(host)) else None
    if path:
        return Location(path[-1], "/".join([f"{scheme}://{host}", *path[:-1]]), region)
    bucket, _, service = host.partition(".")
    is_name = service and not re.fullmatch(r"[0-9.:]+|\[.*", host)
    return Location(bucket, f"{scheme}://{service}", region, virtual=True) if is_name else None


def _default_endpoint() -> str | None:
    named = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return named.rstrip("/") if named else None
