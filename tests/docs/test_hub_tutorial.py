"""Follows docs/hub-tutorial.md, on a hub and two managed clusters."""

import json
import shutil
import subprocess

import pytest

from tests.controller.fleet import Fleet, crds
from tests.controller.harness import crd
from tests.docs.test_docs import blocks
from tests.servers.kube import kube_programs
from tests.support import programs
from tests.support.programs import ROOT
from tests.support.service import COMMAND, environment

pytestmark = pytest.mark.slow

ADD_ONS = "addon.open-cluster-management.io"


def add_on_crd(kind, scope):
    definition = crd(kind)
    definition["metadata"]["name"] = f"{kind.lower()}s.{ADD_ONS}"
    definition["spec"] |= {"group": ADD_ONS, "scope": scope}
    definition["spec"]["versions"][0]["name"] = "v1alpha1"
    return definition


def kubeconfig_of(sites, path):
    """One file with a context for each cluster."""
    merged = {"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []}
    for name, site in sites.items():
        own = json.loads(site.kube.kubeconfig.read_text())
        for section in ("clusters", "users"):
            merged[section].append(own[section][0] | {"name": name})
        merged["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    path.write_text(json.dumps(merged))
    return str(path)


def test_from_a_hub_to_an_app_on_two_clusters(start, git, tmp_path):
    fleet, repo = start(Fleet, tmp_path / "fleet", controller=False, agents=False), git.repository()
    kinds = {"ClusterManagementAddOn": "Cluster", "AddOnTemplate": "Cluster"}
    kinds["ManagedClusterAddOn"] = "Namespaced"
    crds.install(fleet.hub.kube, *(add_on_crd(*item) for item in kinds.items()))
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    # The test's Git server takes no push, so pushes go straight to its folder.
    (tmp_path / "gitconfig").write_text(
        f'[user]\nname = Test\nemail = test@example.test\n[url "{repo.path}"]\n'
        f"pushInsteadOf = {repo.url}\n"
    )
    env = environment(tmp_path) | {
        "KUBECONFIG": kubeconfig_of({"hub": fleet.hub, **fleet.clusters}, tmp_path / "kubeconfig"),
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
        "REPO": repo.url,
        "IMAGE": "registry.example.test/channel-fetcher",
    }
    tools = [COMMAND.parent, kube_programs(), programs.git().parent, "/usr/bin", "/bin"]
    env["PATH"] = ":".join(map(str, tools))

    def run(commands):
        shell = ["/bin/sh", "-ec", commands]
        done = subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    install, team, push, subscribe, change, remove = blocks("docs/hub-tutorial.md", "sh")
    run(install)
    template = fleet.hub.kube.kubectl("get", "addontemplate", "channel-fetcher", "-o", "json")
    assert template.count(env["IMAGE"]) == 2
    # No pod runs here, so the same commands are started in place of those that were installed.
    fleet.start_controller()
    for cluster in fleet.clusters.values():
        cluster.aggregate_roles()
        cluster.start_agent()
    run(team + push)
    shown = run(subscribe)
    assert "Ready on 2 of 2 clusters" in shown
    assert shown.endswith("Hello from east")
    assert run(change).endswith("Welcome from west")
    run(remove)
    assert fleet["west"].state.get("Namespace", "shop")
