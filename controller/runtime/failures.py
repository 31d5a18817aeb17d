"""Puts an error into the words of a status."""

import traceback

import structlog

from controller.errors import CLUSTER_ERROR, ReconcileError
from controller.kube.api import ApiError
from fetcher.errors import FetcherError

log = structlog.get_logger()


def reason_and_message(error: Exception) -> tuple[str, str]:
    """What the status says of an error. An unexpected error's traceback is logged."""
    if isinstance(error, ReconcileError):
        return error.reason, error.message
    if isinstance(error, FetcherError):
        return error.code, error.detail
    if isinstance(error, ApiError):
        # This text is safe to show: the Applier converts every error about a delivered object,
        # and the remaining calls send no secret values.
        return CLUSTER_ERROR, error.text
    # The exception's own text is left out, because it may quote a manifest.
    frames = traceback.format_tb(error.__traceback__)
    log.error("defect", error=type(error).__name__, traceback="".join(frames))
    return "InternalError", "the reconciler hit an unexpected error; its log has the traceback"
