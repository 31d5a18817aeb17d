"""What is found under a Subscription's path."""

import json

import pytest

from tests.support.objects import chart, cm, config_map, under

OBJECT = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "j"}, "data": {"v": "1"}}
KUSTOMIZED = {"kustomization.yaml": "resources: [k.yaml]", "k.yaml": cm("k"), "x.yaml": cm("x")}
NAMED_LIST = "apiVersion: a.test/v1\nkind: AllowList\nmetadata: {name: a}\nitems: "
A_AND_B = {"app/a.yaml": cm("a"), "app/sub/b.yaml": cm("b")}


def listed(*items, kind="List"):
    return json.dumps({"apiVersion": "v1", "kind": kind, "items": list(items) or None})


def ignoring(patterns):
    return A_AND_B | {"app/.kubernetesignore": patterns}


FOUND = {
    "endings": (
        under("app", {"a.YAML": cm("a"), "b.yml": cm("b"), "j.json": json.dumps(OBJECT)})
        | {"app/c.txt": cm("c"), "app2/d.yaml": cm("d")},
        "a b j",
    ),
    "nested lists": ({"app/l.json": listed(json.loads(listed(OBJECT)))}, "j"),
    "typed list": (
        {
            "app/l.json": listed(
                {"metadata": {"name": "t"}, "data": {"v": ""}}, kind="ConfigMapList"
            )
        },
        "t",
    ),
    "null items": (A_AND_B | {"app/l.json": listed(kind="ConfigMapList")}, "a b"),
    "units hide what is below": (
        under("app/k", KUSTOMIZED) | under("app/c", chart() | {"extra.yaml": cm("y")}),
        "k web",
    ),
    "a component": (
        A_AND_B | {"app/c/kustomization.yaml": "kind: Component", "app/c/x.yaml": cm("x")},
        "a b",
    ),
    "a library chart": (A_AND_B | under("app/c", chart(more="type: library")), "a b"),
    "ignore all but one": (ignoring("*\n!b.yaml"), "b"),
    "ignore all but one at the top": (ignoring("/*\n!/a.yaml"), "a"),
    "ignore with many wildcards": (ignoring("app/**/s*b/**/*b*.y*l"), "a"),
    "ignore that could backtrack for ever": (
        ignoring("*a" * 30 + "*c\n" + "**/a/" * 20 + "c")
        | {"app/" + "a" * 99 + ".yaml": cm("a"), "app/" + "a/" * 60 + "b.yaml": cm("b")},
        "a b",
    ),
    "ignore from the root": (ignoring("app/sub/"), "a"),
    "ignore from the folder": (ignoring("/a.yaml"), "b"),
    "either negation wins": (ignoring("/a.yaml\n!app/a.yaml"), "a b"),
    "ignore file from Windows": (ignoring("sub/\r\n".encode("utf-16")), "a"),
    "ignore a unit": (ignoring("k/\n!a.yaml") | under("app/k", KUSTOMIZED), "a b"),
    "ignore a broken file": (ignoring("bad.yaml") | {"app/bad.yaml": "kind: {{"}, "a b"),
    "no name": ({"app/a.yaml": "apiVersion: v1\nkind: ConfigMap\ndata: {v: x}"}, "app"),
}


@pytest.mark.parametrize(("files", "names"), FOUND.values(), ids=FOUND)
def test_what_is_found(service, git, files, names):
    answer = service.resolve(git.repository(files).request(at={"git-path": "app"}))
    assert sorted(answer.data) == names.split()


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, "a b"),
        ({"at": {"git-path": "/app/sub/"}}, "b"),
        ({"at": {"git-path": "./app/a.yaml"}}, "a"),
        ({"at": {"git-path": "nowhere", "github-path": "app/sub"}}, "b"),
        (
            {
                "spec": {"packageFilter": {"filterRef": {"name": "where"}}},
                "references": [config_map("where", {"path": "app/sub"})],
            },
            "b",
        ),
    ],
)
def test_the_path(service, git, options, names):
    repo = git.repository(A_AND_B | {".github/ci.yaml": cm("ci"), ".gitlab-ci.yml": "kind: ["})
    assert sorted(service.resolve(repo.request(**options)).data) == names.split()


