"""Values schemas that refer to others. The real helm, with a network, says what is right."""

import json
import subprocess

import pytest

from tests.fetcher.render.reference import depending, inline, kustomization, overriding, write
from tests.servers.charts import package
from tests.support.objects import OCM, basic, chart, under
from tests.support.web import Reply, WebServer

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
NUMBER = {"type": "number"}
VOCABULARIES = {
    f"https://json-schema.org/draft/2020-12/vocab/{name}": True
    for name in ("core", "applicator", "unevaluated", "validation", "meta-data")
}


def ref(url, **more):
    return {"$ref": url, **more}


def of_v(schema, **more):
    return {"properties": {"v": schema}, **more}


GONE = ref("WEB/gone")
# The chart's schema, the server's files, a `v` that passes and one that fails. WEB is the server.
CASES = {
    "relative, transitive and circular": (
        of_v(ref("WEB/a/one?token=t#/definitions/a~1b%20c")),
        {
            "a/one": {"definitions": {"a/b c": ref("../two#n"), "unused": GONE}},
            "two": {"$defs": {"n": {"$anchor": "n", "type": "array", "items": ref("#n")}}}
            | {"not": ref("a/one?token=t")},
        },
        [[[]]],
        [[1]],
    ),
    "each document has its own draft": (
        DRAFT_7 | of_v({"allOf": [ref("WEB/4", type="null"), ref("WEB/7"), ref("WEB/latest")]}),
        {
            "4": DRAFT_4 | {"id": "x", "minimum": 1, "exclusiveMinimum": True},
            "7": DRAFT_7 | ref("#/definitions/n", type="null", definitions={"n": NUMBER}),
            "latest": ref("true", maximum=5),
            "true": True,
        },
        2,
        6,
    ),
    "what helm does not load": (
        of_v(
            {"default": GONE, "examples": [GONE], "enum": [GONE], "const": GONE, "x-more": GONE}
            | {"then": GONE, "additionalItems": GONE, "properties": {"$ref": {"type": "string"}}},
            definitions={"unused": GONE},
        ),
        {},
        GONE,
        ref("other"),
    ),
    "an id is the base, and may be taken twice": (
        {"$id": "WEB/dir/own"} | of_v({"allOf": [ref("a"), ref("b")]}),
        {
            "dir/a": {"$id": "WEB/same", "$defs": {"n": NUMBER}} | ref("WEB/same#/$defs/n"),
            "dir/b": {"$id": "WEB/same", "$defs": {"n": {"minimum": 2}}} | ref("same#/$defs/n"),
        },
        2,
        1,
    ),
    "a custom $schema": (
        {"$schema": "WEB/meta"} | of_v(ref("WEB/a", type="null")),
        {
            "meta": DRAFT_7 | GONE,
            "a": {"$schema": "WEB/usual", "$id": "WEB/usual"} | NUMBER,
            "usual": {"$vocabulary": VOCABULARIES},
        },
        1,
        "text",
    ),
}
SLOW_CASES = {
    "a root that is only a reference": (
        DRAFT_7 | ref("WEB/a#top", required=["ignored"]),
        {"a": DRAFT_7 | {"definitions": {"t": {"$id": "#top"} | of_v({"format": "ipv4"})}}},
        "192.0.2.1",
        "text",
    ),
    "dynamic references": (
        of_v(ref("WEB/numbers")),
        {
            "numbers": ref("list", **{"$defs": {"i": {"$dynamicAnchor": "i"} | ref("n")}}),
            "list": {"items": {"$dynamicRef": "#i"}, "$defs": {"i": {"$dynamicAnchor": "i"}}},
            "n": NUMBER,
        },
        [1],
        ["text"],
    ),
    "recursive references": (
        of_v(ref("WEB/short")),
        {
            "short": DRAFT_2019 | {"$recursiveAnchor": True} | ref("tree", maxItems=1),
            "tree": DRAFT_2019 | {"$recursiveAnchor": True, "items": {"$recursiveRef": "#"}},
        },
        [[1]],
        [[1, 2]],
    ),
    "a pointer into what is no keyword": (
        DRAFT_7 | of_v(ref("#/$defs/a/0"), **{"$defs": {"a": [ref("WEB/n"), GONE]}}),
        {"n": NUMBER},
        1,
        "text",
    ),
    "a pointer also brings in its document's root": (
        of_v(ref("WEB/a#/$defs/n")),
        {"a": {"$defs": {"n": NUMBER}, "items": ref("b")}, "b": {}},
        1,
        "text",
    ),
    "unevaluated properties": (
        of_v(ref("WEB/a", unevaluatedProperties=False)),
        {"a": {"properties": {"description": {"description": "text"}}}},
        {"description": 1},
        {"other": 1},
    ),
    "a schema that helm has": (
        of_v({"allOf": [ref(DRAFT_7["$schema"]), ref("WEB/a")]}),
        {"a": {}},
        NUMBER,
        {"type": 1},
    ),
    "exact numbers": (
        of_v(ref("WEB/a")),
        {"a": '{"exclusiveMaximum": 1.00000000000000000001}'},
        1,
        2,
    ),
    "an escaped keyword": ('{"\\u0024ref": "WEB/a"}', {"a": of_v(NUMBER)}, 1, "text"),
}


