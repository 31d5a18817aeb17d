"""A file, link or subchart that no render needs never fails a result."""

import pytest

from tests.fetcher.render.reference import (
    delivered,
    depending,
    deployment,
    inline,
    kustomization,
    overriding,
    printed,
    run,
    write,
)
from tests.servers.charts import package
from tests.servers.git import Link, Submodule
from tests.servers.lfs import LfsServer
from tests.support import programs
from tests.support.objects import chart, cm, under
from tests.support.web import Reply

pytestmark = pytest.mark.slow

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 3\n"
BROKEN = {
    "lfs": ("img/icon.png", POINTER),
    "dangling": ("img/icon.png", Link("nothing")),
    "outside": ("img/icon.png", Link("../../outside")),
    "circular": ("img/up", Link("..")),
    "large": ("img/icon.png", bytes(6 << 20)),
    "backslash": ("img/a\\values.schema.json", "{}"),
    "dots": ("..data", "x"),
    "submodule": ("img", Submodule("../missing.git", "a" * 40)),
}
LOOP = 'range $p, $_ := .Files.Glob "conf/*" }}{{ $.Files.Get $p }}{{ end'
VOLATILE = deployment("web", "{{ randAlphaNum 9 }}")


def reading(call):
    return chart(template=cm("web", f"{{{{ {call} }}}}")) | {"conf/a.txt": "text"}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_fails_only_a_chart_that_can_read_it(service, git, case):
    path, content = BROKEN[case]
    repository = git.repository(reading('.Files.Get "conf/a.txt"') | {path: content})
    answer = service.resolve(repository.request())
    assert (answer.data, answer.warnings) == ({"web": "text"}, [])
    repository.commit(reading('.Files.Glob "**" | len'))
    assert service.post(repository.request()).status_code in (422, 424)


@pytest.mark.parametrize(
    ("call", "reaches"),
    [
        ('.Files.Get "img/icon.png"', True),
        ('$.Files.Glob "img/*.png" | len', True),
        ('.Files.Glob "{conf,img}/*" | len', True),
        ('.Files.Get (printf "img/%s" .Values.v)', True),
        (".Files.Get .Values.v", True),
        ('"img/icon.png" | .Files.Get', True),
        ("with .Files }}{{ len . }}{{ end", True),
        ('(index . "Files").Get "img/icon.png"', True),
        ('$p := "img/icon.png" }}{{ .Files.Get $p', True),
        ('.Files.Get (printf "./img/%s" "icon.png" | clean)', True),
        ('tpl (.Files.Get "README.md") .', True),
        (f"{LOOP} }}}}{{{{ range $p := .Values.list }}}}{{{{ $.Files.Get $p }}}}{{{{ end", True),
        ("1 }}{{/* .Files.Get .path */}}{{ 1", False),
        ('.Files.Glob "img/*.txt" | len', False),
        ('.Files.Get (printf "conf/%s.txt" "a")', False),
        (LOOP, False),
    ],
)
def test_what_a_template_can_reach(service, git, call, reaches):
    prose = {"README.md": "{{ .Files.Get .Values.v }}", "values.yaml": "# See .Files.Get\nv: a"}
    repository = git.repository(reading(call) | prose | {"img/icon.png": Link("../../outside")})
    if reaches:
        assert "img/icon.png" in service.refusal(repository.request(), "InvalidManifest")
    else:
        assert service.resolve(repository.request()).data.keys() == {"web"}


def test_values_and_parents_reach_files_too(service, git):
    files = reading("tpl .Values.v .") | under("charts/db", chart("db") | {"a": Link("none")})
    repository = git.repository(files)
    assert service.resolve(repository.request()).data == {"web": "default", "db": "default"}
    reaching = overriding(inline({"v": '{{ .Subcharts.db.Files.Get "a" }}'}))
    assert "charts/db/a" in service.refusal(repository.request(**reaching), "PathNotFound")


