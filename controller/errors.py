"""The errors that end a reconcile pass. Each class stands for one `reason` in the status.

Code that reacts to an outcome catches its class. `agent.standing` turns an error into a status.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from fetcher.errors import BY_CODE

CLUSTER_ERROR = "ClusterError"
"""The reason for an error of the API server that no class below stands for."""
_MAX_LISTED = 5


class ReconcileError(Exception):
    """The message goes to the status, an Event and the log, so it must hold no secret."""

    reason: ClassVar[str]
    is_transient: ClassVar[bool] = False
    """A retry may succeed although nobody has changed anything."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class ClusterUnreachable(ReconcileError):
    """The API server did not answer, so there is no point in trying the next object."""

    reason = "ClusterUnreachable"
    is_transient = True


class ClusterTooOld(ReconcileError):
    """The API server does not offer aggregated discovery."""

    reason = "ClusterTooOld"


class ApiUnavailable(ReconcileError):
    """An aggregated API is down, so it is unknown whether its objects exist."""

    reason = "ApiUnavailable"
    is_transient = True


class ObjectRefused(ReconcileError):
    """The API server refused a request about a delivered object."""

    reason = "Refused"


class ObjectForbidden(ObjectRefused):
    """RBAC refused the request. The message says what to grant."""

    reason = "Forbidden"


class UnknownKind(ReconcileError):
    """The cluster does not serve an object's kind in that version."""

    reason = "UnknownKind"


class InvalidName(ReconcileError):
    """An object's name or namespace cannot be used in a URL."""

    reason = "InvalidName"


class NotOurs(ReconcileError):
    """An object exists already, and the Subscription may not take it over."""

    reason = "NotOurs"


class PruningHeld(ReconcileError):
    """A deleted Subscription has objects left that another one wants, or may want."""

    reason = "PruningHeld"
    is_transient = True


class InvalidIgnoreFields(ReconcileError):
    """The Subscription's `ignore-fields` annotation cannot be read."""

    reason = "InvalidIgnoreFields"


class InvalidDependsOn(ReconcileError):
    """The Subscription's `depends-on` annotation cannot be read."""

    reason = "InvalidDependsOn"


class HookFailed(ReconcileError):
    """A hook's Job or Pod failed, or was deleted before it finished."""

    reason = "HookFailed"


class TimedOut(ReconcileError):
    """A hook, a deletion or a new CRD took too long."""

    reason = "TimedOut"


class NotSupported(ReconcileError):
    """The source has a kind of hook that the reconciler cannot run."""

    reason = "NotSupported"


class ChannelNotAllowed(ReconcileError):
    """The Subscription names a Channel in another namespace, and a flag forbids that."""

    reason = "ChannelNotAllowed"


class SecretNotAllowed(ReconcileError):
    """A tenant's Channel names a Secret in another namespace."""

    reason = "SecretNotAllowed"


class EditedAfterDelivery(ReconcileError):
    """A Subscription that was delivered with clusterAdmin has been edited in the cluster."""

    reason = "EditedAfterDelivery"


class WouldLoseClusterAdmin(ReconcileError):
    """A Subscription had clusterAdmin under Open Cluster Management, and would now be a tenant's.

    Applying it would move its objects into its own namespace, and prune the originals.
    """

    reason = "WouldLoseClusterAdmin"


class WouldMoveObjects(ReconcileError):
    """A tenant's Subscription would gain clusterAdmin, with which some of its objects go."""

    reason = "WouldMoveObjects"


class InvalidPlacement(ReconcileError):
    """`spec.placement`, or the Placement or PlacementRule that it names, makes no sense."""

    reason = "InvalidPlacement"


class PlacementNotFound(ReconcileError):
    """The Placement or PlacementRule that a Subscription names does not exist."""

    reason = "PlacementNotFound"


class PlacementUndecided(ReconcileError):
    """A Placement's decisions are missing or incomplete, so it is unknown which clusters left."""

    reason = "PlacementUndecided"
    is_transient = True


class CrdMissing(ReconcileError):
    """The hub lacks a CRD of Open Cluster Management that the Subscription needs."""

    reason = "CrdMissing"


class ClusterNotBound(ReconcileError):
    """A tenant selects a cluster that is in no cluster set bound to its namespace."""

    reason = "ClusterNotBound"


class InvalidRollout(ReconcileError):
    """The Subscription's `rollout` annotation cannot be read, or cannot be followed."""

    reason = "InvalidRollout"


class InvalidVariable(ReconcileError):
    """A cluster variable is unknown, or stands where none is allowed."""

    reason = "InvalidVariable"


class LabelMissing(ReconcileError):
    """A cluster lacks the label that a variable names."""

    reason = "LabelMissing"


class NameTaken(ReconcileError):
    """A work, a copy or a cluster's Secret would replace an object of that name."""

    reason = "NameTaken"


class ClusterNotFound(ReconcileError):
    """An Application names a cluster that has no ManagedCluster."""

    reason = "ClusterNotFound"


class NotRegistered(ReconcileError):
    """A GitOpsCluster is not allowed, or one of its clusters has no usable address or login."""

    reason = "NotRegistered"


class NotFromHub(ReconcileError):
    """A Subscription is annotated as coming from the hub, and nothing proves that it does."""

    reason = "NotFromHub"


class NamespaceNotAllowed(ReconcileError):
    """A tenant of the hub has a Subscription in a namespace that the agent guards."""

    reason = "NamespaceNotAllowed"


class HubUnreachable(ReconcileError):
    """The agent needs something from the hub that it has never read, and gets no answer."""

    reason = "HubUnreachable"
    is_transient = True


class HubForbidden(ReconcileError):
    """The hub does not let the agent read an object. It may be just about to."""

    reason = "HubForbidden"
    is_transient = True


class SigningKeyUnusable(ReconcileError):
    """The Secret with which the hub signs its works is damaged."""

    reason = "SigningKeyUnusable"


class InventoryTooNew(ReconcileError):
    """A later release wrote the inventory, in a format that this one cannot read."""

    reason = "InventoryTooNew"


class InventoryDamaged(ReconcileError):
    """The stored inventory or delete hooks cannot be parsed."""

    reason = "InventoryDamaged"


class InventoryNotSaved(ReconcileError):
    """The API server refused to store the inventory or the delete hooks."""

    reason = "InventoryNotSaved"
    is_transient = True


def _descendants(family: type[ReconcileError]) -> Iterator[type[ReconcileError]]:
    for error in family.__subclasses__():
        yield error
        yield from _descendants(error)


BY_REASON = {error.reason: error for error in _descendants(ReconcileError)}


def may_pass(reason: str) -> bool:
    """Whether an error with this reason in the status may end without anybody's help."""
    if reason in BY_REASON:
        return BY_REASON[reason].is_transient
    return BY_CODE[reason].retryable if reason in BY_CODE else reason == CLUSTER_ERROR


def raise_together(errors: Sequence[ReconcileError]) -> None:
    """If there are errors, raise one that has the first one's class and lists their messages."""
    if errors:
        raise type(errors[0])(first_few([error.message for error in errors], "\n", "And {} more."))


def first_few(texts: Sequence[str], separator: str = ", ", rest: str = "and {} more") -> str:
    """Join the first few texts for a message, and count the others."""
    more = len(texts) - _MAX_LISTED
    return separator.join([*texts[:_MAX_LISTED], *([rest.format(more)] if more > 0 else [])])
