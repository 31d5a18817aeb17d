"""Patches on a chart's output."""

import json
import subprocess

import pytest
import yaml

from tests.controller.harness import deployment, hook, job, manifest, text
from tests.servers.git import GitServer
from tests.support import programs
from tests.support.holding import hold_on, value_in
from tests.support.objects import basic, chart, cm, overriding, secret

WEB = deployment(env=[{"name": "A", "value": "1"}], args=["serve"])
MAP = manifest("ConfigMap", "web", data={"v": "1"})
MAPS = {"kind": "ConfigMap"}


def setting(path, value, op="add", **target):
    return {"patch": json.dumps([{"op": op, "path": path, "value": value}]), "target": target}


def merging(item, **fields):
    return {"patch": yaml.safe_dump(item), **fields}


def kustomized(folder, objects, patches):
    (folder / "all.yaml").write_text(text(*objects))
    kustomization = {"resources": ["all.yaml"], "patches": patches}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    built = subprocess.check_output([programs.pinned() / "kustomize", "build", folder])
    return list(yaml.safe_load_all(built))


def as_built(answer):
    """Its objects without what shaping adds."""
    for item in answer.manifests:
        del item["metadata"]["annotations"], item["metadata"]["namespace"]
    return answer.manifests


@pytest.fixture
def ask(git):
    """The request for a chart of these objects, or of this template, with these patches."""
    repo = git.repository()

    def build(objects, *patches, files=None, **fields):
        template = objects if isinstance(objects, str) else text(*objects)
        repo.commit(chart(template=template) | (files or {}))
        return repo.request(spec=overriding({"patches": list(patches)}), **fields)

    return build


def test_the_result_is_kustomizes(service, ask, tmp_path):
    sidecar = {
        "containers": [{"name": "main", "env": [{"name": "B", "value": "2"}]}, {"name": "log"}]
    }
    objects = [
        WEB,
        MAP,
        manifest("ConfigMap", "old"),
        manifest("Service", "web", spec={"ports": []}),
    ]
    patches = [
        merging(manifest("Deployment", "web", spec={"template": {"spec": sidecar}})),
        setting("/spec/template/spec/containers/0/args/-", "--fast", kind="Deployment"),
        merging(manifest("ConfigMap", "old") | {"$patch": "delete"}),
        merging(manifest("ConfigMap", "any", labels={"a": "b"}), target={"name": "w.*"}),
        setting("/data/v", "2", "replace", labelSelector="a=b", **MAPS),
        merging(
            manifest("Service", "renamed"),
            target={"kind": "Service"},
            options={"allowNameChange": True},
        ),
    ]
    answer = service.resolve(ask(objects, *patches))
    assert as_built(answer) == kustomized(tmp_path, objects, patches)
    assert (answer.warnings, answer["result"]["skipped"][0]["reason"]) == ([], "a patch deletes it")


def test_nulls_plain_words_and_renames_are_as_in_kustomize(service, ask, tmp_path):
    web = deployment(args=[])
    web["metadata"] |= {"labels": {"a": "1", "b": "2"}}
    web["spec"]["template"]["spec"]["serviceAccountName"] = "old"
    merged = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {y: off, v: null}}"
    patches = [
        merging(manifest("Deployment", "web", labels={"a": None})),
        {"patch": merged},
        setting("/metadata/name", "new", kind="ServiceAccount"),
    ]
    objects = [web, MAP, manifest("ServiceAccount", "old")]
    assert as_built(service.resolve(ask(objects, *patches))) == kustomized(
        tmp_path, objects, patches
    )


def test_a_namespace_is_the_one_that_the_object_is_delivered_to(service, ask):
    objects = [MAP, *(manifest("ConfigMap", "web", name) for name in ("default", "other"))]
    deletion = manifest("ConfigMap", "web") | {"$patch": "delete"}
    for target, left in [
        (None, ["default", "other"]),
        ({"namespace": "default"}, ["other", "team"]),
        ({"namespace": "team|other"}, ["default"]),
    ]:
        answer = service.resolve(ask(objects, merging(deletion, target=target), clusterAdmin=True))
        assert [item["metadata"]["namespace"] for item in answer.manifests] == left


def test_an_object_is_a_hook_or_not_as_before_unless_a_patch_says_so(service, ask):
    listed = {"apiVersion": "v1", "kind": "List", "items": [hook(job("listed"), "pre-install")]}
    local = manifest("ConfigMap", "web", annotations={"config.kubernetes.io/local-config": "true"})
    no_hook = manifest("Job", "db", annotations={"helm.sh/hook": None})
    patches = setting("/metadata/labels", {"a": "b"}), merging(no_hook)
    answer = service.resolve(ask([listed, local, hook(job("db"), "pre-install")], *patches))
    assert (answer["result"]["hooks"], answer.warnings) == ([], [])
    assert [item["metadata"]["labels"] for item in answer.manifests] == [{"a": "b"}] * 3


