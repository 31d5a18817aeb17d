"""deploy/addon. One API server is both the hub and the managed cluster, and no pod runs on it."""

import json
import re
import shutil

import pytest
import trustme
import yaml

from controller.kube import ocm
from controller.kube.works import Terms
from tests.controller.fleet import HubApp, WorkAgent, crds
from tests.controller.fleet.hub import Hub
from tests.controller.harness import RBAC, Space, decoded, manifest
from tests.servers.kube import Kube
from tests.support import programs
from tests.support.objects import OCM, cm
from tests.support.programs import ROOT, eventually
from tests.support.service import COMMAND, Service, environment

pytestmark = pytest.mark.slow

ADD_ONS = "open-cluster-management-agent-addon"
MANAGER = "system:serviceaccount:open-cluster-management-hub:addon-manager-controller-sa"
ORPHAN = "addon.open-cluster-management.io/deletion-orphan"
_GROUP = RBAC.partition("/")[0]
_EMBEDDED = {
    "type": "object",
    "x-kubernetes-embedded-resource": True,
    "x-kubernetes-preserve-unknown-fields": True,
}
# The fields that the add-on may use. A set holds a field's allowed values.
_SPECS = {
    "ClusterManagementAddOn": {
        "addOnMeta": {"displayName": str, "description": str},
        "supportedConfigs": [{"group": str, "resource": str, "defaultConfig": {"name": str}}],
        "installStrategy": {"type": {"Manual", "Placements"}},
    },
    "AddOnTemplate": {
        "addonName": str,
        "agentSpec": {"workload": {"manifests": [_EMBEDDED]}},
        "registration": [
            {
                "type": {"KubeClient", "CustomSigner"},
                "kubeClient": {
                    "hubPermissions": [
                        {
                            "type": {"CurrentCluster", "SingleNamespace"},
                            "currentCluster": {"clusterRoleName": str},
                        }
                    ]
                },
            }
        ],
    },
}


def schema(shape):
    if shape is _EMBEDDED:
        return shape
    if isinstance(shape, list):
        return {"type": "array", "items": schema(shape[0])}
    if isinstance(shape, dict):
        return {"type": "object", "properties": {k: schema(v) for k, v in shape.items()}}
    return {"type": "string"} | ({} if shape is str else {"enum": sorted(shape)})


def definition(kind):
    group, plural = "addon.open-cluster-management.io", f"{kind.lower()}s"
    version = {"name": "v1alpha1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": schema({"spec": _SPECS[kind]})}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}}
    return manifest(
        "CustomResourceDefinition", f"{plural}.{group}", spec=spec | {"versions": [version]}
    )


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def kube(tmp_path_factory, authority):
    folder = tmp_path_factory.mktemp("kube")
    authority.cert_pem.write_to_path(folder / "clients.pem")
    with Kube(folder, f"--client-ca-file={folder / 'clients.pem'}") as server:
        ocms = [crds.definition(kind.name) for kind in (ocm.WORK, ocm.REPORT)]
        channels = crds.read(ROOT / "deploy/crds/channels.yaml")
        crds.install(server, channels, *ocms, *map(definition, _SPECS))
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        Space(server, "").create(manifest("Namespace", ADD_ONS, labels=restricted))
        yield server


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """A folder of deploy/ that holds the manual's kustomization, for the hub or by hand."""
    deploy = shutil.copytree(ROOT / "deploy", tmp_path_factory.mktemp("copy") / "deploy")
    page = (ROOT / "docs/agent.md").read_text()
    documented = re.findall(r"```yaml\n(resources: \[\.\./addon/([\w-]+)\].*?)```", page, re.S)
    for content, name in documented:
        (deploy / f"mine-{name}").mkdir()
        (deploy / f"mine-{name}/kustomization.yaml").write_text(content)
    return lambda name: deploy / f"mine-{name}"


@pytest.fixture(scope="module")
def template(kube, mine):
    """The AddOnTemplate's spec, once the add-on is on the hub and its manifests are applied."""
    kube.kubectl("apply", "--server-side", "--validate=strict", "-k", mine("hub"))
    assert json.loads(kube.kubectl("get", "deployments", "-A", "-o", "json"))["items"] == []
    spec = json.loads(kube.kubectl("get", "addontemplate/channel-fetcher", "-o", "json"))["spec"]
    listed = {"apiVersion": "v1", "kind": "List", "items": manifests_of(spec)}
    kube.kubectl("apply", "--validate=strict", "-f", "-", stdin=json.dumps(listed))
    kube.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return spec


def manifests_of(template):
    return template["agentSpec"]["workload"]["manifests"]


def test_the_template_holds_the_agent_and_keeps_credentials_from_the_service(kube, template):
    def essence(item):
        return item | {"metadata": [item["metadata"].get(key) for key in ("namespace", "name")]}

    agent = yaml.safe_load_all(kube.kubectl("kustomize", ROOT / "deploy/addon/agent"))
    wanted = [*agent, crds.read(ROOT / "deploy/crds/subscriptions.yaml")]
    found = json.loads(json.dumps(manifests_of(template)).replace("registry.example.com/", ""))
    assert sorted(json.dumps(essence(item), sort_keys=True) for item in found) == sorted(
        json.dumps(essence(item), sort_keys=True) for item in wanted
    )
    # OCM would read this as a variable, and replace it with nothing.
    assert "{{" not in json.dumps(found)

    # OCM mounts the hub's kubeconfig into Deployments and DaemonSets.
    pods = {
        i["kind"]: i["spec"]["template"]["spec"] for i in found if "template" in i.get("spec", {})
    }
    assert {kind: pod["containers"][0]["args"][0] for kind, pod in pods.items()} == {
        "Deployment": "reconcile",
        "StatefulSet": "serve",
    }
    assert pods["StatefulSet"]["automountServiceAccountToken"] is False
    for spec in pods.values():
        pod = json.dumps(manifest("Pod", "pod", ADD_ONS, spec=spec))
        kube.kubectl("create", "--dry-run=server", "-f", "-", stdin=pod)

    # Removing the add-on deletes all that lacks the mark.
    holders = [item for item in found if item["kind"] in ("Namespace", "CustomResourceDefinition")]
    assert [ORPHAN in item["metadata"]["annotations"] for item in holders] == [True]


