"""The hub's Application during one pass: what it says, and what the pass has to tell it."""

from controller.hub import argocd_pull
from controller.hub.argocd.pull_status import ERROR, WARNING, Condition
from controller.kube.api import Api, ignoring
from controller.kube.kinds import APPLICATION
from controller.objects import annotations_of, key_of
from fetcher.models import Manifest


class Superseded(Exception):
    """The Application has changed since it was read. Its watch will ask for another pass."""


class HubApplication:
    def __init__(self, api: Api, manifest: Manifest) -> None:
        self._api, self.manifest, self.key = api, manifest, key_of(manifest)
        self.name = "/".join(self.key)
        self.cluster = annotations_of(manifest).get(argocd_pull.CLUSTER, "")
        self.errors: list[str] = []
        self.warnings: list[str] = []

    @property
    def condition(self) -> Condition | None:
        message = ". ".join([*self.errors, *self.warnings])
        return Condition(ERROR if self.errors else WARNING, message) if message else None

    async def patch(self, patch: Manifest) -> None:
        """Change it, unless somebody else has done so since it was read."""
        version = {"resourceVersion": self.manifest["metadata"]["resourceVersion"]}
        patch = patch | {"metadata": patch.get("metadata", {}) | version}
        with ignoring(404, 409):
            self.manifest = await self._api.merge(APPLICATION.path(*self.key), patch)
            return
        raise Superseded
