"""Why a pass over a Subscription ends early."""

from collections.abc import Sequence

_SHOWN = 5


class Failure(Exception):
    """`reason` and `message` go to the status, an Event and the log, so they hold no secret."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.message = reason, message


class Unreachable(Failure):
    """The API server gave no answer, so there is no point in trying the next object."""

    def __init__(self, message: str) -> None:
        super().__init__("ClusterUnreachable", message)


def raise_together(failures: Sequence[Failure]) -> None:
    if failures:
        more = [f"And {len(failures) - _SHOWN} more."] if len(failures) > _SHOWN else []
        messages = [failure.message for failure in failures[:_SHOWN]]
        raise Failure(failures[0].reason, "\n".join(messages + more))
