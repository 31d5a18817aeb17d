"""Partial fetches, counted in requests and bytes."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from dulwich.objects import Blob

from tests.servers.git import GitServer, Link, Submodule
from tests.servers.lfs import LfsServer
from tests.servers.ssh import SshServer
from tests.support.load import in_background, stalled
from tests.support.objects import chart, cm, under
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply

pytestmark = pytest.mark.slow

FILE_LIMIT = 300_000
APP = {"app/app.yaml": cm("app")}


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    """A service for which no repository is small, so that it fetches every object by its id."""
    settings = {"git_small_bytes": 0, "max_file_bytes": FILE_LIMIT, "fetch_attempts": 1}
    with Service(tmp_path_factory.mktemp("lazy"), **settings) as service:
        yield service


@pytest.fixture(scope="module")
def probing(tmp_path_factory):
    """A service for which a small pack has up to 40 objects and 40 KiB, and no file of 5 KiB."""
    with Service(tmp_path_factory.mktemp("probing"), git_small_bytes=40 << 10) as service:
        yield service


@pytest.fixture
def server(start):
    return start(GitServer, filters=True)


def noise(size=200_000, seed=0):
    return random.Random(seed).randbytes(size)


def at(repository, path, **options):
    return repository.request(at={"git-path": path}, **options)


def id_of(content):
    return Blob.from_string(content.encode() if isinstance(content, str) else content).id.decode()


def fetches(server):
    return [call.body for call in server.calls if b"want " in call.body]


def wants(content):
    return lambda call: f"want {id_of(content)}".encode() in call.body


def apps(count):
    return {f"apps/a{number}/app.yaml": cm(f"a{number}") for number in range(count)}


@pytest.mark.parametrize("protocol", [2, 0])
def test_a_small_repository_takes_one_fetch_without_its_large_files(probing, start, protocol):
    server = start(GitServer, filters=True, protocol=protocol)
    repository = server.repository(apps(5) | {"apps/a1/video.bin": noise()})
    assert len(probing.resolve(repository.request()).data) == 5
    repository.commit({"apps/a1/app.yaml": cm("a1", "2")})
    assert probing.resolve(repository.request()).data["a1"] == "2"
    assert len(fetches(server)) == 2
    assert sum(server.packs) < 3000


@pytest.mark.parametrize(
    "rest",
    [apps(40), {f"{number}.bin": noise(5000, number) for number in range(12)}],
    ids=["many objects", "many bytes"],
)
def test_a_push_to_a_large_repository_takes_one_small_fetch(probing, server, rest):
    late = {"z/late.yaml": cm("late")}
    repository = server.repository(APP | rest | late)
    assert probing.resolve(at(repository, "app")).data == {"app": "1"}
    assert len(fetches(server)) <= 3
    server.calls.clear()
    repository.commit({"app/app.yaml": cm("app", "2")})
    assert probing.resolve(at(repository, "app")).data == {"app": "2"}
    assert len(fetches(server)) == 1
    assert server.packs[-1] < 1000


def test_a_delta_on_a_file_that_was_never_fetched_is_fetched_again(probing, server):
    text = cm("app") + "".join(f"# {number}\n" for number in range(600))
    others = {f"{number}.bin": noise(5000, number) for number in range(12)}
    repository = server.repository(APP | others | {"z/app.yaml": text})
    probing.resolve(at(repository, "app"))
    repository.commit({"z/app.yaml": (changed := text.replace("'1'", "'2'"))})
    assert probing.resolve(at(repository, "z")).data == {"app": "2"}
    assert wants(changed)(server.calls[-1])


def _nested():
    files = {f"app/{n % 5}/{n % 7}/{n % 3}/deep/{n}.yaml": cm(f"n{n}") for n in range(200)}
    links = {f"app/link{n}.yaml": Link(f"../lib/{n}.yaml") for n in range(10)}
    targets = {f"lib/{n}.yaml": cm(f"l{n}") for n in range(10)}
    ignored = {"app/.kubernetesignore": "old*\n", "app/old.yaml": noise(seed=1)}
    return files | links | targets | ignored, 210


def _overlay():
    bases = [f"../bases/b{n}" for n in range(12)]
    files = {"app/kustomization.yaml": json.dumps({"resources": bases})}
    for n in range(12):
        files[f"bases/b{n}/kustomization.yaml"] = f"resources: [a{n}.yaml, more/b.yaml]"
        files |= {f"bases/b{n}/a{n}.yaml": cm(f"a{n}"), f"bases/b{n}/more/b.yaml": cm(f"b{n}")}
    return files | {"bases/b1/unused.yaml": noise(seed=1)}, 24


def _chart():
    more = "dependencies:\n" + "".join(
        f"- {{name: d{n}, version: 1.0.0, repository: 'file://../lib/d{n}'}}\n" for n in range(8)
    )
    files = under("app", chart(more=more) | {".helmignore": "*.bin"})
    files |= {f"app/templates/{n % 4}/{n}.yaml": cm(f"t{n}") for n in range(30)}
    for n in range(8):
        files |= under(f"lib/d{n}", chart(f"d{n}"))
    return files, 39


def _many_units():
    files = {}
    for n in range(12):
        files |= {f"app/k{n}/kustomization.yaml": f"resources: [{n}.yaml]"}
        files |= {f"app/k{n}/{n}.yaml": cm(f"k{n}")}
    return files, 12


@pytest.mark.parametrize(
    ("make", "most"), [(_nested, 9), (_overlay, 10), (_chart, 12), (_many_units, 7)]
)
def test_only_what_is_read_comes_in_a_few_requests(lazy, service, server, make, most):
    files, count = make()
    repository = server.repository(
        files | {"app/video.bin": noise(), "other/a.yaml": noise(seed=2)}
    )
    partial = lazy.resolve(repository.request(at={"git-path": "app"}))
    assert len(partial.data) == count
    assert len(fetches(server)) <= most
    assert sum(server.packs) < 60_000
    assert partial["digest"] == service.resolve(at(repository, "app"))["digest"]


def test_submodules_remote_bases_and_lfs_work_on_partial_trees(lazy, start):
    server = start(LfsServer, filters=True)
    lib = server.repository({"lib.yaml": cm("lib"), "a.bin": noise()}, name="lib")
    base = {"k/kustomization.yaml": "resources: [a.yaml]", "k/a.yaml": cm("base"), "b": noise()}
    remote = server.repository(base, name="base")
    files = server.keep(APP) | {
        "app/lib": Submodule("../lib.git", lib.head()),
        "app/overlay/kustomization.yaml": f"resources: ['{remote.url}//k?ref=main']",
    }
    answer = lazy.resolve(at(server.repository(files), "app"))
    assert answer.data == {"app": "1", "lib": "1", "base": "1"}
    assert sum(server.packs) < 10_000


def test_values_files_share_requests(lazy, server):
    files = {f"env/e{number}/values.yaml": f"v: e{number}" for number in range(10)}
    layers = [{"valuesFile": f"../{path}"} for path in files]
    spec = {"packageOverrides": [{"packageName": "web", "packageOverrides": layers}]}
    repository = server.repository(under("app", chart()) | files)
    assert lazy.resolve(at(repository, "app", spec=spec)).data == {"web": "e9"}
    assert len(fetches(server)) <= 10


def test_overlays_on_one_remote_repository_share_requests(lazy, server):
    bases, files = {}, {"app/a/kustomization.yaml": "resources: [a.yaml]", "app/a/a.yaml": cm("a")}
    for n in range(12):
        bases |= under(f"b{n}", {"kustomization.yaml": f"resources: [r{n}]", f"r{n}": cm(f"b{n}")})
    url = server.repository(bases, name="bases").url
    for n in range(12):
        files[f"app/k{n}/kustomization.yaml"] = f"resources: ['{url}//b{n}?ref=main']"
    assert len(lazy.resolve(at(server.repository(files), "app")).data) == 13
    assert len(fetches(server)) < 24


def test_a_chart_over_a_limit_is_not_fetched_to_its_end(start_service, server):
    service = start_service(git_small_bytes=0, max_unpacked_bytes=500_000)
    repository = server.repository(chart() | {f"f/{n}.bin": noise(100_000, n) for n in range(30)})
    service.refusal(repository.request(), "LimitExceeded")
    assert len(fetches(server)) <= 10
    assert next((service.folder / "cache").glob("git-*")).stat().st_size < 1_500_000


def test_units_that_are_each_within_the_limit_may_pass_it_together(start_service, server):
    service = start_service(git_small_bytes=0, max_unpacked_bytes=100_000)
    files = {f"{n}.yaml": f"{cm(f'n{n}')}# {noise(20_000, n).hex()}" for n in range(8)}
    assert len(service.resolve(server.repository(files).request()).data) == 8


@pytest.mark.parametrize("protocol", [2, 0])
def test_over_ssh(lazy, start, protocol):
    server = start(SshServer, protocol=protocol)
    nested = {f"app/{n % 3}/{n}.yaml": cm(f"n{n}") for n in range(20)}
    repository = server.repository(nested | {"app/video.bin": noise()})
    repository.allow_filters(by_id=True)
    repository.lose(id_of(noise()))  # A fetch of it would fail.
    assert len(lazy.resolve(at(repository, "app", credentials=server.credentials)).data) == 20
    assert len(server.commands) <= 6


def all_at_once(service, server, repository, paths):
    """Ask for the paths while the server sits on a fetch, so that their needs are merged."""
    service.resolve(at(repository, "apps/a0"))
    server.calls.clear()
    bodies = [at(repository, path, maxAgeSeconds=3600) for path in paths]
    with ThreadPoolExecutor(len(paths)) as pool:
        with stalled(server):
            pending = [pool.submit(service.post, body) for body in bodies]
            eventually(lambda: service.metric("requests_waiting") == len(paths))
        return [answer.result().json() for answer in pending]


def test_apps_that_ask_at_once_share_requests(lazy, server):
    paths = [f"apps/a{number}" for number in range(1, 61)]
    answers = all_at_once(lazy, server, server.repository(apps(61)), paths)
    assert [len(answer["result"]["resources"]) for answer in answers] == [1] * 60
    assert len(fetches(server)) < 30


@pytest.mark.parametrize(
    ("fault", "code"),
    [("lost", "SourceInvalid"), ("damaged", "SourceUnreachable"), ("large", "LimitExceeded")],
)
def test_one_bad_file_fails_only_its_app(lazy, server, fault, code):
    bad = noise(FILE_LIMIT + 1 if fault == "large" else 20_000)
    repository = server.repository(apps(12) | {"apps/a5/bad.yaml": bad})
    stored = repository.path / "objects" / id_of(bad)[:2] / id_of(bad)[2:]
    content = stored.read_bytes()
    if fault != "large":
        repository.lose(id_of(bad))
    if fault == "damaged":
        stored.write_bytes(content[:-5000])
    answers = all_at_once(lazy, server, repository, [f"apps/a{number}" for number in range(1, 12)])
    assert [answer.get("code") for answer in answers] == [None] * 4 + [code] + [None] * 6
    server.intercept = lambda call: Reply(503)
    assert lazy.resolve(at(repository, "apps/a4", maxAgeSeconds=0.001))["source"]["stale"]


def test_a_chart_does_not_do_without_a_file_that_the_server_lost(lazy, server):
    repository = server.repository(chart() | {"notes.txt": "lost"})
    repository.lose(id_of("lost"))
    assert id_of("lost") in lazy.refusal(repository.request(), "SourceInvalid")


def test_a_file_that_cannot_be_had_gives_the_whole_last_answer(lazy, server):
    repository = server.repository(APP | {"app/b.yaml": cm("b")})
    body = at(repository, "app", maxAgeSeconds=0.001)
    lazy.resolve(body)
    repository.commit({"app/app.yaml": cm("app", "2"), "app/b.yaml": cm("b", "2")})
    server.intercept = lambda call: Reply(503) if wants(cm("b", "2"))(call) else None
    stale = lazy.resolve(body)
    assert (stale.data, stale["source"]["stale"]) == ({"app": "1", "b": "1"}, True)
    lazy.refusal(at(repository, "app"), "SourceUnreachable")
    server.intercept = lambda call: None
    assert lazy.resolve(at(repository, "app")).data == {"app": "2", "b": "2"}


def test_the_secondary_channel_stands_in_for_a_file(lazy, server, start):
    body = at(server.repository(APP), "app")
    mirror = start(GitServer).repository({"app/app.yaml": cm("app", "mirror")})
    [channel] = mirror.request()["channels"]
    channel["metadata"]["name"] = "mirror"
    body["channels"].append(channel)
    body["subscription"]["spec"]["secondaryChannel"] = "channels/mirror"
    server.intercept = lambda call: Reply(503) if wants(cm("app"))(call) else None
    assert lazy.resolve(body).data == {"app": "mirror"}


@pytest.mark.parametrize("askers", [("pinned", "branch"), ("branch", "pinned")])
def test_a_commit_may_be_force_pushed_away_between_fetches(lazy, server, askers):
    repository = server.repository(apps(2))
    old = repository.head()
    pinned = {"git-desired-commit": old, "git-path": "apps/a1"}
    lazy.resolve(at(repository, "apps/a0"))
    repository.set_ref("refs/heads/main", None)
    repository.commit({"apps/a1/app.yaml": cm("a1", "2")})
    for id in (old, id_of(cm("a1"))):
        repository.lose(id)
    for asker in askers:
        if asker == "pinned":
            lazy.refusal(repository.request(at=pinned), "RevisionNotFound")
        else:
            assert lazy.resolve(at(repository, "apps/a1", maxAgeSeconds=3600)).data == {"a1": "2"}


def test_a_force_push_is_followed_on_a_server_that_takes_no_ids(probing, start):
    server = start(GitServer, by_sha=False, filters=True)
    repository = server.repository(apps(2) | {"apps/a1/app.yaml": f"{cm('a1')}# {'x' * 6000}"})
    pinned = {"git-desired-commit": repository.head(), "git-path": "apps/a1"}
    probing.resolve(at(repository, "apps/a0"))
    repository.set_ref("refs/heads/main", None)
    repository.commit({"apps/a1/app.yaml": cm("a1", "2")})
    assert probing.resolve(at(repository, "apps/a1", maxAgeSeconds=3600)).data == {"a1": "2"}
    probing.refusal(repository.request(at=pinned), "RevisionNotFound")


def test_a_server_that_refuses_a_size_filter_still_sends_little(probing, server):
    repository = server.repository(APP | {"video.bin": noise()})
    repository.configure('[uploadpackfilter "blob:limit"]\nallow = false')
    assert probing.resolve(at(repository, "app")).data == {"app": "1"}
    assert sum(server.packs) < 10_000


@pytest.mark.parametrize("server_kind", ["no ids in v0", "no ids", "no tree filter", "no filter"])
def test_a_server_that_allows_less(lazy, start, server_kind):
    protocol = 0 if server_kind == "no ids in v0" else 2
    server = start(GitServer, protocol=protocol, by_sha=server_kind != "no ids")
    repository = server.repository(APP | {"video.bin": noise()})
    repository.allow_filters()
    if server_kind == "no tree filter":
        repository.configure('[uploadpackfilter "tree"]\nallow = false')
    if server_kind == "no filter":
        repository.configure("[uploadpackfilter]\nallow = false")
    assert lazy.resolve(at(repository, "app")).data == {"app": "1"}
    repository.commit({"app/app.yaml": cm("app", "2")})
    assert lazy.resolve(at(repository, "app")).data == {"app": "2"}
    assert sum(server.packs) // 200_000 == (server_kind != "no tree filter")


@pytest.mark.parametrize("which", ["lazy", "probing"])
def test_each_try_keeps_what_the_earlier_ones_got(request, server, which):
    service = request.getfixturevalue(which)
    files = {f"app/{n}.yaml": f"{cm(f'n{n}')}# {noise(12_000, n).hex()}" for n in range(20)}
    body = at(server.repository(files), "app")
    left = [0]

    def cut_when_spent(call):
        reply = server.answer(call)
        if b"want " not in call.body:
            return reply
        allowed, left[0] = left[0], max(0, left[0] - len(reply.body))
        return Reply(200, [reply.body[:allowed]], reply.headers) if allowed else Reply(503)

    server.intercept = cut_when_spent
    statuses = []
    while 200 not in statuses and len(statuses) < 8:
        left[0] = 100_000
        statuses.append(service.post(body).status_code)
    assert statuses[0] != 200 == statuses[-1]


def test_a_fetch_goes_on_when_one_of_its_callers_leaves(lazy, server):
    repository = server.repository(apps(2))
    lazy.resolve(at(repository, "apps/a0"))
    with stalled(server, wants(cm("a1"))) as calls:
        staying = in_background(lazy.resolve, at(repository, "apps/a1", name="staying"))
        eventually(lambda: calls)
        with pytest.raises(OSError, match="timed out"):
            lazy.call("POST", "/v1/resolve", json=at(repository, "apps/a1"), timeout=0.1)
    assert staying.result().data == {"a1": "1"}
