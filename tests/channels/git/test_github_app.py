"""Logging in as a GitHub App."""

import pytest
import trustme

from tests.servers.git import Submodule
from tests.servers.github import GitHub, private_key
from tests.support import objects
from tests.support.holding import hold_on, value_in
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.web import Reply, trust


@pytest.fixture
def github(start):
    return start(GitHub, tls=True)


def request(github, repo, age=0, **changes):
    login = github.credentials | changes
    return repo.request(credentials=login, config=trust(), maxAgeSeconds=age)


def packs(github):
    return sum(b"want " in call.body for call in github.calls)


def test_one_token_serves_all_repositories_and_a_push_ends_a_hold(service, github):
    library = github.repository({"b.yaml": cm("b")}, "library")
    repo = github.repository({"a.yaml": cm("a"), "lib": Submodule(library.url, library.head())})
    body = request(github, repo)
    first = service.resolve(body)
    assert (first.data, first.warnings) == ({"a": "1", "b": "1"}, [])
    pending = hold_on(service, body)
    repo.commit({"a.yaml": cm("a", "2")})
    assert service.resolve(body)["digest"] != first["digest"]
    assert value_in(pending) == "2"
    [token] = github.tokens
    files = (path for path in service.folder.rglob("*") if path.is_file())
    stored = b"".join(path.read_bytes() for path in files)
    assert token.encode() not in stored
    assert private_key().splitlines()[1].encode() not in stored


@pytest.mark.slow
def test_a_token_is_renewed_unasked_and_nothing_is_fetched_again(service, start):
    github = start(GitHub, tls=True, token_seconds=2)
    body = request(github, github.repository({"a.yaml": cm("a")}))
    digest, fetched = service.resolve(body)["digest"], packs(github)
    eventually(lambda: service.resolve(body)["digest"] == digest and len(github.tokens) >= 2)
    assert (packs(github), github.refused) == (fetched, 0)


def test_a_revoked_token_is_replaced_at_once(service, github):
    body = request(github, github.repository({"a.yaml": cm("a")}))
    service.resolve(body)
    fetched = packs(github)
    github.tokens.clear()
    assert service.resolve(body).data == {"a": "1"}
    assert (len(github.tokens), packs(github)) == (1, fetched)
    github.intercept = lambda call: None if "/api/" in call.path else Reply(403)
    for _ in range(3):
        service.refusal(body, "SourceAuthFailed")
    assert len(github.tokens) == 1


def test_wrong_keys_get_nothing_from_a_warm_cache_and_an_error_names_the_key(service, github):
    repo, no_rsa = github.repository({"a.yaml": cm("a")}), trustme.CA().private_key_pem.bytes()
    service.resolve(request(github, repo))
    for key, value, code, words in [
        ("githubAppPrivateKey", private_key("other"), "SourceAuthFailed", "HTTP 401"),
        ("githubAppID", "1", "SourceAuthFailed", "HTTP 401"),
        ("githubAppInstallationID", "1", "SourceAuthFailed", "HTTP 404"),
        ("githubAppBaseURL", f"{github.url}/api/v4", "SourceAuthFailed", "HTTP 404"),
        ("githubAppPrivateKey", "not a key", "InvalidRequest", "RSA private key"),
        ("githubAppPrivateKey", no_rsa.decode(), "InvalidRequest", "RSA private key"),
        ("githubAppPrivateKey", "", "InvalidRequest", "also needs"),
        ("githubAppInstallationID", "../1", "InvalidRequest", "a number"),
        ("githubAppBaseURL", github.url.replace("https", "http"), "InvalidRequest", "https://"),
    ]:
        detail = service.refusal(request(github, repo, 3600, **{key: value}), code)
        assert key in detail
        assert words in detail
    saved_on_windows = "\ufeff" + private_key().replace("\n", "\r\n")
    assert service.resolve(request(github, repo, githubAppPrivateKey=saved_on_windows)).data


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(403, headers={"X-RateLimit-Remaining": 0}), "SourceUnreachable"),
        (Reply(422), "SourceAuthFailed"),
        (Reply(200, "<html>"), "SourceInvalid"),
        (Reply(302, headers={"Location": "/elsewhere"}), "SourceInvalid"),
    ],
)
def test_other_answers_of_the_api(service, github, reply, code):
    github.intercept = lambda call: reply
    assert "/access_tokens" in service.refusal(request(github, github.repository()), code)
    assert len(github.calls) == 1


def test_the_api_is_githubs_by_default_and_under_the_allow_list(offline, github):
    login = github.credentials | {"githubAppBaseURL": ""}
    body = objects.request("Git", "http://only.test/app.git", credentials=login)
    detail = offline.refusal(body, "SourceNotAllowed")
    assert detail.startswith("https://api.github.com/app/installations/815/access_tokens ")
