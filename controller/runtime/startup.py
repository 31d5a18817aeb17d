"""Checks the set-up before a controller starts, and says what to change if it is wrong.

Only a clear verdict ends the command: no connection at the first attempt, refused credentials,
missing rights, missing CRDs, or a cluster that is too old. Anything else, such as a 503 or a
proxy's error page, may pass by itself. It is logged, and the check is repeated.
"""

import asyncio
import itertools
from collections.abc import Sequence

import structlog

from controller.errors import ClusterTooOld, ClusterUnreachable
from controller.kube.api import METADATA, Api, ApiError, NotConnected
from controller.kube.discovery import Discovery
from controller.kube.kinds import Kind
from controller.kube.replies import NOT_SERVED, GarbledReply
from controller.objects import Key
from controller.runtime.lease import advice_on_rights, denied_verbs
from fetcher.errors import InvalidRequest

log = structlog.get_logger()

_MAX_DELAY_SECONDS = 15


async def check_set_up(
    api: Api, kinds: Sequence[Kind], discovery: Discovery, lease: Key | None
) -> None:
    """Return once the account can list the kinds and use the Lease, or raise InvalidRequest."""
    delay = 0.25
    for attempt in itertools.count():
        try:
            for kind in kinds:
                await api.get(kind.collection(), f"{METADATA}List", limit="1")
            await discovery.refresh()
            break
        except (ApiError, ClusterUnreachable, ClusterTooOld) as error:
            if advice := _advice(error, is_first=attempt == 0):
                raise InvalidRequest(advice) from error
            log.warning("cannot start yet; check the kubeconfig if this lasts", cause=str(error))
        await asyncio.sleep(delay := min(delay * 2, _MAX_DELAY_SECONDS))
    if lease and (denied := await denied_verbs(api, lease)):
        raise InvalidRequest(
            f"the reconciler may not {', '.join(denied)} its Lease. {advice_on_rights(lease)}"
        )


def _advice(error: Exception, is_first: bool) -> str | None:
    """What to tell the user, or None if the error is no proof of a wrong set-up."""
    if isinstance(error, ClusterTooOld) or (is_first and isinstance(error, NotConnected)):
        return str(error)
    if isinstance(error, GarbledReply) and error.body.strip() in (b"", NOT_SERVED):
        # A login proxy may refuse with a status code alone.
        error = ApiError(error.code, {})
    if isinstance(error, ApiError) and error.code == 404:
        return "the Channel and Subscription CRDs are missing; apply deploy/crds"
    if isinstance(error, ApiError) and error.code in (401, 403):
        return f"the API server refused the reconciler: {error.text}"
    return None