def test_what_a_patch_does_not_name_stays_as_it_is(service, ask):
    odd = {"big": 2**53 + 1, "ten": 10**7, "half": 0.5, "none": None, "empty": {}, "list": []}
    texts = ["yes", "012", "1e3", "2026-01-01", " a\n\tb \n", "ü\u2028😀", "<<", "=", "~", ""]
    widget = manifest("Widget", "w", annotations={"on": "true"}, spec=odd | {"texts": texts})
    template = yaml.safe_dump(widget)
    [before] = service.resolve(ask(template)).manifests
    merged = {"patch": manifest("Widget", "w", spec={"added": texts})}
    [after] = service.resolve(ask(template, merged)).manifests
    assert after["spec"].pop("added") == texts
    assert after == before
    # After a JSON patch, kustomize rounds numbers that are this large.
    added = {"patch": [{"op": "add", "path": "/spec/added", "value": texts}], "target": {}}
    [after] = service.resolve(ask(template, added)).manifests
    assert after["spec"] == before["spec"] | {"added": texts, "big": 2**53}


def test_hooks_and_crds_are_patched_too(service, ask):
    nameless = hook(job("x"), "post-install")
    nameless["metadata"] = {
        "generateName": "x-",
        "annotations": nameless["metadata"]["annotations"],
    }
    jobs = [job("db"), hook(job("db"), "pre-install"), hook(job("db"), "pre-upgrade"), nameless]
    crd = {"crds/a.yaml": text(manifest("CustomResourceDefinition", "a.example.test"))}
    weight = manifest("Job", "any", annotations={"helm.sh/hook-weight": "7"})
    patches = setting("/metadata/labels", {"a": "b"}), merging(weight, target={"name": "db"})
    answer = service.resolve(ask(jobs, *patches, files=crd))
    hooks = answer["result"]["hooks"]
    assert [it["manifest"]["metadata"]["labels"] for it in hooks + answer.resources] == [
        {"a": "b"}
    ] * 5
    assert sorted(
        (it["manifest"]["metadata"]["name"][:2], it["weight"], *it["events"]) for it in hooks
    ) == [
        ("db", 7, "pre-install"),
        ("db", 7, "pre-upgrade"),
        ("x-", 0, "post-install"),
    ]
    assert [it["prune"] for it in answer.resources] == [False, True]


def test_a_patch_cannot_escape_the_namespace(service, ask):
    patch = setting("/metadata/namespace", "kube-system", **MAPS)
    assert "kube-system" in service.refusal(ask([MAP], patch), "NamespaceNotAllowed")
    assert service.resolve(ask([MAP], patch, clusterAdmin=True)).ids == [
        "/ConfigMap/kube-system/web"
    ]


def test_one_that_matches_nothing_gets_a_warning_and_moves_no_digest(service, ask):
    digest = service.resolve(ask([MAP]))["digest"]
    deletion = manifest("ConfigMap", "w.b") | {"$patch": "delete"}
    other_group = merging(MAP | {"apiVersion": "example.test/v1", "data": {"v": "2"}})
    patches = setting("/a", 1, kind="Secret"), setting("/data/v", "1", **MAPS), merging(deletion)
    answer = service.resolve(ask([MAP], *patches, other_group))
    assert (answer["digest"], answer.warnings) == (digest, ["PatchUnmatched"] * 3)
    assert [warning["message"] for warning in answer["warnings"][:2]] == [
        "item 1 of the patches of the chart web matches no object; it asks for kind Secret",
        "item 3 of the patches of the chart web matches no object; it asks for kind ConfigMap, "
        "name w.b",
    ]


def test_the_forms_that_people_write(service, ask):
    changed = MAP | {"data": {"v": "2"}}
    in_release = changed | {"metadata": {"name": "web", "namespace": "team"}}
    several = {"patches/a.yaml": "\ufeff" + text(WEB, changed).replace("\n", "\r\n")}
    for patch in [
        {"patch": changed},
        merging(in_release),
        {"patch": [{"op": "add", "path": "/data/v", "value": "2"}], "target": MAPS},
        setting("/data/v", "2", namespace="team", **MAPS),
        {"patch": "{kind: Any, metadata: {name: any}, data: {v: '2'}}", "target": MAPS},
        {"path": "patches/a.yaml"},
    ]:
        answer = service.resolve(ask([MAP, WEB], patch, files=several))
        assert (answer.data, answer.warnings) == ({"web": "2"}, [])


