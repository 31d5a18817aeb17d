"""Gives a tenant of the hub its rights in its own namespace, and takes them away at the end.

The tenant is applied as a user, not as a ServiceAccount. No pod can run as a user, so whoever may
create pods or accounts in the namespace gains nothing from the binding.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from controller.errors import ObjectForbidden
from controller.kube.api import Api, ignoring
from controller.kube.kinds import ROLE_BINDING, Kind
from controller.runtime.waiting import poll
from fetcher.models import Manifest

BINDING = "channel-fetcher-hub-tenant"
_CLUSTER_ROLE = Kind(ROLE_BINDING.api_version, "ClusterRole", "clusterroles", namespaced=False)
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_RBAC_SECONDS = 10


def tenant_user(namespace: str) -> str:
    return f"channel-fetcher:hub-tenant:{namespace}"


class TenantBindings:
    def __init__(self, api: Api, role: str) -> None:
        self._api, self._role = api, role
        self._bound: set[str] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def grant(self, namespace: str, recheck: bool) -> None:
        """See to the namespace's binding. Once found, it is read again only with `recheck`."""
        async with self._locks.setdefault(namespace, asyncio.Lock()):
            if recheck or namespace not in self._bound:
                await self._bind(namespace)
                self._bound.add(namespace)

    async def revoke(self, namespace: str, is_needed: Callable[[], bool]) -> None:
        async with self._locks.setdefault(namespace, asyncio.Lock()):
            if not is_needed():
                self._bound.discard(namespace)
                await self._api.delete(ROLE_BINDING.path(namespace, BINDING))

    async def _bind(self, namespace: str) -> None:
        path, group = ROLE_BINDING.path(namespace, BINDING), ROLE_BINDING.group
        wanted = {
            "roleRef": {"apiGroup": group, "kind": _CLUSTER_ROLE.name, "name": self._role},
            "subjects": [{"apiGroup": group, "kind": "User", "name": tenant_user(namespace)}],
        }
        found = await self._api.find(path)
        if found and all(found.get(field) == value for field, value in wanted.items()):
            return
        role = await self._api.find(_CLUSTER_ROLE.path("", self._role)) or {}
        if not role.get("rules"):
            raise ObjectForbidden(
                f"the ClusterRole {self._role} is missing or has no rules, so a tenant of the hub "
                "could apply nothing. Create it, or name another with --tenant-role"
            )
        if found:  # The role of a binding cannot be changed.
            await self._api.delete(path, uid=found["metadata"]["uid"])
        metadata = {"name": BINDING, "labels": {"app.kubernetes.io/managed-by": "channel-fetcher"}}
        with ignoring(409):
            await self._api.create(
                ROLE_BINDING.collection(namespace), {"metadata": metadata, **wanted}
            )
        if rule := next((rule for rule in role["rules"] if rule.get("resources")), None):
            await self._await_effect(namespace, rule)

    async def _await_effect(self, namespace: str, rule: Manifest) -> None:
        """RBAC takes a moment to see a binding. A first pass that failed might halt a rollout."""
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {
            "namespace": namespace,
            "verb": rule["verbs"][0],
            "group": rule["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "name": (rule.get("resourceNames") or [""])[0],
        }
        review = {"spec": {"user": tenant_user(namespace), "resourceAttributes": attributes}}

        async def is_allowed() -> bool:
            reply = await self._api.create(_REVIEWS, review)
            return bool((reply.get("status") or {}).get("allowed"))

        with suppress(TimeoutError):
            await asyncio.wait_for(poll(is_allowed), _RBAC_SECONDS)