@pytest.fixture
def web(start):
    return start(WebServer)


def text_of(schema, web):
    return (schema if isinstance(schema, str) else json.dumps(schema)).replace("WEB", web.url)


def with_schema(schema, web, name="web", **options):
    return chart(name, **options) | {"values.schema.json": text_of(schema, web)}


def asked(web):
    targets = {call.target for call in web.calls}
    web.calls.clear()
    return targets


def helm_accepts(helm, folder, values):
    command, env = [helm, "template", "--values=-", folder], {"HOME": str(folder)}
    done = subprocess.run(command, input=json.dumps(values).encode(), env=env, capture_output=True)
    return done.returncode == 0


@pytest.mark.parametrize(
    "case", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)]
)
def test_values_are_judged_and_urls_fetched_as_by_helm(either_helm, git, web, tmp_path, case):
    (service, helm), (schema, served, good, bad) = either_helm, (CASES | SLOW_CASES)[case]
    web.files = {f"/{path}": text_of(content, web) for path, content in served.items()}
    files = with_schema(schema, web, values="")
    write(tmp_path, files)
    good, bad = ({"v": json.loads(text_of([value], web))[0]} for value in (good, bad))
    assert [helm_accepts(helm, tmp_path, values) for values in (good, bad)] == [True, False]
    expected, request = asked(web), git.repository(files).request
    assert service.resolve(request(**overriding(inline(good)))).data
    assert "at '/v" in service.refusal(request(**overriding(inline(bad))), "RenderFailed")
    assert not any("Helm" in call.headers.get("User-Agent", "") for call in web.calls)
    assert asked(web) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "code", "words"),
    [
        (ref("WEB/gone?token=quince"), "SourceNotFound", "/gone answered HTTP 404"),
        (ref("WEB/page?token=quince"), "RenderFailed", "/page, which is not JSON"),
        (ref("WEB/a?token=quince#/gone"), "RenderFailed", "/a#/gone', which does not exist"),
        (ref("WEB/a#gone"), "RenderFailed", "/a#gone', which does not exist"),
        (ref("WEB/invalid?token=quince"), "RenderFailed", "invalid/type"),
        (ref("beside.json"), "RenderFailed", "beside.json', which is outside it"),
        (ref("http://["), "RenderFailed", "not a URL"),
        ({"$schema": "WEB/loop"}, "RenderFailed", "leads back to itself"),
        ({"$schema": "WEB/gone", "$id": "WEB/gone"}, "SourceNotFound", "/gone"),
        ({"$schema": "WEB/unknown"}, "RenderFailed", "`$vocabulary`"),
        ('{"$ref": "WEB/a"', "RenderFailed", "not a valid JSON schema"),
    ],
)
def test_what_helm_refuses_is_refused(either_helm, git, web, tmp_path, schema, code, words):
    service, helm = either_helm
    served = {
        "/a": {},
        "/page": "<html>",
        "/invalid": {"type": 1},
        "/loop": {"$schema": "WEB/loop"},
    }
    served["/unknown"] = {"$vocabulary": VOCABULARIES | {"WEB/words": True}}
    web.files = {path: text_of(content, web) for path, content in served.items()}
    files = with_schema(schema, web) | {"beside.json": "{}"}
    write(tmp_path, files)
    assert not helm_accepts(helm, tmp_path, {})
    detail = service.refusal(git.repository(files).request(), code)
    assert (words in detail, "quince" in detail) == (True, False), detail


