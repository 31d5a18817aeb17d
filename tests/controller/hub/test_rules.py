"""PlacementRules, as the hub command computes them for simulated clusters."""

import base64

import pytest

from tests.controller.fleet.hub import AVAILABLE
from tests.controller.fleet.work_agent import condition
from tests.controller.harness import RBAC, manifest
from tests.controller.hub.steps import restarted
from tests.support.objects import cm
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

CLUSTERS = "cluster.open-cluster-management.io"
USER, GROUPS = (f"open-cluster-management.io/user-{name}" for name in ("identity", "group"))


@pytest.fixture(scope="module")
def fleet_options():
    return {"clusters": []}


class Rule:
    def __init__(self, app, name="rule", annotations=None, **spec):
        self.app, self.name = app, name
        self.placement = {"placementRef": {"kind": "PlacementRule", "name": name}}
        app.create(manifest("PlacementRule", name, annotations=annotations, spec=spec))

    def edit(self, **spec):
        self.app.patch("PlacementRule", self.name, {"spec": spec})

    def write(self, *names):
        decisions = [{"clusterName": name, "clusterNamespace": name} for name in names]
        self.app.patch("PlacementRule", f"{self.name}/status", {"status": {"decisions": decisions}})

    @property
    def decided(self):
        decisions = self.app.get("PlacementRule", self.name).get("status", {}).get("decisions", [])
        assert all(item["clusterName"] == item["clusterNamespace"] for item in decisions)
        return [item["clusterName"] for item in decisions]

    @property
    def mirrored(self):
        """The clusters in each of its PlacementDecisions, by name."""
        return {
            name: [item["clusterName"] for item in found.get("status", {}).get("decisions", [])]
            for name, found in self.app.list("PlacementDecision").items()
            if found["metadata"]["labels"].get(f"{CLUSTERS}/placementrule") == self.name
        }

    def decides(self, *names):
        """Wait until its status and its PlacementDecisions list these clusters, in this order."""
        parts = [list(names[start : start + 100]) for start in range(0, len(names), 100)]
        try:
            eventually(lambda: (self.decided, [*self.mirrored.values()]) == (list(names), parts))
        except AssertionError:
            raise AssertionError(f"{self.name}: {self.decided}, {self.mirrored}") from None


def await_round(hub, name):
    """Return once the hub has dealt with all earlier changes of clusters and rules."""
    hub.join(name)
    Rule(hub.admin(), clusters=[{"name": name}]).decides(name)


def signed(user, *groups):
    texts = {USER: user, GROUPS: ",".join(groups)}
    return {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}


def test_each_field_of_a_rule(fleet):
    hub, app = fleet.hub, fleet.hub.admin()
    hub.join("a", labels={"env": "prod"}, allocatable={"cpu": "900m", "memory": "2Gi"})
    hub.join("b", labels={"env": "prod", "name": "bee"}, allocatable={"cpu": "8", "memory": "2G"})
    hub.join("c", allocatable={"cpu": "10", "memory": "1Ti"}, conditions=[])
    hub.taint("a", "unavailable")
    available = [{"type": AVAILABLE, "status": "True"}]
    cases = [
        ({"clusterReplicas": 0}, ""),
        ({}, "abc"),
        ({"schedulerName": "mcm", "clusterSelector": {"matchLabels": {"env": "prod"}}}, "ab"),
        ({"clusters": [{"name": "bee"}, {"name": "c"}], "clusterSelector": {}}, "bc"),
        ({"clusterConditions": available}, "bc"),
        ({"clusterReplicas": 2}, "ab"),
        ({"clusterReplicas": 9, "resourceHint": {"type": "cpu"}}, "cba"),
        ({"clusterReplicas": 2, "resourceHint": {"type": "memory", "order": "asc"}}, "ba"),
        ({"clusterReplicas": 1, "clusterConditions": available}, "b"),
    ]
    # A rule keeps its picks, so none may be made before the hub knows all of the above.
    Rule(app, "first", clusterConditions=available).decides("b", "c")
    Rule(app, "second", clusterConditions=[{"type": AVAILABLE, "status": "False"}]).decides(
        "a", "c"
    )
    rules = [Rule(app, f"rule-{number}", **spec) for number, (spec, _) in enumerate(cases)]
    for rule, (_, expected) in reversed(list(zip(rules, cases, strict=True))):
        rule.decides(*expected)
    [owner] = app.get("PlacementDecision", "rule-1-decision-1")["metadata"]["ownerReferences"]
    assert owner["uid"] == app.get("PlacementRule", "rule-1")["metadata"]["uid"]

    hub.report("a", allocatable={"cpu": "12"})
    rules[6].decides(*"acb")
    hub.label("c", {"env": "prod"})
    rules[2].decides(*"abc")
    hub.taint("b")
    rules[4].decides("c")
    rules[1].edit(clusterReplicas=0)
    rules[1].decides()


