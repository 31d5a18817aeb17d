"""Lets each cluster read, on the hub, the Channels, Secrets and ConfigMaps that its copy names.

No Secret is put into a work. The agent reads it instead, with a Role that lists the objects by
name, bound to the groups of just those clusters that hold the copy. A Subscription has one Role and
one RoleBinding for each namespace that it reads from. In a staged rollout it may have more, since
clusters on an earlier version may name other objects.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from controller.errors import ChannelNotAllowed, SecretNotAllowed
from controller.hub.options import HubOptions
from controller.hub.owned import OwnedInformer
from controller.hub.templates import Template
from controller.kube.api import ignoring
from controller.kube.kinds import CHANNEL, ROLE, ROLE_BINDING, Kind, is_name
from controller.kube.ocm import agent_group
from controller.objects import Key, SubscriptionObject, annotations_of, parse_key
from controller.runtime.context import ControllerContext
from controller.runtime.references import (
    Reference,
    channels_of,
    named_by_channel,
    named_by_subscription,
)
from fetcher.formats.objects import OCM_GROUP, json_digest
from fetcher.models import Manifest

_LABEL = f"{OCM_GROUP}/hub-grant"
# `hosting-subscription` would make a local Subscription of that name take the Role for its own.
_GRANTED_FOR = f"{OCM_GROUP}/granted-for"


class Grant(NamedTuple):
    """The record of a Role or a RoleBinding."""

    subscription: str
    digest: str
    subjects: frozenset[str]


def _read(item: Manifest) -> Grant:
    content = [item.get(field) for field in ("rules", "subjects", "roleRef")]
    subjects = frozenset(subject["name"] for subject in item.get("subjects") or [])
    return Grant(annotations_of(item).get(_GRANTED_FOR, ""), json_digest(content), subjects)


class Grants:
    """The caller loads and runs `informers`."""

    def __init__(self, options: HubOptions, context: ControllerContext) -> None:
        self._options, self._context = options, context
        self.informers = [
            OwnedInformer(context.api, kind, _read, {"labelSelector": _LABEL})
            for kind in (ROLE, ROLE_BINDING)
        ]

    async def update(
        self,
        subscription: str,
        held: Iterable[tuple[str, Template]] = (),
        chosen: Collection[str] = (),
    ) -> None:
        """Grant what these clusters need for these copies, and revoke the rest.

        A cluster that is not `chosen` goes on reading only in the namespaces where it does so now.
        It may have hidden its work from the hub, and shown it again long after it was dropped.
        """
        present: dict[str, set[str]] = defaultdict(set)
        for (namespace, _), binding in self.informers[1].of(subscription).items():
            present[namespace] |= binding.subjects

        def may_read(cluster: str, namespace: str) -> bool:
            return cluster in chosen or agent_group(cluster) in present[namespace]

        wanted = list(self._manifests(subscription, held, may_read))
        for informer in self.informers:
            for key, item in ((k, item) for kind, k, item in wanted if kind is informer.kind):
                if informer.find(key) != _read(item):
                    with ignoring(404):  # The namespace of a Channel's Secret may be yet to come.
                        informer.record(
                            await self._context.api.apply(informer.kind.path(*key), item)
                        )
        for informer in reversed(self.informers):
            for key in informer.of(subscription).keys() - {key for _, key, _ in wanted}:
                await self._context.api.delete(informer.kind.path(*key))

    def _manifests(
        self,
        subscription: str,
        held: Iterable[tuple[str, Template]],
        may_read: Callable[[str, str], bool],
    ) -> Iterator[tuple[Kind, Key, Manifest]]:
        rules_of: dict[str, list[tuple[Key, list[Manifest]]]] = {}
        readers: dict[Key, set[str]] = defaultdict(set)
        for cluster, copy in held:
            if copy.digest not in rules_of:
                rules_of[copy.digest] = list(self._rules(subscription, copy))
            for key, _ in rules_of[copy.digest]:
                if may_read(cluster, key[0]):
                    readers[key].add(cluster)
        needed = {key: r for found in rules_of.values() for key, r in found if key in readers}
        for key, rules in needed.items():
            metadata = {"namespace": key[0], "name": key[1], "labels": {_LABEL: "true"}}
            head = {
                "apiVersion": ROLE.api_version,
                "metadata": metadata | {"annotations": {_GRANTED_FOR: subscription}},
            }
            subjects = [
                {"apiGroup": ROLE.group, "kind": "Group", "name": agent_group(cluster)}
                for cluster in sorted(readers[key])
            ]
            role = {"apiGroup": ROLE.group, "kind": ROLE.name, "name": key[1]}
            yield ROLE, key, head | {"kind": ROLE.name, "rules": rules}
            binding = {"kind": ROLE_BINDING.name, "roleRef": role, "subjects": subjects}
            yield ROLE_BINDING, key, head | binding

    def _rules(self, subscription: str, copy: Template) -> Iterator[tuple[Key, list[Manifest]]]:
        """The key and the rules of a Role for each namespace that the copy reads from."""
        names: dict[str, dict[Kind, set[str]]] = defaultdict(lambda: defaultdict(set))
        for kind, key in self._references(
            SubscriptionObject(copy.manifest(*parse_key(subscription)))
        ):
            # An empty name in `resourceNames` would allow a list of the whole namespace.
            if all(map(is_name, key)):
                names[key[0]][kind].add(key[1])
        for namespace, by_kind in names.items():
            rules = [
                {
                    "apiGroups": [kind.group],
                    "resources": [kind.plural],
                    "resourceNames": sorted(by_kind[kind]),
                    "verbs": ["get", "list", "watch"],
                }
                for kind in sorted(by_kind, key=lambda kind: kind.plural)
            ]
            yield (namespace, f"channel-fetcher-{json_digest([subscription, rules])[:20]}"), rules

    def _references(self, copy: SubscriptionObject) -> Iterator[Reference]:
        """What the rules on Channels and their Secrets forbid is left out."""
        yield from named_by_subscription(copy)
        with suppress(ChannelNotAllowed):
            for key in channels_of(copy, self._options):
                yield CHANNEL, key
                if channel := self._context.channels.objects.get(key):
                    with suppress(ChannelNotAllowed, SecretNotAllowed):
                        yield from named_by_channel(channel, self._options)
