"""What the reconciler tells charts about their release, and what it records of releases."""

import json
import subprocess

import pytest

from tests.controller.harness import hook, job, manifest, text
from tests.fetcher.render.reference import write
from tests.support import programs
from tests.support.objects import chart, cm, secret, under
from tests.support.programs import eventually
from tests.support.web import Reply

pytestmark = pytest.mark.slow

SEEN = (
    "{{ .Values.v }} {{ .Release.Revision }} {{ .Capabilities.APIVersions.Has `policy/v1beta1` }}"
)
TELLING = manifest("ConfigMap", "web", data={"v": SEEN})
NUMBERED = "migrate-{{ .Release.Revision }}"


def packaged(alias, *entries):
    package = {"packageName": "web", "packageAlias": alias, "packageOverrides": list(entries)}
    return {"packageOverrides": [package]}


def change(app, repository, value):
    commit = repository.commit({"values.yaml": f"v: {value}\n"})
    app.refresh()
    return commit


def as_released(app, repository, **options):
    """Rewrite the inventory as release 09ee873 would have left it for this request."""
    request = repository.request(cluster=app.requests[-1]["cluster"], **options)
    del request["cluster"]["apiVersionsComplete"]
    request["subscription"]["metadata"]["namespace"] = app.namespace
    request["subscription"]["spec"]["channel"] = "channels/source"
    inventory = app.inventory | {"digest": app.site.service.resolve(request)["digest"]}
    del inventory["apiVersionsComplete"], inventory["filtersCharts"]
    app.write_inventory(inventory)


def test_each_upgrade_has_the_next_revision_and_nothing_else_moves_it(site, git):
    migration = job(NUMBERED)
    migration["spec"]["template"]["spec"]["containers"][0]["image"] = "app:{{ .Values.v }}"
    repository = git.repository(chart(template=text(TELLING, migration)))
    app = site.tenant().subscribe(repository)
    app.expect()
    assert (app.data, set(app.list("Job"))) == ({"web": "default 1 false"}, {"migrate-1"})
    for revision, value in enumerate(("a", "b"), 2):
        app.expect(saying=change(app, repository, value))
        site.reconciler.restart()
        repository.commit({"README.md": value})
        app.sync()
        assert app.data == {"web": f"{value} {revision} false"}
        assert set(app.list("Job")) == {f"migrate-{revision}"}


def test_retries_reuse_the_revision_and_a_fix_takes_the_next(site, git):
    hooks = hook(job(NUMBERED), "pre-upgrade", 1), hook(job("check"), "pre-upgrade", 2)
    repository = git.repository(chart(template=text(TELLING, *hooks)))
    app = site.tenant().subscribe(repository)
    app.expect()
    change(app, repository, "a")
    eventually(lambda: app.get("Job", "migrate-2"))
    assert app.inventory["progress"]["releaseRevision"] == 2
    first = app.finish("migrate-2")
    app.finish("check", succeeded=False)
    app.expect("HookFailed")
    site.reconciler.restart()
    app.finish("check", succeeded=False)
    assert set(app.list("Job")) == {"migrate-2", "check"}
    assert app.get("Job", "migrate-2")["metadata"]["uid"] == first["metadata"]["uid"]

    commit = change(app, repository, "b")
    app.finish("migrate-3")
    app.finish("check")
    app.expect(saying=commit)
    assert app.data == {"web": "b 3 false"}


def test_an_install_is_revision_1_however_often_it_fails(site, git):
    repository = git.repository(chart(template=text(TELLING, hook(job("first"), "pre-install"))))
    app = site.tenant().subscribe(repository)
    app.finish("first", succeeded=False)
    app.expect("HookFailed")
    commit = change(app, repository, "fixed")
    app.finish("first")
    app.expect(saying=commit)
    assert app.data == {"web": "fixed 1 false"}


def test_one_failed_comparison_starts_no_upgrade(site, git, monkeypatch):
    app = site.tenant().subscribe(git.repository(chart(template=text(TELLING))))
    app.sync()
    problem = {"type": "", "title": "", "status": 422, "retryable": False, "detail": "no helm"}
    faults = [Reply(422, json.dumps(problem | {"code": "RenderFailed"}))]

    def fail_once(call):
        return faults and not json.loads(call.body)["waitSeconds"] and faults.pop()

    monkeypatch.setattr(site.front, "intercept", fail_once)
    app.sync()
    assert (faults, app.data) == ([], {"web": "default 1 false"})


