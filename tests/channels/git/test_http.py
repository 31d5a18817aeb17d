import random

import pytest

from tests.servers.git import GitServer, git
from tests.support.objects import basic, cm, request
from tests.support.web import Reply, client_certificate, trust

FILES = {"app.yaml": cm("app")}
LOGIN = {"user": "ann", "accessToken": "s3cret/token"}
HEADER = basic("ann", "s3cret/token")
PAGE = Reply(200, "<html>Sign in, stranger</html>", {"Content-Type": "text/html; charset=utf-8"})


@pytest.mark.parametrize(
    ("suffix", "target"),
    [
        ("/app", "/app/info/refs?service=git-upload-pack"),
        ("/app.git/", "/app.git/info/refs?service=git-upload-pack"),
        ("/app.git?sig=a%2Fb", "/app.git/info/refs?sig=a%2Fb&service=git-upload-pack"),
    ],
)
def test_the_url_is_used_as_given(service, server, suffix, target):
    server.repository(FILES)
    assert service.resolve(request("Git", server.url + suffix)).data == {"app": "1"}
    assert server.calls[0].target == target
    assert server.calls[-1].target.endswith("?sig=a%2Fb") == ("sig" in suffix)


@pytest.mark.parametrize(
    ("credentials", "embedded", "header"),
    [
        (LOGIN, "", HEADER),
        ({"username": "ann", "password": "s3cret/token\n"}, "", HEADER),
        ({"accessToken": "alone"}, "", basic("git", "alone")),
        (None, "ann:s3cret%2Ftoken@", HEADER),
        (LOGIN, "someone@", HEADER),
        ({"accessToken": "alone"}, "x-token-auth@", basic("x-token-auth", "alone")),
        ({"password": "new"}, "a%40b:old@", basic("a@b", "new")),
        ({"user": "ann"}, "someone:s3cret%2Ftoken@", HEADER),
        ({"authHeader": "Bearer token"}, "", "Bearer token"),
        ({"authHeader": "Bearer token", **LOGIN}, "someone:else@", "Bearer token"),
    ],
)
def test_logins(service, start, credentials, embedded, header):
    url = start(GitServer, authorization=header).repository(FILES).url
    body = request("Git", url.replace("//", f"//{embedded}"), credentials=credentials)
    assert service.resolve(body).data == {"app": "1"}


def test_no_login_or_url_reaches_an_error_the_log_or_the_disk(service, start):
    repository = start(GitServer, authorization=HEADER).repository(FILES, name="hidden-name")
    url = repository.url.replace("//", "//ann:s3cret%2Ftoken@") + "?sig=s3cret"
    service.resolve(request("Git", url))
    detail = service.refusal(request("Git", url, at={"git-tag": "no"}), "RevisionNotFound")
    assert "s3cret" not in detail + service.log.read_text()
    stores = [path.read_bytes() for path in (service.folder / "cache").glob("git-*")]
    assert stores
    assert not any(b"s3cret" in store or b"hidden-name" in store for store in stores)


@pytest.mark.parametrize("pinned", [False, True], ids=["branch", "commit"])
@pytest.mark.parametrize("protocol", [2, 0])
def test_a_warm_cache_needs_the_same_access(service, start, pinned, protocol):
    server = start(GitServer, authorization=HEADER, protocol=protocol)
    repository = server.repository(FILES)
    at = {"git-desired-commit": repository.head()} if pinned else {}
    service.resolve(repository.request(at=at, credentials=LOGIN))
    for wrong in (None, LOGIN | {"accessToken": "wrong"}):
        body = repository.request(at=at, credentials=wrong, maxAgeSeconds=3600)
        service.refusal(body, "SourceAuthFailed")
    server.authorization = basic("ann", "rotated")
    service.refusal(repository.request(at=at, credentials=LOGIN), "SourceAuthFailed")


def test_tls_settings_hold_for_their_own_channel_only(service, start):
    repository = start(GitServer, tls=True).repository(FILES)
    for options in ({"config": trust()}, {"insecure": True}):
        assert service.resolve(repository.request(**options)).data == {"app": "1"}
        assert "caCerts" in service.refusal(repository.request(), "SourceUntrusted")


def test_client_certificates(service, start):
    repository = start(GitServer, client_certs=True).repository(FILES)
    body = repository.request(config=trust(), credentials=client_certificate())
    assert service.resolve(body).data == {"app": "1"}
    # In TLS 1.3 the server's reason races with its closing of the connection.
    refused = service.post(repository.request(config=trust(), maxAgeSeconds=3600))
    assert refused.json()["code"] in ("SourceAuthFailed", "SourceUnreachable")


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (PAGE, "SourceInvalid", "login page"),
        (Reply(302, headers={"Location": "/login"}), "SourceInvalid", "login page"),
        (Reply(200, "1" * 40 + "\trefs/heads/stranger\n"), "SourceInvalid", "smart HTTP"),
        (Reply(404, "stranger"), "SourceNotFound", "404"),
        (Reply(403, "stranger"), "SourceAuthFailed", "403"),
        (Reply(503, "stranger"), "SourceUnreachable", "503"),
    ],
)
@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
def test_answers_that_are_not_gits(service, server, reply, code, words, warm):
    repository = server.repository(FILES)
    if warm:
        service.resolve(repository.request())
    server.intercept = lambda call: PAGE if call.path == "/login" else reply
    detail = service.refusal(repository.request(), code)
    assert words in detail
    assert "stranger" not in detail


