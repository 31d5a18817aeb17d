"""Whatever breaks, an answer is the whole right result or a typed error."""

import json
import resource
import shutil
import sys

import pytest

from tests.servers.faults import FaultProxy
from tests.support.load import in_background, stalled
from tests.support.objects import chart, cm
from tests.support.programs import eventually
from tests.support.web import Reply

PASSING = {"SourceUnreachable", "Timeout"}


def publish(source, value):
    """Three objects, so that a part could pass for the whole."""
    texts = {f"{name}.yaml": cm(name, value) for name in "abc"}
    source.store(chart(template="---\n".join(texts.values())) if source.kind == "helm" else texts)
    return dict.fromkeys("abc", value) | ({} if source.kind == "helm" else {"web": "one"})


def through(proxy, source):
    return json.loads(json.dumps(source.request()).replace(f":{proxy.target}", f":{proxy.port}"))


def measured(service, proxy, source):
    """The bytes that following one change takes."""
    for value in ("warm", "measure"):
        proxy.arm(None, float("inf"))
        expected = publish(source, value)
        assert service.resolve(through(proxy, source)).data == expected
    return proxy.passed


@pytest.mark.parametrize("fault", ["cut", "reset"])
@pytest.mark.slow
def test_a_connection_that_breaks_at_any_point(service, start, source, fault):
    proxy = start(FaultProxy, source.server.port)
    size = measured(service, proxy, source)
    for percent in (0, 5, 20, 40, 60, 75, 90):
        expected = publish(source, f"at-{percent}")
        proxy.arm(fault, size * percent // 100)
        assert service.post(through(proxy, source)).json().get("code") in PASSING
        proxy.arm(None, float("inf"))
        assert service.resolve(through(proxy, source)).data == expected


@pytest.mark.slow
def test_a_connection_that_stalls_at_any_point(service, start_service, start, source):
    proxy = start(FaultProxy, source.server.port)
    size, hasty = measured(service, proxy, source), start_service(fetch_seconds=1)
    for percent in (0, 30, 60, 90):
        expected = publish(source, f"at-{percent}")
        proxy.arm("stall", size * percent // 100)
        assert "FETCHER_FETCH_SECONDS" in hasty.refusal(through(proxy, source), "Timeout")
    proxy.arm(None, float("inf"))
    eventually(lambda: hasty.post(through(proxy, source)).ok)
    assert hasty.resolve(through(proxy, source) | {"maxAgeSeconds": 3600}).data == expected


def test_a_server_that_fails_at_any_call(service, source):
    server = source.server
    for failing in range(6):
        expected, first = publish(source, f"call-{failing}"), len(server.calls)
        doomed = first + failing + 1
        server.intercept = lambda call, n=doomed: Reply(500) if len(server.calls) >= n else None
        response = service.post(source.request())
        assert response.json().get("code") == (
            "SourceUnreachable" if len(server.calls) >= doomed else None
        )
        server.intercept = lambda call: None
        assert service.resolve(source.request()).data == expected


def flip_bytes(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 :: 7] = bytes(byte ^ 1 for byte in content[len(content) // 2 :: 7])
    path.write_bytes(content)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [flip_bytes, halve, lambda path: shutil.rmtree(path.parent, True)]
)
def test_a_damaged_cache(start_service, git, damage):
    service, repo = start_service(), git.repository(chart())
    for restart in (True, False):
        value = f"restart-{restart}"
        repo.commit({"values.yaml": f"v: {value}"})
        service.resolve(repo.request())
        for path in list((service.folder / "cache").glob("*-v1-*")):
            damage(path)
        if restart:
            service.restart()
        assert service.resolve(repo.request(name="other")).data == {"web": value}


@pytest.mark.slow
def test_a_kill_during_a_fetch(start_service, git):
    service, repo = start_service(), git.repository({"a.yaml": cm("a", "old")})
    service.resolve(repo.request())
    repo.commit({"a.yaml": cm("a", "new")})
    with stalled(git, lambda call: b"want " in call.body) as calls:
        pending = in_background(service.post, repo.request())
        eventually(lambda: calls)
        service.process.kill()
        assert pending.exception()
    service.restart()
    assert service.resolve(repo.request()).data == {"a": "new"}


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
def test_a_full_disk(start_service, git):
    service, repo = start_service(), git.repository({"a.yaml": cm("a")})
    charted = git.repository(chart(), "chart")
    soft, hard = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, hard))
    assert service.resolve(repo.request()).data == {"a": "1"}
    service.refusal(charted.request(), "Overloaded")
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (soft, hard))
    assert service.resolve(charted.request()).data == {"web": "default"}


def test_the_disk_cache_stays_under_its_bound_while_in_use(start_service, git):
    service = start_service(disk_cache_bytes=60_000)
    (foreign := service.folder / "cache/notes.txt").write_text("not the cache's")
    repos = [git.repository({"a.yaml": cm("a", f"v{n}")}, f"r{n}") for n in range(12)]
    for name in ("first", "second"):
        pending = [in_background(service.resolve, repo.request(name=name)) for repo in repos]
        assert [future.result().data["a"] for future in pending] == [f"v{n}" for n in range(12)]
    assert sum(path.stat().st_size for path in foreign.parent.glob("*-v1-*")) <= 60_000
    assert foreign.exists()
