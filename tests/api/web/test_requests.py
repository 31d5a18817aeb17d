"""Bodies, headers, errors and limits of the HTTP API."""

import base64
import json

import pytest

from api import inputs
from fetcher.client import Client
from fetcher.errors import FetcherError, PathNotFound, ServiceUnreachable
from fetcher.models import ResolveRequest, ResolveResponse
from fetcher.plan import make_plan
from fetcher.settings import Settings
from tests.support.objects import as_yaml, chart, cm, request, secret
from tests.support.programs import ROOT
from tests.support.web import WebServer

YAML = {"Content-Type": "application/yaml"}
UNUSED = "http://never-contacted.test/a.git"
OCM_EXAMPLES = ROOT.parent / "shared/data/ocm/examples"


@pytest.fixture
def repo(git):
    return git.repository({"a.yaml": cm("a", namespace="other")})


def test_an_answer_is_what_the_model_says(service, repo):
    repo.commit({"prehook/h.yaml": cm("h"), "values.yaml": "a: 1"})
    response = service.call("POST", "/v1/resolve", {"X-Request-Id": "mine-1"}, json=repo.request())
    answer = response.json()
    assert ResolveResponse.model_validate(answer).model_dump(mode="json") == answer
    assert answer["source"]["revision"] == repo.head()
    assert response.headers["X-Request-Id"] == "mine-1"
    stages = [part.split(";")[0] for part in response.headers["Server-Timing"].split(", ")]
    assert stages == ["plan", "pin", "open", "discover", "render", "shape"]
    [line] = [line for line in service.lines() if line.get("request_id") == "mine-1"]
    assert (line["subscription"], line["status"]) == ("team/app", 200)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_yaml_body(service, repo, encoding):
    text = as_yaml(repo.request()).replace("\n", "\r\n")
    path = "/v1/resolve?clusterAdmin=true&notBefore=2020-01-01T00:00:00+01:00"
    answer = service.call("POST", path, YAML, data=text.encode(encoding)).json()
    assert answer["result"]["resources"][0]["id"] == "/ConfigMap/other/a"


def test_each_query_parameter_reaches_its_field(service, git):
    template = cm("web", "{{ .Release.IsUpgrade }} {{ .Capabilities.KubeVersion }} {{ .Values.v }}")
    edge = {"clusterName": "edge", "clusterOverrides": [{"path": "spec.v", "value": "edge"}]}
    body = git.repository(chart(template=template)).request(spec={"overrides": [edge]})

    def ask(query, body=body):
        return service.call("POST", f"/v1/resolve?{query}", YAML, data=as_yaml(body)).json()

    query = "isUpgrade=true&kubeVersion=1.30.2&cluster=edge&maxAgeSeconds=0"
    answer = ask(query)
    assert answer["result"]["resources"][0]["manifest"]["data"] == {"v": "true v1.30.2 edge"}
    assert ask(f"{query}&knownDigest={answer['digest']}&waitSeconds=0.1")["result"] is None
    assert "inputs" not in answer
    assert "Chart.yaml" in [i["path"] for i in ask(f"{query}&explain=true")["inputs"][0]["paths"]]
    empty = git.repository({"README.md": ""}, "empty").request()
    assert ask("allowEmpty=false", empty)["code"] == "EmptyResult"
    assert ask("allowEmpty=true", empty)["result"]["resources"] == []


def test_a_stage_that_fails_is_timed_only_if_it_asks_a_source(start_service, git):
    service = start_service()
    service.refusal({}, "InvalidRequest")
    service.refusal(git.repository({"a.yaml": "kind: ["}).request(), "InvalidManifest")
    service.refusal(request("Git", f"{git.url}/missing.git"), "SourceNotFound")
    counts = {s: service.metric("stage_seconds_count", stage=s) for s in ("plan", "pin", "render")}
    assert counts == {"plan": 2, "pin": 2, "render": 0}


def test_a_json_body_takes_query_parameters_only_at_their_defaults(service, repo):
    def ask(query):
        body = repo.request(clusterAdmin=True)
        return service.call("POST", f"/v1/resolve?{query}", json=body).json()

    defaults = "waitSeconds=0.0&clusterAdmin=false&releaseRevision=1&cluster=&kubeVersion="
    for query in (defaults, "releaseRevision=0&knownDigest=&notBefore="):
        assert ask(query)["result"]["resources"][0]["id"] == "/ConfigMap/other/a"
    problem = ask(f"{defaults}&isUpgrade=true&maxAgeSeconds=0")
    assert problem["code"] == "InvalidRequest"
    assert "(maxAgeSeconds, isUpgrade) go with a YAML body" in problem["detail"]


