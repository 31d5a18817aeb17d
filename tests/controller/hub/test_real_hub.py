"""The one-shot commands of docs/fleet.md, against a real API server and Argo CD's own command."""

import base64
import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from api.demo import content
from tests.servers.git import GitServer
from tests.servers.kube import Kube, kube_programs
from tests.support import programs
from tests.support.service import COMMAND, environment

pytestmark = pytest.mark.slow

PAGE = (programs.ROOT / "docs/fleet.md").read_text()
APPLICATIONS, _, SUBSCRIPTION = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
_, WORKS, PULL, REGISTER, REGISTER_EKS = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
OCM_CRD = programs.ROOT.parent / "shared/data/ocm/crds"
OCM_CRD /= "0000_00_work.open-cluster-management.io_manifestworks.crd.yaml"
OPEN_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: manifestworks.work.open-cluster-management.io}
spec:
  group: work.open-cluster-management.io
  names: {kind: ManifestWork, plural: manifestworks}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
"""


class Hub:
    """One API server plays the hub, and the context `edge-1` too."""

    def __init__(self, kube, folder, git_url):
        self.kube, self.kubectl, self.folder = kube, kube.kubectl, folder
        for namespace in ("edge-1", "edge-2", "argocd"):
            self.kubectl("create", "namespace", namespace)
        self.kubectl("config", "set-context", "edge-1", "--cluster=test", "--user=admin")
        shutil.copy(kube.folder / "ca.pem", folder)
        (folder / "hello.yaml").write_text(re.sub("http://.*", git_url, SUBSCRIPTION))
        (folder / "applications.yaml").write_text(APPLICATIONS)

    def define(self, crd):
        self.kubectl("create", "-f", "-", stdin=crd)
        # kubectl needs the kind in discovery, and in OpenAPI to know that the server validates it.
        schema = "/openapi/v3/apis/work.open-cluster-management.io/v1"
        for what in (["manifestworks"], ["--raw", schema]):
            programs.eventually(lambda w=what: self.kubectl("get", *w, check=False).returncode == 0)

    def shell(self, script):
        argocd = programs.installed("argocd", "argocd-cli=3.4")
        path = os.pathsep.join(map(str, [COMMAND.parent, kube_programs(), argocd]))
        done = subprocess.run(
            [shutil.which("bash"), "-euo", "pipefail", "-c", script],
            env=environment(self.folder) | {"PATH": path, "KUBECONFIG": str(self.kube.kubeconfig)},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done

    def specs(self, prefix):
        works = json.loads(self.kubectl("get", "manifestworks", "-A", "-o", "json"))["items"]
        chosen = (work for work in works if work["metadata"]["name"].startswith(prefix))
        return {work["metadata"]["namespace"]: work["spec"] for work in chosen}

    def as_argocd_reads(self, server):
        """The kubeconfig that Argo CD makes of the cluster's Secret."""
        self.shell(f"argocd admin cluster kubeconfig {server} read-back --namespace argocd")
        config = yaml.safe_load((self.folder / "read-back").read_text())
        return config["clusters"][0]["cluster"], config["users"][0]["user"]


@pytest.fixture
def hub(start, tmp_path):
    files = {path: data.decode() for path, data in content.files("content/git").items()}
    return Hub(start(Kube, tmp_path / "kube"), tmp_path, start(GitServer).repository(files).url)


def test_the_hub_stores_both_kinds_of_work(hub):
    hub.define(OPEN_CRD)
    hub.shell(WORKS + PULL)
    delivered = {name: spec["workload"]["manifests"] for name, spec in hub.specs("sub").items()}
    assert [each["kind"] for each in delivered["edge-1"]] == [
        "Namespace",
        "ConfigMap",
        "Deployment",
    ]
    assert "tier" not in delivered["edge-1"][1]["metadata"].get("labels", {})
    assert delivered["edge-2"][1]["metadata"]["labels"]["tier"] == "canary"
    # What a work agent would do with it.
    hub.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(delivered["edge-2"]))

    copies = {name: spec["workload"]["manifests"][0] for name, spec in hub.specs("app").items()}
    assert {name: copy["spec"]["destination"] for name, copy in copies.items()} == {
        "edge-1": {"namespace": "shop", "server": "https://kubernetes.default.svc"},
        "edge-2": {"namespace": "shop", "name": "in-cluster"},
    }


@pytest.mark.skipif(not OCM_CRD.is_file(), reason="OCM's CRD is not beside the checkout")
def test_ocms_own_crd_takes_every_field_that_it_knows(hub):
    hub.define(OCM_CRD.read_text())
    hub.shell(WORKS)
    assert hub.specs("sub")["edge-1"]["deleteOption"]["selectivelyOrphans"]["orphaningRules"] == [
        {"group": "", "resource": "namespaces", "namespace": "", "name": "demo"}
    ]
    # This CRD is older than status feedback.
    warnings = hub.shell(PULL.replace("--server-side", "--validate=warn")).stderr
    assert set(re.findall('unknown field "(.*?)"', warnings)) == {"spec.manifestConfigs"}
    assert hub.specs("app").keys() == {"edge-1", "edge-2"}


def test_argocd_reads_the_registered_clusters_back(hub):
    hub.kubectl("-n", "argocd", "create", "secret", "generic", "argocd-secret")
    hub.kubectl("-n", "argocd", "create", "configmap", "argocd-cm")
    hub.kubectl("-n", "argocd", "label", "configmap/argocd-cm", "app.kubernetes.io/part-of=argocd")
    # No controller runs here to fill the token in.
    hub.shell(REGISTER.splitlines()[0])
    token = hub.kubectl("-n", "kube-system", "create", "token", "argocd-manager").strip()
    patch = json.dumps({"stringData": {"token": token}})
    hub.kubectl("-n", "kube-system", "patch", "secret/argocd-manager-long-lived-token", "-p", patch)

    hub.shell(REGISTER.replace("https://edge-1.example.com:6443", hub.kube.url) + REGISTER_EKS)

    assert hub.as_argocd_reads(hub.kube.url)[1] == {"token": token}
    assert hub.shell("kubectl --kubeconfig read-back auth can-i '*' '*' -A").stdout == "yes\n"
    cluster, user = hub.as_argocd_reads("https://prod.eks.example.com")
    ca = base64.b64decode(cluster["certificate-authority-data"])
    assert ca == (hub.folder / "ca.pem").read_bytes()
    role = "arn:aws:iam::111122223333:role/argocd"
    assert user["exec"]["args"] == ["aws", "--cluster-name", "prod", "--role-arn", role]
    arn = "arn:aws:eks:eu-west-1:111122223333:cluster/edge-2"
    assert hub.as_argocd_reads(arn)[0]["server"] == arn


def test_an_account_for_one_namespace_can_touch_no_other(hub):
    hub.shell("channel-fetcher argocd register account --namespace edge-1 | kubectl apply -f -")
    ask = [
        "auth",
        "can-i",
        "create",
        "pods",
        "--as=system:serviceaccount:kube-system:argocd-manager",
    ]
    programs.eventually(lambda: hub.kubectl(*ask, "-n", "edge-1", check=False).stdout == "yes\n")
    assert hub.kubectl(*ask, "-n", "edge-2", check=False).stdout == "no\n"