def test_picks_stay_and_nothing_is_written_without_a_change(fleet, git):
    hub, app = fleet.hub, fleet.hub.admin()
    hub.join("b", "d", "c")
    rule = Rule(app, clusterReplicas=1, clusters=[{"name": "c"}])
    rule.decides("c")
    rule.edit(clusters=None, clusterReplicas=2)
    rule.decides("b", "c")
    app.subscribe(git.repository({"a.yaml": cm("a")}), placement=rule.placement)
    app.placed_on("b", "c")

    hub.writes()
    hub.join("a")
    hub.report("b", conditions=[condition(AVAILABLE, message="a heartbeat")])
    await_round(hub, "marker-1")
    hub.controller.restart()
    await_round(hub, "marker-2")
    own = [w for w in hub.writes() if w.namespace == app.namespace and "placement" in w.resource]
    assert (own, rule.decided) == ([], ["b", "c"])

    hub.remove("b")
    rule.decides("a", "c")
    app.placed_on("a", "c")
    # What somebody else changes is put right.
    rule.write("d")
    app.delete("PlacementDecision", "rule-decision-1")
    rule.decides("a", "c")


def test_decisions_hold_100_clusters_and_leave_a_placements_alone(fleet):
    hub, app = fleet.hub, fleet.hub.admin()
    names = [f"edge-{number:03}" for number in range(101)]
    hub.state.create(*(manifest("ManagedCluster", name, spec={}) for name in names))
    app.decide(["other"], name="rule")
    theirs = app.get("PlacementDecision", "rule-decision-1")
    rule = Rule(app)
    rule.decides(*names)
    hub.remove(names[0])
    rule.decides(*names[1:])
    assert app.get("PlacementDecision", "rule-decision-1") == theirs


def test_another_schedulers_decisions_are_followed(fleet, git):
    hub, app = fleet.hub, fleet.hub.admin()
    hub.join("a", "b")
    rule = Rule(app, schedulerName="theirs")
    app.subscribe(git.repository({"a.yaml": cm("a")}), placement=rule.placement)
    app.fails("PlacementUndecided")
    rule.write("b")
    app.placed_on("b")
    rule.decides("b")


def test_a_rule_that_makes_no_sense_withdraws_nothing(fleet, git):
    hub, app = fleet.hub, fleet.hub.admin()
    hub.join("a")
    rule = Rule(app)
    app.subscribe(git.repository({"a.yaml": cm("a")}), placement=rule.placement).placed_on("a")
    rule.decides("a")
    faults = [
        ({"clusterSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}, "needs val"),
        ({"clusterReplicas": -1}, "clusterReplicas"),
        ({"resourceHint": {"type": "gpu"}}, "resourceHint.type"),
    ]
    for spec, words in faults:
        rule.edit(**dict.fromkeys(("clusterSelector", "clusterReplicas", "resourceHint")) | spec)
        app.fails("InvalidPlacement", words)
    patch = {"metadata": {"annotations": {USER: "not base64!"}}, "spec": {"resourceHint": None}}
    app.patch("PlacementRule", rule.name, patch)
    app.fails("InvalidPlacement", "base64")
    assert (list(app.works), rule.decided) == (["a"], ["a"])


def grant_reading(hub, name, kind, clusters):
    """Let the user or the group of this name read these clusters, or with none, all."""
    rule = {"apiGroups": [CLUSTERS], "resources": ["managedclusters"], "verbs": ["get"]}
    group = RBAC.partition("/")[0]
    hub.state.create(
        manifest("ClusterRole", name, rules=[rule | {"resourceNames": clusters}]),
        manifest(
            "ClusterRoleBinding",
            name,
            subjects=[{"apiGroup": group, "kind": kind, "name": name}],
            roleRef={"apiGroup": group, "kind": "ClusterRole", "name": name},
        ),
    )
    about = {"group": CLUSTERS, "resource": "managedclusters", "name": [*clusters, ""][0]}
    spec = {"user": name, "groups": [name], "resourceAttributes": about | {"verb": "get"}}
    url = f"{hub.kube.url}/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(lambda: hub.kube.http.post(url, json={"spec": spec}).json()["status"]["allowed"])


def test_a_rule_reaches_only_clusters_that_its_author_may_read(fleet, git):
    hub, app = fleet.hub, fleet.hub.admin()
    hub.join("a", "b")
    grant_reading(hub, "ann", "User", ["b", "c"])
    grant_reading(hub, "operators", "Group", [])
    limited = Rule(app, "limited", signed("ann"))
    limited.decides("b")
    Rule(app, "by-group", signed("bob", "staff", "operators")).decides("a", "b")
    Rule(app, "well-known", signed("kube:admin")).decides("a", "b")
    app.subscribe(git.repository({"a.yaml": cm("a")}), placement=limited.placement).placed_on("b")

    eventually(lambda: app.get("SubscriptionReport", "app"))
    hub.writes()
    restarted(hub, app)
    assert [write for write in hub.writes() if write.namespace == app.namespace] == []

    role = hub.state.get("ClusterRole", "channel-fetcher-hub")
    others = [rule for rule in role["rules"] if "subjectaccessreviews" not in rule["resources"]]
    hub.state.patch("ClusterRole", "channel-fetcher-hub", {"rules": others})
    try:
        resource = "subjectaccessreviews.authorization.k8s.io"
        account = "--as=system:serviceaccount:channel-fetcher:channel-fetcher-hub"
        ask = ("auth", "can-i", "create", resource, account)
        eventually(lambda: hub.kube.kubectl(*ask, check=False).stdout.strip() == "no")
        hub.join("c")
        app.fails("InvalidPlacement", "cannot ask which clusters its author may read")
        assert (list(app.works), limited.decided) == (["b"], ["b"])
    finally:
        hub.state.patch("ClusterRole", "channel-fetcher-hub", {"rules": role["rules"]})
    limited.decides("b", "c")
    app.placed_on("b", "c")
