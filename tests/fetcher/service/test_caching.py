"""Work is counted here, never timed."""

from datetime import datetime

import pytest

from tests.servers.git import GitServer
from tests.support.load import in_background, stalled
from tests.support.objects import chart, cm, under
from tests.support.programs import eventually


def cache_status(answer):
    return answer.headers["Cache-Status"].removeprefix("channel-fetcher; ")


def test_each_source_is_followed(service, source):
    first = service.resolve(source.request())
    assert (first.data, cache_status(first)) == ({"web": "one"}, "fwd=miss")
    assert cache_status(service.resolve(source.request())).startswith("fwd=stale")

    source.publish("two")
    calls = len(source.server.calls)
    cached = service.resolve(source.request(maxAgeSeconds=3600, knownDigest=first["digest"]))
    assert (cached["result"], cache_status(cached), len(source.server.calls)) == (
        None,
        "hit",
        calls,
    )

    second = service.resolve(source.request(knownDigest=first["digest"]))
    assert second.data == {"web": "two"}
    assert second["digest"] != first["digest"]


def test_a_cache_hit_needs_the_same_access(service, source):
    service.resolve(source.request())
    for credentials in (source.login("wrong"), None):
        body = source.request(credentials=credentials, maxAgeSeconds=3600)
        service.refusal(body, "SourceAuthFailed")


def test_a_commit_renders_only_the_app_that_it_touches(start_service, git):
    service = start_service()
    kustomized = {"kustomization.yaml": "resources: [k.yaml]", "k.yaml": cm("k")}
    repo = git.repository(under("a", chart("a")) | under("b", chart("b")) | under("k", kustomized))

    def digests():
        paths = ("a", "b", "k", "")
        return [service.resolve(repo.request(at={"git-path": path}))["digest"] for path in paths]

    before = digests()
    assert service.renders == 3
    repo.commit({"b/values.yaml": "v: new"})
    after = digests()
    assert [old != new for old, new in zip(before, after, strict=True)] == [
        False,
        True,
        False,
        True,
    ]
    assert service.renders == 4

    service.restart()
    packs = len(git.packs)
    assert digests() == after
    assert (service.renders, len(git.packs)) == (0, packs)


@pytest.mark.parametrize("subscriptions", [1, 100])
def test_concurrent_requests_share_one_fetch_and_one_render(start_service, git, subscriptions):
    service, repo = start_service(), git.repository(chart())
    bodies = [repo.request(name=f"s{n % subscriptions}", maxAgeSeconds=3600) for n in range(100)]
    with stalled(git):
        pending = [in_background(service.resolve, body) for body in bodies]
        eventually(lambda: service.metric("requests_waiting") == 100)
    assert len({answer.result()["digest"] for answer in pending}) == subscriptions
    fetches = [service.metric("fetches_total", stage=stage) for stage in ("pin", "open")]
    assert (fetches, service.renders) == ([1, 1], 1)


def test_a_request_never_joins_a_look_up_that_is_too_old(service, git):
    repo = git.repository({"a.yaml": cm("a", "old")})
    service.resolve(repo.request())
    with stalled(git, lambda call: not held, after_answering=True) as held:
        early = in_background(service.resolve, repo.request())
        eventually(lambda: held)
        repo.commit({"a.yaml": cm("a", "new")})
        assert service.resolve(repo.request()).data == {"a": "new"}
    assert early.result().data == {"a": "old"}
    assert service.resolve(repo.request(maxAgeSeconds=3600)).data == {"a": "new"}


def test_a_slow_look_up_that_saw_a_push_is_not_undone_by_a_quicker_one(service, git):
    repo = git.repository({"a.yaml": cm("a", "old")})
    with stalled(git, lambda call: not held) as held:
        slow = in_background(service.resolve, repo.request())
        eventually(lambda: held)
        assert service.resolve(repo.request()).data == {"a": "old"}
        repo.commit({"a.yaml": cm("a", "new")})
    assert slow.result().data == {"a": "new"}
    seen = slow.result()["source"]["observedAt"]
    assert service.resolve(repo.request(maxAgeSeconds=3600, notBefore=seen)).data == {"a": "new"}


def test_not_before(service, git):
    repo = git.repository({"a.yaml": cm("a", "old")})
    seen = service.resolve(repo.request())["source"]["observedAt"]
    repo.commit({"a.yaml": cm("a", "new")})
    assert service.resolve(repo.request(maxAgeSeconds=3600, notBefore=seen)).data == {"a": "old"}
    later = service.resolve(repo.request(maxAgeSeconds=3600, notBefore="2999-01-01T00:00:00Z"))
    assert later.data == {"a": "new"}
    assert datetime.fromisoformat(later["source"]["observedAt"]) > datetime.fromisoformat(seen)


def test_a_remote_base_that_is_no_longer_named_is_no_longer_asked(service, git, start):
    other = start(GitServer)
    base = other.repository({"kustomization.yaml": "resources: [b.yaml]", "b.yaml": cm("b")})
    repo = git.repository({"kustomization.yaml": f"resources: ['{base.url}?ref=main']"})
    assert service.resolve(repo.request()).data == {"b": "1"}
    repo.commit({"kustomization.yaml": "resources: [a.yaml]", "a.yaml": cm("a")})
    calls = len(other.calls)
    assert service.resolve(repo.request()).data == {"a": "1"}
    assert len(other.calls) == calls


def test_a_failed_render_is_not_run_again(service, git):
    repo = git.repository(chart(template=f'{{{{ fail "on purpose, {git.folder.name}" }}}}'))
    before = service.renders
    for _ in range(3):
        assert "on purpose" in service.refusal(repo.request(), "RenderFailed")
    assert service.renders == before + 1


@pytest.mark.slow
def test_tiny_caches_cost_only_time(start_service, source):
    service = start_service(memory_cache_bytes=1, disk_cache_bytes=1)
    for value in ("two", "three"):
        source.publish(value)
        assert service.resolve(source.request()).data == {"web": value}
