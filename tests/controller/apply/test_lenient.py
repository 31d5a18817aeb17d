"""What Helm 3 or `kubectl apply` applies is applied, and the object is the same."""

import pytest

from controller.errors import ClusterUnreachable
from controller.kube.api import ApiError
from tests.controller.apply import lenient_cases as cases
from tests.controller.apply.lenient_cases import RECREATE, TWICE, Edit, claim, config, env, web
from tests.controller.apply.lenient_tools import (
    MANAGER,
    Subject,
    ToolRefused,
    allow_tenant,
    content,
)
from tests.controller.harness import Space, manifest, text
from tests.support.objects import chart
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def subject(kube):
    """Makes a Subject for manifests like the given one."""
    Space(kube, "").create(cases.widget_crd())
    allow_tenant(kube)
    eventually(lambda: kube.http.get(f"{kube.url}/apis/example.test/v1/widgets").ok)
    return lambda sample=None: Subject(kube, sample or web())


def table(rows):
    return pytest.mark.parametrize("steps", rows.values(), ids=rows)


def entries(stored):
    return [entry for entry in stored["metadata"]["managedFields"] if entry["manager"] == MANAGER]


def main(stored):
    return stored["spec"]["template"]["spec"]["containers"][0]


def with_unknown_field(step):
    """Server-side apply refuses the result, so it takes the other route."""
    return step if isinstance(step, Edit) else step | {"wrong": 1}


def check(it, steps, expected):
    before = it.play(steps[:-1], it.ours)
    applied = it.ours(steps[-1]).manifest
    assert content(applied) == content(expected)
    assert [entry["operation"] for entry in entries(applied)] == ["Apply"]
    if before:
        assert applied["metadata"]["uid"] == before["metadata"]["uid"]
    generation = before["metadata"].get("generation", 0) if before else 0
    assert applied["metadata"].get("generation", 0) <= generation + 1
    again = it.ours(steps[-1]).manifest
    if applied["kind"] == "Job" or "externalName" in applied.get("spec", {}):
        # The server stores these anew on the next update, even if no field changes.
        applied["metadata"]["resourceVersion"] = again["metadata"]["resourceVersion"]
    assert again == applied == it.read()


@table(cases.AS_KUBECTL)
def test_the_object_is_what_kubectl_stores(subject, steps):
    oracle = subject(steps[0])
    expected = oracle.play(steps, oracle.kubectl)
    check(subject(steps[0]), steps, expected)
    check(subject(steps[0]), list(map(with_unknown_field, steps)), expected)


@table(cases.AS_HELM)
def test_the_object_is_what_helm_stores(subject, steps):
    oracle = subject(steps[0])
    check(subject(steps[0]), steps, oracle.play(steps, oracle.helm))


@table(cases.AS_CREATED)
def test_the_object_is_what_a_create_stores(subject, steps):
    oracle = subject(steps[0])
    expected = oracle.play(steps[-1:], oracle.kubectl)
    check(subject(steps[0]), steps, expected)


@pytest.mark.parametrize(("steps", "reason"), cases.REFUSED.values(), ids=cases.REFUSED)
def test_what_kubectl_refuses_stays_refused(subject, steps, reason):
    oracle, it = subject(steps[0]), subject(steps[0])
    oracle.play(steps[:-1], oracle.kubectl)
    with pytest.raises(ToolRefused):
        oracle.kubectl(steps[-1])
    before = it.play(steps[:-1], it.ours)
    with pytest.raises(ApiError) as refusal:
        it.ours(steps[-1])
    assert reason in refusal.value.text
    assert "managedFields" not in refusal.value.text
    assert it.read() == before
    assert len(it.requests) <= 3


def test_an_ordinary_manifest_costs_one_request(subject):
    it = subject()
    for step in (web(args=["a"], resources={}), web(env=[], resources={}, livenessProbe=None)):
        assert it.ours(step).warnings == []
        assert it.requests == ["PATCH"]


