"""Callers that leave, and callers that are slow. These fail if uvicorn's internals move."""

import gzip
import io
import json
import random
import select
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.api.web.sockets import callers_of, complaints, connect, post, response_on, service_on
from tests.support.holding import hold, value_in, waiting_request
from tests.support.load import stalled
from tests.support.objects import as_yaml, cm
from tests.support.programs import eventually

PROBE = b"GET /healthz HTTP/1.1\r\nHost: service\r\n\r\n"


@pytest.fixture(scope="module", params=["http", "https"])
def patient(request, tmp_path_factory):
    """A service that times nobody out while a test runs."""
    settings = {"webhook_secret": "s", "caller_seconds": 3600}
    with service_on(request.param, tmp_path_factory.mktemp("patient"), **settings) as service:
        yield service


@pytest.fixture(scope="module", params=["http", "https"])
def strict(request, tmp_path_factory):
    with service_on(request.param, tmp_path_factory.mktemp("strict"), caller_seconds=2) as service:
        yield service


@pytest.fixture
def repo(git):
    return git.repository({"app/a.yaml": cm("a", "old")})


def large_request(git, megabytes):
    """Its result is random, so that it is large when compressed too."""
    files = {f"{n}.yaml": cm(f"n{n}", random.randbytes(500_000).hex()) for n in range(megabytes)}
    return git.repository(files, "large").request(maxAgeSeconds=3600)


def statuses(service, request_id):
    return [line["status"] for line in service.lines() if line.get("request_id") == request_id]


@pytest.mark.parametrize("form", ["json", "query", "pipelined"])
def test_a_caller_that_leaves_during_a_fetch_is_dropped_at_once(patient, git, repo, form):
    headers = {"X-Request-Id": form}
    sent = post(repo.request(), headers=headers)
    if form == "query":
        headers["Content-Type"] = "application/yaml"
        sent = post(as_yaml(repo.request()), "/v1/resolve?isUpgrade=true", headers)
    with stalled(git) as calls:
        with connect(patient) as caller:
            caller.sendall(sent)
            eventually(lambda: calls)
            if form == "pipelined":
                caller.sendall(PROBE)
        assert eventually(lambda: statuses(patient, form)) == [499]
        eventually(lambda: patient.metric("requests_waiting") == 0)
    assert patient.resolve(repo.request()).data == {"a": "old"}
    assert complaints(patient) == []


def test_a_caller_that_leaves_a_hold_or_half_a_body_is_dropped(patient, repo):
    with connect(patient) as held, connect(patient) as halfway:
        halfway.sendall(post(repo.request(), headers={"X-Request-Id": "half"})[:-1])
        held.sendall(post(waiting_request(patient, repo), headers={"X-Request-Id": "held"}))
        eventually(lambda: patient.metric("requests_held") == 1)
    eventually(lambda: statuses(patient, "held") == statuses(patient, "half") == [499])
    eventually(lambda: patient.metric("requests_held") == 0)
    assert complaints(patient) == []


@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_webhook_takes_effect_though_its_sender_leaves(patient, repo, padding):
    pending = hold(patient, waiting_request(patient, repo, maxAgeSeconds=3600))
    repo.commit({"app/a.yaml": cm("a", "new")})
    push = {"repository": {"clone_url": repo.url}, "padding": " " * padding}
    with connect(patient) as sender:
        # Closing with TLS session tickets unread would reset the connection, and lose the body.
        sender.sendall(PROBE)
        response_on(sender).read()
        sender.sendall(post(push, "/v1/webhook", {"X-Gitlab-Token": "s"}))
    eventually(pending.done)
    assert value_in(pending) == "new"
    assert complaints(patient) == []


def test_pipelined_requests_are_all_answered(patient):
    with connect(patient) as caller, caller.makefile("rb") as answers:
        caller.sendall(PROBE * 20 + PROBE.replace(b"Host:", b"Connection: close\r\nHost:"))
        assert answers.read().count(b'{"status":"ok"}') == 21