def test_no_file_is_read(other_service, git, web, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    web.files["/a"] = json.dumps(ref(file.as_uri()))
    for schema in (ref(file.as_uri()), ref(str(file)), {"$schema": file.as_uri()}, ref("WEB/a")):
        repository = git.repository(with_schema(schema, web), f"app{len(git.repositories)}")
        assert "outside it" in other_service.refusal(repository.request(), "RenderFailed")


def test_a_changed_schema_is_applied_and_an_outage_is_bridged(service, git, web):
    request = git.repository(with_schema(of_v(ref("WEB/a")), web)).request
    web.files["/a"] = json.dumps(NUMBER)
    service.refusal(request(), "RenderFailed")
    web.files["/a"] = "{}"
    digest = service.resolve(request())["digest"]
    web.files["/a"] = "true"
    assert service.resolve(request())["digest"] == digest
    web.intercept = lambda call: Reply(503)
    service.refusal(request(), "SourceUnreachable")
    assert service.resolve(request(maxAgeSeconds=1e-6))["source"]["stale"]


def test_the_allow_list_and_the_limits_apply(start_service, git, web):
    service = start_service(allowed_sources=git.url, max_nesting=2)
    repository = git.repository(with_schema(ref("WEB/a"), web))
    assert f"{OCM}/skip-schema" in service.refusal(repository.request(), "SourceNotAllowed")
    assert service.resolve(repository.request(at={"skip-schema-validation": "true"})).data
    assert web.calls == []
    git.files = {f"/{number}": json.dumps(ref(str(number + 1))) for number in range(3)}
    repository.commit(with_schema(ref("WEB/0"), git))
    assert "FETCHER_MAX_NESTING" in service.refusal(repository.request(), "LimitExceeded")
    git.files["/0"] = '{"not":' * 201 + "{}" + "}" * 201
    assert "FETCHER_MAX_YAML_DEPTH" in service.refusal(repository.request(), "LimitExceeded")


def test_credentials_stay_with_their_origin(service, git, web):
    git.authorization = basic("me", "right")
    git.files = {"/a": text_of(ref("WEB/b"), web), "/c": "{}"}
    web.files["/b"] = "{}"
    repository = git.repository(with_schema(ref("WEB/a"), git))
    request = repository.request(credentials={"user": "me", "accessToken": "right"})
    assert service.resolve(request).data
    assert {call.headers.get("Authorization") for call in web.calls} == {None}
    web.files["/b"] = text_of(ref("WEB/c"), git)
    service.refusal(request, "SourceAuthFailed")


def test_subcharts_and_a_kustomizations_charts_are_checked(either_helm, git, web):
    service, db = either_helm[0], with_schema(of_v(ref("WEB/n")), web, "db")
    web.files["/n"] = json.dumps(NUMBER)
    for files in (
        chart() | {"charts/db.tgz": package(db)},
        kustomization(helmCharts=[{"name": "db"}]) | under("charts/db", db),
    ):
        repository = git.repository(files, f"app{len(git.repositories)}")
        assert "want number" in service.refusal(repository.request(), "RenderFailed")


@pytest.mark.parametrize(
    "schema",
    [GONE, *(pytest.param(s, marks=pytest.mark.slow) for s in (ref("beside.json"), "not JSON"))],
)
def test_a_disabled_subcharts_schema_fails_nothing(either_helm, git, web, tmp_path, schema):
    service, helm = either_helm
    needs = depending({"name": "db", "version": "1.0.0", "condition": "wanted"})
    files = chart(more=needs) | under("charts/db", with_schema(schema, web, "db"))
    write(tmp_path, files)
    request = git.repository(files).request
    for values in ({"wanted": False}, {"wanted": True}):
        response = service.post(request(**overriding(inline(values))))
        assert response.ok == helm_accepts(helm, tmp_path, values) != values["wanted"]
    assert schema != GONE or "/gone answered HTTP 404" in response.json()["detail"]
