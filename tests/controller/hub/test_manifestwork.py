import pytest
import yaml

from controller.hub import manifestwork
from fetcher.errors import EmptyResult, InvalidRequest, LimitExceeded
from fetcher.formats.objects import object_id
from fetcher.models import Hook, Resource, Result
from tests.servers.git import GitServer
from tests.support.objects import OCM, as_yaml, cm
from tests.support.service import run_command


def resource(kind="ConfigMap", version="v1", name="a", namespace="team", body=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    manifest = {"apiVersion": version, "kind": kind, "metadata": metadata, **(body or {})}
    fields = {"origin": "a.yaml", "prune": True, "volatile": [], **fields}
    return Resource(id=object_id(manifest), manifest=manifest, **fields)


def build(*resources, hooks=(), metadata=None, cluster="edge", **options):
    subscription = {"metadata": metadata or {"name": "app", "namespace": "team"}}
    result = Result(resources=list(resources), hooks=list(hooks), skipped=[])
    work, notices = manifestwork.build(subscription, cluster, result, **options)
    return work, {notice.code: notice.message for notice in notices}


def manifests(work):
    return work["spec"]["workload"]["manifests"]


def rules(work):
    assert work["spec"]["deleteOption"]["propagationPolicy"] == "SelectivelyOrphan"
    return work["spec"]["deleteOption"]["selectivelyOrphans"]["orphaningRules"]


def test_a_work_holds_the_resources_in_order():
    resources = resource(name="b"), resource(name="a")
    work, warnings = build(*resources)
    assert work["metadata"] == {
        "name": "subscription.team.app",
        "namespace": "edge",
        "annotations": {f"{OCM}/hosting-subscription": "team/app"},
    }
    assert work["spec"]["deleteOption"] == {"propagationPolicy": "Foreground"}
    assert manifests(work) == [each.manifest for each in resources]
    assert warnings == {}


def test_no_two_subscriptions_share_a_work():
    owners = [("a-b", "c"), ("a", "b-c"), (None, "c"), ("a", "x" * 252 + "1"), ("a", "x" * 253)]
    works = (build(resource(), metadata={"namespace": ns, "name": name})[0] for ns, name in owners)
    names = {work["metadata"]["name"] for work in works}
    assert len(names) == len(owners)
    assert "subscription.default.c" in names
    assert max(map(len, names)) == 188


@pytest.mark.parametrize(
    ("version", "kind", "namespace", "plural"),
    [
        ("v1", "PersistentVolumeClaim", "team", "persistentvolumeclaims"),
        ("v1", "Endpoints", "team", "endpoints"),
        ("networking.k8s.io/v1", "NetworkPolicy", "team", "networkpolicies"),
        ("gateway.networking.k8s.io/v1", "Gateway", "team", "gateways"),
        ("storage.k8s.io/v1", "StorageClass", "", "storageclasses"),
    ],
)
def test_what_is_never_pruned_is_orphaned(version, kind, namespace, plural):
    work, warnings = build(resource(), resource(kind, version, "kept", namespace, prune=False))
    group = version.rpartition("/")[0]
    assert rules(work) == [
        {"group": group, "resource": plural, "namespace": namespace, "name": "kept"}
    ]
    assert warnings == {}


def test_a_custom_plural_comes_from_its_crd_or_is_called_a_guess():
    spec = {"group": "zoo.test", "names": {"kind": "Mouse", "plural": "mice"}}
    crd = resource("CustomResourceDefinition", "apiextensions.k8s.io/v1", body={"spec": spec})
    mouse = resource("Mouse", "zoo.test/v1", prune=False)
    work, warnings = build(crd, mouse)
    assert (rules(work)[0]["resource"], warnings) == ("mice", {})
    work, warnings = build(mouse)
    assert rules(work)[0]["resource"] == "mouses"
    assert "Mouse.zoo.test" in warnings["PluralGuessed"]


def test_a_subscription_that_leaves_its_resources_orphans_all():
    metadata = {"name": "app", "labels": {"subscription-delete-resources": "false"}}
    work, _ = build(resource(), metadata=metadata)
    assert work["spec"]["deleteOption"] == {"propagationPolicy": "Orphan"}


def test_created_namespaces_come_first_and_are_orphaned():
    delivered = resource("Namespace", name="own", namespace=""), resource(namespace="own")
    work, _ = build(*delivered, resource(), create_namespaces=True)
    assert [object_id(manifest) for manifest in manifests(work)] == [
        "/Namespace//team",
        "/Namespace//own",
        "/ConfigMap/own/a",
        "/ConfigMap/team/a",
    ]
    assert rules(work) == [{"group": "", "resource": "namespaces", "namespace": "", "name": "team"}]


def test_generate_name_is_dropped_without_changing_the_result():
    named = resource()
    named.manifest["metadata"]["generateName"] = "a-"
    assert manifests(build(named)[0])[0]["metadata"] == {"name": "a", "namespace": "team"}
    assert "generateName" in named.manifest["metadata"]


def test_what_the_format_cannot_do_is_named():
    hook = Hook(**dict(resource("Job", "batch/v1", "migrate")), events=["pre-install"], weight=0)
    random = resource(name="random", volatile=[{"path": "/data/v", "keep": "always"}])
    secrets = resource("Secret"), resource(name="valued", sensitive=True)
    work, warnings = build(random, *secrets, hooks=[hook])
    assert "Job" not in [manifest["kind"] for manifest in manifests(work)]
    assert warnings["HooksDropped"].endswith(" batch/Job/team/migrate")
    assert warnings["VolatileFields"].endswith(" /ConfigMap/team/random")
    assert warnings["SecretsExposed"].endswith(" /Secret/team/a, /ConfigMap/team/valued")


@pytest.mark.parametrize(("text", "size"), [("x", 1), ("é", 2), ("<", 6), ("\u2028", 6)])
def test_the_size_is_counted_as_the_hub_counts_it(text, size):
    empty = '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"v":""}'
    framing = 2 * (1 + 2)
    exact = len(empty) + 1000 * size + framing
    large = resource(namespace="", body={"v": text * 1000})
    assert manifests(build(large, max_bytes=exact)[0]) == [large.manifest]
    with pytest.raises(LimitExceeded, match=f"{exact} bytes, over --max-work-bytes"):
        build(large, max_bytes=exact - 1)


def test_the_default_limit_is_the_hubs():
    with pytest.raises(LimitExceeded, match=r"\(512000\)"):
        build(*(resource(name=name, body={"v": "x" * 256_000}) for name in "ab"))


def test_an_empty_result_is_refused():
    with pytest.raises(EmptyResult, match="delete the ManifestWork"):
        build(create_namespaces=True)


@pytest.mark.parametrize("cluster", ["", "Edge", "a.b", "edge\n", "x" * 64])
def test_a_cluster_must_be_able_to_name_a_namespace(cluster):
    with pytest.raises(InvalidRequest, match="the cluster's name"):
        build(resource(), cluster=cluster)


def test_resolve_prints_one_work_per_cluster_or_none(start, tmp_path):
    def override(cluster, value):
        return {"clusterName": cluster, "clusterOverrides": [{"path": "data.v", "value": value}]}

    repository = start(GitServer).repository({"a.yaml": cm("a")})
    body = repository.request(spec={"overrides": [override("b", "2"), override("big", "x" * 999)]})
    stdin = as_yaml(body)
    command = ["resolve", "-f", "-", "-o", "manifestwork", "--max-work-bytes=900", "--cluster=a"]

    done = run_command(tmp_path, *command, "--cluster=b", stdin=stdin)
    assert done.returncode == 0, done.stderr
    works = yaml.safe_load_all(done.stdout)
    found = {work["metadata"]["namespace"]: manifests(work)[0]["data"]["v"] for work in works}
    assert found == {"a": "1", "b": "2"}

    done = run_command(tmp_path, *command, "--cluster=big", stdin=stdin)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--max-work-bytes (900)" in done.stderr
