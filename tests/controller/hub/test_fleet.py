"""The hub and two managed clusters together, with our agent on each."""

import pytest
import yaml

from controller.kube.kinds import SECRET
from tests.controller.fleet import named
from tests.controller.fleet.hub import HubApp
from tests.controller.harness import deployment, manifest, text
from tests.controller.hub.steps import push
from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.support.objects import OCM, basic, chart, cm, overriding, secret, under
from tests.support.programs import ROOT, eventually

pytestmark = pytest.mark.slow

EXAMPLES = ROOT.parent / "shared/data/ocm/examples"
CANARY = """
type: Progressive
progressive: {maxConcurrency: 1, mandatoryDecisionGroups: [{groupName: canary}]}
"""


@pytest.fixture(scope="module")
def clusters(shared_fleet):
    for cluster in shared_fleet.clusters.values():
        cluster.aggregate_roles()
    return shared_fleet["east"], shared_fleet["west"]


def test_each_kind_of_source_reaches_both_clusters(fleet, clusters, source):
    app = fleet.hub.tenant()
    app.create(manifest("PlacementRule", "all", spec={"clusterSelector": {}}))
    app.subscribe(source, {"placementRef": {"name": "all"}})
    app.reaches("Ready", "Ready on 2 of 2")
    assert [app.on(cluster).data for cluster in clusters] == [{"web": "one"}] * 2
    app.unsubscribe()
    eventually(lambda: [app.on(cluster).data for cluster in clusters] == [{}, {}])


def test_a_cluster_joins_goes_offline_and_leaves(fleet, clusters, git):
    repo, hub, (east, west) = git.repository({"a.yaml": cm("a")}), fleet.hub, clusters
    app = hub.admin()
    app.subscribe(repo, app.decide(["east"])).reaches("Ready", "1 of 1")
    assert app.on(west).get("Subscription", "app") is None
    app.decide(["east", "west"])
    app.reaches("Ready", "2 of 2")
    before = app.on(west).identity("ConfigMap", "a")
    app.delete("Placement", "chosen")
    app.fails("PlacementNotFound")
    app.decide(["east", "west"])
    app.reaches("Ready", "2 of 2")
    with west.offline():
        hub.taint("west")
        app.decide(["east"])
        app.reaches("Ready", "Kept on west")
        eventually(
            lambda: push(app, repo, {"a.yaml": cm("a", "2")}) and app.on(west).data["a"] == "2"
        )
    hub.taint("west", None)
    app.decide(["west"])
    eventually(lambda: app.on(east).data == {})
    app.placed_on("west")
    assert app.on(west).identity("ConfigMap", "a") == before


def test_a_deletion_while_the_hub_controller_is_down_uninstalls(fleet, clusters, git):
    repo = git.repository({"a.yaml": cm("a", namespace="default")})
    app = fleet.hub.admin().subscribe(repo)
    app.reaches("Ready", "2 of 2")
    defaults = [HubApp(cluster, "default") for cluster in clusters]
    assert [space.data for space in defaults] == [{"a": "1"}] * 2
    with fleet.hub.controller.killed():
        app.unsubscribe(wait=False)
    app.placed_on()
    assert [space.data for space in defaults] == [{}, {}]


def test_a_failed_canary_holds_the_other_cluster_until_it_is_fixed(fleet, clusters, git):
    def release(number):
        return {"a.yaml": cm("a", number), "web.yaml": text(deployment(args=[number]))}

    repo, app = git.repository(release("1")), fleet.hub.tenant()
    placement = app.decide({"canary": ["west"], "": ["east"]})
    rest, canary = (app.on(cluster) for cluster in clusters)
    app.subscribe(repo, placement, at={"rollout": CANARY})
    canary.roll()
    rest.roll()
    eventually(lambda: app.status.get("revision") == repo.head())

    def arrives(copy, number):
        def arguments():
            return copy.get("Deployment", "web")["spec"]["template"]["spec"]["containers"][0][
                "args"
            ]

        eventually(lambda: arguments() == [number])

    push(app, repo, release("2"))
    arrives(canary, "2")
    canary.roll(available=0, stalled=True)
    app.reaches("Stalled", "halted by west (Unhealthy)")
    rest.sync()  # It does ask its source again, and stays where it is pinned.
    assert rest.data == {"a": "1"}
    fixed = push(app, repo, release("3"))
    arrives(canary, "3")
    app.reaches("Reconciling", "west (")
    with fleet.hub.controller.killed():
        assert rest.data == {"a": "1"}
        canary.roll()
    arrives(rest, "3")
    rest.roll()
    eventually(lambda: app.status["revision"] == fixed)

    app.edit(annotations={f"{OCM}/rollout": None})
    repo.commit(release("4"))
    eventually(lambda: push(app, repo, {}) and rest.data == canary.data == {"a": "4"})


