"""Readies a fleet for the controllers for Argo CD, as docs/fleet.md says."""

import re
import shutil
import subprocess

import yaml

from controller.kube import ocm
from controller.kube.kinds import APPLICATION
from tests.controller.fleet import crds
from tests.controller.harness import STATE, Space
from tests.servers.kube import kube_programs
from tests.support.programs import ROOT, eventually

_PAGE = (ROOT / "docs/fleet.md").read_text()
APPLICATIONS, [*_, GITOPS_CLUSTER], _ = (
    list(yaml.safe_load_all(block)) for block in re.findall(r"```yaml\n(.*?)```", _PAGE, re.DOTALL)
)
FLAGS = "--argocd-namespace", "argocd", "--argocd-namespace", "gitops"
SELECTOR = "argocd.argoproj.io/secret-type"


def install(fleet):
    hub = fleet.hub
    for name in (STATE, "argocd", "gitops"):
        hub.namespace(name)
    crds.install(hub.kube, crds.small(APPLICATION), crds.definition_of(ocm.MANAGED_ACCOUNT))
    if fleet.clusters:
        # One module meets OCM's own CRD, and the other the one that the manual installs.
        crds.install(hub.kube, crds.definition_of(ocm.GITOPS_CLUSTER))
    subprocess.run(
        ["/bin/sh", "-ec", re.search(r"```sh\n(.*?)```", _PAGE, re.DOTALL)[1]],
        env={"PATH": kube_programs(), "KUBECONFIG": hub.kube.kubeconfig, "HOME": hub.kube.folder},
        cwd=ROOT,
        check=True,
    )
    eventually(lambda: hub.kube.http.get(hub.kube.url + ocm.GITOPS_CLUSTER.collection()).ok)
    second = shutil.copytree(ROOT / "deploy/argocd/namespace", fleet.folder / "gitops/base").parent
    (second / "kustomization.yaml").write_text("{namespace: gitops, resources: [base]}")
    hub.kube.kubectl("apply", "-k", second)
    for cluster in fleet.clusters.values():
        cluster.namespace("argocd")
        definition = crds.small(APPLICATION)
        rule = {"rule": "self.project != 'refused'"}
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": True,
            "x-kubernetes-validations": [rule],
            "properties": {"project": {"type": "string"}},
        }
        crds.install(cluster.kube, definition)
        cluster.work_agent.watch(APPLICATION)


def argocd(site, namespace="argocd"):
    return Space(site.kube, namespace)
