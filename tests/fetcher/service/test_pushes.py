"""A push costs by what it changed, however many requests are held or cached."""

import psutil
import pytest

from tests.servers.bucket import BucketServer
from tests.servers.git import Link
from tests.support.holding import value_in
from tests.support.load import in_background, stalled
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply

# Only a request that asks for a new look-up makes one, so the tests count no chance polls.
PATIENT = {"maxAgeSeconds": 3600}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("pushes")) as started:
        yield started


def app(repo, path, **fields):
    return repo.request(at={"git-path": path}, **fields)


def hold_all(service, repo, paths, **fields):
    eventually(lambda: service.metric("requests_held") == 0)
    held = {}
    for path in paths:
        body = app(repo, path, **PATIENT)
        known = {"knownDigest": service.resolve(body)["digest"], "waitSeconds": 300}
        held[path] = in_background(service.post, body | known | fields)
    eventually(lambda: service.metric("requests_held") == len(held))
    return held


def push(service, repo, files):
    """Commit, and have the service see it through a request that reads none of the apps."""
    commit = repo.commit(files)
    service.resolve(app(repo, "probe.yaml"))
    return commit


def counts(service):
    return service.metric("wakeups_total"), service.metric("comparisons_total")


def test_a_push_wakes_only_the_requests_that_read_it(service, git):
    paths = [f"teams/t{n % 2}/app{n}" for n in range(6)]
    repo = git.repository({"probe.yaml": cm("p")} | {f"{p}/a.yaml": cm("a") for p in paths})
    service.resolve(app(repo, "probe.yaml"))
    held = hold_all(service, repo, paths)
    woken, compared = counts(service)
    for count, path in enumerate(paths, 1):
        push(service, repo, {f"{path}/a.yaml": cm("a", path), f"docs/{count}.md": "new"})
        assert value_in(held[path]) == path
        assert counts(service) == (woken + count, compared + count)


def test_a_promotion_to_a_branch_that_lags_wakes_only_what_it_changes(service, git):
    repo = git.repository({"probe.yaml": cm("p")} | {f"{name}/a.yaml": cm("a") for name in "ab"})
    first = repo.head()

    def look_at_staging():
        service.resolve(repo.request(at={"git-path": "probe.yaml", "git-branch": "staging"}))

    repo.set_ref("refs/heads/staging", first)
    look_at_staging()
    held = hold_all(service, repo, ["a", "b"])
    for value in "23":
        repo.commit({"a/a.yaml": cm("a", value)}, branch="staging")
        look_at_staging()
    woken, compared = counts(service)
    repo.set_ref("refs/heads/main", repo.head("staging"))
    service.resolve(app(repo, "probe.yaml"))
    assert value_in(held["a"]) == "3"
    assert counts(service) == (woken + 1, compared + 1)
    push(service, repo, {"b/a.yaml": cm("a", "end")})
    assert value_in(held["b"]) == "end"


def test_a_look_up_that_hangs_hides_no_push(service, git):
    repo = git.repository({"a/a.yaml": cm("a")})
    held, seen = hold_all(service, repo, ["a"], maxAgeSeconds=1), []
    with stalled(git, lambda call: seen.append(call) or len(seen) == 1) as calls:
        eventually(lambda: calls)
        repo.commit({"a/a.yaml": cm("a", "new")})
        eventually(held["a"].done)
    assert value_in(held["a"]) == "new"


@pytest.mark.slow
def test_look_ups_that_hang_do_not_pile_up(start_service, git):
    service, repo = start_service(), git.repository({"a/a.yaml": cm("a")})
    held = hold_all(service, repo, ["a"], maxAgeSeconds=1)

    def connections():
        open_ones = psutil.Process(service.process.pid).net_connections()
        return sum(bool(each.raddr) and each.raddr.port == git.port for each in open_ones)

    with stalled(git) as calls:
        eventually(lambda: len(calls) >= 3)
        eventually(lambda: connections() == 2)
        repo.commit({"a/a.yaml": cm("a", "new")})
    assert value_in(held["a"]) == "new"


