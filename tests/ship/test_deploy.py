import copy
import json
import re
import shutil

import pytest

from fetcher.settings import Settings
from tests.servers.kube import Kube
from tests.support import programs

DEPLOY = programs.ROOT / "deploy"
PAGE = programs.ROOT / "docs/deployment.md"


# What OpenShift's restricted-v2 asks of a pod, beyond Pod Security's `restricted` level. Users and
# groups must come from a range that differs in each namespace, so a manifest can name none.
RESTRICTED_V2 = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restricted-v2}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - expression: >-
        ([object.spec] + object.spec.containers + object.spec.?initContainers.orValue([])).all(part,
          !has(part.securityContext.runAsUser) && !has(part.securityContext.fsGroup) &&
          !has(part.securityContext.seLinuxOptions) &&
          part.securityContext.?seccompProfile.type.orValue("RuntimeDefault") == "RuntimeDefault")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restricted-v2}
spec: {policyName: restricted-v2, validationActions: [Deny]}
"""


def app_names(document):
    return set(re.findall(r'"app.kubernetes.io/name": "(.*?)"', json.dumps(document)))


def as_pod(name, deployment_spec):
    pod_spec = copy.deepcopy(deployment_spec["template"]["spec"])
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec}


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "replicas"), [("service", 1), ("replicas", 2)])
def test_an_api_server_accepts_the_manifests_and_their_pods(start, tmp_path, folder, replicas):
    kube = start(Kube, tmp_path)
    mine = shutil.copytree(DEPLOY, tmp_path / "deploy") / "mine"
    mine.mkdir()
    (documented,) = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (mine / "kustomization.yaml").write_text(
        documented.replace("../service", f"../hub, ../{folder}")
    )
    kube.kubectl("apply", "--server-side", "--warnings-as-errors", "-k", mine)
    listed = kube.kubectl("-n", "channel-fetcher", "get", "deployments", "-o", "json")
    specs = {item["metadata"]["name"]: item["spec"] for item in json.loads(listed)["items"]}
    assert specs["channel-fetcher"]["replicas"] == replicas
    assert json.dumps(specs).count("registry.example.com/channel-fetcher:0.1.0") == 3
    assert specs["channel-fetcher"]["template"]["spec"]["automountServiceAccountToken"] is False

    # Pod Security judges only pods, and no controller runs here to create them.
    create = ["-n", "channel-fetcher", "create", "--dry-run=server", "-f", "-"]
    kube.kubectl("apply", "-f", "-", stdin=RESTRICTED_V2)
    fixed_user = as_pod("fixed-user", specs["channel-fetcher"])
    fixed_user["spec"]["securityContext"]["runAsUser"] = 65532
    programs.eventually(
        lambda: (
            "restricted-v2"
            in kube.kubectl(*create, stdin=json.dumps(fixed_user), check=False).stderr
        )
    )
    for name, spec in specs.items():
        # With no fsGroup, a Secret's files belong to root, and only "others" covers the process.
        volumes = spec["template"]["spec"].get("volumes", [])
        assert all(v["secret"]["defaultMode"] & 0o004 for v in volumes if "secret" in v)
        pod = as_pod(name, spec)
        kube.kubectl(*create, stdin=json.dumps(pod))
        pod["spec"]["hostPID"] = True
        assert "restricted" in kube.kubectl(*create, stdin=json.dumps(pod), check=False).stderr

    # A selector with a slip in it is valid, and selects nothing.
    kinds = "services,networkpolicies,poddisruptionbudgets"
    selecting = json.loads(kube.kubectl("-n", "channel-fetcher", "get", kinds, "-o", "json"))
    pods = [spec["template"]["metadata"]["labels"] for spec in specs.values()]
    assert app_names([item["spec"] for item in selecting["items"]]) == app_names(pods)


@pytest.mark.slow
def test_an_upgrade_starts_two_reconcilers_only_when_the_old_one_has_stopped(start, tmp_path):
    kube = start(Kube, tmp_path)
    start(kube.controllers, "deployment", "replicaset")
    kube.kubectl("apply", "-f", DEPLOY / "service/namespace.yaml")
    current = (DEPLOY / "reconciler/deployment.yaml").read_text()
    old = current.replace("replicas: 2", "replicas: 1").replace("- --leader-elect", "")
    kube.kubectl("-n", "channel-fetcher", "apply", "-f", "-", stdin=old)
    pods = f"{kube.url}/api/v1/namespaces/channel-fetcher/pods"

    def listed():
        return kube.http.get(pods).json()["items"]

    def electing():
        return ["--leader-elect" in pod["spec"]["containers"][0]["args"] for pod in listed()]

    # Once it has a node, a deleted pod stays until a kubelet has stopped it. There is none here.
    name = programs.eventually(listed)[0]["metadata"]["name"]
    binding = {"metadata": {"name": name}, "target": {"name": "node"}}
    assert kube.http.post(f"{pods}/{name}/binding", json=binding).ok
    kube.kubectl("apply", "-k", DEPLOY / "reconciler")
    programs.eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in listed()))
    assert electing() == [False]
    assert kube.http.delete(f"{pods}/{name}", params={"gracePeriodSeconds": 0}).ok
    programs.eventually(lambda: electing() == [True, True])


def test_the_image_has_a_numeric_user():
    """The manifests name none, and a kubelet can check `runAsNonRoot` only against a number."""
    assert re.search(r"^USER [1-9]\d*(:\d+)?$", (programs.ROOT / "Dockerfile").read_text(), re.M)


def test_every_variable_is_a_setting():
    paths = [
        *DEPLOY.rglob("*.yaml"),
        programs.ROOT / "Dockerfile",
        programs.ROOT / "docker-compose.yml",
        PAGE,
    ]
    used = {name for path in paths for name in re.findall(r"FETCHER_(\w+)", path.read_text())}
    assert "TOKEN_FILE" in used
    assert {name.lower() for name in used} <= Settings.model_fields.keys()
