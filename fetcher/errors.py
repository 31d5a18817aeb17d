"""Every failure that a caller can see. Each concrete class's name is its stable `code`."""

import re
from typing import ClassVar

from fetcher.models import Problem
from fetcher.text import encodable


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
    """The request is wrong: correct it and send it again."""

    status = 400


class ContentError(FetcherError):
    """The Subscription, or what its source holds, is wrong."""

    status = 422


class AccessError(FetcherError):
    """The Channel or its server is set up wrongly. It is not a 5xx, so no proxy retries it."""

    status = 424


class TransientError(FetcherError):
    """The fault may pass by itself: try again later."""

    retryable = True

    @property
    def code(self) -> str:
        # A backend may raise this class itself, and its released code is `PassingError`.
        return "PassingError" if type(self) is TransientError else super().code


PassingError = TransientError
"""Another name for `TransientError`, which released programs import."""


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
    """A digest or a commit's signature does not match."""


class LimitExceeded(ContentError):
    """The content is over a limit, which the detail names."""


class SourceAuthFailed(AccessError):
    """The source refused the credentials."""


class SourceUntrusted(AccessError):
    """The source's certificate or host key is not trusted."""


class SourceInvalid(AccessError):
    """The server did not answer as a source of this type would."""


class InternalError(TransientError):
    """The service has a bug; its log has the stack trace."""

    status = 500


class SourceUnreachable(TransientError):
    """The source did not answer, or its answer was cut short."""

    status = 502


class Overloaded(TransientError):
    """The service has no room for the request now."""

    status = 503


class Timeout(TransientError):
    """A fetch or a render ran out of time."""

    status = 504


class ServiceUnreachable(TransientError):
    """Raised by the client: the service itself gave no answer."""

    status = 502


BY_CODE: dict[str, type[FetcherError]] = {
    error.__name__: error
    for family in FetcherError.__subclasses__()
    for error in family.__subclasses__()
}
