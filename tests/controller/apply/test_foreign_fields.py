"""What is another controller's is no drift. Kubernetes' own controllers run in these tests."""

import base64

import pytest

from tests.controller.harness import claim, crd, deployment, job, manifest, text
from tests.support.objects import OCM, chart, cm
from tests.support.programs import eventually
from tests.support.web import trust

pytestmark = pytest.mark.slow

CERTIFICATE = base64.b64encode(trust()["caCerts"].encode()).decode()
CRD, WEBHOOKS = "CustomResourceDefinition", "ValidatingWebhookConfiguration"


@pytest.fixture(scope="module", autouse=True)
def controllers(kube):
    with kube.controllers(
        "horizontalpodautoscaling",
        "ttl-after-finished",
        "garbagecollector",
        "clusterrole-aggregation",
        "persistentvolume-binder",
        "deployment",
    ):
        yield


def web(replicas=1, **container):
    item = deployment(**container)
    item["spec"] |= {} if replicas is None else {"replicas": replicas}
    return item


def autoscaler(least, name="web"):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 9}
    return manifest("HorizontalPodAutoscaler", "web", spec=spec)


def replicas(app):
    return app.get("Deployment", "web")["spec"]["replicas"]


def record_of(app, kind):
    return next(e for e in app.inventory["entries"] if f"/{kind}/" in e["id"]).get("applied", {})


def test_replicas_are_the_autoscalers_for_as_long_as_there_is_one(site, git):
    repository = git.repository(chart(template=text(web(), autoscaler(5))))
    app = site.tenant().subscribe(repository)
    app.expect()
    eventually(lambda: replicas(app) == 5)
    eventually(lambda: record_of(app, "Deployment").get("dependsOn"))
    generation = app.get("Deployment", "web")["metadata"]["generation"]
    repository.commit(chart(template=text(web(image="example.test/app:2"), autoscaler(5))))
    app.sync()
    live = app.get("Deployment", "web")
    assert live["spec"]["template"]["spec"]["containers"][0]["image"] == "example.test/app:2"
    assert (live["spec"]["replicas"], live["metadata"]["generation"] > generation) == (5, True)
    scalings = [e for e in app.list("Event").values() if e["reason"] == "SuccessfulRescale"]
    assert (app.events("DriftUndone"), sum(e["count"] for e in scalings)) == ([], 1)

    # Zero replicas switch the autoscaler off, so it would never bring the app back.
    site.kube.kubectl("scale", "-n", app.namespace, "deployment/web", "--replicas=0")
    eventually(lambda: app.events("DriftUndone") and replicas(app) == 5)

    repository.commit(chart(template=text(web(2))))
    app.sync()
    eventually(lambda: replicas(app) == 2)


def test_a_source_that_swaps_its_replicas_for_an_autoscaler_keeps_them(site, git):
    repository = git.repository({"a.yaml": text(web(4))})
    app = site.tenant().subscribe(repository)
    app.expect()
    repository.commit({"a.yaml": text(web(None), autoscaler(1))})
    app.sync()
    assert replicas(app) == 4


def test_keda_may_scale_to_zero(site, git):
    app = site.tenant().subscribe(git.repository({"a.yaml": text(web(2))}))
    app.expect()
    owned = autoscaler(1)
    # The owner is of a kind that this cluster lacks, so the garbage collector leaves it alone.
    owner = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "web", "uid": "1"}
    owned["metadata"]["ownerReferences"] = [owner]
    app.create(owned)
    app.patch("Deployment", "web/scale", {"spec": {"replicas": 0}}, "keda")
    app.sync()
    assert (replicas(app), app.events("DriftUndone")) == (0, [])


@pytest.mark.parametrize("option", ["merge", "replace"])
def test_an_injected_ca_bundle_stays(site, git, option):
    service = {"namespace": "default", "name": "webhook"}
    webhook = {
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"service": service, "caBundle": "Cg=="},
    }
    definition = crd(kind := "Widget" if option == "merge" else "Gadget")
    definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    checker = {
        "name": "a.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": service},
    }
    hooks = manifest(WEBHOOKS, option, webhooks=[checker])
    repository = git.repository(chart(template=text(hooks)) | {"crds/a.yaml": text(definition)})
    app = site.admin().subscribe(repository, at={"reconcile-option": option})
    app.expect()
    name, injected = f"{kind.lower()}s.example.test", {"clientConfig": {"caBundle": CERTIFICATE}}
    app.patch(CRD, name, {"spec": {"conversion": {"webhook": injected}}}, "injector")
    [live] = app.get(WEBHOOKS, option)["webhooks"]
    live["clientConfig"]["caBundle"] = CERTIFICATE
    app.patch(WEBHOOKS, option, {"webhooks": [live]}, "injector")
    app.sync()
    definition["spec"]["names"]["shortNames"] = [option]
    checker["timeoutSeconds"] = 3
    repository.commit({"crds/a.yaml": text(definition), "templates/main.yaml": text(hooks)})
    app.sync()
    spec, [live] = app.get(CRD, name)["spec"], app.get(WEBHOOKS, option)["webhooks"]
    assert (spec["names"]["shortNames"], live["timeoutSeconds"]) == ([option], 3)
    bundles = [found["clientConfig"]["caBundle"] for found in (spec["conversion"]["webhook"], live)]
    assert (bundles, app.events("DriftUndone")) == ([CERTIFICATE] * 2, [])