def test_an_older_inventory_keeps_its_mode_until_the_source_changes(site, git):
    repository = git.repository(chart(template=text(TELLING, hook(job("up"), "pre-upgrade"))))
    app = site.tenant().subscribe(repository, spec=packaged("web"))
    app.expect()
    with site.reconciler.killed():
        as_released(app, repository, spec=packaged("web"))
    app.sync()
    assert (app.data, app.list("Job")) == ({"web": "default 1 true"}, {})

    # The changed chart renders only in the new mode.
    refusal = '{{ if .Capabilities.APIVersions.Has "policy/v1beta1" }}{{ fail "old" }}{{ end }}'
    commit = repository.commit({"templates/check.yaml": refusal})
    app.refresh()
    app.finish("up")
    app.expect(saying=commit)
    assert app.data == {"web": "default 2 false"}


@pytest.mark.parametrize("helm", [programs.helm3, lambda: programs.pinned() / "helm"], ids="34")
def test_a_takeover_continues_helms_numbering(site, git, tmp_path, helm):
    once = '{{ if .Release.IsInstall }}{{ $_ := required "give it" .Values.once }}{{ end }}'
    apis = manifest("ConfigMap", "apis", data={"all": "{{ sortAlpha .Capabilities.APIVersions }}"})
    write(tmp_path, files := chart(template=once + text(TELLING, apis)))
    app = site.tenant()
    env = {"KUBECONFIG": str(site.kube.kubeconfig), "HOME": str(site.kube.folder)}
    for _ in range(3):
        words = ["upgrade", "--install", "prod", tmp_path, "-n", app.namespace, "--set", "once=1"]
        subprocess.run([helm(), *words], env=env, check=True)
    assert app.data == {"web": "default 3 false"}
    seen_by_helm = app.get("ConfigMap", "apis")["data"]
    app.subscribe(git.repository(files), spec=packaged("prod")).expect()
    assert app.get("ConfigMap", "apis")["data"] == seen_by_helm
    assert app.data == {"web": "default 4 false"}


def test_a_new_alias_or_a_secret_value_is_recorded_and_starts_no_upgrade(site, git):
    hooks = hook(job("up"), "pre-install,pre-upgrade"), hook(job("backup"), "pre-delete")
    repository = git.repository(chart(template=f"{cm('web', '{{ .Values.v }}')}{text(*hooks)}"))
    app = site.tenant().subscribe(
        repository, spec=packaged("old", {"path": "spec.v", "value": "a"})
    )
    app.finish("up")
    app.expect()
    app.create(secret("values", {"values.yaml": "v: a"}))
    app.edit(packaged("new", {"valuesFrom": {"kind": "Secret", "name": "values"}}))
    app.sync()
    release = f"{app.namespace}/new"
    assert app.inventory["releases"] == [release]
    assert {(e["release"], e["sensitive"]) for e in app.inventory["entries"]} == {(release, True)}
    assert (len(app.events("HookRunning")), set(app.list("Job"))) == (1, {"up"})

    # The stored delete hook follows the release.
    repository.commit({"Chart.yaml": None, "templates/main.yaml": None, "a.yaml": cm("a")})
    app.refresh()
    app.finish("backup")
    eventually(lambda: app.data == {"a": "1"})


def test_a_chart_that_only_the_corrected_filter_leaves_out_is_let_go(site, git):
    def named(name, *keywords):
        template = cm(name) + text(hook(job(f"backup-{name}"), "pre-delete"))
        return under(name, chart(name, template=template, more=f"keywords: {list(keywords)}"))

    def selecting(keyword):
        return {"packageFilter": {"labelSelector": {"matchLabels": {"a": None, keyword: "true"}}}}

    repository = git.repository(named("one", "a", "b") | named("two", "a") | named("three"))
    app = site.tenant().subscribe(repository)
    app.expect()
    with site.reconciler.killed():
        app.edit(selecting("a"))
        app.write_inventory({k: v for k, v in app.inventory.items() if k != "filtersCharts"})
    app.sync()
    [event] = app.events("LetGo")
    assert event.endswith(f"ConfigMap {app.namespace}/three")
    assert (app.data.keys(), app.list("Job")) == ({"one", "two", "three"}, {})

    app.edit(selecting("b"))
    app.finish("backup-two")
    app.sync()
    assert app.data.keys() == {"one", "three"}
    app.unsubscribe(wait=False)
    app.finish("backup-one")
    app.unsubscribe()
    assert app.data.keys() == {"three"}


def test_so_are_the_objects_of_a_version_that_it_leaves_out(site, git):
    older = chart(version="1.0.0", template=cm("web", "old"), more="keywords: [a]")
    newer = chart(version="2.0.0") | {"templates/data.yaml": cm("data")}
    app = site.tenant().subscribe(git.repository(under("v1", older) | under("v2", newer)))
    app.expect()
    with site.reconciler.killed():
        app.edit({"packageFilter": {"labelSelector": {"matchLabels": {"a": "true"}}}})
        app.write_inventory({k: v for k, v in app.inventory.items() if k != "filtersCharts"})
    app.sync()
    assert (app.data, len(app.events("LetGo"))) == ({"web": "old", "data": "1"}, 1)
    app.unsubscribe()
    assert app.data == {"data": "1"}
