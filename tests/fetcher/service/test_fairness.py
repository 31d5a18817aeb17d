"""One tenant's slow or hanging work neither locks out the others nor outlives its callers."""

import json
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from tests.servers.git import GitServer
from tests.support.load import in_background, stalled
from tests.support.objects import chart, cm, request
from tests.support.programs import eventually

TOLERANT = {"maxAgeSeconds": 0.000001}
ENDLESS = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}"


def send(service, body):
    """Send a request, and return its socket. Closing that is a caller that leaves."""
    content = json.dumps(body).encode()
    connection = socket.create_connection(("127.0.0.1", urlsplit(service.url).port))
    head = b"POST /v1/resolve HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(content)
    connection.sendall(head + content)
    return connection


def branches(repo, count):
    return [repo.request(at={"git-branch": f"b{number}"}) for number in range(count)]


def repositories(beside, count):
    """Requests for repositories with `hangs` in their names, on the same server."""
    return [request("Git", f"{beside.url}/hangs{number}") for number in range(count)]


def in_namespace(namespace, body):
    body["subscription"]["metadata"]["namespace"] = namespace
    return body


def tools_running(service):
    return len(psutil.Process(service.process.pid).children())


@pytest.mark.parametrize("place", ["another host", "the same host"])
def test_hanging_repositories_leave_room_for_a_healthy_one(start_service, start, git, place):
    service = start_service(max_waiting=20)
    hanging = [git.repository({"a.yaml": cm("a")}, f"hangs{n}") for n in range(2)]
    server = start(GitServer) if place == "another host" else git
    healthy = server.repository({"a.yaml": cm("a", "healthy")})
    service.resolve(hanging[0].request())
    with stalled(git, lambda call: "hangs" in call.path):
        bodies = [body for repo in hanging for body in branches(repo, 10)]
        pending = [in_background(service.post, body) for body in bodies]
        eventually(lambda: service.metric("requests_waiting") == 20)

        refused = service.post(hanging[0].request())
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
        assert "FETCHER_MAX_WAITING" in refused.json()["detail"]
        assert service.resolve(hanging[0].request(maxAgeSeconds=3600)).data == {"a": "1"}
        assert service.resolve(healthy.request()).data == {"a": "healthy"}
    codes = sorted(future.result().json()["code"] for future in pending)
    assert codes == ["Overloaded", *["RevisionNotFound"] * 19]
    assert service.metric("requests_waiting") == 0


def test_a_tenant_with_one_request_on_each_repository_makes_room(start_service, git):
    service = start_service(max_waiting=5)
    healthy = git.repository({"a.yaml": cm("a", "healthy")})
    with stalled(git, lambda call: "hangs" in call.path), ExitStack() as callers:
        for body in repositories(healthy, 5):
            callers.enter_context(send(service, body))
        eventually(lambda: service.metric("requests_waiting") == 5)
        service.refusal(healthy.request(), "Overloaded")
        service.refusal(in_namespace("other", repositories(healthy, 1)[0]), "Overloaded")
        assert service.resolve(in_namespace("other", healthy.request())).data == {"a": "healthy"}


def test_a_hosts_calls_are_bounded_and_shared_among_its_repositories(start_service, git):
    service = start_service()
    hanging = [git.repository({"a.yaml": cm("a")}, f"hangs{n}") for n in range(5)]
    healthy = git.repository({"a.yaml": cm("a", "healthy")})
    with stalled(git, lambda call: "hangs" in call.path), ExitStack() as callers:
        for count, repo in enumerate(hanging, 1):
            for body in branches(repo, 9):
                callers.enter_context(send(service, body))
            # Four repositories get their eight calls, and the fifth only its first.
            eventually(lambda count=count: service.metric("fetches_total") == min(8 * count, 33))
        eventually(lambda: service.metric("requests_waiting") == 45)
        assert service.resolve(healthy.request()).data == {"a": "healthy"}
        assert service.metric("fetches_total", stage="pin") == 33 + 1


@pytest.mark.slow
def test_any_number_of_hanging_repositories_leaves_their_host_usable(start_service, git):
    service, healthy = start_service(), git.repository({"a.yaml": cm("a", "healthy")})
    with stalled(git, lambda call: "hangs" in call.path), ExitStack() as callers:
        for body in repositories(healthy, 70):
            callers.enter_context(send(service, body))
        eventually(lambda: service.metric("fetches_total") == 70)
        assert service.resolve(healthy.request()).data == {"a": "healthy"}
        assert service.metric("requests_waiting") == 70


@pytest.mark.slow
def test_large_manifests_leave_a_thread_for_another_namespace(start_service, git):
    service = start_service()
    keys = "".join(f"\n  k{number}: {{a: [1, 2]}}" for number in range(100_000))
    files = {f"{n}.yaml": cm(f"a{n}") + f"\n---\nkind: Thing\nspec:{keys}" for n in range(8)}
    repo = git.repository(files | {"small.yaml": cm("small")})
    small = repo.request(at={"git-path": "small.yaml"}, maxAgeSeconds=3600)
    service.resolve(small)
    with ExitStack() as callers:
        for path in files:
            body = repo.request(at={"git-path": path}, maxAgeSeconds=3600)
            callers.enter_context(send(service, body))
        eventually(lambda: service.metric("requests_waiting") == 8)
        assert service.resolve(in_namespace("other", small)).data == {"small": "1"}
        assert service.metric("requests_waiting") >= 5


