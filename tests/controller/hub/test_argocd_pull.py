import pytest
import yaml

from fetcher.errors import (
    DuplicateResource,
    EmptyResult,
    InvalidManifest,
    InvalidRequest,
    LimitExceeded,
)
from tests.servers.git import GitServer
from tests.support.objects import OCM, as_yaml, config_map
from tests.support.service import run_command

PULL = f"{OCM}/pull-to-ocm-managed-cluster"
IN_CLUSTER = "https://kubernetes.default.svc"
ARN = "arn:aws:eks:eu-west-1:111122223333:cluster/edge"


def application(at=None, cluster="edge", top=None, **metadata):
    annotations = {"ocm-managed-cluster": cluster, **(at or {})}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {
            "name": "shop",
            "labels": {PULL: "true"},
            "annotations": {f"{OCM}/{key}": value for key, value in annotations.items()},
            **metadata,
        },
        "spec": {"destination": {"name": "hub", "server": "https://hub.test", "namespace": "shop"}},
        **(top or {}),
    }


def copy_in(work):
    (copy,) = work["spec"]["workload"]["manifests"]
    return copy


@pytest.fixture
def pull(argocd):
    return lambda *objects, options=(): argocd(
        "pull", "-f", "-", *options, stdin=yaml.safe_dump_all(objects)
    )


def test_the_copy_has_nothing_of_the_hub(pull):
    live = application(
        {"ocm-managed-cluster-app-namespace": "gitops", "destination-name": "in-cluster"},
        top={"status": {"health": {"status": "Healthy"}}},
        namespace="hub",
        uid="1234",
        resourceVersion="7",
        ownerReferences=[{"kind": "ApplicationSet", "name": "set"}],
        finalizers=["resources-finalizer.argocd.argoproj.io"],
    )
    live["metadata"]["labels"]["team"] = "a"
    live["metadata"]["annotations"] |= {
        "note": "08",
        "argocd.argoproj.io/skip-reconcile": "true",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }
    (work,), warnings = pull({"apiVersion": "v1", "kind": "List", "items": [live]})
    assert copy_in(work) == {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {
            "name": "shop",
            "namespace": "gitops",
            "labels": {"team": "a"},
            "annotations": {"note": "08"},
            "finalizers": ["resources-finalizer.argocd.argoproj.io"],
        },
        "spec": {"destination": {"name": "in-cluster", "namespace": "shop"}},
    }
    assert (work["metadata"]["namespace"], work["metadata"]["name"], warnings) == (
        "edge",
        "application.hub.shop",
        "",
    )


@pytest.mark.parametrize(
    ("at", "own", "namespace"),
    [
        ({"ocm-managed-cluster-app-namespace": "gitops"}, "own", "gitops"),
        ({"ocm-managed-cluster-app-namespace": ""}, "own", "own"),
        ({}, None, "argocd"),
    ],
)
def test_health_and_sync_are_fed_back_from_the_copy(pull, at, own, namespace):
    (work,), _ = pull(application(at, namespace=own))
    (config,) = work["spec"]["manifestConfigs"]
    assert copy_in(work)["metadata"]["namespace"] == namespace
    assert config["resourceIdentifier"] == {
        "group": "argoproj.io",
        "resource": "applications",
        "namespace": namespace,
        "name": "shop",
    }
    assert config["feedbackRules"][0]["jsonPaths"] == [
        {"name": "healthStatus", "path": ".status.health.status"},
        {"name": "syncStatus", "path": ".status.sync.status"},
    ]


def test_destinations_of_every_kind_work_side_by_side(pull):
    table = [
        ({}, {"server": IN_CLUSTER}),
        ({"destination-name": "in-cluster"}, {"name": "in-cluster"}),
        ({"destination-server": ARN}, {"server": ARN}),
        ({"destination-name": "a", "destination-server": ""}, {"name": "a"}),
        ({"destination-name": "a", "destination-server": ARN}, {"name": "a", "server": ARN}),
    ]
    works, warnings = pull(*(application(at, name=f"a{n}") for n, (at, _) in enumerate(table)))
    found = [copy_in(work)["spec"]["destination"] for work in works]
    assert found == [{"namespace": "shop", **destination} for _, destination in table]
    assert warnings.count("TwoDestinations") == 1
    assert "Application a4" in warnings


def test_an_operation_is_sent_once(pull):
    (work,), _ = pull(application(top={"operation": {"sync": {"prune": True}}}))
    applying = work["spec"]["manifestConfigs"][0]["updateStrategy"]["serverSideApply"]
    assert copy_in(work)["operation"] == {"sync": {"prune": True}}
    assert applying["ignoreFields"] == [{"condition": "OnSpokeChange", "jsonPaths": [".operation"]}]


def test_other_objects_are_left_out_and_named(pull):
    others = [
        config_map("settings", {}),
        application(name="off", labels={PULL: "false"}),
        application(name="foreign", top={"apiVersion": "app.k8s.io/v1beta1"}),
    ]
    works, warnings = pull(*others, application(), application(cluster="other"))
    assert [work["metadata"]["namespace"] for work in works] == ["edge", "other"]
    for name in ("ConfigMap settings", "Application off", "Application foreign"):
        assert f"{name} is left out" in warnings


ELSEWHERE = {"ocm-managed-cluster-app-namespace": "gitops"}


@pytest.mark.parametrize(
    ("objects", "error", "words"),
    [
        ([application(labels=None)], EmptyResult, PULL),
        ([application(annotations=None)], InvalidManifest, "no .*/ocm-managed-cluster"),
        ([application(cluster="Edge_1")], InvalidRequest, "ocm-managed-cluster of"),
        ([[{"result": {}}]], EmptyResult, "-o yaml"),
        ([application(namespace="a.b")], InvalidRequest, "the namespace of"),
        ([application(name=None)], InvalidManifest, "name"),
        ([application(labels=["a"])], InvalidRequest, "metadata.labels must be a map"),
        ([application(top={"spec": None})], InvalidManifest, "has no spec"),
        ([application(top={"spec": {"destination": "a"}})], InvalidManifest, "spec.destination"),
        ([application({"destination-name": None})], InvalidManifest, "empty destination"),
        ([application(), application(ELSEWHERE)], DuplicateResource, "edge twice"),
        ([application(ELSEWHERE, namespace=n) for n in "ab"], DuplicateResource, "gitops/shop"),
        ([application(top={"spec": {"a": "x" * 2000}})], LimitExceeded, "--max-work-bytes"),
    ],
)
def test_refusals(pull, objects, error, words):
    with pytest.raises(error, match=words):
        pull(*objects, options=["--max-work-bytes=2000"])


def test_it_takes_the_output_of_resolve(start, tmp_path, argocd):
    files = {"app.yaml": yaml.safe_dump(application(ELSEWHERE))}
    body = start(GitServer).repository(files).request()
    stdin = as_yaml(body)
    resolved = run_command(tmp_path, "resolve", "-f", "-", stdin=stdin)
    assert resolved.returncode == 0, resolved.stderr
    (work,), _ = argocd("pull", "-f", "-", stdin=resolved.stdout)
    assert work["metadata"]["name"] == "application.team.shop"
    assert copy_in(work)["metadata"]["namespace"] == "gitops"
