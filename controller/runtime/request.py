"""Builds the request to the service, from a Subscription and the objects that it names."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from controller.kube.kinds import CHANNEL, Kind, is_name
from controller.objects import Key, SubscriptionObject, annotations_of, key_of, labels_of
from controller.runtime.context import ControllerContext
from controller.runtime.references import (
    ChannelRules,
    channels_of,
    named_by_channel,
    named_by_subscription,
)
from controller.runtime.references import Reference as Reference
from fetcher.errors import InvalidRequest
from fetcher.models import Manifest, ResolveRequest

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Remote(Protocol):
    """Another cluster, which has some or all of the objects that a Subscription names."""

    @property
    def has_values(self) -> bool:
        """Whether it has the Secrets and ConfigMaps that the Subscription itself names."""

    def has_channel(self, key: Key) -> bool:
        """Whether this Channel is read there, along with its Secret and ConfigMap."""

    def named_by(self, channel: Manifest) -> Iterator[Reference]:
        """What one of its Channels names. Raises SecretNotAllowed if that is against its rules."""

    async def read(self, references: list[Reference]) -> list[Manifest]:
        """Those of the objects that exist."""


class RequestBuilder:
    """Builds one Subscription's requests, and keeps the objects that the last one used."""

    def __init__(self, options: ChannelRules, context: ControllerContext) -> None:
        self._options, self._context = options, context
        self.on_read: Callable[[Reference], None] = lambda reference: None
        """Called before an object is read. Its changes must be passed on from then on."""
        # The resourceVersion of each object, or "" if it does not exist. It is None while the
        # object is being read, so that any change during the read counts as new.
        self._versions: dict[Reference, str | None] = {}
        self._cache: dict[Reference, Manifest | None] = {}
        self._changes = 0

    @property
    def references(self) -> list[Reference]:
        """The objects that the last request named."""
        return list(self._versions)

    def last_read(self, reference: Reference) -> Manifest | None:
        """The object as the last request had it, unless it is known to have changed."""
        return self._cache.get(reference)

    def note_change(self, reference: Reference, version: str) -> bool:
        """Return whether the last request used this object, in a version other than this one."""
        if self._versions.get(reference, version) == version:
            return False
        self._cache.pop(reference, None)
        self._changes += 1
        return True

    def forget(self) -> None:
        """Have the next request read its objects again."""
        self._cache = {}

    def fork(self, given: Mapping[Reference, Manifest]) -> "RequestBuilder":
        """An independent builder, which takes the `given` objects in place of the cluster's."""
        fork = copy.copy(self)
        fork.on_read = lambda reference: None
        fork._versions, fork._cache = dict(self._versions), {**self._cache, **given}
        return fork

    async def build(
        self, subscription: SubscriptionObject, cluster_admin: bool, remote: Remote | None = None
    ) -> ResolveRequest:
        """Build the request. Missing objects are left out; the service reports those it needs."""
        keys = list(channels_of(subscription, self._options))
        used = [(CHANNEL, key) for key in keys if not (remote and remote.has_channel(key))]
        channels = await self._read(used)
        named = [
            found for channel in channels for found in named_by_channel(channel, self._options)
        ]
        values, references = list(named_by_subscription(subscription)), []
        if remote:
            theirs = await remote.read([(CHANNEL, key) for key in keys if remote.has_channel(key)])
            channels += theirs
            wanted = [found for channel in theirs for found in remote.named_by(channel)]
            references = await remote.read([*wanted, *(values if remote.has_values else ())])
        named += () if remote and remote.has_values else values
        for unused in self._versions.keys() - {*used, *named}:
            del self._versions[unused]
            self._cache.pop(unused, None)
        return ResolveRequest(
            subscription=stable_fields(subscription.manifest),
            channels=channels,
            references=_joined(references, await self._read(named)),
            cluster=await self._context.discovery.cluster(),
            cluster_admin=cluster_admin,
        )

    async def _read(self, references: list[Reference]) -> list[Manifest]:
        wanted = [(kind, key) for kind, key in dict.fromkeys(references) if all(map(is_name, key))]
        found = [await self._find(kind, key) for kind, key in wanted]
        return [stable_fields(manifest) for manifest in found if manifest]

    async def _find(self, kind: Kind, key: Key) -> Manifest | None:
        if (kind, key) in self._cache:
            return self._cache[kind, key]
        self.on_read((kind, key))
        self._versions[kind, key], changes = None, self._changes
        # The informer may not yet have seen a Channel that was created with its Subscription.
        cached = self._context.channels.objects.get(key) if kind is CHANNEL else None
        found = cached or await self._context.api.find(kind.path(*key))
        self._versions[kind, key] = found["metadata"]["resourceVersion"] if found else ""
        if changes == self._changes:
            self._cache[kind, key] = found and stable_fields(found)
        return found


def differs_in_inputs(
    subscription: SubscriptionObject, request: ResolveRequest, given: Mapping[Reference, Manifest]
) -> bool:
    """Whether `given` has other values or filters for the Subscription than the request had."""
    sent = {(item.get("kind"), key_of(item)): item.get("data") for item in request.references}
    return any(
        given[kind, key].get("data") != sent.get((kind.name, key))
        for kind, key in named_by_subscription(subscription)
        if (kind, key) in given
    )


def _joined(remote: list[Manifest], local: list[Manifest]) -> list[Manifest]:
    """A request names objects without their cluster, so it cannot hold two of one name."""
    taken = {(item.get("kind"), key_of(item)): item.get("data") for item in remote}
    for item in local:
        if taken.get((item.get("kind"), key_of(item)), item.get("data")) != item.get("data"):
            raise InvalidRequest(
                f"{item.get('kind')} {'/'.join(key_of(item))} is needed both from the hub and from "
                "this cluster, and the two differ; rename one of them"
            )
    return remote + [item for item in local if (item.get("kind"), key_of(item)) not in taken]


def stable_fields(manifest: Manifest) -> Manifest:
    """Drop the status and bookkeeping metadata, so that equal requests have equal bodies."""
    metadata = {name: manifest["metadata"].get(name, "") for name in ("namespace", "name", "uid")}
    annotations = {k: v for k, v in annotations_of(manifest).items() if k != _LAST_APPLIED}
    metadata |= {"labels": labels_of(manifest), "annotations": annotations}
    return {k: v for k, v in manifest.items() if k != "status"} | {"metadata": metadata}
