"""Translates boto3's exceptions into the errors of `fetcher.errors`, never quoting the server."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions

from channels.transport.aws import NO_IDENTITY
from fetcher.backend import RevisionGone, Source
from fetcher.errors import (
    FetcherError,
    InvalidRequest,
    SourceAuthFailed,
    SourceInvalid,
    SourceNotFound,
    SourceUnreachable,
)

_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_WRONG_REGION = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
    "PermanentRedirect",
)


@contextmanager
def translated(source: Source, key: str | None = None) -> Iterator[None]:
    try:
        yield
    except FetcherError:
        raise
    except exceptions.ClientError as error:
        raise _error_for_response(error, source, key) from None
    except NO_IDENTITY:
        raise SourceAuthFailed(
            f"the service has no AWS identity to read {source} with; give the channel a Secret"
        ) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError):
        raise SourceUnreachable("the service could not renew its AWS identity") from None
    except (exceptions.InvalidRegionError, exceptions.ParamValidationError):
        raise InvalidRequest(f"the name or the Region of {source} is not valid") from None
    except Exception:  # boto3's parsers can raise anything on an odd response.
        raise SourceInvalid(
            f"{source} did not answer like an S3 bucket; check the pathname"
        ) from None


def object_changed(source: Source, key: str) -> RevisionGone:
    return RevisionGone(f"{key!r} in {source} changed while it was read")


def _error_for_response(
    error: exceptions.ClientError, source: Source, key: str | None
) -> Exception:
    code = error.response.get("Error", {}).get("Code")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if key is not None and status in (404, 412):
        return object_changed(source, key)
    if code == "InvalidObjectState":
        return SourceInvalid(f"{key!r} in {source} is archived; restore or delete it")
    if status in (401, 403) or code in _BAD_KEYS:
        action = "listing" if key is None else f"reading {key!r} in"
        return SourceAuthFailed(
            f"{action} {source} was refused ({code if code in _BAD_KEYS else f'HTTP {status}'}); "
            "check AccessKeyID and SecretAccessKey in the channel's Secret"
        )
    if status == 404:
        return SourceNotFound(f"the bucket {source} does not exist; check the pathname")
    if status >= 500 and status != 501:
        return SourceUnreachable(f"{source} reported an internal server error")
    if code in _WRONG_REGION:
        return SourceInvalid(f"{source} is in another region; set Region in the channel's Secret")
    if key is not None:
        return SourceInvalid(f"{source} answered HTTP {status} for {key!r}; check that object")
    return SourceInvalid(f"{source} answered HTTP {status}; check the pathname")
