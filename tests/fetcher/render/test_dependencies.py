import pytest

from tests.fetcher.render.reference import (
    at,
    delivered,
    depending,
    inline,
    overriding,
    printed,
    run,
    write,
)
from tests.servers.charts import ChartServer, package
from tests.servers.git import GitServer
from tests.servers.registry import RegistryServer
from tests.support.objects import basic, chart, cm, under
from tests.support.web import Reply, trust

LOGIN = {"user": "me", "accessToken": "right"}


def versioned(name="db", version="1.0.0", more=""):
    return chart(name, version, cm("{{ .Chart.Name }}", "{{ .Chart.Version }}"), more=more)


def need(repository, version="^1", name="db", **fields):
    return {"name": name, "version": version, "repository": repository, **fields}


def test_objects_equal_those_after_helm_dependency_update(either_helm, git, charts, tmp_path):
    for version in ("1.0.0", "1.2.0", "2.0.0"):
        charts.publish(versioned(version=version))
    charts.publish(versioned("cache"))
    needs = depending(
        need(charts.url, alias="old"),
        need(charts.url, "2.0.0", alias="new"),
        need(charts.url, name="cache", condition="cache.enabled"),
        need("file://../local", name="local"),
    )
    web = chart(values="v: 1\ncache: {enabled: false}\n", more=needs)
    files = under("web", web) | under("local", versioned("local"))
    service, helm = either_helm
    answer = service.resolve(git.repository(files).request(**at("web")))
    assert answer.data == {"web": "1", "old": "1.2.0", "new": "2.0.0", "local": "1.0.0"}
    write(tmp_path, files)
    run(tmp_path, helm, "dependency", "update", "web")
    assert delivered(answer) == printed(tmp_path, helm, "template", "web", "web", "-n", "team")


def test_a_range_follows_the_repository_and_a_lock_does_not(service, git, charts):
    charts.publish(versioned())
    wanting = chart(more=depending(need(charts.url)))
    lock = {"Chart.lock": depending(need(f"{charts.url}/", "1.0.0"))}
    repository = git.repository(under("free", wanting) | under("locked", wanting | lock))
    assert service.resolve(repository.request(**at("free"))).data["db"] == "1.0.0"
    charts.publish(versioned(version="1.1.0"))
    assert service.resolve(repository.request(**at("free"))).data["db"] == "1.1.0"
    assert service.resolve(repository.request(**at("locked"))).data["db"] == "1.0.0"


@pytest.mark.parametrize("alias", ["@shop", "alias:shop"])
def test_a_repositorys_local_name_is_resolved_by_the_lock(
    either_helm, git, charts, tmp_path, alias
):
    service, helm = either_helm
    charts.publish(versioned())
    write(tmp_path / "web", files := chart(more=depending(need(alias))))
    run(tmp_path, helm, "repo", "add", "shop", charts.url)
    run(tmp_path, helm, "dependency", "update", "web")
    charts.publish(versioned(version="1.1.0"))
    repository = git.repository(files | {"Chart.lock": (tmp_path / "web/Chart.lock").read_text()})
    expected = printed(tmp_path, helm, "template", "web", "web", "-n", "team")
    assert delivered(service.resolve(repository.request())) == expected


def test_a_lock_tells_two_aliases_apart(service, git, charts):
    for version in ("1.0.0", "1.1.0", "1.2.0"):
        charts.publish(versioned(version=version))
    files = chart(
        more=depending(need(charts.url, "~1.1", alias="a"), need(charts.url, "<1.1", alias="b"))
    )
    files["Chart.lock"] = depending(need(charts.url, "1.1.0"), need(charts.url, "1.0.0"))
    answer = service.resolve(git.repository(files).request())
    assert answer.data == {"web": "default", "a": "1.1.0", "b": "1.0.0"}


def test_charts_come_from_the_channels_registry_with_its_login(service, start):
    registry = start(RegistryServer, tls=True, login=basic("me", "right"))
    for version in ("1.0.0", "1.1.0+b1", "2.0.0"):
        registry.publish(versioned(version=version))
    registry.publish(chart(more=depending(need(registry.oci_url))))
    answer = service.resolve(registry.request(credentials=LOGIN, config=trust()))
    assert answer.data == {"web": "default", "db": "1.1.0+b1"}


def test_requirements_yaml_and_its_lock(service, git, charts):
    charts.publish(versioned())
    charts.publish(versioned(version="1.1.0"))
    files = chart() | {
        "Chart.yaml": "apiVersion: v1\nname: web\nversion: 1.0.0\n",
        "requirements.yaml": depending(need(charts.url)),
        "requirements.lock": depending(need(charts.url, "1.0.0")),
        ".helmignore": "*.tgz\ncharts/*\n",
    }
    assert service.resolve(git.repository(files).request()).data["db"] == "1.0.0"


