import json

import pytest

from tests.fetcher.render.reference import (
    at,
    crd,
    delivered,
    depending,
    deployment,
    inline,
    overriding,
    printed,
    write,
)
from tests.servers.charts import package
from tests.servers.git import Link
from tests.support import programs
from tests.support.objects import chart, cm, config_map, secret, under


def showing(expression, name="web"):
    return cm(name).replace("'1'", f"{{{{ {expression} | toJson | toJson }}}}")


def hook(name, events, weight=None):
    weighed = "" if weight is None else f", helm.sh/hook-weight: '{weight}'"
    return cm(name).replace(
        "data:\n  v", f"  annotations: {{helm.sh/hook: '{events}'{weighed}}}\ndata:\n  v"
    )


SUBCHART = chart("db", template=showing(".Values", "{{ .Chart.Name }}"), values="port: 1\n")
LIBRARY = {
    "Chart.yaml": "apiVersion: v2\nname: common\nversion: 1.0.0\ntype: library\n",
    "templates/_names.tpl": '{{ define "common.name" }}{{ .Release.Name }}-lib{{ end }}',
}
AWKWARD = 'é 😀 \x7f \x85 \u2028 \ufeff \t \n " \\ {{ x }} : # -'
FILE_NAMES = showing('(.Files.Glob "**" | toJson | fromJson | keys | sortAlpha)')
IGNORED = "# c\n*.bak\n/top\nskip/\nconf/*.tmp\n[^a]x\nlit\\*\n templates/off.yaml \r\n"
CASES = {
    "nulls and numbers": (
        chart(template=showing(".Values"), values="a: {b: 1, c: 2}\nown: null\nbig: 1234567\n")
        | {"templates/big.yaml": cm("big", "{{ .Values.big }} {{ .Values.given }}")},
        {"a": {"b": None}, "given": 1234567, "real": 0.5, "texts": ["08", "1e3", "y", "null"]},
    ),
    "awkward text": (
        chart(template=cm("web", "{{ .Values.v | b64enc }}")),
        {"v": AWKWARD},
    ),
    "several documents, lists and blanks": (
        chart(template=f"---\n{cm('a')}--- # note\n{cm('b')}---\n# nothing\n")
        | {
            "templates/empty.yaml": "{{ if false }}x{{ end }}",
            "templates/NOTES.txt": "Hello",
            "templates/deep/list.yaml": "apiVersion: v1\nkind: List\nitems:\n"
            "- {apiVersion: v1, kind: Service, metadata: {name: listed}}\n",
            "templates/block.yaml": cm("block") + "  w: |\n    x\n    ---\n    y\n\n",
            "templates/windows.yaml": "\ufeff" + cm("windows").replace("\n", "\r\n"),
        },
        {},
    ),
    "subcharts, packed and not": (
        chart(
            template=cm('{{ include "common.name" . }}'),
            more=depending(
                {"name": "db", "version": "1.x", "alias": "one"},
                {"name": "db", "version": "1.x", "alias": "two", "condition": "two.enabled"},
                {"name": "common", "version": "*"},
            ),
        )
        | {"charts/db-1.0.0.tgz": package(SUBCHART | {"charts/x.tgz": package(chart("x"))})}
        | under("charts/common", LIBRARY)
        | under("charts/_hidden", chart("hidden")),
        {"global": {"g": 1}, "one": {"port": 2}, "two": {"enabled": False}},
    ),
    "crds and hooks": (
        chart()
        | {
            "crds/two.yaml": f"{crd('as')}---\n{crd('bs')}",
            "templates/hook.yaml": hook("migrate", "pre-install"),
            "templates/tests/test.yaml": hook("probe", "test"),
        },
        {},
    ),
    ".helmignore": (
        chart(template=FILE_NAMES)
        | {".helmignore": IGNORED}
        | dict.fromkeys(["a.bak", "d/a.bak", "top", "d/top", "skip/a", "d/skip/a", "e/skip"], "x")
        | dict.fromkeys(
            ["conf/a.tmp", "conf/d/a.tmp", "ax", "bx", "lit*", "lite", "long" * 40, "é"], "x"
        )
        | {"templates/off.yaml": cm("off"), "templates/.swap": "{{"},
        {},
    ),
    "links": (
        chart(template=showing('(.Files.Get "conf/a.txt")'))
        | {"real/a.txt": "linked", "conf": Link("real")},
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_objects_equal_those_of_helm_template(either_helm, git, tmp_path, case):
    (service, helm), (files, values) = either_helm, CASES[case]
    as_yaml = json.dumps(values, ensure_ascii=False)
    for character in "\x7f\x85\u2028\ufeff":
        as_yaml = as_yaml.replace(character, json.dumps(character)[1:-1].replace("\x7f", "\\x7f"))
    write(tmp_path, under("web", files) | {"values.json": as_yaml})
    flags = ["-n", "team", "-f", "values.json", "--include-crds", "--skip-tests"]
    answer = service.resolve(git.repository(files).request(**overriding(inline(values))))
    assert delivered(answer) == printed(tmp_path, helm, "template", "web", "web", *flags)


def test_origins_hooks_and_crds(either_helm, git):
    generated = f"---\n# Source: other/templates/a.yaml\n{crd('as')}"
    files = chart() | {
        "crds/generated.yaml": generated + generated.replace("as.", "bs."),
        "templates/crd.yaml": crd("templated"),
        "templates/hooks.yaml": "---\n".join(
            [
                hook("late", "post-install, Post-Upgrade", 5),
                hook("early", "pre-install,test", -1),
                hook("odd", "pre-delete", "heavy"),
                hook("probe", "test-success"),
            ]
        ),
        "charts/db.tgz": package(chart("db") | {"crds/c.yaml": crd("cs")}),
    }
    repository = git.repository(under("apps/web", files))
    result = either_helm[0].resolve(repository.request())["result"]
    found = {r["id"].split("/")[-1]: (r["origin"], r["prune"]) for r in result["resources"]}
    assert found == {
        "as.example.test": ("apps/web/crds/generated.yaml", False),
        "bs.example.test": ("apps/web/crds/generated.yaml", False),
        "cs.example.test": ("apps/web/charts/db/crds/c.yaml", False),
        "templated.example.test": ("apps/web/templates/crd.yaml", True),
        "web": ("apps/web/templates/main.yaml", True),
        "db": ("apps/web/charts/db/templates/main.yaml", True),
    }
    assert [
        (h["manifest"]["metadata"]["name"], h["events"], h["weight"]) for h in result["hooks"]
    ] == [
        ("early", ["pre-install"], -1),
        ("odd", ["pre-delete"], 0),
        ("late", ["post-install", "post-upgrade"], 5),
    ]
    assert result["skipped"] == [
        {"origin": "apps/web/templates/hooks.yaml", "reason": "a test hook"}
    ]
    assert all(r["release"] == {"name": "web", "namespace": "team"} for r in result["resources"])


def test_charts_see_the_release_and_the_cluster(either_helm, git):
    seen = (
        "{{ .Release.Namespace }} {{ .Release.IsUpgrade }} {{ .Capabilities.KubeVersion.Minor }} "
        '{{ .Capabilities.APIVersions.Has "example.test/v1/Thing" }}'
    )
    service, repository = either_helm[0], git.repository(chart(template=cm("web", seen)))
    cluster = {"kubeVersion": "v1.29.3-eks-1", "apiVersions": ["example.test/v1/Thing"]}
    upgraded = service.resolve(repository.request(cluster=cluster, isUpgrade=True))
    assert upgraded.data == {"web": "team true 29 true"}
    older = service.resolve(repository.request(cluster={"kubeVersion": "1.25.0"}))
    assert older.data == {"web": "team false 25 false"}


def test_values_are_layered_in_order(service, git):
    files = under("web", chart(template=showing(".Values"), values="a: chart\ngone: chart\n"))
    files["envs/prod.yaml"] = "m: {a: file, b: file, c: file, d: file}\ngone: null\nl: [1, 2]\n"
    references = [
        config_map("map", {"values.yaml": "m: {b: map, c: map, d: map}\nl: [3]"}),
        secret("hidden", {"text": "secret, not: YAML"}),
    ]
    options = overriding(
        {"path": "spec.m.d", "value": "inline"},
        {"valuesFile": "../envs/prod.yaml"},
        {"valuesFrom": {"kind": "ConfigMap", "name": "map"}},
        {
            "valuesFrom": {
                "kind": "Secret",
                "name": "hidden",
                "valuesKey": "text",
                "targetPath": "m.c",
            }
        },
    )
    repository = git.repository(files)
    request = repository.request(references=references, **at("web"), **options)
    answer = service.resolve(request)
    merged = {"a": "file", "b": "map", "c": "secret, not: YAML", "d": "inline"}
    assert json.loads(answer.data["web"]) == {"a": "chart", "l": [3], "m": merged}
    repository.commit({"envs/prod.yaml": "m: {a: changed}"})
    assert json.loads(service.resolve(request).data["web"])["m"]["a"] == "changed"


def test_values_larger_than_a_pipe_arrive_whole(service, git):
    repository = git.repository(chart(template=cm("web", "{{ len .Values.v }}")))
    answer = service.resolve(repository.request(**overriding(inline({"v": "x" * 500_000}))))
    assert answer.data == {"web": "500000"}


def test_what_a_chart_does_not_read_causes_no_render(service, git):
    files = chart(template=deployment("unread")) | {".helmignore": "docs/\nstray\n"}
    repository = git.repository(under("web", files | {"stray": Link("../../outside")}))
    digest, renders = service.resolve(repository.request(**at("web")))["digest"], service.renders
    repository.commit({"web/docs/a.md": "new", "other/a.yaml": cm("a")})
    assert service.resolve(repository.request(**at("web")))["digest"] == digest
    assert service.renders == renders


def test_ignored_files_count_towards_the_limit_on_a_charts_folder(start_service, git):
    service = start_service(max_files=20)
    files = chart() | {".helmignore": "*.bak\n"} | {f"a/{n}.bak": "x" for n in range(10)}
    repository = git.repository(under("web", files))
    assert service.resolve(repository.request(**at("web"))).data == {"web": "default"}
    repository.commit({f"web/b/{n}.bak": "x" for n in range(10)})
    assert "FETCHER_MAX_FILES" in service.refusal(repository.request(**at("web")), "LimitExceeded")


def test_a_packaged_chart_keeps_what_its_helmignore_names(service, charts):
    charts.publish(chart() | {".helmignore": "*.tgz\n", "charts/db.tgz": package(chart("db"))})
    assert service.resolve(charts.request()).data == {"db": "default", "web": "default"}


@pytest.mark.parametrize(
    ("files", "options", "code", "words"),
    [
        (
            chart(template='{{ fail "no way" }}'),
            {},
            "RenderFailed",
            "templates/main.yaml:1:3): no way",
        ),
        (
            chart(template="a: b: c"),
            {},
            "RenderFailed",
            "YAML parse error on web/templates/main.yaml",
        ),
        (chart(template="kind: A\nmetadata: {name: a}"), {}, "RenderFailed", "has no apiVersion"),
        (chart(more="kubeVersion: <1.2.0"), {}, "RenderFailed", "requires kubeVersion"),
        (chart(), {"cluster": {"apiVersions": ["a\0"]}}, "InvalidRequest", "control character"),
        (chart() | {".helmignore": "**/a"}, {}, "RenderFailed", "`**`"),
        (chart() | {".helmignore": "!keep"}, {}, "RenderFailed", "ignores all but"),
        (chart() | {"charts/a.tgz": "text"}, {}, "InvalidManifest", "a.tgz is not a complete"),
        (chart() | {"charts/a.tgz": package({"../../x": ""})}, {}, "InvalidManifest", "is outside"),
        (chart(), overriding({"valuesFile": "no.yaml"}), "PathNotFound", "no.yaml"),
        (chart(), overriding({"valuesFile": "../a.yaml"}), "PathNotFound", "leaves the source"),
        (
            chart() | {"l": "[1]"},
            overriding({"valuesFile": "l"}),
            "InvalidManifest",
            "must be a map",
        ),
    ],
)
def test_failures_name_their_cause(service, git, files, options, code, words):
    detail = service.refusal(git.repository(files).request(**options), code)
    assert words in detail
    assert str(service.folder) not in detail


def with_schema(schema, name="web"):
    return chart(name) | {"values.schema.json": json.dumps(schema)}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"v": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "number"}}},
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "properties": {"v": {"$ref": "number.json"}, "$ref": {}},
            "$defs": {"n": {"$id": "number.json", "type": "number"}},
        },
        {"$schema": "http://json-schema.org/schema#", "properties": {"v": {"type": "number"}}},
    ],
)
def test_a_schema_that_stays_within_itself_is_applied(service, git, schema):
    detail = service.refusal(git.repository(with_schema(schema)).request(), "RenderFailed")
    assert "values don't meet" in detail


@pytest.mark.parametrize("text", ["v: |\n  a", "w: 1\n---\nv: second\n"], ids=["end", "documents"])
def test_a_values_file_is_read_as_by_helm_or_with_a_warning(either_helm, git, tmp_path, text):
    service, helm = either_helm
    write(tmp_path, files := chart(template=cm("web", "{{ b64enc .Values.v }}")) | {"more": text})
    answer = service.resolve(git.repository(files).request(**overriding({"valuesFile": "more"})))
    same = delivered(answer) == printed(tmp_path, helm, "template", ".", "-f", "more", "-n", "team")
    differs = "---" in text and helm == programs.helm3()
    assert (same, answer.warnings) == (not differs, ["DiffersFromHelm"] * differs)


def test_values_from_may_have_several_documents(service, git):
    stored = config_map("map", {"values.yaml": "v: first\n---\nv: second\n"})
    options = overriding({"valuesFrom": {"kind": "ConfigMap", "name": "map"}})
    request = git.repository(chart()).request(references=[stored], **options)
    assert service.resolve(request).data == {"web": "second"}