def test_no_namespace_is_default(service, repo):
    body = repo.request(spec={"channel": "source"})
    for item in (body["subscription"], *body["channels"]):
        item["metadata"] |= {"namespace": None, "labels": None, "managedFields": []}
    assert service.resolve(body).ids == ["/ConfigMap/default/a"]


@pytest.mark.parametrize(
    ("query", "body", "cause"),
    [
        ("", "", "no Subscription"),
        ("", "kind: [", "body:2"),
        ("", as_yaml(request("Git", UNUSED)) + as_yaml(request("Git", UNUSED, name="b")), "2 Subs"),
        ("?admin=1", as_yaml(request("Git", UNUSED)), "'admin' is not a known"),
        ("?cluster_admin=1", as_yaml(request("Git", UNUSED)), "'cluster_admin' is not a known"),
        ("?waitSeconds=301", as_yaml(request("Git", UNUSED)), "waitSeconds"),
        ("?notBefore=today", as_yaml(request("Git", UNUSED)), "notBefore"),
        ("?isUpgrade=true", "", "the request has no body"),
    ],
    ids=["empty", "broken", "two", "query", "spelling", "range", "type", "only a query"],
)
def test_a_bad_yaml_body(offline, query, body, cause):
    problem = offline.call("POST", f"/v1/resolve{query}", YAML, data=body).json()
    assert problem["code"] == "InvalidRequest"
    assert cause in problem["detail"]


def git_request(**options):
    return request("Git", UNUSED, **options)


def values_from(data, **ref):
    entry = {"valuesFrom": {"kind": "Secret", "name": "v", **ref}}
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": [entry]}]}
    return git_request(spec=spec, references=[secret("v", {}) | {"data": data}])


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ([], "InvalidRequest", "JSON object"),
        ({}, "InvalidRequest", "subscription is required"),
        (git_request(clusteradmin=True), "InvalidRequest", "clusteradmin is not a known field"),
        (git_request(cluster_admin=True), "InvalidRequest", "cluster_admin is not a known field"),
        (git_request(maxAgeSeconds=3601), "InvalidRequest", "maxAgeSeconds"),
        (git_request(waitSeconds=301), "InvalidRequest", "waitSeconds"),
        (git_request(notBefore="2026-01-01T00:00:00"), "InvalidRequest", "notBefore"),
        (git_request(at={"git-path": "a/../.."}), "InvalidRequest", "leaves the source"),
        (git_request(at={"git-tag": 1.1}), "InvalidRequest", "quote it"),
        (
            git_request(spec={"packageFilter": {"version": "latest"}}),
            "InvalidRequest",
            "constraint",
        ),
        (git_request(credentials={"clientCert": "x"}), "InvalidRequest", "clientKey"),
        (request("Git", ""), "InvalidRequest", "spec.pathname"),
        (request("HelmRepo", UNUSED), "InvalidRequest", "spec.name"),
        (git_request(spec={"channel": "a/b"}), "MissingReference", "Channel a/b"),
        (git_request(credentials={}) | {"references": []}, "MissingReference", "channels/login"),
        (values_from({}), "MissingReference", "no key values.yaml"),
        (values_from({}, name="w"), "MissingReference", "Secret team/w"),
        (values_from({"values.yaml": "a: 1"}), "InvalidRequest", "not base64"),
        (values_from({"values.yaml": "WzFd"}), "InvalidRequest", "must be a map"),
        (request("Namespace", "dev"), "UnsupportedChannel", "inside a cluster"),
        (request("remote:file", UNUSED), "UnsupportedChannel", "helmrepo"),
    ],
)
def test_a_bad_request_names_its_cause(offline, body, code, cause):
    assert cause in offline.refusal(body, code)


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("POST", "/v1/resolve", 400, "InvalidRequest"),
        ("GET", "/v1/resolve", 405, "MethodNotAllowed"),
        ("POST", "/healthz", 405, "MethodNotAllowed"),
        ("GET", "/v2", 404, "RouteNotFound"),
        ("POST", "/v1/webhook", 404, "RouteNotFound"),
    ],
)
def test_every_error_is_a_problem(service, method, path, status, code):
    response = service.call(method, path)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.headers["X-Request-Id"]
    assert response.headers.get("Allow") == {405: "POST" if method == "GET" else "GET"}.get(status)