def test_only_what_is_not_vendored_is_fetched(service, git, charts):
    charts.publish(versioned("cache"))
    files = chart(more=depending(need("@gone"), need(charts.url, name="cache", tags=["extra"])))
    repository = git.repository(files | {"charts/any.tgz": package(versioned())})
    assert service.resolve(repository.request()).data.keys() == {"web", "db", "cache"}
    without = repository.request(**overriding(inline({"tags": {"extra": False}})))
    assert service.resolve(without).data.keys() == {"web", "db"}


def test_a_local_dependency_and_its_own_are_followed(service, git, charts):
    charts.publish(versioned())
    library = versioned("mid", more=depending(need(charts.url)))
    web = chart(more=depending(need("file://../../lib/mid", name="mid")))
    repository = git.repository(under("apps/web", web) | under("lib/mid", library))
    request = repository.request(**at("apps/web"))
    assert service.resolve(request).data == {"web": "default", "mid": "1.0.0", "db": "1.0.0"}
    repository.commit({"lib/mid/templates/main.yaml": cm("mid", "changed")})
    assert service.resolve(request).data["mid"] == "changed"


@pytest.mark.parametrize(
    ("wanted", "more", "words"),
    [
        (need("@stable"), {}, "helm repo add"),
        (need("alias:stable"), {}, "helm repo add"),
        (need("s3://bucket"), {}, "not supported"),
        (need(""), {}, "has no `repository`"),
        (need("file://../../db"), {}, "leaves the source"),
        (need("file:///db"), {}, "leaves the source"),
        (need("file://../none"), {}, "is not a folder"),
        (need("file://../db"), {"db/a": ""}, "has no Chart.yaml"),
        (need("file://../db", "^2"), under("db", versioned()), "but db is db 1.0.0"),
        (
            need("file://../db"),
            under("db", versioned(more=depending(need("file://../web", name="web")))),
            "cycle: web -> db -> web",
        ),
        ("db", {}, "each with a `name`"),
    ],
)
def test_dependencies_that_cannot_be_met(service, git, wanted, more, words):
    repository = git.repository(under("web", chart(more=depending(wanted))) | more)
    assert words in service.refusal(repository.request(**at("web")), "RenderFailed")


def test_a_stale_lock_and_a_missing_version_are_errors(service, git, charts):
    charts.publish(versioned())
    repository = git.repository(chart(more=depending(need(charts.url, "^2"))))
    assert "db" in service.refusal(repository.request(), "ChartNotFound")
    repository.commit({"Chart.lock": depending(need(charts.url, "1.0.0"))})
    assert "helm dependency update" in service.refusal(repository.request(), "RenderFailed")


def test_nesting_is_limited(service, git):
    files = under("c11", versioned("c11"))
    for level in range(11):
        below = need(f"file://../c{level + 1}", name=f"c{level + 1}")
        files |= under(f"c{level}", versioned(f"c{level}", more=depending(below)))
    repository = git.repository(files)
    assert len(service.resolve(repository.request(**at("c1"))).data) == 11
    assert "FETCHER_MAX_NESTING" in service.refusal(repository.request(**at("c0")), "LimitExceeded")


def test_a_cached_dependency_needs_the_same_access(service, start):
    """The chart is public, and its dependency on the same origin is not."""
    git, private = start(GitServer, tls=True), start(ChartServer, folder="/private")
    private.publish(versioned())

    def guard(call):
        if not call.path.startswith("/private"):
            return None
        allowed = call.headers.get("Authorization") == basic("me", "right")
        return private.answer(call) if allowed else Reply(401)

    git.intercept = guard
    repository = git.repository(chart(more=depending(need(f"{git.url}/private"))), "on-private")
    assert "db" in service.resolve(repository.request(credentials=LOGIN, config=trust())).data
    for credentials in (LOGIN | {"accessToken": "wrong"}, None):
        request = repository.request(credentials=credentials, config=trust(), maxAgeSeconds=600)
        service.refusal(request, "SourceAuthFailed")


def test_credentials_do_not_go_to_another_origin(service, start, charts):
    charts.publish(versioned())
    git = start(GitServer, authorization=basic("me", "right"))
    repository = git.repository(chart(more=depending(need(charts.url))))
    assert "db" in service.resolve(repository.request(credentials=LOGIN)).data
    assert {call.headers.get("Authorization") for call in charts.calls} == {None}
