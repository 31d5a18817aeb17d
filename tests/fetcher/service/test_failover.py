import pytest

from tests.servers.git import GitServer
from tests.support.objects import cm
from tests.support.web import Reply

# Any pin is too old for it, yet unlike 0 it accepts a stale answer.
TOLERANT = {"maxAgeSeconds": 0.000001}


def fail(server, status, **headers):
    server.intercept = lambda call: Reply(status, headers=headers)


def with_secondary(body, repo):
    [channel] = repo.request()["channels"]
    channel["metadata"]["name"] = "mirror"
    body["channels"].append(channel)
    body["subscription"]["spec"]["secondaryChannel"] = "channels/mirror"
    return body


@pytest.fixture
def repo(git):
    return git.repository({"a.yaml": cm("a", "first")})


@pytest.fixture
def mirror(start):
    server = start(GitServer)
    return server, server.repository({"a.yaml": cm("a", "mirror")})


def test_an_outage_serves_the_last_good_revision(service, source):
    good = service.resolve(source.request())
    fail(source.server, 503)
    stale = service.resolve(source.request(**TOLERANT, name="another"))
    assert stale.data == {"web": "one"}
    assert stale["source"] == good["source"] | {"stale": True}
    assert stale.warnings == ["SourceUnreachable"]

    service.refusal(source.request(), "SourceUnreachable")
    service.refusal(
        source.request(**TOLERANT, notBefore="2999-01-01T00:00:00Z"), "SourceUnreachable"
    )
    for credentials in (source.login("wrong"), None):
        service.refusal(source.request(**TOLERANT, credentials=credentials), "SourceUnreachable")


@pytest.mark.parametrize(("status", "code"), [(403, "SourceAuthFailed"), (404, "SourceNotFound")])
def test_nothing_is_served_after_a_refusal(service, source, status, code):
    service.resolve(source.request())
    fail(source.server, status)
    service.refusal(source.request(), code)
    fail(source.server, 503)
    service.refusal(source.request(maxAgeSeconds=3600), "SourceUnreachable")


def test_an_outage_does_not_bring_back_a_deleted_path(service, git, repo):
    body = repo.request(at={"git-path": "app"}, **TOLERANT)
    repo.commit({"app/b.yaml": cm("b")})
    service.resolve(body)
    repo.commit({"app/b.yaml": None})
    service.refusal(body, "PathNotFound")
    fail(git, 503)
    service.refusal(body, "SourceUnreachable")


def test_an_old_revision_is_no_ground_for_a_final_error(service, git, repo):
    service.resolve(repo.request())
    repo.commit({"app/b.yaml": cm("b")})
    fail(git, 503)
    service.refusal(repo.request(at={"git-path": "app"}, **TOLERANT), "SourceUnreachable")


def test_a_refusal_covers_every_name_of_the_source(service, git, repo):
    pinned = {"at": {"git-desired-commit": repo.head()}}
    service.resolve(repo.request(**pinned))
    fail(git, 401)
    service.refusal(repo.request(), "SourceAuthFailed")
    service.refusal(repo.request(**pinned, maxAgeSeconds=3600), "SourceAuthFailed")


def test_an_outage_between_look_up_and_download(service, git, repo):
    service.resolve(repo.request())
    repo.commit({"a.yaml": cm("a", "second")})
    git.intercept = lambda call: Reply(502) if b"want " in call.body else None
    answer = service.resolve(repo.request(**TOLERANT))
    assert (answer.data, answer["source"]["stale"]) == ({"a": "first"}, True)


def test_an_outage_of_a_remote_base(service, git, mirror):
    server, base = mirror
    base.commit({"kustomization.yaml": "resources: [a.yaml]"})
    repo = git.repository({"kustomization.yaml": f"resources: ['{base.url}?ref=main']"})
    service.resolve(repo.request())
    fail(server, 500)
    for _ in range(2):
        answer = service.resolve(repo.request(**TOLERANT))
        assert (answer.data, answer["source"]["stale"]) == ({"a": "mirror"}, True)
        fail(git, 500)


def test_stale_answers_can_be_turned_off(start_service, git, repo):
    service = start_service(stale_seconds=0, fetch_attempts=1)
    service.resolve(repo.request())
    fail(git, 503)
    service.refusal(repo.request(**TOLERANT), "SourceUnreachable")


@pytest.mark.parametrize("status", [503, 401])
def test_the_secondary_channel_serves(service, git, repo, mirror, status):
    body = with_secondary(repo.request(**TOLERANT), mirror[1])
    assert service.resolve(body).data == {"a": "first"}
    fail(git, status)
    answer = service.resolve(body)
    assert answer.data == {"a": "mirror"}
    assert {"channel": "channels/mirror", "secondary": True, "stale": False}.items() <= answer[
        "source"
    ].items()

    fail(mirror[0], 503)
    if status == 503:
        assert service.resolve(body).data == {"a": "first"}
    else:
        assert "secondary channel failed too" in service.refusal(body, "SourceAuthFailed")


def test_the_secondary_channel_does_not_hide_a_mistake(service, repo, mirror):
    mirror[1].commit({"b.yaml": cm("b")}, branch="old")
    body = with_secondary(repo.request(at={"git-branch": "old"}), mirror[1])
    service.refusal(body, "RevisionNotFound")


def test_retries_are_bounded_and_obey_retry_after(start_service, git, repo):
    service, replies = start_service(), [Reply(500), Reply(429)]
    git.intercept = lambda call: replies.pop() if replies else None
    assert service.resolve(repo.request()).data == {"a": "first"}

    for headers, calls in [({}, 3), ({"Retry-After": 900}, 1), ({}, 0)]:
        fail(git, 503, **headers)
        before = service.metric("fetches_total")
        response = service.post(repo.request())
        assert (response.status_code, response.json()["retryable"]) == (502, True)
        assert service.metric("fetches_total") - before == calls
    assert 600 < int(response.headers["Retry-After"]) <= 900