@pytest.mark.parametrize("path", ["templates/b.yaml", "crds", "values.schema.json", "charts/db"])
def test_what_helm_itself_reads_is_always_needed(service, git, path):
    repository = git.repository(chart() | {path: Link("nothing")})
    assert path in service.refusal(repository.request(), "PathNotFound")


@pytest.mark.parametrize("call", ['.Files.Get "lib-1.2/a.txt"', '.Files.Glob "l**.txt" | len'])
def test_a_submodule_that_is_needed_is_fetched(service, git, call):
    library = git.repository({"a.txt": "shared"}, "library")
    files = reading(call) | {"lib-1.2": Submodule(library.url, library.head())}
    assert service.resolve(git.repository(files).request()).data == {
        "web": "1" if "Glob" in call else "shared"
    }


def needing(url, values, template=None, **fields):
    wanted = {"name": "db", "version": "1.0.0", "repository": url, **fields}
    return chart(template=template, values=values, more=depending(wanted))


@pytest.mark.parametrize(
    ("fields", "values", "fetched"),
    [
        ({"condition": "db.enabled"}, "db: {enabled: false}", False),
        ({"condition": "unset,global.db", "alias": "x"}, "global: {db: false}", False),
        ({"condition": "db", "alias": "x", "version": ">0.9.0 <2"}, "db: false", False),
        ({"condition": "db", "alias": "x", "version": "1.x"}, "db: false", False),
        ({"tags": ["a", "b"]}, "tags: {a: false}", False),
        ({"tags": ["a", "b"]}, "tags: {a: false, b: true}", True),
        ({"tags": ["a"], "condition": "db.enabled"}, "tags: {a: false}", True),
        ({"condition": "db.enabled"}, "db: {enabled: 'false'}", True),
        ({"condition": "db.enabled,off"}, "'off': false", True),
    ],
)
def test_a_dependency_that_is_off_is_not_fetched(
    either_helm, git, charts, tmp_path, fields, values, fetched
):
    charts.publish(chart("db", values="enabled: true\nv: db"))
    seen = "{{ toJson .Values | b64enc }} {{ len .Chart.Dependencies }} {{ len .Subcharts }}"
    files = needing(charts.url, values, cm("web", seen), **fields)
    service, helm = either_helm
    answer = service.resolve(git.repository(files).request())
    assert bool(charts.calls) == fetched
    write(tmp_path / "web", files)
    run(tmp_path, helm, "dependency", "update", "web")
    assert delivered(answer) == printed(tmp_path, helm, "template", "web", "web", "-n", "team")


@pytest.mark.parametrize(
    ("url", "vendored"),
    [
        ("http://127.0.0.1:{port}", {}),
        ("@private", {}),
        ("file://../none", {}),
        ("", {"charts/db-1.0.0.tgz": POINTER}),
        ("", {"charts/db-1.0.0.tgz": "damaged"}),
        ("", under("charts/db", chart("db") | {"templates/b.yaml": Link("none")})),
        ("", {"charts/db.tgz": package(chart("db") | {"values.schema.json": '{"$ref": "no"}'})}),
    ],
)
def test_a_broken_dependency_fails_only_while_it_is_on(service, git, url, vendored):
    url = url.format(port=programs.free_port())
    repository = git.repository(
        needing(url, "v: 1\ndb: {use: true}", condition="db.use") | vendored
    )
    answer = service.resolve(repository.request(**overriding(inline({"db": {"use": False}}))))
    assert (answer.data, answer.warnings) == ({"web": "1"}, [])
    assert service.post(repository.request()).status_code != 200


def test_a_subchart_that_is_on_is_not_taken_for_one_that_is_off(service, start):
    lfs = start(LfsServer)
    files = needing("", "v: 1\ndb: {use: false}", condition="db.use")
    files |= lfs.keep({"charts/db-2fa-1.0.0.tgz": package(chart("db-2fa"))})
    assert service.resolve(lfs.repository(files).request()).data.keys() == {"web", "db-2fa"}


