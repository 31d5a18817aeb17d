import gc
import random
import resource
import shutil
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from channels.git import GitBackend
from fetcher.backend import CacheDamaged, Context, Selector, Source
from fetcher.cache.disk import DiskCache
from fetcher.settings import Settings
from tests.servers.git import GitServer
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.web import Reply

FILES = {f"{name}/app.yaml": cm(name) for name in "abc"}
DATA = dict.fromkeys("abc", "1")


def stores(folder):
    return list((folder / "cache").glob("git-*"))


def sql(statement, *values):
    def run(path):
        with closing(sqlite3.connect(path)) as database, database:
            assert database.execute(statement, values).rowcount

    return run


DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "noise": lambda path: path.write_bytes(random.Random(0).randbytes(path.stat().st_size)),
    "forged": sql(
        "UPDATE objects SET deflated = ? WHERE kind = 3", zlib.compress(cm("x").encode())
    ),
    "not deflated": sql("UPDATE objects SET deflated = 'text' WHERE kind = 2"),
    "no blobs": sql("DELETE FROM objects WHERE kind = 3"),
    "no trees": sql("DELETE FROM objects WHERE kind = 2"),
    "no commits": sql("DELETE FROM objects WHERE kind = 1"),
    "other kinds": sql("UPDATE objects SET kind = 2 WHERE kind = 3"),
    "bad tips": sql("UPDATE tips SET id = x'00ff'"),
    "folder gone": lambda path: shutil.rmtree(path.parent),
    "folder in its place": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.slow
def test_a_damaged_store_costs_only_time(start_service, server):
    service = start_service()
    for number, (name, damage) in enumerate(DAMAGES.items()):
        repository = server.repository(FILES, name=f"app{number}")
        before = stores(service.folder)
        service.resolve(repository.request(at={"git-path": "a"}))
        [path] = set(stores(service.folder)) - set(before)
        damage(path)
        assert service.resolve(repository.request(at={"git-path": "b"})).data == {"b": "1"}, name
        repository.commit({"a/app.yaml": cm("a", "2")})
        assert service.resolve(repository.request()).data == DATA | {"a": "2"}, name


@pytest.mark.slow
def test_a_restart_fetches_no_pack_and_a_kill_in_a_fetch_does_no_harm(start_service, server):
    service, repository = start_service(), server.repository(FILES)
    service.resolve(repository.request())
    service.restart()
    assert service.resolve(repository.request()).data == DATA
    assert len(server.packs) == 1

    # Large enough that a part of it is in the store when the stream stalls.
    large = {f"{n}.bin": random.Random(n).randbytes(1_200_000) for n in range(6)}
    repository.commit(large | {"a/app.yaml": cm("a", "2")})

    def stall(call):
        reply = server.answer(call)

        def most():
            yield reply.body[:-1000]
            server.closing.wait()

        return Reply(200, most(), reply.headers) if b"want " in call.body else reply

    server.intercept = stall
    with ThreadPoolExecutor() as pool:
        pool.submit(service.post, repository.request())
        try:
            eventually(lambda: stores(service.folder)[0].stat().st_size > 1_000_000)
        finally:
            service.process.kill()
    server.intercept = lambda call: None
    service.restart()
    assert service.resolve(repository.request()).data == DATA | {"a": "2"}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_costs_no_second_fetch_and_is_logged(start_service, server):
    # Under this limit, Python may leave bytecode files that are cut short.
    service = start_service(env={"PYTHONDONTWRITEBYTECODE": "1"})
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    repository = server.repository(FILES | {"large.bin": random.Random(0).randbytes(200_000)})
    assert service.resolve(repository.request()).data == DATA
    repository.commit({"a/app.yaml": cm("a", "2")})
    assert service.resolve(repository.request()).data == DATA | {"a": "2"}
    assert [size > 1000 for size in server.packs] == [True, False]
    [line] = (line for line in service.lines() if "disk cache is full" in line["event"])
    assert (line["level"], line["source"]) == ("warning", repository.url)


