"""The shaping steps, and the values that a chart gets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.objects import OCM, chart, cm, under
from tests.support.properties import seeded

HOSTING = {f"{OCM}/hosting-subscription": "team/app"}


def manifest(kind, name="x", api="v1", spec=None, **metadata):
    body = {"apiVersion": api, "kind": kind, "metadata": {"name": name, **metadata}}
    return json.dumps(body | ({"spec": spec} if spec else {})) + "\n"


def crd(group, kind):
    spec = {"group": group, "scope": "Cluster", "names": {"kind": kind}}
    return manifest("CustomResourceDefinition", kind, "apiextensions.k8s.io/v1", spec)


def overriding(name, *entries, **more):
    return {"packageOverrides": [{"packageName": name, "packageOverrides": list(entries), **more}]}


def for_cluster(name, path, value):
    return {"clusterName": name, "clusterOverrides": [{"path": path, "value": value}]}


@pytest.fixture
def ask(git):
    """The request for a repository with these manifests, or these files."""

    def build(content, **options):
        return git.repository(
            content if isinstance(content, dict) else {"all.yaml": content},
            f"r{len(git.repositories)}",
        ).request(**options)

    return build


def expression(operator, *values):
    requirement = {"key": "tier", "operator": operator, "values": list(values)}
    return {"packageFilter": {"labelSelector": {"matchExpressions": [requirement]}}}


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"name": "a"}, "a b c"),
        ({"name": "a", "packageFilter": {}}, "a"),
        ({"packageFilter": {"labelSelector": {"matchLabels": {"tier": "db"}}}}, "b"),
        ({"packageFilter": {"annotations": {"note": "n"}}}, "c"),
        (expression("In", "web", "db"), "a b"),
        (expression("NotIn", "web"), "b c"),
        (expression("Exists"), "a b"),
        (expression("DoesNotExist"), "c"),
    ],
)
def test_filter(service, ask, spec, names):
    content = (
        manifest("Pod", "a", labels={"tier": "web"})
        + manifest("Pod", "b", labels={"tier": "db"})
        + manifest("Pod", "c", annotations={"note": "n"})
    )
    answer = service.resolve(ask(content, spec=spec))
    assert answer.ids == [f"/Pod/team/{name}" for name in names.split()]
    assert len(answer["result"]["skipped"]) == 3 - len(answer.ids)


@pytest.mark.parametrize(
    ("cluster", "data", "warnings"),
    [
        ("east", {"a": "east", "b": "east"}, ["OverrideIgnored"]),
        ("west", {"a": "own", "b": "1"}, []),
        ("", {"a": "own", "b": "1"}, ["NoClusterName"]),
    ],
)
def test_overrides(service, ask, cluster, data, warnings):
    spec = overriding("a", {"path": "data.v", "value": "own"})
    spec["overrides"] = [for_cluster("east", "data.v", v) for v in ("east", "second")]
    answer = service.resolve(ask(f"{cm('a')}---\n{cm('b')}", spec=spec, cluster={"name": cluster}))
    assert (answer.data, answer.warnings) == (data, warnings)


@pytest.mark.parametrize(
    ("path", "code"),
    [("data.v.x", "InvalidRequest"), ("a..b", "InvalidRequest"), ("metadata", "InvalidManifest")],
)
def test_an_override_that_cannot_be_set(service, ask, path, code):
    body = ask(cm("a"), spec=overriding("a", {"path": path, "value": 1}))
    assert "ConfigMap a of all.yaml" in service.refusal(body, code)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("app/kustomization.yml", "p-"),
        ("app/kustomization.yaml", "p-"),
        ("./app/kustomization", "p-"),
        ("other/kustomization.yml", ""),
        ("app", ""),
    ],
)
def test_an_override_finds_a_kustomization_by_its_folder(service, ask, name, prefix):
    files = {"app/kustomization.yml": "resources: [a.yaml]", "app/a.yaml": cm("a")}
    body = ask(files, spec=overriding(name, {"value": {"namePrefix": "p-"}}))
    assert service.resolve(body).data == {f"{prefix}a": "1"}


@pytest.mark.parametrize(
    ("path", "volatile"), [("data.v", ["/random"]), ("random.v", ["/data/v", "/random"])]
)
def test_an_override_of_a_volatile_field_moves_the_digest(service, git, path, volatile):
    template = cm("a", "{{ randAlpha 12 }}") + "random:\n  {{ randAlpha 12 }}: 1\n"
    files = {"kustomization.yaml": "helmCharts: [{name: web}]"}
    repo = git.repository(files | under("charts/web", chart(template=template)))
    one, two = (
        service.resolve(repo.request(spec=overriding("a", {"path": path, "value": value})))
        for value in ("one", "two")
    )
    assert one["digest"] != two["digest"]
    assert [field["path"] for field in two.resources[0]["volatile"]] == volatile


@pytest.mark.parametrize(
    ("options", "what"),
    [
        ({"spec": {"overrides": [for_cluster("/", "spec.a", "x" * 200_000)]}}, "overrides"),
        ({"labels": {"a": "x" * 200_000}}, "inherited metadata"),
    ],
    ids=["overrides", "stamps"],
)
def test_what_every_object_gets_is_refused_before_it_is_copied(service, ask, options, what):
    content = "".join(manifest("Pod", f"p{number}") for number in range(700))
    detail = service.refusal(ask(content, **options), "LimitExceeded")
    assert f"added by {what} is over the limit FETCHER_MAX_RESULT_BYTES" in detail


@pytest.mark.parametrize(
    ("options", "namespace", "warnings"),
    [
        ({}, "team", ["NamespaceMoved"]),
        ({"at": {"cluster-admin": "true"}}, "team", ["NamespaceMoved"]),
        ({"clusterAdmin": True}, "other", []),
        (
            {"clusterAdmin": True, "at": {"current-namespace-scoped": "true"}},
            "team",
            ["NamespaceMoved"],
        ),
        (
            {"spec": {"overrides": [for_cluster("/", "metadata.namespace", "x")]}},
            "team",
            ["NamespaceMoved"],
        ),
    ],
)
def test_another_namespace(service, ask, options, namespace, warnings):
    answer = service.resolve(ask(cm("a", namespace="other"), **options))
    assert (answer.ids, answer.warnings) == ([f"/ConfigMap/{namespace}/a"], warnings)


def test_scope(service, ask):
    content = (
        manifest("Namespace", namespace="stray")
        + crd("a.test", "Own")
        + crd("apps", "Deployment")
        + manifest("Deployment", api="apps/v1", namespace="other")
        + "".join(manifest(kind, api="a.test/v1") for kind in ("Own", "Told", "Unknown"))
    )
    ids = service.resolve(ask(content, cluster={"clusterScopedKinds": ["Told.a.test"]})).ids
    assert [item for item in ids if "CustomResource" not in item] == [
        "/Namespace//x",
        "apps/Deployment/team/x",
        "a.test/Own//x",
        "a.test/Told//x",
        "a.test/Unknown/team/x",
    ]


def test_a_chart_is_never_moved(service, ask):
    elsewhere = chart(template=cm("a", namespace="other"))
    assert "clusterAdmin" in service.refusal(ask(elsewhere), "NamespaceNotAllowed")
    assert service.resolve(ask(elsewhere, clusterAdmin=True)).ids == ["/ConfigMap/other/a"]
    spec = {"overrides": [for_cluster("/", "metadata.namespace", "east")]}
    service.refusal(ask(chart(), spec=spec), "NamespaceNotAllowed")
    assert service.resolve(ask(chart(), spec=spec, clusterAdmin=True)).ids == [
        "/ConfigMap/east/web"
    ]


@pytest.mark.parametrize(
    ("admin", "spec", "kinds", "warnings"),
    [
        (True, {}, "Secret Pod Policy", []),
        (False, {}, "Secret Pod", []),
        (
            False,
            {"deny": [{"apiVersion": "v1", "kinds": ["*"]}]},
            "Secret Pod",
            ["AllowDenyIgnored"],
        ),
        (True, {"deny": [{"apiVersion": "*", "kinds": ["Pod"]}]}, "Secret Policy", []),
        (
            True,
            {
                "allow": [{"apiVersion": "v1", "kinds": ["*"]}],
                "deny": [{"apiVersion": "v1", "kinds": ["Secret"]}],
            },
            "Pod",
            [],
        ),
    ],
)
def test_allow_and_deny(service, ask, admin, spec, kinds, warnings):
    policy = manifest("Policy", api="policy.open-cluster-management.io/v1")
    body = ask(manifest("Pod") + manifest("Secret") + policy, spec=spec, clusterAdmin=admin)
    answer = service.resolve(body)
    assert ([item["kind"] for item in answer.manifests], answer.warnings) == (
        kinds.split(),
        warnings,
    )
    assert len(answer["result"]["skipped"]) == 3 - len(answer.ids)


def test_stamps(service, ask):
    own = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  labels: {tier: 1.10, on: yes, e: }\n"
    labels = {"tier": "sub", "owner": "o", "subscription-pause": "false"}
    files = {"a.yaml": own} | under("c", chart())
    charted, plain = service.resolve(
        ask(files, labels=labels, at={"reconcile-option": "replace"})
    ).manifests
    assert plain["metadata"]["labels"] == {"tier": "1.10", "on": "yes", "e": "", "owner": "o"}
    assert plain["metadata"]["annotations"] == HOSTING | {f"{OCM}/reconcile-option": "replace"}
    assert charted["metadata"] == {"name": "web", "namespace": "team", "annotations": HOSTING}


@pytest.mark.parametrize(("admin", "written"), [(True, "false"), (False, "true")])
def test_only_the_caller_grants_cluster_admin(service, ask, admin, written):
    content = manifest(
        "Subscription", api=f"{OCM}/v1", annotations={f"{OCM}/cluster-admin": written}
    )
    [delivered] = service.resolve(ask(content, clusterAdmin=admin)).manifests
    assert delivered["metadata"]["annotations"].get(f"{OCM}/cluster-admin") == (
        "true" if admin else None
    )


def test_prune(service, ask):
    content = (
        manifest("Pod", "a", annotations={f"{OCM}/do-not-delete": "true"})
        + manifest("Pod", "b", annotations={"helm.sh/resource-policy": "keep"})
        + manifest("Pod", "c")
    )
    assert [item["prune"] for item in service.resolve(ask(content)).resources] == [
        False,
        False,
        True,
    ]


def test_generated_names_hold_still(service, start_service, ask):
    body = ask(manifest("Pod", None, generateName="job-") * 2)
    ids = service.resolve(body).ids
    assert [len(item) for item in set(ids)] == [len("/Pod/team/job-12345")] * 2
    assert start_service().resolve(body).ids == ids


def test_duplicates(service, ask):
    assert service.resolve(ask({"a.yaml": cm("x"), "b.yaml": cm("x")})).warnings == []
    answer = service.resolve(ask({"a.yaml": cm("x", "first"), "b/a.yaml": cm("x", "last")}))
    assert answer.data == {"x": "last"}
    assert "b/a.yaml is also defined, differently, in a.yaml" in answer["warnings"][0]["message"]
    alike = {f"{n}.yaml": manifest("Pod", spec={"v": v}) for n, v in enumerate([1, True])}
    assert service.resolve(ask(alike)).manifests[0]["spec"]["v"] is True
    moved = {"a.yaml": cm("x", "1", "dev"), "b.yaml": cm("x", "2", "prod")}
    service.refusal(ask(moved), "DuplicateResource")
    service.refusal(ask({"a.yaml": cm("web")} | under("c", chart())), "DuplicateResource")


@pytest.mark.parametrize(
    ("version", "warnings"), [("v1.24.9", []), ("v1.25.0-eks", ["RemovedApi"])]
)
def test_an_old_api_is_delivered_as_written(service, ask, version, warnings):
    body = ask(manifest("CronJob", api="batch/v1beta1"), cluster={"kubeVersion": version})
    answer = service.resolve(body)
    assert (answer.manifests[0]["apiVersion"], answer.warnings) == ("batch/v1beta1", warnings)


ORDERED = [
    ("Namespace", "v1"),
    ("CustomResourceDefinition", "apiextensions.k8s.io/v1"),
    ("ServiceAccount", "v1"),
    ("RoleBinding", "rbac.authorization.k8s.io/v1"),
    ("Secret", "v1"),
    ("PersistentVolumeClaim", "v1"),
    ("Service", "v1"),
    ("Deployment", "apps/v1"),
    ("Job", "batch/v1"),
    ("Service", "a.test/v1"),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1"),
    ("APIService", "apiregistration.k8s.io/v1"),
]


def test_files_and_their_names_move_neither_order_nor_digest(service, ask):
    digests = set()

    @seeded(examples=12)
    @given(st.permutations(ORDERED), st.integers(0, len(ORDERED)))
    def check(shuffled, cut):
        texts = [manifest(kind, api=api) for kind, api in shuffled]
        answer = service.resolve(
            ask({"z.json": "".join(texts[:cut]), f"{cut}.json": "".join(texts[cut:])})
        )
        assert [(item["kind"], item["apiVersion"]) for item in answer.manifests] == ORDERED
        digests.add(answer["digest"])

    check()
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("name", "uid", "alias", "release"),
    [
        ("web", "", "", "web"),
        ("web", "abcdef-1", "", "web-abcde"),
        ("web", "abcdef-1", "prod", "prod"),
        ("a" * 32, "", "", "a" * 25 + "-68f84"),
    ],
)
def test_release_names(service, ask, name, uid, alias, release):
    files = chart(name, template=cm("a", "{{ .Release.Name }}"))
    body = ask(files, spec=overriding(name, packageAlias=alias))
    body["subscription"]["metadata"]["uid"] = uid
    answer = service.resolve(body)
    assert answer.data == {"a": release}
    assert answer.resources[0]["release"] == {"name": release, "namespace": "team"}


def test_inline_values_replace_what_stood_at_their_path(service, ask):
    spec = overriding(
        "web",
        {"path": "spec", "value": {"m": {"gone": 1}, "c": 1}},
        {"path": "spec.m", "value": {"new": 2}},
        {"path": r"spec.a\.b", "value": 3},
        {"path": "repo.url", "value": "x"},
    )
    spec["overrides"] = [for_cluster("/", "spec.c", 4)]
    files = chart(template=cm("a", "{{ toJson .Values }}"), values="m: {own: 0}")
    answer = service.resolve(ask(files, spec=spec))
    assert json.loads(answer.data["a"]) == {"m": {"own": 0, "new": 2}, "a.b": 3, "c": 4}
    assert answer.warnings == ["OverrideIgnored"]