@pytest.mark.slow
def test_a_look_up_that_was_overtaken_wakes_nobody_when_it_times_out(start_service, git):
    service, repo = start_service(fetch_seconds=5), git.repository({"a/a.yaml": cm("a")})
    held, seen = hold_all(service, repo, ["a"], maxAgeSeconds=1), []
    with stalled(git, lambda call: seen.append(call) or len(seen) == 1):
        eventually(lambda: len(seen) > 7)  # They come a second apart at least.
    repo.commit({"a/a.yaml": cm("a", "new")})
    assert value_in(held["a"]) == "new"
    assert service.metric("wakeups_total") == 1


def test_a_stale_answer_sleeps_through_the_outage(start_service, git):
    service, repo = start_service(fetch_attempts=1), git.repository({"a/a.yaml": cm("a")})
    held = hold_all(service, repo, ["a"], maxAgeSeconds=1)
    git.intercept = lambda call: Reply(503)
    eventually(lambda: service.metric("wakeups_total") == 1)
    look_ups = service.metric("fetches_total", stage="pin")
    eventually(lambda: service.metric("fetches_total", stage="pin") >= look_ups + 2)
    assert service.metric("wakeups_total") == 1
    repo.commit({"a/a.yaml": cm("a", "new")})
    git.intercept = lambda call: None
    assert value_in(held["a"]) == "new"


@pytest.mark.slow
def test_held_requests_keep_no_results(start_service, git):
    size, count = 2_000_000, 40
    service = start_service(memory_cache_bytes=5 * size)
    repo = git.repository({"a.yaml": cm("a", "x" * size)})
    bodies = [repo.request(name=f"app{number}", **PATIENT) for number in range(count)]
    known = [{"knownDigest": service.resolve(body)["digest"]} for body in bodies]
    before = psutil.Process(service.process.pid).memory_info().rss
    for held, (body, digest) in enumerate(zip(bodies, known, strict=True), 1):
        in_background(service.post, body | digest | {"waitSeconds": 300})
        eventually(lambda held=held: service.metric("requests_held") == held)
    assert psutil.Process(service.process.pid).memory_info().rss - before < count * size / 2


def test_a_hold_that_was_never_woken_ends_at_the_newest_revision(start_service, git):
    service = start_service()
    repo = git.repository({"probe.yaml": cm("p"), "a/a.yaml": cm("a"), "b/b.yaml": cm("b")})
    held = hold_all(service, repo, ["a", "b"])
    commit = push(service, repo, {"b/b.yaml": cm("b", "new")})
    assert value_in(held["b"]) == "new"
    service.process.terminate()
    answer = held["a"].result().json()
    assert (answer["result"], answer["source"]["revision"]) == (None, commit)


BASE = {
    "probe.yaml": cm("p"),
    "apps/plain/a.yaml": cm("a"),
    "apps/overlay/kustomization.yaml": "resources: [../../lib/base]",
    "lib/base/kustomization.yaml": "resources: [a.yaml]",
    "lib/base/a.yaml": cm("a"),
    "lib/linked.yaml": cm("a"),
    "apps/links/a.yaml": Link("../../lib/linked.yaml"),
    "other/base/kustomization.yaml": "resources: [a.yaml]",
    "other/base/a.yaml": cm("a", "new"),
}
LIB_GONE = dict.fromkeys(path for path in BASE if path.startswith("lib/"))


@pytest.mark.parametrize(
    ("path", "change", "outcome"),
    [
        ("apps/overlay", {"lib/base/a.yaml": cm("a", "new")}, "new"),
        ("apps/links", {"lib/linked.yaml": cm("a", "new")}, "new"),
        ("apps/plain", {"apps/plain/deep/er/b.yaml": "kind: ["}, "InvalidManifest"),
        ("apps/plain/a.yaml", {"apps/plain/a.yaml": cm("a", "new")}, "new"),
        ("apps/overlay", {"apps/overlay/Chart.yaml": "name: x"}, "InvalidManifest"),
        ("apps/plain", {"apps/plain/a.yaml": None}, "PathNotFound"),
        ("apps/links", LIB_GONE, "PathNotFound"),
        ("", {"0.yaml": "kind: ["}, "InvalidManifest"),
    ],
)
def test_every_kind_of_change_to_what_was_read_wakes(service, git, path, change, outcome):
    repo = git.repository(BASE if path else {"probe.yaml": cm("p")})
    [held] = hold_all(service, repo, [path]).values()
    push(service, repo, change)
    assert (held.result().json().get("code") or value_in(held)) == outcome