def test_what_is_not_an_object_is_listed(service, git):
    files = {"a.yaml": cm("a") + "---\nreplicas: 3\n", "notes.yaml": "a: [", "b.json": "[1]"}
    skipped = service.resolve(git.repository(files).request())["result"]["skipped"]
    assert [item["origin"] for item in skipped] == ["a.yaml", "b.json", "notes.yaml"]
    assert skipped[0]["reason"] == "line 8: not a Kubernetes object"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (cm("a") + "  bad: [\n", "bad.yaml:8"),
        (cm("a") + "---\nkind: Pod\nmetadata: {}", "bad.yaml:8: the object has no apiVersion"),
        ("apiVersion: v1\nmetadata: {name: a}", "has no kind"),
        (cm("a", "é").encode("latin-1"), "bad.yaml:6: the text is not UTF-8"),
        (cm("a").encode("utf-16-le"), "control characters"),
        (cm("a").replace(": ", ":\u00a0"), "bad.yaml:"),
        ("apiVersion:v1\nkind:Pod", "ordinary space"),
        (json.dumps([OBJECT]), "bare list"),
        (NAMED_LIST + "[10.0.0.1]", "an item that is not an object"),
        (NAMED_LIST + "[{cidr: 10.0.0.0/8}]", "an item that is not an object"),
        (cm("123"), "metadata.name must be a string"),
        ("<<<<<<< HEAD\n" + cm("a") + "=======\n", "bad.yaml:"),
    ],
)
def test_a_broken_manifest_is_never_dropped(service, git, content, cause):
    repo = git.repository({"good.yaml": cm("good"), "bad.yaml": content})
    detail = service.refusal(repo.request(), "InvalidManifest")
    assert cause in detail
    assert ".kubernetesignore" in detail


@pytest.mark.parametrize("pattern", ["[z-a]", "!"])
def test_a_bad_ignore_pattern(service, git, pattern):
    body = git.repository(ignoring(f"# note\n{pattern}")).request(at={"git-path": "app"})
    assert "app/.kubernetesignore:2" in service.refusal(body, "InvalidManifest")


def test_nothing_is_an_error_unless_allowed(service, git):
    repo = git.repository({"app/README.md": "soon"})
    service.refusal(repo.request(), "EmptyResult")
    assert service.resolve(repo.request(allowEmpty=True)).resources == []
    service.refusal(repo.request(at={"git-path": "ap"}, allowEmpty=True), "PathNotFound")


def test_hook_folders_count_only_directly_under_the_path(service, git):
    files = {"prehook/a.yaml": cm("a"), "posthook/x/b.yaml": cm("b"), "x/prehook/c.yaml": cm("c")}
    answer = service.resolve(git.repository(under("app", files)).request(at={"git-path": "app"}))
    hooks = {hook["id"]: hook["events"] for hook in answer["result"]["hooks"]}
    assert hooks == {"/ConfigMap/team/a": ["prehook"], "/ConfigMap/team/b": ["posthook"]}
    assert answer.ids == ["/ConfigMap/team/c"]


@pytest.fixture
def charts(git):
    versions = [("web", "1.9.0"), ("web", "1.10.0"), ("db", "2.0.0")]
    files = {}
    for name, version in versions:
        files |= under(f"{name}-{version}", chart(name, version, cm(name, version)))
    return git.repository(files)


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        ({}, {"web": "1.10.0", "db": "2.0.0"}),
        ({"name": "db"}, {"db": "2.0.0"}),
        ({"name": "web", "packageFilter": {"version": "~1.9"}}, {"web": "1.9.0"}),
    ],
)
def test_charts_are_selected_by_name_and_version(service, charts, spec, data):
    assert service.resolve(charts.request(spec=spec)).data == data


@pytest.mark.parametrize("spec", [{"name": "wbe"}, {"packageFilter": {"version": "3.x"}}])
def test_a_chart_that_is_not_there_is_an_error(service, charts, spec):
    charts.commit({"plain.yaml": cm("plain")})
    assert "web 1.10.0" in service.refusal(charts.request(spec=spec), "ChartNotFound")
