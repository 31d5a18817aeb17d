"""Reads and writes the Lease of a leader election. `election` decides when.

Every write carries the resourceVersion that was last seen, so of two replicas that write at once,
the API server accepts one.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime

import msgspec

from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.kinds import NAMESPACE, Kind
from controller.kube.replies import GarbledReply, shaped
from controller.objects import Key
from fetcher.models import Manifest

LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
_REVIEWS = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_VERBS = ("get", "watch", "create", "update")
_RELEASED_SECONDS = 1


class Claim(msgspec.Struct, rename="camel", frozen=True):
    """A Lease's `spec`. Its times are for people to read; replicas only see that they change."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0

    @property
    def is_released(self) -> bool:
        """Whether the holder gave it up, as client-go does. A mere empty holder may be a slip."""
        return not self.holder_identity and self.lease_duration_seconds == _RELEASED_SECONDS


class LeaseRecord:
    """One replica's view of the Lease."""

    def __init__(self, api: Api, key: Key, identity: str) -> None:
        self._api, self._identity = api, identity
        self._namespace, self._name = key
        self._path = LEASE.path(*key)
        self._manifest: Manifest | None = None
        self.claim = Claim()
        """What was last read or written. It is empty if the Lease does not exist."""

    async def read(self) -> None:
        self._note(await self._api.find(self._path))

    async def changes(self) -> AsyncGenerator[None]:
        """Watch the Lease, and yield each time that `claim` has been brought up to date."""
        collection, selector = LEASE.collection(self._namespace), f"metadata.name={self._name}"
        # A watch from "0" begins with whatever state the API server has in its cache.
        version = self._manifest["metadata"]["resourceVersion"] if self._manifest else "0"
        async with aclosing(self._api.watch(collection, version, fieldSelector=selector)) as events:
            async for event in events:
                if event["object"]["metadata"].get("name") == self._name:
                    self._note(None if event["type"] == "DELETED" else event["object"])
                    yield

    async def hold(self, seconds: int) -> None:
        """Take or renew the Lease. Raises ApiError 409 if it has changed since it was seen."""
        now, earlier = _now(), self.claim
        is_renewal = earlier.holder_identity == self._identity
        is_transition = self._manifest is not None and not is_renewal
        await self._write(
            Claim(
                holder_identity=self._identity,
                lease_duration_seconds=seconds,
                acquire_time=earlier.acquire_time if is_renewal else now,
                renew_time=now,
                lease_transitions=(earlier.lease_transitions + is_transition) % (1 << 31),
            )
        )

    async def release(self) -> None:
        """Give the Lease up, if this replica holds it."""
        await self.read()
        if self.claim.holder_identity == self._identity:
            await self._write(
                Claim("", _RELEASED_SECONDS, None, _now(), self.claim.lease_transitions)
            )

    async def _write(self, claim: Claim) -> None:
        spec = {"spec": msgspec.to_builtins(claim)}
        if self._manifest:
            self._note(await self._api.update(self._path, self._manifest | spec))
        else:
            self._note(await self._create({"metadata": {"name": self._name}} | spec))
        if self.claim != claim:
            raise GarbledReply("the Lease is not as it was written")

    async def _create(self, manifest: Manifest) -> Manifest:
        collection = LEASE.collection(self._namespace)
        with ignoring(404):
            return await self._api.create(collection, manifest)
        with ignoring(409):
            await self._api.create(NAMESPACE.collection(), {"metadata": {"name": self._namespace}})
        return await self._api.create(collection, manifest)

    def _note(self, manifest: Manifest | None) -> None:
        self.claim = shaped(manifest.get("spec"), Claim) if manifest else Claim()
        self._manifest = manifest


async def denied_verbs(api: Api, key: Key) -> list[str]:
    """The verbs that the account lacks for the Lease. One that cannot be checked is not listed.

    The API server is asked, because a standby would otherwise first try `update` when it is needed.
    """
    denied = []
    for verb in _VERBS:
        about = {"group": LEASE.group, "resource": LEASE.plural, "verb": verb, "namespace": key[0]}
        about["name"] = "" if verb == "create" else key[1]
        with suppress(ApiError, ClusterUnreachable):
            review = await api.create(
                _REVIEWS.collection(), {"spec": {"resourceAttributes": about}}
            )
            if shaped(review.get("status"), Manifest).get("allowed") is False:
                denied.append(verb)
    return denied


def advice_on_rights(key: Key) -> str:
    return (
        f"Grant it {', '.join(_VERBS)} on {LEASE.resource} in the namespace {key[0]}, or run a "
        "single replica with --no-leader-elect"
    )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