def test_a_redirect_is_followed_for_as_long_as_it_lasts(service, either):
    old = either.repository({"app.yaml": cm("app", "old")}, name="old")
    either.repository({"app.yaml": cm("app", "new")}, name="new")

    def moved(call):
        if call.path == "/old.git/info/refs":
            return Reply(301, headers={"Location": call.target.replace("old", "new")})
        return Reply(404) if call.path.startswith("/old") else None

    for intercept, expected in [(None, "old"), (moved, "new"), (moved, "new"), (None, "old")]:
        either.intercept = intercept or (lambda call: None)
        assert service.resolve(old.request()).data == {"app": expected}


def test_a_redirect_to_another_origin_gets_no_credentials(service, start):
    home, other = start(GitServer, authorization=HEADER), start(GitServer)
    other.repository(FILES)
    home.answer = lambda call: Reply(302, headers={"Location": other.url + call.target})
    assert service.resolve(home.repository().request(credentials=LOGIN)).data == {"app": "1"}
    assert [call.headers["Authorization"] for call in other.calls] == [None] * len(other.calls)


def test_a_host_that_serves_git_only_to_gits_user_agent(service, either):
    """GitHub treats other user agents as browsers, at a URL without `.git`."""
    either.repository(FILES)
    either.intercept = lambda call: not call.headers["User-Agent"].startswith("git/") and Reply(404)
    assert service.resolve(request("Git", f"{either.url}/app")).data == {"app": "1"}


@pytest.mark.parametrize("oddity", ["no side-band", "no media type"])
def test_odd_servers_that_git_accepts(service, start, tmp_path, oddity):
    server = start(GitServer, protocol=0)

    def answer(call):
        reply = server.answer(call)
        if oddity == "no side-band":
            return Reply(200, reply.body.replace(b"side-band", b"xxxx-xxxx"), reply.headers)
        return Reply(200, reply.body) if call.method == "POST" else reply

    server.intercept, repository = answer, server.repository(FILES)
    git(tmp_path, "clone", repository.url)
    assert service.resolve(repository.request()).data == {"app": "1"}


def test_a_server_may_change_its_protocol(service, server):
    repository = server.repository()
    for number, server.protocol in enumerate([2, 0, 2]):
        repository.commit({"app.yaml": cm("app", number)})
        assert service.resolve(repository.request()).data == {"app": str(number)}


def test_proxies(start_service, start):
    proxy, behind, direct = start(GitServer), start(GitServer), start(GitServer, host="127.0.0.2")
    proxied = behind.repository(FILES)

    def forward(call):
        call.target = call.target.removeprefix(behind.url)
        return behind.answer(call)

    proxy.answer = forward
    service = start_service(env={"HTTP_PROXY": proxy.url, "NO_PROXY": "127.0.0.2"})
    assert service.resolve(direct.repository(FILES).request()).data == {"app": "1"}
    assert proxy.calls == []
    assert service.resolve(proxied.request()).data == {"app": "1"}
    assert behind.calls == []


def test_a_first_resolve_takes_three_round_trips_and_a_look_up_one(service, server):
    repository = server.repository(FILES)
    service.resolve(repository.request(at={"git-branch": "main"}))
    assert [call.method for call in server.calls] == ["GET", "POST", "POST"]
    for at in ({"git-branch": "main"}, {"git-desired-commit": repository.head()}):
        server.calls.clear()
        service.resolve(repository.request(at=at))
        [call] = server.calls
        assert b"ref-prefix" in call.body


@pytest.mark.parametrize("options", [{}, {"protocol": 0}, {"shallow": False}], ids=str)
def test_a_commit_to_one_app_costs_a_small_pack(service, start, options):
    server = start(GitServer, **options)
    repository = server.repository({f"apps/{n}/app.yaml": cm("app", n) for n in range(200)})
    body = repository.request(at={"git-path": "apps/7"})
    service.resolve(body)
    for value in ("second", "third"):
        repository.commit({"apps/7/app.yaml": cm("app", value)})
        assert service.resolve(body).data == {"app": value}
    first, *later = server.packs
    assert first > 15_000
    assert len(later) == 2
    assert max(later) < 1000


def test_history_is_not_fetched(service, either):
    repository = either.repository({"old.bin": random.Random(0).randbytes(50_000)})
    repository.commit({"old.bin": None, **FILES})
    service.resolve(repository.request())
    assert sum(either.packs) < 2000
