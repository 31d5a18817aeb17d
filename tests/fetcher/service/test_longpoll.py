"""Long polls: requests with `waitSeconds`."""

import json
import resource
import socket
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.holding import hold, value_in, waiting_request
from tests.support.load import in_background, stalled
from tests.support.objects import as_yaml, cm
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holding")
    with Service(folder, token="t", fetch_attempts=1) as started:
        yield started


@pytest.fixture
def repo(git):
    return git.repository({"app/a.yaml": cm("a", "old")})


def test_a_hold_ends_with_the_change_and_not_before(service, repo):
    pending = hold(service, waiting_request(service, repo))
    opened = service.metric("fetches_total", stage="open")
    repo.commit({"other/b.yaml": cm("b")})
    eventually(lambda: service.metric("fetches_total", stage="open") > opened)
    repo.commit({"app/a.yaml": cm("a", "new")})
    assert value_in(pending) == "new"


def test_a_hold_runs_out(service, repo):
    body = waiting_request(service, repo, waitSeconds=1)
    began = time.monotonic()
    assert service.resolve(body)["result"] is None
    # An answer that was never held has no result either. A busy machine can only add to the time.
    assert time.monotonic() - began > 0.9


def test_a_hold_ends_with_a_failure(service, repo):
    pending = hold(service, waiting_request(service, repo))
    repo.commit({"app/a.yaml": "kind: ["})
    assert pending.result().json()["code"] == "InvalidManifest"


def test_a_hold_outlasts_an_outage_and_ends_with_recovery(service, git, repo):
    body = waiting_request(service, repo, maxAgeSeconds=0.000001)
    git.intercept = lambda call: Reply(503)
    pending, calls = hold(service, body), len(git.calls)
    eventually(lambda: len(git.calls) > calls)
    git.intercept = lambda call: None
    assert pending.result().json()["source"]["stale"] is False


@pytest.mark.slow
def test_a_thousand_holds_take_no_threads_and_share_a_poll(service, repo):
    body = json.dumps(waiting_request(service, repo, maxAgeSeconds=1)).encode()
    head = "POST /v1/resolve HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer t\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as connections:
        for _ in range(1000):
            address = "127.0.0.1", urlsplit(service.url).port
            connections.enter_context(socket.create_connection(address)).sendall(
                head.encode() + body
            )
        eventually(lambda: service.metric("requests_held") == 1000)
        woken, fetches = service.metric("wakeups_total"), service.metric("fetches_total")
        eventually(lambda: service.metric("fetches_total") >= fetches + 2)
        assert service.metric("fetches_total") - fetches < 100
        assert service.metric("wakeups_total") == woken
        assert psutil.Process(service.process.pid).num_threads() < 50
    eventually(lambda: service.metric("requests_held") == 0)
    eventually(lambda: service.metric("requests_total", status="499") == 1000)


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.slow
def test_a_held_request_does_not_keep_its_body(start_service, repo, form):
    service = start_service()
    request, padding = waiting_request(service, repo, maxAgeSeconds=3600), "\n" * (2 << 20)
    query = f"?waitSeconds=300&knownDigest={request['knownDigest']}" if form == "yaml" else ""
    body = (as_yaml(request) if form == "yaml" else json.dumps(request)) + padding
    send = partial(service.call, "POST", f"/v1/resolve{query}", {"Content-Type": form}, data=body)
    memory = psutil.Process(service.process.pid).memory_info
    before, held = memory().rss, []
    for count in range(1, 51):
        held.append(in_background(send))
        eventually(lambda count=count: service.metric("requests_held") == count)
    # The bodies are 100 MiB in all.
    assert memory().rss - before < 60 << 20
    service.process.terminate()
    assert [pending.result().json()["result"] for pending in held] == [None] * 50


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


@pytest.mark.slow
def test_a_hold_runs_out_while_its_poll_hangs(start_service, git, repo):
    service = start_service()
    body = waiting_request(service, repo, waitSeconds=3)
    before = service.metric("fetches_total", stage="pin")

    def is_poll(call):
        """The request's own look-up is answered, so that it gets as far as being held."""
        return service.metric("fetches_total", stage="pin") > before + 1

    with stalled(git, is_poll) as hanging:
        answer = service.resolve(body)
        eventually(lambda: hanging)
    # Had it waited for the poll to time out, the answer would be stale and have a warning.
    assert (answer["result"], answer.warnings) == (None, [])


def test_sigterm_answers_a_hold_whose_poll_hangs(start_service, git, repo):
    service = start_service()
    held = hold(service, waiting_request(service, repo))
    with stalled(git) as calls:
        eventually(lambda: calls)
        service.process.terminate()
        assert held.result().json()["result"] is None


def test_a_known_revision_ends_a_hold_at_any_commit(service, repo):
    pending = hold(service, waiting_request(service, repo) | {"knownRevision": repo.head()})
    commit = repo.commit({"other/b.yaml": cm("b")})
    assert pending.result().json()["source"]["revision"] == commit


def test_polling_goes_on_when_the_clock_is_set_back(start_service, repo, tmp_path):
    env = {
        "PYTHONPATH": str(Path(__file__).with_name("clock")),
        "STEP_BACK": str(tmp_path / "back"),
    }
    service = start_service(env=env)
    before = service.resolve(repo.request())["source"]["observedAt"]
    pending = hold(service, waiting_request(service, repo, maxAgeSeconds=1))
    (tmp_path / "back").touch()
    repo.commit({"app/a.yaml": cm("a", "new")})
    assert value_in(pending) == "new"
    # Callers are told the system's time, and `notBefore` is read as that too.
    after = service.resolve(repo.request())["source"]["observedAt"]
    assert datetime.fromisoformat(after) < datetime.fromisoformat(before)
    known = service.resolve(repo.request(maxAgeSeconds=3600, notBefore=after))
    assert known["source"]["observedAt"] == after
    later = (datetime.fromisoformat(after) + timedelta(microseconds=1)).isoformat()
    renewed = service.resolve(repo.request(maxAgeSeconds=3600, notBefore=later))
    assert renewed["source"]["observedAt"] != after
