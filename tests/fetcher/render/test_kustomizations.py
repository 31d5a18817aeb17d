import json

import pytest

from tests.fetcher.render.reference import (
    at,
    delivered,
    depending,
    deployment,
    kustomization,
    overriding,
    printed,
    write,
)
from tests.servers.git import Link
from tests.support.objects import chart, cm, under
from tests.support.web import WebServer

BASE = under("base", kustomization(resources=["app.yaml"]) | {"app.yaml": deployment()})
SCALE = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: app}\nspec: {replicas: 3}\n"
OPERATIONS = "- {op: replace, path: /spec/replicas, value: 4}\n"
TARGET = {"group": "apps", "version": "v1", "kind": "Deployment", "name": "app"}
REPLACEMENT = """source: {kind: Deployment, fieldPath: metadata.name}
targets:
- select: {kind: Deployment}
  fieldPaths: [spec.template.spec.containers.0.name]
"""
PREFIXES = "namePrefix:\n- {kind: Deployment, path: spec/template/spec/containers/name}\n"
SCHEMA = json.dumps({"definitions": {"example.test.v1.Thing": {"type": "object"}}})
VALUE_TARGETS = "targets:\n- {selector: {kind: Deployment}, fieldPath: metadata/labels/added}\n"


def plugin(kind, **fields):
    return json.dumps({"apiVersion": "builtin", "kind": kind, "metadata": {"name": "p"}, **fields})


# Each field that names a file: the fields of the overlay, given the file's name, and its content.
FIELDS = {
    "resources": (lambda f: {"resources": ["../base", f]}, cm("extra")),
    "bases": (lambda f: {"bases": [f]}, cm("extra")),
    "another case": (lambda f: {"Patches": [{"PATH": f}]}, SCALE),
    "crds": (lambda f: {"crds": [f]}, "{}"),
    "configurations": (lambda f: {"configurations": [f], "namePrefix": "a-"}, PREFIXES),
    "openapi": (lambda f: {"openapi": {"path": f}}, SCHEMA),
    "generators": (lambda f: {"generators": [f]}, plugin("ConfigMapGenerator", literals=["a=b"])),
    "transformers": (lambda f: {"transformers": [f]}, plugin("PatchTransformer", patch=SCALE)),
    "validators": (lambda f: {"validators": [f]}, plugin("LabelTransformer")),
    "patches": (lambda f: {"patches": [{"path": f}]}, SCALE),
    "patchesStrategicMerge": (lambda f: {"patchesStrategicMerge": [f, SCALE]}, SCALE),
    "patchesJson6902": (lambda f: {"patchesJson6902": [{"path": f, "target": TARGET}]}, OPERATIONS),
    "replacements": (lambda f: {"replacements": [{"path": f}]}, REPLACEMENT),
    "files": (
        lambda f: {"configMapGenerator": [{"name": "settings", "files": [f, f"k={f}"]}]},
        "x",
    ),
    "envs": (lambda f: {"secretGenerator": [{"name": "s", "envs": [f]}]}, "A=1\n"),
    "env": (lambda f: {"configMapGenerator": [{"name": "s", "env": f}]}, "A=1\n"),
    **{
        kind: (lambda f, k=kind, w=where, c=config: {w: [plugin(k, **c(f))]}, content)
        for kind, where, config, content in [
            ("ConfigMapGenerator", "generators", lambda f: {"files": [f]}, "x"),
            ("SecretGenerator", "generators", lambda f: {"envs": [f]}, "A=1\n"),
            ("PatchTransformer", "transformers", lambda f: {"path": f}, SCALE),
            ("PatchStrategicMergeTransformer", "transformers", lambda f: {"paths": [f]}, SCALE),
            (
                "PatchJson6902Transformer",
                "transformers",
                lambda f: {"path": f, "target": TARGET},
                OPERATIONS,
            ),
            (
                "ReplacementTransformer",
                "transformers",
                lambda f: {"replacements": [{"path": f}]},
                REPLACEMENT,
            ),
            (
                "ValueAddTransformer",
                "transformers",
                lambda f: {"value": "v", "targetFilePath": f},
                VALUE_TARGETS,
            ),
        ]
    },
}


def overlay(files=None, **fields):
    own = kustomization(**{"resources": ["../base"], **fields})
    return BASE | under("app", own | (files or {}))


