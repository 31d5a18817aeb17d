"""Collects the objects that a Subscription names, for a request to the service."""

from collections.abc import Iterator
from typing import Any

from controller.errors import Failure
from controller.kube.informer import Key
from controller.kube.kinds import CHANNEL, CONFIG_MAP, SECRET, Kind, is_name
from controller.objects import Subscription, annotations_of, labels_of, parse_key
from controller.runtime.context import Shared
from fetcher.models import Manifest, ResolveRequest

Reference = tuple[Kind, Key]

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Inputs:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        # None while it is being read, so that no change is missed; empty if it does not exist.
        self._versions: dict[Reference, str | None] = {}

    def are_outdated_by(self, reference: Reference, version: str) -> bool:
        """A watch may report late what was read already."""
        return self._versions.get(reference, version) != version

    async def request(self, subscription: Subscription, cluster_admin: bool) -> ResolveRequest:
        """An object that does not exist is left out: the service knows which ones it needs."""
        self._versions = {}
        channels = await self._read([(CHANNEL, key) for key in self._channels(subscription)])
        references = [found for channel in channels for found in self._named_by(channel)]
        return ResolveRequest(
            subscription=_essence(subscription.manifest),
            channels=channels,
            references=await self._read([*references, *_named_by_subscription(subscription)]),
            cluster=await self._shared.discovery.cluster(),
            cluster_admin=cluster_admin,
        )

    def _channels(self, subscription: Subscription) -> Iterator[Key]:
        for field in ("channel", "secondaryChannel"):
            if text := subscription.spec.get(field):
                key = parse_key(text, subscription.namespace)
                foreign = key[0] != subscription.namespace
                if foreign and not self._shared.options.cross_namespace_channels:
                    raise Failure(
                        "ChannelNotAllowed",
                        f"spec.{field} names {text}, but this reconciler allows only Channels in "
                        f"the Subscription's own namespace; create one in {subscription.namespace}",
                    )
                yield key

    def _named_by(self, channel: Manifest) -> Iterator[Reference]:
        home, name = channel["metadata"]["namespace"], channel["metadata"]["name"]
        trusted = home in self._shared.options.admin_namespaces
        for field, kind in (("secretRef", SECRET), ("configMapRef", CONFIG_MAP)):
            reference = (channel.get("spec") or {}).get(field) or {}
            namespace = reference.get("namespace") or home
            if kind is SECRET and namespace != home and not trusted:
                raise Failure(
                    "SecretNotAllowed",
                    f"Channel {home}/{name} names a Secret in {namespace}, which only a Channel in "
                    f"an --admin-namespace may do; put the Secret in {home}",
                )
            yield kind, (namespace, reference.get("name") or "")

    async def _read(self, references: list[Reference]) -> list[Manifest]:
        wanted = [(kind, key) for kind, key in dict.fromkeys(references) if all(map(is_name, key))]
        found = [await self._find(kind, key) for kind, key in wanted]
        return [_essence(manifest) for manifest in found if manifest]

    async def _find(self, kind: Kind, key: Key) -> Manifest | None:
        self._versions[kind, key] = None
        # The watch may not yet have seen a Channel that was created with its Subscription.
        mirrored = self._shared.channels.objects.get(key) if kind is CHANNEL else None
        found = mirrored or await self._shared.api.find(kind.path(*key))
        self._versions[kind, key] = found["metadata"]["resourceVersion"] if found else ""
        return found


def _named_by_subscription(subscription: Subscription) -> Iterator[Reference]:
    spec, namespace = subscription.spec, subscription.namespace
    if name := _dig(spec, "packageFilter", "filterRef", "name"):
        yield CONFIG_MAP, (namespace, str(name))
    for package in spec.get("packageOverrides") or []:
        for override in _dig(package, "packageOverrides") or []:
            for kind in (SECRET, CONFIG_MAP):
                if str(_dig(override, "valuesFrom", "kind")).lower() == kind.name.lower():
                    yield kind, (namespace, str(_dig(override, "valuesFrom", "name") or ""))


def _dig(value: Any, *keys: str) -> Any:
    """The CRD leaves overrides unchecked, so they may have any shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _essence(manifest: Manifest) -> Manifest:
    """Without what changes by itself, so that equal requests have equal bodies."""
    metadata = {name: manifest["metadata"][name] for name in ("namespace", "name", "uid")}
    annotations = {k: v for k, v in annotations_of(manifest).items() if k != _LAST_APPLIED}
    metadata |= {"labels": labels_of(manifest), "annotations": annotations}
    return {k: v for k, v in manifest.items() if k != "status"} | {"metadata": metadata}
