"""Requests as Go writes them: with nulls, with zero values, and with objects that have no kind."""

import pytest

from fetcher.models import Cluster, ResolveRequest
from tests.support.objects import chart, cm, config_map, request, secret

BASE64 = "aGVsbG8="  # It stands for `hello`.
VALUES = cm("web", "{{ .Values.Secret }} {{ .Values.ConfigMap }}")


def optional_fields(model):
    return [field.alias for field in model.model_fields.values() if not field.is_required()]


@pytest.fixture
def repo(git):
    template = cm("web", "{{ .Release.Revision }} {{ toJson .Values }}")
    return git.repository(chart(template=template, values="v: 1\nw: 2\n"))


def with_overrides(repo, *items, **options):
    entry = {"packageName": "web", "packageOverrides": list(items)}
    return repo.request(spec={"packageOverrides": [entry]}, **options)


def test_nulls_and_zero_values_count_as_absent(service, repo):
    plain = repo.request()
    variants = [
        dict.fromkeys(optional_fields(ResolveRequest)) | {"channels": plain["channels"]},
        {"cluster": dict.fromkeys(optional_fields(Cluster))},
        {"references": [None], "cluster": {"apiVersions": [None]}},
        {"releaseRevision": 0, "notBefore": "0001-01-01T00:00:00Z", "waitSeconds": 0},
        {"notBefore": "", "knownDigest": "", "knownResultDigest": "", "knownRevision": ""},
    ]
    for fields in variants:
        assert service.resolve(plain | fields).data == {"web": '1 {"v":1,"w":2}'}, fields


@pytest.mark.parametrize("kind", [{}, {"kind": ""}, {"kind": None}])
def test_objects_as_client_go_returns_them(service, repo, kind):
    nulls = {"labelSelector": {"matchLabels": {"a": None}}, "annotations": {"a": None}}
    nulls["unknown"] = None
    body = repo.request(spec={"packageFilter": nulls, "allow": None, "timewindow": None})
    for item in (body["subscription"], *body["channels"]):
        del item["kind"], item["apiVersion"]
        item |= kind | {"status": {"lastUpdateTime": None}}
        item["metadata"] |= {"creationTimestamp": None, "annotations": None}
    answer = service.resolve(body)
    assert (answer.ids, answer.warnings) == (["/ConfigMap/team/web"], [])


def test_a_null_in_a_value_still_removes_a_charts_default(service, repo):
    body = with_overrides(repo, {"path": "spec", "value": {"w": None}, "valuesFrom": None})
    assert service.resolve(body).data == {"web": '1 {"v":1}'}


def test_an_empty_values_key_is_the_default_one(service, repo):
    item = {"valuesFrom": {"kind": "Secret", "name": "v", "valuesKey": "", "optional": True}}
    body = with_overrides(repo, item, references=[secret("v", {"values.yaml": "v: 3"})])
    assert service.resolve(body).data == {"web": '1 {"v":3,"w":2}'}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"subscription": None}, "subscription is required"),
        ({"refs": None}, "refs is not a known field"),
        ({"cluster_admin": None}, "cluster_admin is not a known field"),
        ({"cluster": {"version": None}}, "cluster.version is not a known field"),
    ],
)
def test_a_null_hides_no_mistake(offline, fields, cause):
    body = request("Git", "http://never-contacted.test/a.git") | fields
    assert cause in offline.refusal(body, "InvalidRequest")


def test_credentials_with_no_kind(service, source):
    body = source.request(config={"insecureSkipVerify": "true"})
    for item in body["references"]:
        del item["kind"]
    assert service.resolve(body).data == {"web": "one"}


def bare(value=BASE64, uid="", **fields):
    metadata = {"name": "v", "namespace": "team", "uid": uid}
    return {"metadata": metadata, "data": {"k": value} if value else None, **fields}


SERVED_SECRET, SERVED_MAP = bare(uid="1", type="Opaque"), bare(uid="2")
SECRET, MAP, BOTH = ["Secret"], ["ConfigMap"], ["Secret", "ConfigMap"]
AMBIGUOUS = None
CASES = {
    "a served Secret": (SECRET, [SERVED_SECRET], "hello -"),
    "a served ConfigMap that holds base64": (MAP, [SERVED_MAP], f"- {BASE64}"),
    "both, served": (BOTH, [SERVED_MAP, SERVED_SECRET], f"hello {BASE64}"),
    "a Secret is not the ConfigMap": (BOTH, [SERVED_SECRET], "hello -"),
    "nor when only that is named": (MAP, [SERVED_SECRET], "- -"),
    "a ConfigMap is not the Secret": (BOTH, [bare("a b", uid="2")], "- a b"),
    "one that is sent twice": (SECRET, [SERVED_SECRET, SERVED_SECRET], "hello -"),
    "one that nothing names": ([], [bare(), bare("eA==")], "- -"),
    "stringData": (BOTH, [bare(stringData={"k": "plain"})], "plain -"),
    "binaryData": (BOTH, [bare("", binaryData={"k": BASE64})], "- hello"),
    "a Secret with no type": (SECRET, [bare(kind="")], "hello -"),
    "an empty one": (SECRET, [bare("")], "- -"),
    "a ConfigMap with no uid": (MAP, [bare()], f"- {BASE64}"),
    "only the ConfigMap exists": (BOTH, [SERVED_MAP], f"- {BASE64}"),
    "beside one with a kind": (BOTH, [bare(), config_map("v", {"k": "x"})], "hello x"),
    "a uid and no type where a Secret is named": (SECRET, [SERVED_MAP], AMBIGUOUS),
    "one for two": (BOTH, [bare()], AMBIGUOUS),
    "two alike": (BOTH, [bare(), bare("eA==")], AMBIGUOUS),
    "two Secrets": (SECRET, [SERVED_SECRET, bare("eA==", type="Opaque")], AMBIGUOUS),
    "the fields of both": (SECRET, [bare(type="Opaque", binaryData={"b": BASE64})], AMBIGUOUS),
}


def test_a_reference_with_no_kind_is_never_mistaken(service, git):
    """Each `valuesFrom` is optional, so that an object that is passed over causes no error."""
    repo = git.repository(chart(template=VALUES, values="Secret: '-'\nConfigMap: '-'\n"))
    for case, (named, references, expected) in CASES.items():
        ref = {"name": "v", "valuesKey": "k", "optional": True}
        items = [{"valuesFrom": ref | {"kind": kind, "targetPath": kind}} for kind in named]
        body = with_overrides(repo, *items, references=references, maxAgeSeconds=3600)
        answer = service.post(body).json()
        if expected is AMBIGUOUS:
            assert answer.get("code") == "InvalidRequest", case
            assert "team/v has no kind" in answer["detail"], case
            continue
        [resource] = answer["result"]["resources"]
        assert resource["manifest"]["data"]["v"] == expected, case
        assert resource["sensitive"] == (not expected.startswith("-")), case
