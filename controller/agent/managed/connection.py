"""Follows objects on the hub, which may be out of reach at any time, and says what is amiss."""

from collections.abc import Callable, Mapping

import structlog

from controller.errors import ClusterUnreachable, HubUnreachable
from controller.kube.api import Api, ApiError
from controller.kube.informer import Informer
from controller.kube.kinds import Kind

log = structlog.get_logger()

ANSWER_SECONDS = 10
"""How long a pass, or the start, waits for the hub before it goes on with what it last knew."""


class HubInformer(Informer):
    """An informer that is current only while its watch works."""

    # A right that the hub has just granted must not go unnoticed for minutes.
    _max_delay_if_forbidden = 30

    def __init__(self, api: Api, kind: Kind, namespace: str, selectors: Mapping[str, str]) -> None:
        super().__init__(api, kind, namespace=namespace, selectors=selectors)
        self.on_listed: Callable[[], None] = lambda: None
        self.on_failure: Callable[[Exception], None] = lambda error: None

    async def load(self) -> None:
        await super().load()
        self.on_listed()

    def _on_failure(self, error: Exception) -> None:
        self._resume_version, self.is_current = "", False
        self.on_failure(error)


def unreachable(error: Exception) -> HubUnreachable:
    """The error for a request that the hub did not answer, with advice where the cause is ours."""
    if isinstance(error, ApiError) and error.code == 401:
        cause = "it refuses the login in --hub-kubeconfig, which may have expired"
    elif isinstance(error, ApiError):
        cause = error.text
    else:
        # The text of an unexpected error is left out, because it may quote an object.
        cause = str(error) if isinstance(error, ClusterUnreachable) else type(error).__name__
    return HubUnreachable(f"the hub cannot be read: {cause}")