def test_long_polls_queue_where_other_requests_are_refused(start_service, git):
    service = start_service(max_waiting=2, max_held=6)
    repo = git.repository({"a.yaml": cm("a")})
    bodies = [repo.request(name=f"app{n}", waitSeconds=300) for n in range(8)]
    with stalled(git):
        pending = [in_background(service.resolve, body) for body in bodies]
        eventually(lambda: service.metric("requests_waiting") == 8)
        service.refusal(repo.request(), "Overloaded")
        service.refusal(bodies[0], "Overloaded")
    assert [future.result().data for future in pending] == [{"a": "1"}] * 8


def test_fetches_are_dropped_when_their_callers_leave(start_service, git):
    service, repo = start_service(), git.repository({"a.yaml": cm("a")})

    def connections():
        open_ones = psutil.Process(service.process.pid).net_connections()
        return sum(bool(each.raddr) and each.raddr.port == git.port for each in open_ones)

    with stalled(git) as calls:
        with ExitStack() as callers:
            for body in branches(repo, 12):
                callers.enter_context(send(service, body))
            eventually(lambda: len(calls) == 8 and service.metric("requests_waiting") == 12)
        eventually(lambda: service.metric("requests_waiting") == 0 and connections() == 0)
    assert service.resolve(repo.request()).data == {"a": "1"}


def test_a_shared_fetch_survives_the_caller_that_began_it(service, git):
    repo = git.repository({"a.yaml": cm("a")})
    with stalled(git, lambda call: b"want " in call.body) as calls:
        with send(service, repo.request(name="first")):
            eventually(lambda: calls)
            second = in_background(service.resolve, repo.request(maxAgeSeconds=3600))
            eventually(lambda: service.metric("requests_waiting") == 2)
        eventually(lambda: service.metric("requests_waiting") == 1)
    assert second.result().data == {"a": "1"}
    assert len(git.packs) == 1


def test_slow_charts_give_way_to_another_namespace_and_end_with_their_callers(start_service, git):
    service = start_service(max_renders=2)
    slow = git.repository(chart(template=ENDLESS), "slow")
    quick = git.repository(chart(), "quick")
    with ExitStack() as callers:
        for number in range(6):
            overrides = [{"packageName": "web", "packageAlias": f"release{number}"}]
            callers.enter_context(send(service, slow.request(spec={"packageOverrides": overrides})))
        eventually(lambda: service.metric("render_queue") == 4 and tools_running(service) == 2)
        assert service.resolve(in_namespace("other", quick.request())).data == {"web": "default"}
        # No slow chart has ended: one was stopped, and is back in the queue.
        eventually(lambda: service.metric("render_queue") == 4 and tools_running(service) == 2)
        assert service.metric("requests_waiting") == 6
    eventually(lambda: service.metric("render_queue") == 0 and tools_running(service) == 0)
    assert service.metric("errors_total") == 0


@pytest.mark.slow
def test_one_deadline_covers_the_queue(start_service, git):
    service = start_service(fetch_seconds=1)
    crowded, alone = (git.repository({"a.yaml": cm("a")}, name) for name in ("crowded", "alone"))
    with stalled(git), ExitStack() as callers:
        for body in branches(crowded, 80):
            callers.enter_context(send(service, body))
        # Eight at a time, each with a time limit of its own, they would outlast ten of these.
        for _ in range(4):
            service.refusal(alone.request(), "Timeout")
        assert service.metric("errors_total", code="Timeout") == 80 + 4


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "hangs"), [("pin", b""), ("open", b"want ")])
def test_a_known_outage_is_not_waited_out_again(start_service, git, stage, hangs):
    service, repo = start_service(fetch_seconds=4), git.repository({"a.yaml": cm("a", "old")})
    service.resolve(repo.request())
    repo.commit({"a.yaml": cm("a", "new")})
    with stalled(git, lambda call: hangs in call.body):
        for _ in range(2):
            answer = service.resolve(repo.request(**TOLERANT))
            assert (answer.data, answer.warnings) == ({"a": "old"}, ["Timeout"])
        calls = service.metric("fetches_total", stage=stage)
    # The second request was answered while its call still hung, and that call ends the outage.
    eventually(lambda: service.resolve(repo.request(maxAgeSeconds=3600)).data == {"a": "new"})
    assert service.metric("fetches_total", stage=stage) == calls


@pytest.mark.slow
def test_a_known_outage_fails_no_request_that_has_no_stale_answer(start_service, start):
    git, service = start(GitServer, filters=True), start_service(fetch_seconds=4, git_small_bytes=0)
    repo = git.repository({f"{name}.yaml": cm(name) for name in "abc"})
    a, b, c = (repo.request(at={"git-path": f"{n}.yaml"}, maxAgeSeconds=3600) for n in "abc")
    service.resolve(a)
    with stalled(git):
        service.refusal(b, "Timeout")
    # The server is back, but takes longer than a request with a stale answer would wait.
    git.intercept = lambda call: time.sleep(0.4)
    assert service.resolve(c).data == {"c": "1"}


@pytest.mark.slow
def test_one_time_limit_covers_all_sources_of_a_stale_answer(start_service, git):
    service, files = start_service(fetch_seconds=4), {"kustomization.yaml": "resources: [a.yaml]"}
    bases = [git.repository(files | {"a.yaml": cm(name)}, name) for name in "abc"]
    listed = json.dumps({"resources": [f"{base.url}?ref=main" for base in bases]})
    repo = git.repository({"kustomization.yaml": listed})
    service.resolve(repo.request())
    with stalled(git):
        answer = service.resolve(repo.request(**TOLERANT))
    assert (answer["source"]["stale"], list(answer.data)) == (True, ["a", "b", "c"])
    waited_out = [it for it in answer["warnings"] if "FETCHER_FETCH_SECONDS" in it["message"]]
    assert len(waited_out) == 1
