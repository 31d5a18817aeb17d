"""The hub's two controllers for Argo CD: `pull` and `registrar`.

Each lists and watches its own kinds. So a right that one of them lacks stops neither the other nor
the placing of Subscriptions.
"""

from controller.hub.argocd.pull import PullController
from controller.hub.argocd.registrar import Registrar
from controller.hub.fleet import Fleet
from controller.hub.options import HubOptions
from controller.kube import ocm
from controller.kube.kinds import APPLICATION
from controller.runtime.context import ControllerContext

FEATURES = {
    APPLICATION: "Argo CD's pull model",
    ocm.GITOPS_CLUSTER: "registering clusters with Argo CD",
    ocm.MANAGED_ACCOUNT: "registering clusters with Argo CD by a token",
}
"""What is off without each CRD."""


def controllers(
    options: HubOptions, runtime: ControllerContext, fleet: Fleet
) -> list[PullController | Registrar]:
    """The controllers whose kinds the fleet serves. Without --argocd-namespace it serves none."""
    found: list[PullController | Registrar] = []
    if fleet.serves(APPLICATION) and fleet.serves(ocm.WORK):
        found.append(PullController(options, runtime, fleet))
    if fleet.serves(ocm.GITOPS_CLUSTER):
        found.append(Registrar(options, runtime, fleet))
    return found