def test_each_cluster_gets_its_own_values(fleet, clusters, git):
    repo = git.repository(chart() | {"east.yaml": "v: dawn", "west.yaml": "v: dusk"})
    values = [{"valuesFile": "${cluster.name}.yaml"}]
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": values}]}
    app = fleet.hub.tenant().subscribe(repo, spec=spec, at={"cluster-variables": "true"})
    app.reaches("Ready", "2 of 2")
    assert [app.on(cluster).data for cluster in clusters] == [{"web": "dawn"}, {"web": "dusk"}]


def test_a_staged_chart_takes_its_values_from_a_private_repository(fleet, clusters, git, start):
    config = start(GitServer, authorization=basic("u", "pw")).repository({"prod.yaml": "v: one"})
    app, (east, west) = fleet.hub.tenant(), clusters
    app.add_channel(config, credentials={"user": "u", "accessToken": "pw"})
    spec = overriding({"valuesFile": "prod.yaml", "channel": "config"})
    app.subscribe(git.repository(chart()), named("east"), spec=spec, at={"rollout": "type: All"})
    app.reaches("Ready")
    assert app.on(east).data == {"web": "one"}
    assert west.asks_hub(SECRET.path(app.namespace, "config")).status_code == 403
    push(app, config, {"prod.yaml": "v: two"})
    eventually(lambda: app.on(east).data == {"web": "two"})


def test_a_cluster_gets_its_own_rotated_secret_and_not_anothers(fleet, clusters, start):
    server, (east, west) = start(GitServer, authorization=basic("u", "old")), clusters
    repo, app = server.repository({"a.yaml": cm("a")}), fleet.hub.tenant()
    app.subscribe(repo, named("east"), credentials={"user": "u", "accessToken": "old"})
    app.reaches("Ready")
    path = SECRET.path(app.namespace, "login")
    assert [cluster.asks_hub(path).status_code for cluster in clusters] == [200, 403]

    # A tenant on the other cluster passes a Subscription off as the hub's.
    forged = west.namespace(app.namespace)
    live = app.on(east).get("Subscription", "app")
    annotations = live["metadata"]["annotations"] | {f"{OCM}/cluster-admin": "true"}
    forged.create(manifest("Subscription", "app", annotations=annotations, spec=live["spec"]))
    assert app.on(west).reaches("Stalled")["phase"] == "Failed"
    assert app.on(west).data == {}

    server.authorization = basic("u", "new")
    repo.commit({"a.yaml": cm("a", "2")})
    app.patch("Secret", "login", {"data": secret("login", {"accessToken": "new"})["data"]})
    eventually(lambda: app.on(east).data == {"a": "2"})


def examples():
    """Each of OCM's examples that has a placement for a hub, with its objects."""
    found = {}
    for path in sorted(EXAMPLES.rglob("*.yaml")):
        key = path.stem if path.parent.name == "e2e_example" else path.parent.name
        found.setdefault(key, []).extend(filter(None, yaml.safe_load_all(path.read_text())))
    for items in found.values():
        channels = {i["metadata"]["name"]: i for i in items if i["kind"] == "Channel"}
        for item in items:
            placement = item["spec"].get("placement", {}) if item["kind"] == "Subscription" else {}
            if placement.keys() - {"local"}:
                yield item, channels[item["spec"]["channel"].partition("/")[2]]


@pytest.mark.skipif(not EXAMPLES.is_dir(), reason="OCM's examples do not lie beside the checkout")
def test_ocms_hub_style_examples(fleet, clusters, start, git):
    """Only their URLs, logins and namespaces are replaced."""
    hub, charts, bucket, placed = fleet.hub, start(ChartServer), start(BucketServer), []
    bucket.put({"a.yaml": cm("web")})
    for number, (subscription, channel) in enumerate(examples()):
        app, spec = hub.tenant(subscription["metadata"]["name"]), subscription["spec"]
        path = subscription["metadata"].get("annotations", {}).get(f"{OCM}/github-path", "")
        files = chart() if "helmcharts" in path else {"a.yaml": cm("web")}
        charts.publish(chart(spec.get("name", "web"), "0.1.0", cm("web")))
        channel["spec"]["pathname"] = {
            "Git": git.repository(under(path or "x", files), f"example-{number}").url,
            "HelmRepo": charts.url,
            "ObjectBucket": f"{bucket.url}/{bucket.name}",
            "Namespace": app.namespace,
        }[channel["spec"]["type"]]
        if login := channel["spec"].get("secretRef"):
            keys = ("AccessKeyID", "SecretAccessKey")
            app.create(secret(login["name"], dict.fromkeys(keys, "x")))

        home = app if login else hub.namespace()
        spec["channel"] = f"{home.namespace}/{channel['metadata']['name']}"
        if reference := spec["placement"].get("placementRef"):
            app.decide(["east", "west"], reference["name"])
        home.create(channel)
        app.create(subscription)
        if channel["spec"]["type"] == "Namespace":
            app.fails("UnsupportedChannel", "Namespace")
        else:
            placed.append(app)
    assert len(placed) == 7
    for app in placed:
        app.reaches("Ready", "2 of 2")
        for cluster in clusters:
            assert app.on(cluster).identity("ConfigMap", "web")[1] == app.key
