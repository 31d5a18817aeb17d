"""Every failure that a caller can see. The class name is the stable `code`."""

import re
from typing import ClassVar

from fetcher.formats.objects import encodable
from fetcher.models import Problem


class FetcherError(Exception):
    """`detail` says what is wrong, where, and what to do. It never holds a secret."""

    status: ClassVar[int] = 500
    retryable: ClassVar[bool] = False

    def __init__(self, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.detail = encodable(detail)
        self.retry_after = retry_after

    @property
    def code(self) -> str:
        return type(self).__name__

    def problem(self) -> Problem:
        return Problem(
            type=f"urn:channel-fetcher:{self.code}",
            title=re.sub(r"\B(?=[A-Z])", " ", self.code).capitalize(),
            status=self.status,
            code=self.code,
            retryable=self.retryable,
            detail=self.detail,
        )


class RequestError(FetcherError):
    """Mend the request."""

    status = 400


class ContentError(FetcherError):
    """Mend the Subscription, or what the source holds."""

    status = 422


class AccessError(FetcherError):
    """Mend the Channel or its server. Not a 5xx, so that no proxy retries it."""

    status = 424


class PassingError(FetcherError):
    """Try again later."""

    retryable = True


class InvalidRequest(RequestError):
    """A field of the request is missing or malformed."""


class MissingReference(RequestError):
    """A Channel, Secret or ConfigMap is named but not supplied."""


class UnsupportedChannel(RequestError):
    """No backend serves the Channel's type."""


class Unauthenticated(RequestError):
    """The caller's token or the webhook's signature is missing or wrong."""

    status = 401


class SourceNotAllowed(RequestError):
    """The operator's policy forbids this URL or address."""

    status = 403


class NamespaceNotAllowed(RequestError):
    """A chart's object names another namespace without `clusterAdmin`."""

    status = 403


class RouteNotFound(RequestError):
    """The service has no such route."""

    status = 404


class MethodNotAllowed(RequestError):
    """The route takes another HTTP method."""

    status = 405


class RequestTooLarge(RequestError):
    """The request's body is over the limit."""

    status = 413


class SourceNotFound(ContentError):
    """The repository, bucket or file does not exist."""


class RevisionNotFound(ContentError):
    """The branch, tag or commit does not exist."""


class PathNotFound(ContentError):
    """The path or bucket prefix does not exist."""


class ChartNotFound(ContentError):
    """No chart has this name and meets the filter."""


class EmptyResult(ContentError):
    """Nothing would be delivered, and `allowEmpty` is not set."""


class InvalidManifest(ContentError):
    """A file cannot be read as Kubernetes objects."""


class DuplicateResource(ContentError):
    """Two different objects have one identity."""


class RenderFailed(ContentError):
    """A chart or kustomization does not render."""


class VerificationFailed(ContentError):
    """A digest or a commit's signature does not hold."""


class LimitExceeded(ContentError):
    """The content is over a limit, which the detail names."""


class SourceAuthFailed(AccessError):
    """The source refused the credentials."""


class SourceUntrusted(AccessError):
    """The source's certificate or host key is not trusted."""


class SourceInvalid(AccessError):
    """The server's answer is not that of such a source."""


class InternalError(PassingError):
    """A defect in the service; its log has the place."""

    status = 500


class SourceUnreachable(PassingError):
    """The source did not answer, or broke off."""

    status = 502


class Overloaded(PassingError):
    """The service has no room for the request now."""

    status = 503


class Timeout(PassingError):
    """A fetch or a render ran out of time."""

    status = 504


class ServiceUnreachable(PassingError):
    """Raised by the client: the service itself gave no answer."""

    status = 502


BY_CODE: dict[str, type[FetcherError]] = {
    error.__name__: error
    for family in FetcherError.__subclasses__()
    for error in family.__subclasses__()
}