def fill_disk(service):
    [path] = stores(service.folder)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size,) * 2)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_with_a_full_disk_a_new_token_reuses_what_is_on_disk(start_service, server):
    service = start_service(env={"PYTHONDONTWRITEBYTECODE": "1"})
    old, new = ({"accessToken": token} for token in ("old", "new"))
    repository = server.repository(FILES | {"a.bin": random.Random(0).randbytes(200_000)})
    service.resolve(repository.request(credentials=old))
    fill_disk(service)
    repository.commit({"b.bin": random.Random(1).randbytes(50_000)})
    for login in (old, new):
        assert service.resolve(repository.request(credentials=login)).data == DATA
    assert len(server.packs) == 2


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_with_a_full_disk_a_commit_that_is_gone_is_not_found(start_service, start):
    service = start_service(env={"PYTHONDONTWRITEBYTECODE": "1"}, git_small_bytes=0)
    heavy = f"{cm('b')}# {random.Random(0).randbytes(50_000).hex()}"
    repository = start(GitServer, filters=True).repository(FILES | {"b/app.yaml": heavy})
    old = repository.head()
    service.resolve(repository.request(at={"git-path": "a"}))
    fill_disk(service)
    service.resolve(repository.request(at={"git-path": "b"}))
    repository.set_ref("refs/heads/main", None)
    repository.commit({"a.yaml": cm("a")})
    for id in (old, repository.objects[repository.objects[old.encode()].tree][b"c"][1].decode()):
        repository.lose(id)
    service.refusal(
        repository.request(at={"git-path": "c", "git-desired-commit": old}), "RevisionNotFound"
    )


# The remaining tests need direct access to the trees, so they use the backend protocol.


def backend(folder, disk_bytes=1 << 30):
    return GitBackend(Context(Settings(), DiskCache(folder / "cache", disk_bytes)))


def opened(git, repository, **selector):
    source = Source("git", repository.url)
    return git.open(source, git.pin(source, Selector(**selector)))


def contents(tree):
    return {path: tree.read(path).decode() for path in FILES}


def read_anew(git, repository, **selector):
    """Read as the core does, with a second try after CacheDamaged."""
    with suppress(CacheDamaged):
        return contents(opened(git, repository, **selector))
    return contents(opened(git, repository, **selector))


def test_eviction_does_not_harm_a_tree_in_use(server, tmp_path):
    tree = opened(backend(tmp_path, disk_bytes=1), server.repository(FILES))
    assert stores(tmp_path) == []
    assert contents(tree) == FILES
    assert len(server.packs) == 1


def test_flipped_bytes_never_change_what_is_read(server, tmp_path):
    repository, chance = server.repository(FILES), random.Random(0)
    server.answer = remembering(server.answer)
    read_anew(backend(tmp_path), repository)
    [path] = stores(tmp_path)
    healthy = path.read_bytes()
    places = [at for at, byte in enumerate(healthy) if byte]
    for at in chance.sample(places, 100):
        path.unlink(missing_ok=True)
        path.write_bytes(healthy[:at] + bytes([healthy[at] ^ 1 << at % 8]) + healthy[at + 1 :])
        assert read_anew(backend(tmp_path), repository) == FILES, at


def remembering(answer):
    replies = {}

    def recall(call):
        if (call.target, call.body) not in replies:
            replies[call.target, call.body] = answer(call)
        return replies[call.target, call.body]

    return recall


def test_a_gap_in_the_stored_history_does_not_hide_a_commit(start, tmp_path):
    repository = start(GitServer, by_sha=False).repository(FILES)
    old, middle = repository.head(), repository.commit({"one": "1"})
    repository.commit({"two": "2"})
    opened(backend(tmp_path), repository, commit=middle)
    sql("DELETE FROM objects WHERE id = ?", old)(*stores(tmp_path))
    assert contents(opened(backend(tmp_path), repository, commit=old)) == FILES


def test_a_damaged_store_that_cannot_be_removed_is_not_used_again(server, tmp_path, monkeypatch):
    repository, git = server.repository(FILES), backend(tmp_path)
    opened(git, repository)
    DAMAGES["forged"](*stores(tmp_path))

    def read_only(*_, **__):
        raise PermissionError

    monkeypatch.setattr(Path, "unlink", read_only)
    assert read_anew(git, repository) == FILES


def test_backends_share_a_folder_on_many_threads(server, tmp_path):
    repository = server.repository(FILES)
    commits = [repository.commit({"n": str(number)}) for number in range(8)]
    backends = [backend(tmp_path), backend(tmp_path)]

    def read(number):
        tree = opened(backends[number % 2], repository, commit=commits[number])
        return contents(tree), tree.read("n")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(8))) == [(FILES, b"%d" % number) for number in range(8)]
    assert len(stores(tmp_path)) == 1


def test_a_store_is_opened_once_and_closed_with_its_last_tree(server, tmp_path, monkeypatch):
    connections, connect = [], sqlite3.connect

    def noting(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(sqlite3, "connect", noting)
    repository, git = server.repository(FILES), backend(tmp_path)
    trees = [opened(git, repository, commit=repository.commit({"n": n})) for n in "123"]
    [connection] = connections
    trees.clear()
    gc.collect()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        connection.execute("SELECT 1")
