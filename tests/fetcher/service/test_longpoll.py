"""`waitSeconds`, and the webhooks that end a wait."""

import hmac
import json
import resource
import socket
from contextlib import ExitStack
from urllib.parse import urlencode, urlsplit

import psutil
import pytest

from tests.support.load import in_background, stalled
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply

SECRET = "hook-secret"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holding")
    with Service(folder, webhook_secret=SECRET, token="t", fetch_attempts=1) as started:
        yield started


@pytest.fixture
def repo(git):
    return git.repository({"app/a.yaml": cm("a", "old")})


def waiting_request(service, repo, **options):
    body = repo.request(at={"git-path": "app"}, **options)
    return {"waitSeconds": 300, **body, "knownDigest": service.resolve(body)["digest"]}


def hold(service, body):
    eventually(lambda: service.metric("requests_held") == 0)
    pending = in_background(service.post, body)
    eventually(lambda: service.metric("requests_held") == 1)
    return pending


def value_in(pending):
    return pending.result().json()["result"]["resources"][0]["manifest"]["data"]["v"]


def test_a_hold_ends_with_the_change_and_not_before(service, repo):
    pending = hold(service, waiting_request(service, repo))
    opened = service.metric("fetches_total", stage="open")
    repo.commit({"other/b.yaml": cm("b")})
    eventually(lambda: service.metric("fetches_total", stage="open") > opened)
    repo.commit({"app/a.yaml": cm("a", "new")})
    assert value_in(pending) == "new"


def test_a_hold_runs_out(service, repo):
    assert service.resolve(waiting_request(service, repo, waitSeconds=0.2))["result"] is None


def test_a_hold_ends_with_a_failure(service, repo):
    pending = hold(service, waiting_request(service, repo))
    repo.commit({"app/a.yaml": "kind: ["})
    assert pending.result().json()["code"] == "InvalidManifest"


def test_a_hold_outlasts_an_outage_and_ends_with_recovery(service, git, repo):
    body = waiting_request(service, repo, maxAgeSeconds=0.000001)
    git.intercept = lambda call: Reply(503)
    pending, stale = hold(service, body), service.metric("stale_answers_total")
    eventually(lambda: service.metric("stale_answers_total") > stale)
    git.intercept = lambda call: None
    assert pending.result().json()["source"]["stale"] is False


def test_a_thousand_holds_take_no_threads_and_share_a_poll(service, repo):
    body = json.dumps(waiting_request(service, repo, maxAgeSeconds=1)).encode()
    head = "POST /v1/resolve HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer t\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as connections:
        for count in range(1, 1001):
            address = "127.0.0.1", urlsplit(service.url).port
            connections.enter_context(socket.create_connection(address)).sendall(
                head.encode() + body
            )
            if count % 500 == 0:  # More at once would be an overload.
                eventually(lambda count=count: service.metric("requests_held") == count)
        polls, fetches = (
            service.metric("cache_lookups_total", cache="pin"),
            service.metric("fetches_total"),
        )
        eventually(lambda: service.metric("cache_lookups_total", cache="pin") > polls + 1000)
        assert service.metric("fetches_total") - fetches < 100
        assert psutil.Process(service.process.pid).num_threads() < 50
    eventually(lambda: service.metric("requests_held") == 0)


def test_too_many_holds_and_sigterm(start_service, git, repo):
    service = start_service(max_held=1)
    body = waiting_request(service, repo, maxAgeSeconds=3600)
    held = hold(service, body)
    assert "FETCHER_MAX_HELD" in service.refusal(body, "Overloaded")
    with stalled(git) as calls:
        working = in_background(service.resolve, repo.request())
        eventually(lambda: calls)
        service.process.terminate()
        assert held.result().json()["result"] is None
    assert working.result().data == {"a": "old"}
    service.process.wait(60)


def test_a_hold_runs_out_while_its_poll_hangs(service, git, repo):
    body = waiting_request(service, repo, maxAgeSeconds=3600, waitSeconds=2)
    eventually(lambda: service.metric("requests_held") == 0)
    with stalled(git):
        pending = in_background(service.resolve, body)
        eventually(lambda: service.metric("requests_held") or pending.done())
        service.call("POST", "/v1/webhook", github(GITHUB_PUSH, SECRET), data=GITHUB_PUSH)
        assert (pending.result()["result"], pending.result().warnings) == (None, [])


def test_sigterm_answers_a_hold_whose_poll_hangs(start_service, git, repo):
    service = start_service()
    held = hold(service, waiting_request(service, repo))
    with stalled(git) as calls:
        eventually(lambda: calls)
        service.process.terminate()
        assert held.result().json()["result"] is None


def signature(body, secret=SECRET):
    return hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()


def github(body, secret):
    return {"X-Hub-Signature-256": f"sha256={signature(body, secret)}"}


def bitbucket(body, secret):
    return {"X-Hub-Signature": f"sha256={signature(body, secret)}"}


GITHUB_PUSH = json.dumps({"repository": {"clone_url": "https://127.0.0.1/App.git"}})
PUSHES = {
    "GitHub": (GITHUB_PUSH, github),
    "GitHub form": (urlencode({"payload": GITHUB_PUSH}), github),
    "GitLab": (
        json.dumps({"project": {"git_ssh_url": "git@127.0.0.1:app.git"}}),
        lambda body, secret: {"X-Gitlab-Token": secret},
    ),
    "Gitea": (
        json.dumps({"repository": {"html_url": "http://127.0.0.1:3000/app/"}}),
        lambda body, secret: {"X-Gitea-Signature": signature(body, secret)},
    ),
    "Bitbucket Cloud": (
        json.dumps({"repository": {"links": {"html": {"href": "https://127.0.0.1/app"}}}}),
        bitbucket,
    ),
    "Bitbucket Data Center": (
        json.dumps(
            {"repository": {"links": {"clone": [{"href": "https://u@127.0.0.1/scm/app.git"}]}}}
        ),
        bitbucket,
    ),
}


@pytest.mark.parametrize(("push", "sign"), PUSHES.values(), ids=PUSHES)
def test_a_webhook_wakes_held_requests(service, git, repo, push, sign):
    unrelated = git.repository({"b.yaml": cm("b")}, "unrelated").request(maxAgeSeconds=3600)
    service.resolve(unrelated)
    pending = hold(service, waiting_request(service, repo, maxAgeSeconds=3600))
    repo.commit({"app/a.yaml": cm("a", "new")})

    assert service.call("POST", "/v1/webhook", sign(push, "wrong"), data=push).status_code == 401
    headers = sign(push, SECRET) | {"Authorization": "none"}
    assert service.call("POST", "/v1/webhook", headers, data=push).status_code == 202
    assert value_in(pending) == "new"
    assert service.resolve(unrelated).headers["Cache-Status"].endswith("hit")


@pytest.mark.parametrize(("body", "status"), [("[", 400), ("[]", 400), ('{"repository": 1}', 202)])
def test_odd_webhooks(service, body, status):
    assert (
        service.call("POST", "/v1/webhook", github(body, SECRET), data=body).status_code == status
    )


def test_a_blank_secret_leaves_webhooks_off(start_service):
    service = start_service(webhook_secret="\n")
    assert service.call("POST", "/v1/webhook", data=GITHUB_PUSH).status_code == 404
