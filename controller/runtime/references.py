"""Lists the Channels, Secrets and ConfigMaps that a Subscription names, and may name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from controller.errors import ChannelNotAllowed, SecretNotAllowed
from controller.kube.kinds import CONFIG_MAP, SECRET, Kind
from controller.objects import Key, SubscriptionObject, override_items
from fetcher.models import Manifest

Reference = tuple[Kind, Key]


@dataclass(frozen=True, kw_only=True)
class ChannelRules:
    """The flags that say which Channels a Subscription may name, and which Secrets those may."""

    admin_namespaces: frozenset[str]
    cross_namespace_channels: bool
    guards_config_maps: bool = False
    """The rule on Secrets holds for ConfigMaps too, since a hub lets clusters read them whole."""


def channels_of(subscription: SubscriptionObject, rules: ChannelRules) -> Iterator[Key]:
    for field, key in subscription.channels.items():
        if key[0] != subscription.namespace and not rules.cross_namespace_channels:
            raise ChannelNotAllowed(
                f"spec.{field} names {'/'.join(key)}, but this reconciler allows only Channels "
                f"in the Subscription's own namespace; create one in {subscription.namespace}",
            )
        yield key


def named_by_channel(channel: Manifest, rules: ChannelRules) -> Iterator[Reference]:
    home, name = channel["metadata"]["namespace"], channel["metadata"]["name"]
    trusted = home in rules.admin_namespaces
    for field, kind in (("secretRef", SECRET), ("configMapRef", CONFIG_MAP)):
        reference = (channel.get("spec") or {}).get(field) or {}
        namespace = reference.get("namespace") or home
        if (kind is SECRET or rules.guards_config_maps) and namespace != home and not trusted:
            raise (SecretNotAllowed if kind is SECRET else ChannelNotAllowed)(
                f"Channel {home}/{name} names a {kind.name} in {namespace}, which only a Channel "
                f"in an --admin-namespace may do; put the {kind.name} in {home}",
            )
        yield kind, (namespace, reference.get("name") or "")


def named_by_subscription(subscription: SubscriptionObject) -> Iterator[Reference]:
    spec, namespace = subscription.spec, subscription.namespace
    if name := _nested(spec, "packageFilter", "filterRef", "name"):
        yield CONFIG_MAP, (namespace, str(name))
    for _, item in override_items(spec):
        for kind in (SECRET, CONFIG_MAP):
            if str(_nested(item, "valuesFrom", "kind")).lower() == kind.name.lower():
                yield kind, (namespace, str(_nested(item, "valuesFrom", "name") or ""))


def _nested(value: Any, *keys: str) -> Any:
    """The value under these keys, or None. The CRD lets overrides have any shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
