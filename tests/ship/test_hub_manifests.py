"""deploy/hub. The hub's own tests run under its RBAC, and so show that those rights are enough."""

import pytest
import yaml

from tests.support.programs import ROOT
from tests.support.service import run_command

RBAC = list(yaml.safe_load_all((ROOT / "deploy/hub/rbac.yaml").read_text()))
RIGHTS = {
    (resource, verb)
    for item in RBAC
    if item["kind"] == "ClusterRole"
    for rule in item["rules"]
    for resource in rule["resources"]
    for verb in rule["verbs"]
}


def test_the_command_knows_the_deployments_flags(tmp_path):
    deployment = yaml.safe_load((ROOT / "deploy/hub/deployment.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    done = run_command(tmp_path, *container["args"], "--help")
    assert done.returncode == 0, done.stderr
    assert run_command(tmp_path, *container["args"], "--unknown", "--help").returncode == 2


def test_it_binds_only_its_own_roles():
    roles = {(item["kind"], item["metadata"]["name"]) for item in RBAC if "rules" in item}
    bound = {(ref["kind"], ref["name"]) for item in RBAC if (ref := item.get("roleRef"))}
    assert bound == roles


@pytest.mark.parametrize("word", ["*", "escalate", "bind", "impersonate", "leases"])
def test_no_right_in_the_whole_cluster_has_this_word(word):
    assert [right for right in RIGHTS if word in right] == []


@pytest.mark.parametrize(
    "resource", ["secrets", "configmaps", "channels", "managedclusters", "placements"]
)
def test_it_only_reads(resource):
    verbs = {verb for name, verb in RIGHTS if name == resource}
    assert {"list", "watch"} <= verbs <= {"get", "list", "watch"}