def bind_as_the_add_on_manager(kube, template):
    """The manager may create RoleBindings, but lacks rights that the agent's role has."""
    rule = {"apiGroups": [_GROUP], "resources": ["rolebindings"], "verbs": ["create"]}
    role = {"apiGroup": _GROUP, "kind": "Role", "name": "manager"}
    space, subject = Space(kube, "east"), {"apiGroup": _GROUP, "kind": "User", "name": MANAGER}
    space.create(manifest("Namespace", "east"), manifest("Role", "manager", rules=[rule]))
    space.create(manifest("RoleBinding", "manager", subjects=[subject], roleRef=role))
    [permission] = template["registration"][0]["kubeClient"]["hubPermissions"]
    flags = f"--clusterrole={permission['currentCluster']['clusterRoleName']}", f"--as={MANAGER}"
    command = "create", "rolebinding", "agent", "-n", "east", f"--group={ocm.agent_group('east')}"
    eventually(lambda: kube.kubectl(*command, *flags, check=False).returncode == 0)


def issue(authority, folder, user, group=None):
    issued = authority.issue_cert(
        "agent.test", common_name=user, organization_name=group or ocm.agent_group("east")
    )
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")


def place(hub, source, user):
    """An app on the hub's own cluster, whose Channel only this user may read."""
    app = HubApp(hub, hub.namespace().namespace).subscribe(source)
    create = "create", "-n", app.namespace
    hub.kube.kubectl(*create, "role", "r", "--verb=get,list,watch", f"--resource=channels.{OCM}")
    hub.kube.kubectl(*create, "rolebinding", "r", "--role=r", f"--user={user}")
    app.send("east", {f"{OCM}/cluster-admin": "true"}, Terms(), "app-local")
    return app.beside("app-local")


def test_the_agent_runs_as_installed_by_hand(kube, mine, template, authority, start, git, tmp_path):
    """It has the template's account and flags, and one more flag for the Lease."""
    bind_as_the_add_on_manager(kube, template)
    kube.kubectl("apply", "--validate=strict", "-k", mine("by-hand"))
    add_ons = Space(kube, ADD_ONS)
    pod = add_ons.get("Deployment", "channel-fetcher-agent")["spec"]["template"]["spec"]
    [container], [volume] = pod["containers"], pod["volumes"]
    assert volume["secret"]["secretName"] == f"{ocm.ADD_ON}-hub-kubeconfig"
    variables = add_ons.get("ConfigMap", container["envFrom"][0]["configMapRef"]["name"])["data"]
    variables["POD_NAMESPACE"] = ADD_ONS
    arguments = [
        re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], word).replace(
            container["volumeMounts"][0]["mountPath"], str(tmp_path)
        )
        for word in container["args"]
        if not word.startswith(("--server", "--status-"))
    ]

    # As OCM writes it: the certificate and the key are files beside the kubeconfig.
    config = json.loads(kube.kubeconfig.read_text())
    config["users"][0]["user"] = {"client-certificate": "tls.crt", "client-key": "tls.key"}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    issue(trustme.CA(), tmp_path, "unknown")
    token = kube.kubectl("create", "token", "-n", ADD_ONS, pod["serviceAccountName"]).strip()
    env = environment(tmp_path) | {"KUBECONFIG": str(kube.kubeconfig_for("agent", token))}
    port, log = programs.free_port(), tmp_path / "agent.log"
    command = [COMMAND, *arguments, f"--server=http://127.0.0.1:{port}"]
    start(programs.running, command, log, env=env)

    [mounted] = re.findall(r'"secretName": "(.*?)"', json.dumps(manifests_of(template)))
    made = decoded(eventually(lambda: add_ons.get("Secret", mounted)))["token"]
    start(Service, tmp_path / "service", token=made, port=port)
    assert eventually(lambda: add_ons.get("Lease", ocm.ADD_ON))["spec"]["renewTime"]
    eventually(lambda: "refuses the login in --hub-kubeconfig" in log.read_text())
    issue(authority, tmp_path, "stranger", "strangers")
    eventually(lambda: "bind the ClusterRole channel-fetcher-agent" in log.read_text())

    start(WorkAgent, kube, kube, "east")
    hub, repo = Hub(kube, None, None, None), git.repository({"a.yaml": cm("a")})
    for user in ("first", "second"):
        issue(authority, tmp_path, user)
        copy = place(hub, repo, user)
        copy.expect()
        assert copy.data == {"a": "1"}
        # The original is for the hub's controller, which is not running.
        assert (copy.beside("app").status, copy.beside("app").events("NotLocal")) == ({}, [])
    eventually(lambda: Space(kube, "east").get("SubscriptionReport", "east"))
    assert '"defect"' not in log.read_text()
