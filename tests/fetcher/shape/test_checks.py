"""What a user wrote is never passed over in silence, and ciphertext is never delivered."""

import base64
import json

import pytest

from tests.fetcher.render.reference import inline, kustomization, overriding
from tests.support.objects import OCM, chart, cm, secret, under

ENC = "ENC[AES256_GCM,data:p673w==,iv:YY+/b0Q=,tag:UQzH1g==,type:str]"
METADATA = f"sops:\n  mac: {ENC}\n  version: 3.9.0\n"
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n"
FROM_FILE = overriding({"valuesFile": "secrets.yaml"})


def generating(generator, **sources):
    return kustomization(**{generator: [{"name": "db", **sources}]})


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.yaml": f"{SECRET}stringData:\n  password: {ENC}\n{METADATA}"}, {}),
        ({"a.yaml": f"{SECRET}data:\n  password: {ENC}\n{METADATA}"}, {}),
        ({"a.yaml": f"apiVersion: {ENC}\nkind: {ENC}\nmetadata:\n  name: {ENC}\n{METADATA}"}, {}),
        ({"a.yaml": cm("a", f"postgres://me:{ENC}@db")}, {}),
        (generating("secretGenerator", envs=[".env"]) | {".env": f"password={ENC}\n"}, {}),
        (generating("configMapGenerator", envs=[".env"]) | {".env": f"sops_mac={ENC}\n"}, {}),
        (generating("secretGenerator", files=["key"]) | {"key": f"data: {ENC}\n{METADATA}"}, {}),
        (chart() | {"secrets.yaml": f"unused: {ENC}\n{METADATA}"}, FROM_FILE),
        (
            kustomization(helmCharts=[{"name": "web", "valuesFile": "secrets.yaml"}])
            | under("charts/web", chart())
            | {"secrets.yaml": f"unused: {ENC}\n{METADATA}"},
            {},
        ),
        (chart() | under("charts/db", chart("db", template=" ", values=METADATA)), {}),
        (chart(values=f"v: 1\nunused: {ENC}\n{METADATA}"), {}),
    ],
)
def test_sops_ciphertext_is_refused_unless_it_is_asked_for(service, git, files, options):
    repository = git.repository(files)
    detail = service.refusal(repository.request(**options), "InvalidManifest")
    assert "SOPS" in detail
    assert f"{OCM}/allow-ciphertext" in detail
    allowed = service.resolve(repository.request(at={"allow-ciphertext": "true"}, **options))
    assert (len(allowed.resources), allowed.warnings) == (1, [])


def test_ciphertext_for_an_operator_or_an_application_passes(service, git):
    custom = f"apiVersion: isindir.github.com/v1alpha3\nkind: SopsSecret\nspec:\n  key: {ENC}\n"
    files = under("whole", generating("configMapGenerator", files=["f"]) | {"f": METADATA})
    files |= {"custom.yaml": custom + METADATA, "secrets.yaml": f"a: {ENC}\n{METADATA}"}
    files["script.yaml"] = cm("script", "grep -q ENC[AES256_GCM,data:...] file")
    answer = service.resolve(git.repository(files).request())
    assert [item["kind"] for item in answer.manifests] == ["ConfigMap", "ConfigMap", "SopsSecret"]
    assert answer.manifests[2]["spec"] == {"key": ENC}


@pytest.mark.parametrize("target", [{}, {"targetPath": "v"}], ids=["yaml", "text"])
def test_a_values_key_in_latin_1_is_an_error_if_it_is_used(service, git, target):
    stored = secret("values", {"good": "v: fine"})
    stored["data"]["bad"] = base64.b64encode("v: mot-de-passé".encode("latin-1")).decode()
    repository = git.repository(chart())

    def using(key):
        reference = {"kind": "Secret", "name": "values", "valuesKey": key, **target}
        return repository.request(references=[stored], **overriding({"valuesFrom": reference}))

    assert service.resolve(using("good")).data["web"].endswith("fine")
    detail = service.refusal(using("bad"), "InvalidRequest")
    assert all(words in detail for words in ("team/values, key bad", "UTF-8"))
    assert "passé" not in detail


@pytest.fixture
def mixed(git):
    built = kustomization(resources=["a.yaml"]) | {"a.yaml": cm("built")}
    files = under("podinfo", chart("podinfo")) | under("app", built) | {"a.yaml": cm("plain")}
    return git.repository(files)


def messages(answer):
    return " ".join(f"{warning['code']}: {warning['message']}" for warning in answer["warnings"])


def entries(*given):
    return {"spec": {"packageOverrides": list(given)}}