def test_the_defaults_of_an_unlisted_subchart_can_turn_a_dependency_on(service, git, charts):
    charts.publish(chart("db"))
    files = needing(charts.url, "tags: {a: false}", condition="other.db", tags=["a"])
    files |= under("charts/other", chart("other", values="db: true"))
    assert "db" in service.resolve(git.repository(files).request()).data


def test_the_same_holds_below_a_dependency_and_in_a_kustomization(service, git):
    middle = needing("@gone", "v: 1", condition="db.use")
    wanted = {"name": "web", "version": "1.0.0", "repository": "file://../web", "alias": "mid"}
    top = chart("top", values="v: 2", more=depending(wanted))
    entry = {"name": "top", "valuesInline": {"mid": {"db": {"use": False}}}}
    files = under("charts", under("web", middle) | under("top", top))
    repository = git.repository(files | kustomization(helmCharts=[entry]))
    assert service.resolve(repository.request()).data == {"top": "2", "web": "1"}


def test_volatile_fields_still_derive_from_a_dependency_that_is_off(service, git, charts):
    """Unless the list of APIs is complete. If a failure moved the digest, values would rotate."""
    charts.publish(chart("db"))
    files = needing(charts.url, "db: {use: false}", VOLATILE, condition="db.use")
    vendored = git.repository(files | under("charts/db", chart("db")), "vendored")
    request = git.repository(files).request()
    assert service.resolve(request)["digest"] == service.resolve(vendored.request())["digest"]
    complete = request | {"cluster": {"apiVersions": ["v1"], "apiVersionsComplete": True}}
    digest = service.resolve(complete)["digest"]
    for status, code in ((503, "SourceUnreachable"), (403, "SourceAuthFailed")):
        charts.intercept = lambda call, status=status: Reply(status)
        service.refusal(request, code)
        assert service.resolve(complete | {"allowEmpty": status == 503})["digest"] == digest
    never = git.repository(needing("@gone", "db: {use: false}", VOLATILE, condition="db.use"), "b")
    assert service.resolve(never.request()).warnings == ["VolatileFields"]


def test_helm_has_the_last_word_on_what_is_off(either_helm, git, charts):
    """Once kustomize has merged inline values, `no` is a text, which turns nothing off."""
    charts.publish(chart("db"))
    files = under("charts/web", needing(charts.url, "db: {use: no}", condition="db.use"))
    files |= kustomization(helmCharts=[{"name": "web", "valuesInline": {"v": "b"}}])
    answer = either_helm[0].resolve(git.repository(files).request())
    assert answer.data == {"web": "b", "db": "default"}


@pytest.mark.parametrize("wrap", [False, True], ids=["chart", "kustomization"])
def test_the_schema_of_a_subchart_is_needed_only_while_that_is_on(service, git, charts, wrap):
    """The subchart's own values decide, so it is not known beforehand whether it is on."""

    def using(switch):
        schema = {"values.schema.json": f'{{"$ref": "{charts.url}/missing.json"}}'}
        database = chart("db", values=f"use: {switch}") | schema
        files = needing("", "v: 1", condition="db.use") | under("charts/db", database)
        built = kustomization(helmCharts=[{"name": "web"}]) | under("charts/web", files)
        return git.repository(built if wrap else files, switch).request()

    answer = service.resolve(using("false"))
    assert (answer.data, answer.warnings) == ({"web": "1"}, [])
    assert "missing.json" in service.refusal(using("true"), "SourceNotFound")


def test_a_broken_chart_fails_only_a_subscription_that_may_mean_it(service, git):
    files = under("web", chart()) | {"old/Chart.yaml": "name: old\n  version: ["}
    repository = git.repository(files)
    assert service.resolve(repository.request(spec={"name": "web"})).data == {"web": "default"}
    for spec in ({}, {"name": "old"}):
        assert "old/Chart.yaml" in service.refusal(repository.request(spec=spec), "InvalidManifest")