def test_a_folder_that_becomes_a_link_wakes(service, git):
    repo = git.repository(BASE)
    [held] = hold_all(service, repo, ["apps/overlay"]).values()
    repo.commit(LIB_GONE)
    push(service, repo, {"lib": Link("other")})
    assert value_in(held) == "new"


def test_cached_results_are_checked_against_every_push_since(service, git):
    repo = git.repository({"probe.yaml": cm("p")} | {f"apps/{n}/a.yaml": cm("a") for n in "abc"})
    first = repo.head()

    def values():
        answers = [service.resolve(app(repo, f"apps/{name}", **PATIENT)) for name in "abc"]
        return [answer.data["a"] for answer in answers]

    service.resolve(app(repo, "probe.yaml"))
    assert values() == ["1", "1", "1"]
    _, compared = counts(service)
    push(service, repo, {"apps/a/a.yaml": cm("a", "2")})
    push(service, repo, {"apps/b/a.yaml": cm("a", "3")})
    assert values() == ["2", "3", "1"]
    assert counts(service)[1] == compared + 2

    repo.set_ref("refs/heads/main", first)
    service.resolve(app(repo, "probe.yaml"))
    assert values() == ["1", "1", "1"]
    push(service, repo, {"apps/c/a.yaml": cm("a", "4")})
    assert values() == ["1", "1", "4"]


def test_equal_results_are_stored_once(start_service, git):
    size = 200_000
    service = start_service(memory_cache_bytes=20 * size)
    repo = git.repository({"a.yaml": cm("a", "x" * size)})
    bodies = [repo.request(cluster={"name": f"c{n}"}, **PATIENT) for n in range(30)]
    service.resolve(bodies[0])
    before = service.metric("memory_cache_bytes")
    for body in bodies:
        service.resolve(body)
    assert before > size
    assert service.metric("memory_cache_bytes") - before < 3 * size
    statuses = {service.resolve(body).headers["Cache-Status"] for body in bodies}
    assert statuses == {"channel-fetcher; hit"}


def test_large_results_do_not_push_out_the_pins(start_service, git):
    service = start_service(memory_cache_bytes=(budget := 3_000_000))
    small = git.repository({"a.yaml": cm("a")}, "small")
    large = git.repository({"a.yaml": cm("a", "x" * 300_000)}, "large")
    service.resolve(small.request(**PATIENT))
    for number in range(15):
        service.resolve(large.request(name=f"app{number}", **PATIENT))
    assert budget / 2 < service.metric("memory_cache_bytes") <= budget
    large.commit({"a.yaml": cm("a", "x" * (budget - 10_000))})
    service.resolve(large.request())
    lookups = service.metric("fetches_total", stage="pin")
    service.resolve(small.request(**PATIENT))
    assert service.metric("fetches_total", stage="pin") == lookups


def test_a_pin_of_two_fifths_of_the_memory_serves_a_stale_answer(start_service, start):
    service = start_service(memory_cache_bytes=(budget := 150_000), fetch_attempts=1)
    bucket = start(BucketServer)
    bucket.put({f"{'long/' * 180}{n}.txt": "" for n in range(45)} | {"a.yaml": cm("a")})
    for _ in range(2):
        service.resolve(bucket.request())
    assert service.metric("memory_cache_bytes") > 0.8 * budget
    bucket.intercept = lambda call: Reply(503)
    assert service.resolve(bucket.request(maxAgeSeconds=0.000001))["source"]["stale"]
