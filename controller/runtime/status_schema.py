"""Finds out whether the installed Subscription CRD keeps the conditions and the fields beside them.

Open Cluster Management's CRD drops them. Without knowing that, each pass would find them missing
and write them again.
"""

import asyncio

from controller.kube.api import Api
from controller.kube.health.model import Fields
from controller.kube.kinds import CRD, SUBSCRIPTION


class StatusSchema:
    def __init__(self, api: Api) -> None:
        self._api, self._reading = api, asyncio.Lock()
        self._keeps, self._changes, self._read_after = True, 0, -1

    def invalidate(self) -> None:
        self._changes += 1

    async def keeps_conditions(self) -> bool:
        async with self._reading:
            if self._read_after != (changes := self._changes):
                self._keeps, self._read_after = await self._read(), changes
        return self._keeps

    async def _read(self) -> bool:
        # This is a list, because the reconciler needs no right to get a CRD.
        selector = f"metadata.name={SUBSCRIPTION.resource}"
        found = Fields(await self._api.get(CRD.collection(), fieldSelector=selector))
        statuses = (
            version.at("schema").at("openAPIV3Schema").at("properties").at("status")
            for definition in found.each("items")
            for version in definition.at("spec").each("versions")
            if SUBSCRIPTION.api_version.endswith(f"/{version.text('name')}")
        )
        return all(
            not status
            or status.text("x-kubernetes-preserve-unknown-fields") == "True"
            or status.at("properties").at("fingerprint")
            for status in statuses
        )