def built(folder, files):
    write(folder, files)
    flags = ["--enable-helm", "--load-restrictor=LoadRestrictionsNone"]
    return printed(folder, "kustomize", "build", "app", *flags)


def resolve(service, git, files, **options):
    return service.resolve(git.repository(files).request(clusterAdmin=True, **at("app"), **options))


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.slow
def test_each_field_finds_its_file_here_above_and_at_a_url(service, git, start, tmp_path, field):
    (fields, content), web = FIELDS[field], start(WebServer)
    web.files["/f.yaml"] = content
    expected = built(tmp_path, overlay({"in/f.yaml": content}, **fields("in/f.yaml")))
    repository = git.repository({"app/in/f.yaml": content, "shared/f.yaml": content})
    for name in ("in/f.yaml", "../shared/f.yaml", f"{web.url}/f.yaml"):
        repository.commit(overlay(**fields(name)))
        assert delivered(service.resolve(repository.request(**at("app")))) == expected


SEES = "{{ .Release.Name }} {{ .Release.Namespace }} {{ .Values.v }} {{ .Values.w }}"
WEB = chart(template=cm("{{ .Release.Name }}", SEES), values="v: chart\nw: chart\n")
LABELS = """apiVersion: builtin
kind: LabelTransformer
metadata: {name: labels}
labels: {answer: yes}
fieldSpecs: [{path: metadata/labels, create: true}]
"""
# Its patch is above the kustomization, so the file that has this config is rewritten.
REWRITTEN = f"""{plugin("PatchTransformer", path="../p.yaml")}
---
apiVersion: builtin
kind: AnnotationsTransformer
metadata: {{name: notes}}
fieldSpecs: [{{path: metadata/annotations, create: true}}]
annotations:
  own: kept
  !!merge <<: [{{own: merged, y: n}}, {{y: later, day: 2024-01-31}}]
  last: |
    no line break"""