def test_endless_headers_are_refused(patient):
    with connect(patient) as caller:
        caller.sendall((PROBE[:-2] + b"X-Long: ").ljust((1 << 20) + 1, b"x"))
        assert response_on(caller).read() == b"The request's headers are too large."


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_callers_that_do_not_read_share_one_answer(patient, git, coding):
    body, process = large_request(git, 3), psutil.Process(patient.process.pid)
    expected = patient.resolve(body)["result"]
    before = process.memory_info().rss
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(patient)) for _ in range(40)]
        for caller in callers:
            caller.sendall(post(body, headers={"Accept-Encoding": coding}))
        responses = [stack.enter_context(response_on(caller)) for caller in callers]
        assert process.memory_info().rss - before < 40 * 600_000
        content = responses[0].read()
    assert (
        json.loads(gzip.decompress(content) if coding == "gzip" else content)["result"] == expected
    )
    eventually(lambda: not callers_of(patient))
    assert complaints(patient) == []


@pytest.mark.slow
def test_slow_callers_are_timed_out_but_not_idle_or_held_ones(strict, git, repo):
    large = large_request(git, 3)
    strict.resolve(large)
    waiting = waiting_request(strict, repo, maxAgeSeconds=3600)
    half_a_body = post(" " * 100_000)[:-50_000]
    with ExitStack() as stack:

        def calling(sent, answered=False, handshake=True):
            caller = stack.enter_context(connect(strict, handshake))
            caller.sendall(sent)
            if answered:
                response_on(caller).read()
            return caller

        held, idle = calling(post(waiting)), calling(PROBE, answered=True)
        idle_after_refusal = calling(post("{}", "/nowhere")[:-1], answered=True)
        idle_after_refusal.sendall(b"}")
        slow = {
            "no handshake": calling(b"", handshake=False),
            "silent": calling(b""),
            "half its headers": calling(PROBE[:-2]),
            "half its next headers": calling(PROBE + PROBE[:-2], answered=True),
            "half a body": calling(half_a_body),
            "not reading": calling(post(large)),
            "trickles its answer": calling(post(large)),
            "trickles headers": calling(PROBE[:-2] + b"X-Long: "),
            "trickles a body": calling(half_a_body),
            "trickles a refused body": calling(post(" " * 9000, "/nowhere")[:-8000], answered=True),
            "trickles blank lines": calling(PROBE, answered=True),
        }
        ports = {name: caller.getsockname()[1] for name, caller in slow.items()}
        drops = {"headers": b"x", "a body": b" ", "a refused body": b" ", "blank lines": b"\r\n"}

        def all_are_closed():
            for name, drop in drops.items():
                with suppress(OSError):
                    slow[f"trickles {name}"].send(drop)
            with suppress(OSError):
                slow["trickles its answer"].recv(100)
            return not callers_of(strict) & set(ports.values())

        eventually(all_are_closed, 50)  # uvloop's own limit for a TLS handshake is 60 s.
        assert "FETCHER_CALLER_SECONDS" in json.load(response_on(slow["half a body"]))["detail"]
        for caller in (idle, idle_after_refusal):
            caller.sendall(PROBE)
            assert json.load(response_on(caller)) == {"status": "ok"}
        repo.commit({"app/a.yaml": cm("a", "new")})
        strict.resolve(repo.request(at={"git-path": "app"}, maxAgeSeconds=0))
        assert json.load(response_on(held))["source"]["revision"] == repo.head()
    assert complaints(strict) == []


@pytest.mark.slow
def test_a_caller_that_keeps_moving_may_take_several_periods(strict, git):
    """Silent callers, one after another, are the clock: each lasts for a period."""
    body = large_request(git, 5)
    expected = strict.resolve(body)["result"]
    sent, content = post(json.dumps(body) + " " * 4_000_000), bytearray()
    with connect(strict) as writer, connect(strict) as reader:
        reader.sendall(post(body))
        response, rest = response_on(reader), io.BytesIO(sent)
        for _ in range(2):
            with connect(strict, handshake=False) as clock:
                while not select.select([clock], [], [], 0.1)[0]:
                    writer.sendall(rest.read(40_000))
                    content += response.read(50_000)
        writer.sendall(rest.read())
        assert json.loads(content + response.read())["result"] == expected
        assert json.load(response_on(writer))["result"] == expected