def test_warnings_name_paths_and_are_few(subject):
    it = subject()
    assert it.ours(web(env=TWICE, password="hunter2")).warnings == [
        "unknown field spec.template.spec.containers[0].password is ignored"
    ]
    assert len(it.ours(web({f"x{n}": n for n in range(50)})).warnings) == 11
    it.edit(Edit({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 3}}}}))
    assert it.ours(web(RECREATE)).warnings == [
        "spec.strategy.rollingUpdate was removed, since it conflicts with the manifest"
    ]


@pytest.mark.parametrize("empty", ["", None])
@pytest.mark.parametrize("route", [dict, with_unknown_field])
def test_a_bound_claim_keeps_its_volume(subject, empty, route):
    it, step = subject(claim()), route(claim(volumeName=empty))
    stored = it.play([step, cases.BOUND, step], it.ours)
    assert stored["spec"]["volumeName"] == "pv"
    assert "f:volumeName" not in entries(stored)[0]["fieldsV1"]["f:spec"]
    assert it.ours(step).manifest == stored


def test_a_claim_keeps_the_class_that_admission_put_in_place_of_a_null(subject, kube):
    marks = {"storageclass.kubernetes.io/is-default-class": "true"}
    metadata = {"name": "usual", "annotations": marks}
    classes = f"{kube.url}/apis/storage.k8s.io/v1/storageclasses"
    assert kube.http.post(classes, json={"metadata": metadata, "provisioner": "a.test/b"}).ok
    step = claim(storageClassName=None)

    def admitted():
        it = subject(step)
        return "storageClassName" in it.ours(step).manifest["spec"] and it

    it = eventually(admitted)
    for _ in range(2):
        applied = it.ours(step)
        assert applied.manifest["spec"]["storageClassName"] == "usual"
        assert "spec.storageClassName is empty" in applied.warnings[0]


def test_an_account_keeps_its_managed_fields_despite_a_secret_without_a_name(subject):
    step = manifest("ServiceAccount", "it", secrets=[{"name": ""}, {"name": "a"}])
    it = subject(step)
    it.kubectl(step)
    for _ in range(2):
        applied = it.ours(step)
        assert applied.manifest["secrets"] == [{"name": "a"}]
        assert len(entries(applied.manifest)) == len(applied.warnings) == 1


def test_an_object_that_the_server_cannot_track_is_applied_with_a_warning(subject):
    step = manifest("ServiceAccount", "it", labels={"a": "b"})
    it = subject(step)
    it.kubectl(manifest("ServiceAccount", "it", secrets=[{}]))
    applied = it.ours(step)
    assert applied.manifest["metadata"]["labels"] == {"a": "b"}
    assert "keeps no managedFields" in applied.warnings[0]


def test_admission_keeps_the_items_that_it_put_in_an_empty_list(subject):
    it, step = subject(), web(pod={"volumes": []}, env=TWICE)
    created = it.ours(step).manifest
    # What admission adds is held by nobody.
    it.edit(cases.edit_pod(volumes=[{"name": "token"}]))
    it.edit(Edit({"metadata": {"managedFields": entries(created)}}))
    assert it.ours(step).manifest["spec"]["template"]["spec"]["volumes"]


def test_an_object_without_managed_fields_keeps_what_others_added(subject):
    it = subject()
    it.kubectl(web())
    it.edit(cases.SIDECAR)
    it.edit(Edit({"metadata": {"managedFields": [{}]}}))
    pod = it.ours(web(env=TWICE)).manifest["spec"]["template"]["spec"]
    assert {container["name"] for container in pod["containers"]} == {"main", "side"}


@pytest.mark.parametrize(
    "edit",
    [
        cases.edit_main(env=env("A=9")),
        cases.edit_main(env=env("B=9")),
        cases.edit_main(image="other"),
        cases.edit_main(stdin=True),
    ],
    ids=["a duplicate", "its neighbour", "a scalar", "a false"],
)
def test_drift_shows_in_the_entry_and_is_undone(subject, edit):
    it, step = subject(), web(env=TWICE, stdin=False)
    applied = it.ours(step).manifest
    it.edit(edit)
    assert entries(it.read())[0]["fieldsV1"] != entries(applied)[0]["fieldsV1"]
    assert content(it.ours(step).manifest) == content(applied)