def test_a_changed_patch_moves_the_digest_and_ends_a_hold(service, start):
    repo = start(GitServer, authorization=basic("u", "right")).repository(chart())
    repo.commit({"patch.yaml": cm("web", "one")})
    spec = overriding({"patches": [{"path": "patch.yaml"}]})
    body = repo.request(spec=spec, credentials={"user": "u", "accessToken": "right"})
    digest, pending = service.resolve(body)["digest"], hold_on(service, body)
    repo.commit({"patch.yaml": cm("web", "two")})
    assert service.resolve(body)["digest"] != digest
    assert value_in(pending) == "two"
    wrong = {"credentials": {"user": "u", "accessToken": "no"}, "maxAgeSeconds": 3600}
    service.refusal(repo.request(spec=spec, **wrong), "SourceAuthFailed")


def test_volatile_fields_are_found_where_the_patches_leave_them(service, ask):
    random = "{{ randAlpha 16 }}"
    objects = [deployment(args=[random]), manifest("ConfigMap", "web", data={"v": random})]
    first = setting("/spec/template/spec/containers/0/args/0", "first", kind="Deployment")
    patches = first, setting("/data/v", "fixed", **MAPS)
    answer = service.resolve(ask(objects, *patches))
    assert [[field["path"] for field in it["volatile"]] for it in answer.resources] == [
        [],
        ["/spec/template/spec/containers/0/args/1"],
    ]
    unmatched = setting("/a", 1, kind="Secret")
    assert service.resolve(ask(objects, *patches, unmatched))["digest"] == answer["digest"]

    keyed = [manifest("ConfigMap", "web", data={random: "1"})]
    one, other = (setting("/data/v", value, **MAPS) for value in "ab")
    lists = [], [unmatched], [one], [unmatched, one], [other]
    digests = [service.resolve(ask(keyed, *patches))["digest"] for patches in lists]
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 2, 4]


def test_an_error_quotes_no_secret(service, git):
    values = {"valuesFrom": {"kind": "Secret", "name": "values"}}
    spec = overriding(values, {"patches": [setting("/data/v/0/a", "x", "test", **MAPS)]})
    references = [secret("values", {"values.yaml": "v: hunter2"})]
    body = git.repository(chart()).request(spec=spec, references=references)
    detail = service.refusal(body, "RenderFailed")
    assert "the patches of the chart web cannot be applied: The rest is withheld" in detail


def test_bad_input_names_the_field_and_the_cause(service, ask):
    for patch, code, words in [
        ({"target": MAPS}, "InvalidRequest", "exactly one of patch and path"),
        ({"patch": "a", "traget": MAPS}, "InvalidRequest", "patches.0.traget is not a known field"),
        (setting("/a", 1, knd="Job"), "InvalidRequest", "patches.0.target.knd is not a known"),
        ({"patch": "a: [b"}, "InvalidRequest", "item 1 of patches"),
        ({"patch": "# nothing"}, "InvalidRequest", "item 1 of patches is empty"),
        ({"patch": "data: {v: x}", "target": MAPS}, "InvalidRequest", "kind and metadata.name"),
        ({"patch": "[{op: remove, path: /data}]"}, "InvalidRequest", "needs a target"),
        (
            merging(MAP | {"metadata": {"name": "web", "labels": None}}),
            "InvalidRequest",
            "to null",
        ),
        (setting("/channelFetcherNotes", {"0": 1}, **MAPS), "RenderFailed", "a whole object"),
        ({"path": "values.yaml"}, "InvalidManifest", "values.yaml in item 1 of patches must be"),
        ({"path": "typo.yaml"}, "PathNotFound", "item 1 of patches, 'typo.yaml' does not exist"),
        ({"path": "../../etc/passwd"}, "PathNotFound", "leaves the source"),
        (setting("/a/b/c", 1, **MAPS), "RenderFailed", "/a/b/c"),
        (setting("/a", 1, name="("), "RenderFailed", "error parsing regexp"),
        (setting("/metadata/labels", "text", **MAPS), "InvalidManifest", "labels must be a map"),
    ]:
        assert words in service.refusal(ask([MAP], patch), code)


def test_an_entry_that_is_for_no_chart_gets_a_warning(service, git):
    repo = git.repository({"a.yaml": cm("a"), "kustomization.yaml": "resources: [a.yaml]"})
    for name in ("a", "kustomization.yaml"):
        spec = overriding({"patches": [setting("/data/v", "2")]}, chart=name)
        answer = service.resolve(repo.request(spec=spec))
        assert (answer.data, answer.warnings) == ({"a": "1"}, ["OverrideIgnored"])