def test_a_certificate_of_the_sources_own_is_defended(site, git):
    config = {"url": "https://127.0.0.1:1", "caBundle": CERTIFICATE}
    checker = {
        "name": "a.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": config,
    }
    app = site.admin().subscribe(
        git.repository({"a.yaml": text(manifest(WEBHOOKS, "own", webhooks=[checker]))})
    )
    app.expect()
    app.patch(
        WEBHOOKS, "own", {"webhooks": [checker | {"clientConfig": config | {"caBundle": "Cg=="}}]}
    )
    eventually(lambda: app.get(WEBHOOKS, "own")["webhooks"][0]["clientConfig"] == config)


def test_what_kubernetes_fills_in_stays(site, git):
    app = site.admin()
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/v"},
    }
    volume = manifest(
        "PersistentVolume",
        "v",
        spec=spec | {"claimRef": {"namespace": app.namespace, "name": "data"}},
    )
    exported = web()
    exported["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": "7"}
    app.subscribe(git.repository({"a.yaml": text(volume, claim(volumeName=""), exported)})).expect()
    eventually(lambda: app.get("PersistentVolumeClaim", "data")["status"]["phase"] == "Bound")
    eventually(lambda: "7" not in app.get("Deployment", "web")["metadata"]["annotations"].values())
    app.sync()
    assert app.get("PersistentVolume", "v")["spec"]["claimRef"]["uid"]
    assert app.events("DriftUndone") == []


def test_a_finished_job_runs_again_only_when_its_manifest_changes(site, git):
    migration = job("migrate", ttlSecondsAfterFinished=0)
    migration["metadata"]["labels"] = {"team": "blue"}
    repository = git.repository({"j.yaml": text(migration), "a.yaml": cm("a")})
    app = site.tenant().subscribe(repository)
    app.expect()
    app.finish("migrate")
    eventually(lambda: app.get("Job", "migrate") is None)
    app.sync()
    repository.commit({"a.yaml": cm("a", "2")})
    app.edit(labels={"team": "blue", "tier": "data"})
    app.sync()
    site.reconciler.restart()
    app.sync()
    assert app.get("Job", "migrate") is None

    # It is not run twice either if it comes and goes while the reconciler is down.
    migration["spec"]["backoffLimit"] = 1
    repository.commit({"j.yaml": text(migration)})
    app.sync()
    with site.reconciler.killed():
        app.finish("migrate", succeeded=False)
        eventually(lambda: app.get("Job", "migrate") is None)
    app.sync()
    assert app.get("Job", "migrate") is None

    # An inventory of release 09ee873 has no record of what was applied.
    with site.reconciler.killed():
        entries = [{"id": entry["id"]} for entry in app.inventory["entries"]]
        app.write_inventory(app.inventory | {"entries": entries})
    app.sync()
    assert app.get("Job", "migrate") is None


@pytest.mark.parametrize("spec", [{}, {"ttlSecondsAfterFinished": 600}])
def test_a_job_comes_back_only_if_it_was_deleted_unfinished(site, git, spec):
    app = site.tenant().subscribe(git.repository({"j.yaml": text(job("j", **spec))}))
    app.expect()
    app.delete("Job", "j")
    eventually(lambda: app.events("DriftUndone"))
    app.pause()
    app.finish("j")
    eventually(lambda: record_of(app, "Job").get("mayVanish"))
    app.delete("Job", "j")
    site.reconciler.restart()
    app.resume()
    app.sync()
    assert app.get("Job", "j") is None


IGNORED = """
- {kind: Deployment, name: web, paths: [/spec/replicas, /spec/template/spec/containers/0/image]}
- kind: ConfigMap
  paths: [/data/v, /data/gone, /metadata/annotations/a~1b]
- {kind: Secret, name: "007", paths: [/stringData]}
- {kind: Deployment, name: wbe, paths: [/spec]}
"""


