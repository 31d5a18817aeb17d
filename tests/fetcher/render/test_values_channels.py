"""A chart's values from another Channel."""

import pytest

from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.support.holding import hold, hold_on, value_in
from tests.support.objects import basic, chart, cm, overriding, under, with_channel
from tests.support.web import Reply

ITEM = {"valuesFile": "envs/prod.yaml", "channel": "team/config"}


@pytest.fixture
def charts(start):
    server = start(ChartServer)
    server.publish(chart(template=cm("web", "{{ .Values.v }}{{ .Values.w }}")))
    return server


@pytest.fixture
def private(start):
    return start(GitServer, authorization=basic("u", "right"))


@pytest.fixture
def config(private):
    return private.repository({"envs/prod.yaml": "v: one"})


@pytest.fixture
def ask(charts, config):
    def build(*items, password="right", **fields):
        body = charts.request(spec={"name": "web"} | overriding(*items or [ITEM]), **fields)
        login = {"user": "u", "accessToken": password}
        return with_channel(body, config.request(credentials=login))

    return build


def test_a_ref_is_a_branch_a_tag_or_a_commit(service, ask, charts, config):
    first = config.tag("v1")
    branch = config.commit({"envs/prod.yaml": "v: staged"}, "staging")
    head = config.commit({"envs/prod.yaml": "v: two"})
    for ref, commit, value in [
        ("", head, "two"),
        ("staging", branch, "staged"),
        ("refs/heads/staging", branch, "staged"),
        ("v1", first, "one"),
        (first, first, "one"),
        (first[:8], first, "one"),
    ]:
        answer = service.resolve(ask(ITEM | {"ref": ref, "channel": "config"}))
        assert (answer.data, answer.warnings) == ({"web": value}, [])
        assert answer["source"]["values"] == [
            {"channel": "team/config", "ref": ref, "revision": commit}
        ]
    assert not any("Authorization" in call.headers for call in charts.calls)


def test_it_is_one_layer_among_the_others(service, ask, config):
    config.commit({"envs/prod.yaml": "\ufeff{v: prod,\r\n w: -prod}", "w.yaml": "w: -later"})
    items = {"valuesFile": "values.yaml"}, ITEM, ITEM | {"valuesFile": "/w.yaml"}
    assert service.resolve(ask(*items)).data == {"web": "prod-later"}
    assert service.resolve(ask({"path": "spec.v", "value": "x"}, ITEM)).data == {"web": "x-prod"}


def test_each_channel_keeps_its_login_even_on_one_server(service, private, config):
    repo, login = private.repository(chart(), "chart"), {"user": "u", "accessToken": "right"}
    body = with_channel(repo.request(credentials=login, spec=overriding(ITEM)), config.request())
    assert "of Channel team/config" in service.refusal(body, "SourceAuthFailed")


def test_a_bucket_can_hold_them(service, charts, start):
    bucket = start(BucketServer)
    bucket.put({"envs/prod.yaml": "v: stored"})

    def body(item):
        return with_channel(
            charts.request(spec={"name": "web"} | overriding(item)), bucket.request()
        )

    assert service.resolve(body(ITEM)).data == {"web": "stored"}
    assert "has no ref" in service.refusal(body(ITEM | {"ref": "main"}), "InvalidRequest")


def test_only_other_values_move_the_digest_and_end_a_hold(service, ask, config):
    first, pending, renders = service.resolve(ask()), hold_on(service, ask()), service.renders
    for files in ({"envs/test.yaml": "v: other"}, {"envs/prod.yaml": "# A comment.\nv: one"}):
        head, answer = config.commit(files), service.resolve(ask())
        assert answer["source"]["values"][0]["revision"] == head
        assert (answer["digest"], service.renders) == (first["digest"], renders)
    config.commit({"envs/prod.yaml": "v: two"})
    assert service.resolve(ask())["digest"] != first["digest"]
    assert value_in(pending) == "two"
    service.refusal(ask(password="wrong", maxAgeSeconds=3600), "SourceAuthFailed")