def test_users_text_stays_text_in_the_log(offline):
    name = 'x"}\n{"event": "forged'
    headers = {"X-Request-Id": "a b"}
    response = offline.call("POST", "/v1/resolve", headers, json=request(name, UNUSED))
    [line] = [x for x in offline.lines() if x.get("request_id") == response.headers["X-Request-Id"]]
    assert (line["detail"], line["code"]) == (response.json()["detail"], "UnsupportedChannel")
    assert line["request_id"].isalnum()


def test_limits(start_service, git):
    limits = {"file_bytes": 1000, "objects": 3, "files": 6, "result_bytes": 2500}
    service = start_service(max_request_bytes=5000, **{f"max_{k}": v for k, v in limits.items()})
    too_much = {
        "file_bytes": {"a.yaml": cm("a", "x" * 1000)},
        "objects": {f"{n}.yaml": cm(f"n{n}") for n in range(4)},
        "files": {f"{n}.txt": "" for n in range(7)},
        "result_bytes": {f"{n}.yaml": cm(f"n{n}", "x" * 800) for n in range(3)},
    }
    for limit, files in too_much.items():
        detail = service.refusal(git.repository(files, limit).request(), "LimitExceeded")
        assert f"FETCHER_MAX_{limit.upper()} ({limits[limit]})" in detail
    for path in ("/v1/resolve", "/v1/resolve?isUpgrade=true"):
        for body in (b" " * 5001, iter([b" " * 5001])):
            assert service.call("POST", path, data=body).status_code == 413


def test_the_deepest_manifest_allowed_reaches_the_client(service, git):
    deep = json.loads("[" * 199 + "]" * 199)
    repo = git.repository({"a.yaml": f"{cm('a')}deep: {deep}"})
    with Client(service.url) as client:
        answer = client.resolve(ResolveRequest.model_validate(repo.request()))
    assert answer.result.resources[0].manifest["deep"] == deep
    service.refusal(repo.request(spec={"deep": deep}), "LimitExceeded")


def test_the_client_raises_typed_errors(service, start, repo):
    body = ResolveRequest.model_validate(repo.request(at={"git-path": "nowhere"}))
    for url, error in [(service.url, PathNotFound), (start(WebServer).url, ServiceUnreachable)]:
        with Client(url) as client, pytest.raises(error):
            client.resolve(body)


@pytest.mark.skipif(not OCM_EXAMPLES.is_dir(), reason="OCM's examples are not at hand")
def test_ocms_examples_are_planned_or_refused_with_a_cause():
    settings, outcomes = Settings(), []
    groups = [[path] for path in OCM_EXAMPLES.glob("e2e_example/*")]
    groups += [sorted(path.rglob("*.yaml")) for path in OCM_EXAMPLES.glob("*-*")]
    for files in groups:
        for body in inputs.read_requests(list(map(str, files)), settings).bodies:
            try:
                make_plan(body, "", 0, ["git", "github", "helmrepo", "objectbucket"], settings)
                outcomes.append("planned")
            except FetcherError as error:
                outcomes.append(error.detail)
    refusals = [text for text in outcomes if text != "planned"]
    assert [text for text in refusals if "type Namespace" not in text] == []
    assert len(refusals) < len(outcomes) / 2


@pytest.mark.parametrize("key", ["pgpKeys", "allowedSigners"])
def test_a_key_that_is_not_text_turns_no_check_off(service, repo, key):
    body = repo.request(config={})
    body["references"][0]["binaryData"] = {key: base64.b64encode(b"\x99\x01\xff").decode()}
    service.refusal(body, "VerificationFailed")


def test_a_keystore_beside_the_credentials_does_no_harm(service, repo):
    body = repo.request(credentials={})
    body["references"][0]["data"] = {"store.jks": base64.b64encode(b"\xfe\xed\xfe").decode()}
    assert service.resolve(body).data == {"a": "1"}


def test_a_request_cannot_multiply_its_values(service, repo):
    entry = {"valuesFrom": {"kind": "Secret", "name": "v", "targetPath": "v"}}
    body = repo.request(
        spec={"packageOverrides": [{"packageName": "web", "packageOverrides": [entry] * 50}]},
        references=[secret("v", {"values.yaml": "x" * 100_000})],
    )
    assert "FETCHER_MAX_REQUEST_BYTES" in service.refusal(body, "LimitExceeded")