CASES = {
    "a rewritten plugin config": overlay({"t.yaml": REWRITTEN}, transformers=["t.yaml"])
    | {"p.yaml": SCALE},
    "a merge, and no final line break": {
        "app/kustomization.yaml": "namePrefix: a-\n!!merge <<: {namePrefix: b-}\n"
        "configMapGenerator:\n- name: a\n  literals:\n  - |\n    v=1"
    },
    "a base with a broken second document": overlay()
    | {"base/kustomization.yaml": "resources: [app.yaml]\n---\na: b: c\n"},
    "empty plugin configs, and names in braces": overlay(
        {"{p}.yaml": SCALE, "{t}.yaml": f"{{}}\n---\nkind: List\nitems:\n---\n{LABELS}"},
        patchesStrategicMerge=["{p}.yaml"],
        transformers=["{t}.yaml", "# none"],
    ),
    "transformers": overlay(
        namespace="other",
        nameSuffix="-b",
        labels=[{"pairs": {"a": "08", "b": "y"}, "includeSelectors": True}],
        commonAnnotations={"text": "é 😀 \u2028"},
        images=[{"name": "app", "newTag": "1.10"}],
        replicas=[{"name": "app", "count": 2}],
        configMapGenerator=[{"name": "settings", "files": ["kustomization.yaml", "blob"]}],
        files={"blob": b"\xff\xfe\x00\x01"},
    ),
    "components": overlay(components=["../scale"])
    | under("scale", kustomization(kind="Component", patches=[{"path": "p.yaml"}]))
    | {"scale/p.yaml": SCALE},
    "one base twice": overlay(resources=["a", "b"])
    | under("app/a", kustomization(resources=["../../base"], namePrefix="a-"))
    | under("app/b", kustomization(resources=["../../base"], namePrefix="b-")),
    "links": overlay({"linked": Link("../deep/mid"), "f": Link("../f")}, resources=["linked", "f"])
    | under("deep/mid", kustomization(resources=["../../base"]))
    | {"f": cm("linked")},
    "a folder of plugin configs": overlay({"p.yaml": SCALE}, transformers=["../plugins"])
    | under("plugins", kustomization(resources=["a.yaml"], namePrefix="x-"))
    | {"plugins/a.yaml": f"{LABELS}---\n{plugin('PatchTransformer', path='../app/p.yaml')}"},
    "other names": {
        "app/Kustomization": "resources: [example.test/a/b, ./x/../a.json]",
        "app/example.test/a/b/kustomization.yml": "configMapGenerator: [{name: a}]",
        "app/a.json": '{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}}',
    },
    "origins": overlay(
        resources=["../base", "../f.yaml"], buildMetadata=["originAnnotations"], namePrefix="a-"
    )
    | {"f.yaml": cm("above")},
    "local charts": overlay(
        under("vendor/web", WEB) | {"v.yaml": "v: file\nw: file", "more.yaml": "w: more"},
        namespace="other",
        helmGlobals={"chartHome": "vendor"},
        helmCharts=[
            {"name": "web"},
            {
                "name": "web",
                "releaseName": "a",
                "valuesFile": "v.yaml",
                "valuesInline": {"v": "in"},
            },
            {"name": "web", "releaseName": "b", "additionalValuesFiles": ["more.yaml"]},
            {"name": "web", "releaseName": "c", "valuesInline": {"v": 1}, "valuesMerge": "merge"},
        ],
    ),
    "charts in older spellings": overlay(
        under("charts/web", WEB) | {"g.yaml": plugin("HelmChartInflationGenerator", name="web")},
        generators=["g.yaml"],
        helmChartInflationGenerator=[{"chartName": "web", "releaseName": "old"}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_objects_equal_those_of_kustomize_build(service, git, tmp_path, case):
    assert delivered(resolve(service, git, CASES[case])) == built(tmp_path, CASES[case])


def test_a_chart_comes_through_the_helm_backend(either_helm, git, charts):
    service, seen = either_helm[0], "{{ .Chart.Version }} {{ .Capabilities.KubeVersion.Minor }}"
    charts.publish(chart("db"))
    needs = depending({"name": "db", "version": "1.0.0", "repository": charts.url})
    repository = git.repository(
        kustomization(helmCharts=[{"name": "web", "repo": charts.url, "version": "^1"}])
    )
    for version in ("1.0.0", "1.1.0"):
        charts.publish(chart("web", version, cm("web", seen), more=needs) | {".helmignore": "db*"})
        answer = service.resolve(repository.request(cluster={"kubeVersion": "1.28.0"}))
        assert answer.data == {"web": f"{version} 28", "db": "default"}
    assert not any("Helm" in call.headers.get("User-Agent", "") for call in charts.calls)


def test_a_chart_home_outside_the_repository_is_only_a_place_to_pull_to(
    service, git, charts, tmp_path
):
    charts.publish(chart())
    write(tmp_path, under("web", chart(values="v: outside")))
    repository, entry = git.repository(), {"name": "web", "repo": charts.url}
    for home in (str(tmp_path), "../charts"):
        repository.commit(kustomization(helmGlobals={"chartHome": home}, helmCharts=[entry]))
        assert service.resolve(repository.request()).data == {"web": "default"}


def test_a_changed_base_moves_only_its_overlays(service, git):
    files = overlay() | under("alone", kustomization(resources=["a.yaml"]) | {"a.yaml": cm("a")})
    repository = git.repository(files)

    def digests():
        return [service.resolve(repository.request(**at(p)))["digest"] for p in ("app", "alone")]

    before, renders = digests(), service.renders
    repository.commit({"base/unnamed.yaml": cm("unnamed"), "app/README.md": "new"})
    assert (digests(), service.renders) == (before, renders)
    repository.commit({"base/app.yaml": deployment(annotation=git.url)})
    after = digests()
    assert (after[0] != before[0], after[1], service.renders) == (True, before[1], renders + 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kustomization", {"namePrefix": "b-", "resources": ["../base", "a.yaml"]}),
        ("app/kustomization.yaml", "namePrefix: b-\nresources: [../base, a.yaml]"),
    ],
)
def test_overrides_replace_top_level_keys(service, git, name, value):
    files = overlay({"a.yaml": cm("a")}, namePrefix="a-", nameSuffix="-z")
    answer = resolve(service, git, files, **overriding({"value": value}, name=name))
    assert answer.ids == ["/ConfigMap/team/b-a-z", "apps/Deployment/team/b-app-z"]


TWO = f"{cm('a')}---\n{cm('b')}"


@pytest.mark.parametrize(
    "content",
    [
        TWO.encode("utf-16"),
        ("\ufeff" + TWO).encode("utf-16-be"),
        f"\ufeff---\n{cm('a')}\ufeff---\n{cm('b')}",
        TWO.replace("\n", "\r\n"),
        TWO.replace("\n", "\r"),
        TWO.replace("---", "...\n--- # note"),
    ],
    ids=["utf-16", "utf-16-be", "boms", "crlf", "cr", "markers"],
)
def test_no_document_is_lost(service, git, content):
    files = {"app/kustomization.yaml": "resources: [two.yaml]".encode("utf-16")}
    assert resolve(service, git, files | {"app/two.yaml": content}).data == {"a": "1", "b": "1"}


POLICY = (
    "apiVersion: policy.open-cluster-management.io/v1\nkind: PolicyGenerator\nmetadata: {name: a}\n"
)
FUNCTION = """apiVersion: example.test/v1
kind: Stamper
metadata:
  name: a
  annotations: {config.kubernetes.io/function: "container: {image: stamper}"}
"""


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (overlay({"p.yaml": POLICY}, generators=["p.yaml"]), "PolicyGenerator"),
        (overlay(transformers=[FUNCTION]), "Stamper"),
        (overlay(validators=["../base"]), "plugin Deployment"),
        (overlay(resources=["gone.yaml"]), "'gone.yaml' does not exist"),
        (overlay(patches=[{"path": "gone.yaml"}]), "no file 'gone.yaml'"),
        (overlay({"d/a.yaml": ""}, resources=["d"]), "app/d: it needs exactly one of"),
        (overlay({"Kustomization": "{}"}), "exactly one of"),
        (overlay(resources=["../../outside"]), "leaves its repository"),
        (overlay(resources=["/outside"]), "leaves its repository"),
        (
            overlay(configMapGenerator=[{"name": "a", "files": ["../../a"]}]),
            "leaves its repository",
        ),
        (overlay(resources=["file:///outside"]), "not an http, https or ssh"),
        (
            overlay() | under("base", kustomization(resources=["../app"])),
            "cycle: app -> base -> app",
        ),
        (overlay(components=["../base/app.yaml"]), "must be a folder"),
        (overlay(unknown=1), 'unknown field "unknown"'),
        (overlay(resources=["../bad.yaml"]) | {"bad.yaml": "a: b: c"}, "'../bad.yaml'"),
        (overlay(resources=["../base", "../base/"]), "already registered id"),
        (overlay(helmCharts=[{"name": "web"}]), "has no `repo`"),
        (overlay(helmCharts=[{"name": "../../../web"}]), "leaves its repository"),
        (overlay(helmCharts=[{"name": "web", "version": 1.1}]), "quote it"),
        (
            overlay(
                under("charts/web", WEB), helmCharts=[{"name": "web", "releaseName": "--debug"}]
            ),
            "not a valid `releaseName`",
        ),
        (
            overlay(
                under("charts/web", chart(template='{{ fail "no" }}')), helmCharts=[{"name": "web"}]
            ),
            "web/templates/main.yaml:1:3): no",
        ),
        (CASES["a folder of plugin configs"], "only where Landlock"),
    ],
)
def test_failures_name_their_cause_and_no_staged_path(other_service, git, files, words):
    detail = other_service.refusal(git.repository(files).request(**at("app")), "RenderFailed")
    assert words in detail
    assert not any(
        name in detail
        for name in ("channel-fetcher-render", "kustomize-helm", "_source", "_copies", ".tools")
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.yaml": Link("../../outside")}, "leaves the source"),
        ({"a.yaml": TWO.replace("---", "...")}, "app/a.yaml:"),
        ({"a.yaml": "version https://git-lfs.github.com/spec/v1\n"}, "LFS"),
        ({"kustomization.yaml": "a: b: c"}, "app/kustomization.yaml:1"),
    ],
)
def test_files_that_cannot_be_read(service, git, files, words):
    repository = git.repository(overlay(files, resources=["a.yaml"]))
    assert words in service.refusal(repository.request(**at("app")), "InvalidManifest")


@pytest.mark.parametrize(
    ("bom", "code"), [(b"\xef\xbb\xbf", "InvalidManifest"), (b"", "RenderFailed")]
)
def test_a_resource_that_is_not_utf8_is_named(service, git, bom, code):
    files = kustomization(resources=["a.yaml"]) | {"a.yaml": bom + cm("a", "é").encode("latin-1")}
    assert "a.yaml" in service.refusal(git.repository(files).request(), code)