def test_the_entry_holds_neither_defaults_nor_the_status(subject):
    it = subject()
    [entry] = entries(it.ours(web(env=TWICE) | {"status": {"replicas": 0}}).manifest)
    assert list(entry["fieldsV1"]) == ["f:spec"]
    assert set(entry["fieldsV1"]["f:spec"]) == {"f:selector", "f:template"}


@pytest.mark.parametrize("step", [web(env=TWICE), web(RECREATE)], ids=["duplicate", "leftover"])
@pytest.mark.parametrize("event", ["edited", "deleted", "replaced"])
def test_a_stale_read_is_a_conflict(subject, step, event):
    it = subject()
    stale = it.ours(web()).manifest
    if event == "edited":
        it.edit(cases.SIDECAR)
    else:
        Space(it.kube, it.namespace).delete("Deployment", "it")
    if event == "replaced":
        it.ours(web())
    before = it.read()
    with pytest.raises(ApiError) as refusal:
        it.ours(step, stale)
    assert refusal.value.code == 409
    assert it.read() == before


def test_a_missing_namespace_is_reported_as_such(subject):
    it = subject()
    it.path = it.path.replace(it.namespace, "missing")
    with pytest.raises(ApiError) as refusal:
        it.ours(web(env=TWICE))
    assert (refusal.value.code, refusal.value.details["kind"]) == (404, "namespaces")


def test_a_controller_may_write_between_the_two_writes(subject):
    it = subject()

    def interfere():
        if len(it.requests) == 3:
            it.edit(Edit({"metadata": {"annotations": {"revision": "1"}}}))

    it.before_request = interfere
    stored = it.ours(web(env=TWICE)).manifest
    assert stored["metadata"]["annotations"] == {"revision": "1"}
    assert [entry["operation"] for entry in entries(stored)] == ["Apply"]


def test_a_crash_between_the_two_writes_leaves_no_field_behind(subject):
    it = subject(config())

    def crash():
        if len(it.requests) == 3:
            raise RuntimeError

    it.before_request = crash
    with pytest.raises(ClusterUnreachable):
        it.ours(config(data={"a": "1", "b": "1"}, wrong=1))
    it.before_request = lambda: None
    stored = it.ours(config(data={"a": "1"})).manifest
    assert stored["data"] == {"a": "1"}
    assert [entry["operation"] for entry in entries(stored)] == ["Apply"]


def test_the_reconciler_applies_a_duplicate_a_new_strategy_and_a_misplaced_field(site, git):
    repository = git.repository(chart(template=text(web(env=TWICE))))
    app = site.tenant().subscribe(repository)
    app.expect()
    assert main(app.get("Deployment", "it"))["env"] == TWICE

    repository.commit(chart(template=text(web(RECREATE, {"replicas": 2}))))
    app.sync()
    stored = app.get("Deployment", "it")
    assert stored["spec"]["strategy"] == RECREATE["strategy"]
    assert "env" not in main(stored)
    warning = "unknown field spec.template.spec.replicas is ignored"
    events = eventually(lambda: app.events("ManifestAdjusted"))
    assert set(events) == {f"Deployment {app.namespace}/it: {warning}"}


def test_taking_over_duplicates_from_helm_restarts_no_pod(site, git, subject):
    it, app = subject(), site.tenant()
    it.namespace = app.namespace
    it.helm(web(env=TWICE))
    installed = app.get("Deployment", "it")
    repository = git.repository(chart(template=text(web(env=TWICE))))
    package = {"packageName": "web", "packageAlias": "it"}
    app.subscribe(repository, spec={"packageOverrides": [package]}).expect()
    assert app.get("Deployment", "it")["spec"] == installed["spec"]

    repository.commit(chart(template=text(web())))
    app.sync()
    assert "env" not in main(app.get("Deployment", "it"))