PREFIX = {"value": {"namePrefix": "p-"}}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            overriding(inline({"v": 1}), name="pod-info"),
            "OverrideIgnored: the packageOverrides entry pod-info matches nothing; the source has "
            "the charts podinfo; the kustomizations app/kustomization.yaml; "
            "the objects built, plain",
        ),
        (overriding(PREFIX, name="app"), "entry app matches nothing"),
        (overriding(PREFIX, PREFIX, name="app/"), "only the first"),
        (entries({"packageName": "kustomization"}), "needs one item"),
        (entries({"packageName": "podinfo", "values": {}}), "values has no effect; the fields"),
        (overriding({"valuesFile": "a"}, name="plain"), "is not for a chart"),
        (entries(*({"packageName": "podinfo", "packageAlias": a} for a in "ab")), "Alias, b;"),
        (entries({"packageName": "podinfo", "packageAlias": "a" * 40}), "ReleaseRenamed"),
        ({"at": {"git-paht": "app"}}, f"git-paht has no effect; did you mean {OCM}/git-path?"),
        ({"at": {"Git_Branch": "x"}}, f"did you mean {OCM}/git-branch?"),
        ({"at": {"git-ref": "x"}}, "SettingIgnored: the Subscription's annotation"),
        ({"at": {"reconcile-option": "overwrite"}}, "is not merge or mergeAndOwn or replace"),
        ({"at": {"reconcile-rate": "high"}}, "is not off"),
        ({"at": {"subscription-pause": "true"}}, "it is a label"),
        ({"labels": {"subscription-paused": "true"}}, "did you mean subscription-pause?"),
        ({"labels": {"subscription-pause": "yes"}}, "is not true or false"),
        ({"labels": {f"{OCM}/git-path": "app"}}, "it is an annotation"),
        ({"spec": {"timeWindow": {}}}, "spec.timeWindow has no effect; did you mean timewindow?"),
        (entries({"packageName": "podinfo", "packageOverride": []}), "mean packageOverrides?"),
        ({"at": {"git-path": "app"}, "spec": {"name": "x"}}, "spec.name has no effect"),
        (
            {"at": {"git-path": "app"}, "spec": {"packageFilter": {"version": "1"}}},
            "version has no",
        ),
    ],
)
def test_what_has_no_effect_gets_a_warning(service, mixed, options, words):
    assert words in messages(service.resolve(mixed.request(**options)))


def test_near_misses_of_the_prefix_on_channels_and_on_objects(service, git):
    marked = json.dumps({f"{OCM}/do-not-delete": "yes", f"{OCM}/reconcile-options": "merge"})
    repository = git.repository(
        {"a.yaml": cm("a").replace("name: a", f"name: a\n  annotations: {marked}")}
    )
    request = repository.request()
    near = ("git-tag", "open-cluster-management.io/git-tag", f"{OCM[:-2]}com/git-tag")
    request["subscription"]["metadata"]["annotations"] = dict.fromkeys(near, "v1")
    request["channels"][0]["metadata"]["annotations"] = {f"{OCM}/git-branch": "next"}
    request["channels"][0]["spec"]["secretref"] = {"name": "login"}
    said = messages(service.resolve(request))
    assert said.count(f"did you mean {OCM}/git-tag?") == 3
    assert f"Channel channels/source's annotation {OCM}/git-branch has no effect" in said
    assert "did you mean secretRef?" in said
    assert "do-not-delete has no effect, since its value is not true or false" in said
    assert f"did you mean {OCM}/reconcile-option?" in said


def test_what_is_in_order_gets_no_warning(service, mixed):
    request = mixed.request(
        at={"git-clone-depth": "20", "reconcile-option": "MergeAndOwn", "cluster-admin": "true"},
        labels={"app": "a", "subscription-pause": "false", f"{OCM}/reconcile-rate": "high"},
        **entries(
            {"packageName": "podinfo", "packageAlias": "a"},
            {"packageName": "podinfo", "packageOverrides": [inline({"vv": 1})]},
            {"packageName": "kustomization", "packageOverrides": [PREFIX]},
            {"packageName": "plain", "packageOverrides": [{"path": "data.v", "value": "2"}]},
        ),
    )
    subscription = request["subscription"]
    subscription["spec"] |= {"placement": {"local": True}, "hooksecretref": {"name": "a"}}
    subscription["metadata"] |= {"generateName": "a", "generation": 1, "finalizers": []}
    subscription["metadata"]["annotations"] |= {"example.com/git-branch": "a", "note": "b"}
    assert service.resolve(request | {"subscription": subscription | {"status": {}}}).warnings == []