def test_an_outage_degrades_and_a_refusal_does_not(service, ask, private):
    service.resolve(ask())
    private.intercept = lambda call: Reply(503)
    service.refusal(ask(), "SourceUnreachable")
    answer = service.resolve(ask(maxAgeSeconds=1e-6))
    assert (answer["source"]["stale"], answer.data) == (True, {"web": "one"})
    private.intercept = lambda call: Reply(403)
    service.refusal(ask(), "SourceAuthFailed")
    service.refusal(ask(maxAgeSeconds=3600), "SourceAuthFailed")


def test_a_caller_can_follow_every_commit_and_tell_which_ones_matter(service, ask, config):
    body = ask(inputsOnly=True)
    first = service.resolve(body)
    known = {"knownDigest": first["digest"], "knownValuesRevisions": config.head()}
    pending = hold(service, body | known | {"waitSeconds": 300})
    head = config.commit({"README.md": "text"})
    assert service.resolve(body)["source"]["inputsDigest"] == first["source"]["inputsDigest"]
    assert pending.result().json()["source"]["values"][0]["revision"] == head
    config.commit({"envs/prod.yaml": "v: two"})
    assert service.resolve(body)["source"]["inputsDigest"] != first["source"]["inputsDigest"]


def test_bad_input_names_the_field_and_the_cause(service, ask, config):
    config.commit({"list.yaml": "[a]", "sealed.yaml": "v: [unclosed"})
    named = "of Channel team/config: "
    for changes, code, *words in [
        ({"channel": "typo"}, "MissingReference", "Channel team/typo", "the channel of valuesFile"),
        ({"channel": "channels/source"}, "InvalidRequest", "must be a Git repository or a bucket"),
        ({"channel": ["config"]}, "InvalidRequest", "channel must be a string"),
        ({"ref": 1.2}, "InvalidRequest", "ref must be a string (in YAML, quote it)"),
        ({"ref": "typo"}, "RevisionNotFound", named, "no branch or tag 'typo'"),
        ({"valuesFile": "typo.yaml"}, "PathNotFound", named, "no file 'typo.yaml'"),
        ({"valuesFile": "envs"}, "PathNotFound", named, "no file 'envs'"),
        ({"valuesFile": "../a.yaml"}, "InvalidRequest", "from the root of Channel team/config"),
        ({"valuesFile": "list.yaml"}, "InvalidManifest", named, "must be a map"),
        ({"valuesFile": "sealed.yaml"}, "InvalidManifest", named),
        ({"channel": None, "ref": "main"}, "InvalidRequest", "ref needs a channel"),
        (
            {"valuesFile": None, "path": "spec.v", "value": 1},
            "InvalidRequest",
            "only with valuesFile",
        ),
    ]:
        detail = service.refusal(ask(ITEM | changes), code)
        assert all(word in detail for word in words), detail


@pytest.mark.parametrize("ahead", [{"git-branch": "main"}, {}])
def test_a_chart_and_its_values_on_one_branch_are_read_at_one_commit(service, git, ahead):
    def files(key):
        template = cm("web", f"{{{{ .Values.{key} }}}}")
        return under("web", chart(template=template)) | {"envs/prod.yaml": f"{key}: {key}"}

    repo = git.repository(files("old"))
    body = repo.request(spec=overriding(ITEM), at={"git-path": "web", "git-branch": "main"})
    body = with_channel(body, repo.request())
    assert service.resolve(body).data == {"web": "old"}
    commit = repo.commit(files("new"))
    service.resolve(repo.request(name="other", at={"git-path": "web"} | ahead))
    answer = service.resolve(body | {"maxAgeSeconds": 600})
    assert answer.data == {"web": "new"}
    assert answer["source"]["revision"] == answer["source"]["values"][0]["revision"] == commit