@pytest.mark.parametrize("option", ["merge", "replace"])
def test_ignore_fields_names_more(site, git, option):
    def files(value):
        data = dict.fromkeys(("v", "gone", "guarded"), value)
        objects = (
            web(2),
            manifest("ConfigMap", "a", data=data),
            manifest("Secret", "007", stringData={"k": value}),
        )
        return {"a.yaml": text(*objects)}

    repository = git.repository(files("1"))
    app = site.tenant().subscribe(
        repository, at={"ignore-fields": IGNORED, "reconcile-option": option}
    )
    app.expect()
    assert replicas(app) == 2
    [warning] = app.events("SettingIgnored")
    assert "names Deployment wbe, which the source does not have" in warning

    site.kube.kubectl("scale", "-n", app.namespace, "deployment/web", "--replicas=0")
    site.kube.kubectl(
        "set", "image", "-n", app.namespace, "deployment/web", "main=example.test/app:9"
    )
    change = {
        "data": {"v": "theirs", "gone": None, "guarded": "theirs"},
        "metadata": {"annotations": {"a/b": "1"}},
    }
    app.patch("ConfigMap", "a", change)
    app.sync()
    live, spec = app.get("ConfigMap", "a"), app.get("Deployment", "web")["spec"]
    assert (live["data"], live["metadata"]["annotations"]["a/b"]) == (
        {"v": "theirs", "guarded": "1"},
        "1",
    )
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (
        0,
        "example.test/app:9",
    )
    assert app.events("DriftUndone") == [
        f"Restored ConfigMap {app.namespace}/a: /data/guarded changed by tests"
    ]

    repository.commit(files("2"))
    app.sync()
    assert "gone" not in app.get("ConfigMap", "a")["data"]
    assert (app.data, app.get("Secret", "007")["data"]) == ({"a": "theirs"}, {"k": "MQ=="})
    app.edit(annotations={f"{OCM}/ignore-fields": None})
    eventually(lambda: (app.data, replicas(app)) == ({"a": "2"}, 2))


def test_a_mistake_in_ignore_fields_applies_nothing(site, git):
    at = {"ignore-fields": "[{kind: ConfigMap, paths: [data.v]}]"}
    app = site.tenant().subscribe(git.repository({"a.yaml": cm("a")}), at=at)
    app.expect("InvalidIgnoreFields", "entry 1: 'data.v' is not a JSON pointer")
    assert app.data == {}


def test_replace_merges_a_namespace_a_service_and_an_account(site, git):
    service = manifest("Service", "s", spec={"ports": [{"port": 80}]})
    objects = (
        manifest("Namespace", "openshifted"),
        service,
        manifest("ServiceAccount", "s"),
        manifest("ConfigMap", "s"),
    )
    app = site.admin()
    app.create(*objects)
    names = [(item["kind"], item["metadata"]["name"]) for item in objects]
    for name in names:
        app.patch(
            *name, {"metadata": {"annotations": {"openshift.io/sa.scc.uid-range": "1000/10"}}}
        )
    app.subscribe(
        git.repository({"a.yaml": text(*objects)}), at={"reconcile-option": "replace"}
    ).sync()
    marks = [app.get(*name)["metadata"]["annotations"] for name in names]
    assert ["openshift.io/sa.scc.uid-range" in found for found in marks] == [
        True,
        True,
        True,
        False,
    ]
    assert {app.identity(*name)[1] for name in names} == {app.key}


def test_replace_leaves_an_aggregated_roles_rules_and_autoscaled_replicas(site, git):
    label = {"example.test/part": "true"}
    whole = manifest(
        "ClusterRole", "whole", aggregationRule={"clusterRoleSelectors": [{"matchLabels": label}]}
    )
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    objects = (
        whole,
        manifest("ClusterRole", "part", labels=label, rules=rules),
        web(3),
        autoscaler(1),
    )
    app = site.admin().subscribe(
        git.repository({"a.yaml": text(*objects)}), at={"reconcile-option": "replace"}
    )
    app.expect()
    eventually(lambda: app.get("ClusterRole", "whole").get("rules"))
    app.patch("Deployment", "web", {"spec": {"replicas": 6}}, "kubectl-edit")
    app.sync()
    assert (replicas(app), app.events("DriftUndone")) == (6, [])


def test_replicas_return_when_the_autoscaler_gets_another_target(site, git):
    repository = git.repository({"a.yaml": text(web()), "b.yaml": text(autoscaler(5))})
    app = site.tenant().subscribe(repository)
    app.expect()
    eventually(lambda: record_of(app, "Deployment").get("dependsOn"))
    repository.commit({"b.yaml": text(autoscaler(5, "other"))})
    app.refresh()
    eventually(lambda: replicas(app) == 1)


def test_an_ignored_list_and_a_key_in_an_atomic_map(site, git):
    service = manifest("Service", "s", spec={"ports": [{"port": 80}], "selector": {"app": "web"}})
    objects = web(env=[{"name": name, "value": "1"} for name in "ABC"]), service
    ignored = """
    - {kind: Service, paths: [/spec/selector/hash]}
    - {kind: Deployment, paths: [/spec/template/spec/containers/0/env]}
    """
    app = site.tenant().subscribe(
        git.repository({"a.yaml": text(*objects)}), at={"ignore-fields": ignored}
    )
    app.expect()
    site.kube.kubectl("set", "env", "-n", app.namespace, "deployment/web", "A-", "B=9")
    app.patch("Service", "s", {"spec": {"selector": {"hash": "abc"}}}, "rollouts")
    app.sync()
    [container] = app.get("Deployment", "web")["spec"]["template"]["spec"]["containers"]
    assert container["env"] == [{"name": "B", "value": "9"}, {"name": "C", "value": "1"}]
    assert app.get("Service", "s")["spec"]["selector"] == {"app": "web", "hash": "abc"}
    assert app.events("DriftUndone") == []
