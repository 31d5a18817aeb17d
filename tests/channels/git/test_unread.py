"""Large or odd parts of a repository, which fail only a result that reads them."""

import random
import subprocess

import psutil
import pytest
from dulwich.objects import Blob

from tests.servers.git import ISOLATED, GitServer, Submodule, raw_tree
from tests.support import programs
from tests.support.objects import cm
from tests.support.service import Service

LIMIT = 100_000
APP = {"app/app.yaml": cm("app")}
IN_APP = {"git-path": "app"}


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    limits = {"max_git_object_bytes": LIMIT, "max_pack_bytes": 30 * LIMIT}
    with Service(tmp_path_factory.mktemp("limited"), **limits) as service:
        yield service


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def test_a_file_over_the_limit_fails_only_what_reads_it(limited, either):
    repository = either.repository(APP | {"app/a.bin": noise(LIMIT + 1), "b.yaml": "#" * 2 * LIMIT})
    assert limited.resolve(repository.request(at=IN_APP)).data == {"app": "1"}
    detail = limited.refusal(repository.request(), "LimitExceeded")
    assert "b.yaml is over the limit FETCHER_MAX_GIT_OBJECT_BYTES" in detail
    assert len(either.packs) == 1


def test_deltas_may_be_large_and_so_may_their_bases(limited, server):
    text = "".join(f"# {number}\n" for number in range(30_000))
    small = cm("app") + text[: text.index("\n", LIMIT // 2)]
    shared = noise(6 * LIMIT)
    files = {
        # Git makes the smaller of two similar files a delta of the larger.
        "app/app.yaml": small,
        "other/app.yaml": cm("app") + text,
        "a.bin": shared + b"a",
        "b.bin": shared[: 5 * LIMIT] + noise(LIMIT - 9, 1),
        "c.bin": shared[: 4 * LIMIT] + noise(LIMIT + 9, 2),
    }
    repository = server.repository(files)
    assert limited.resolve(repository.request(at=IN_APP)).data == {"app": "1"}
    assert server.packs[0] < 10 * LIMIT
    # The next pack is thin, and its delta's base is one that was not kept.
    repository.commit({"a.bin": shared + b"b", "app/app.yaml": small.replace("'1'", "'2'")})
    assert limited.resolve(repository.request(at=IN_APP)).data == {"app": "2"}


@pytest.mark.parametrize("protocol", [2, 0])
def test_a_file_that_no_pack_may_hold_is_left_out_if_the_server_can(limited, start, protocol):
    server = start(GitServer, protocol=protocol)
    repository = server.repository(APP | {"large.yaml": "#" * 31 * LIMIT})
    body = repository.request(at=IN_APP)
    assert "FETCHER_MAX_PACK_BYTES" in limited.refusal(body, "LimitExceeded")
    repository.allow_filters()
    assert limited.resolve(body).data == {"app": "1"}
    assert "large.yaml" in limited.refusal(repository.request(), "LimitExceeded")
    repository.commit({"app/app.yaml": cm("app", "2")})
    assert limited.resolve(body).data == {"app": "2"}


@pytest.mark.slow
def test_a_file_is_fetched_once_the_limit_is_raised(start, server, tmp_path):
    body = server.repository({"app.yaml": cm("app") + "#" * LIMIT}).request()
    with Service(tmp_path, max_git_object_bytes=LIMIT) as service:
        service.refusal(body, "LimitExceeded")
    assert start(Service, tmp_path).resolve(body).data == {"app": "1"}


@pytest.mark.parametrize("count", [100, 600], ids=["parsed", "as sent"])
def test_a_folder_over_the_limit_fails_only_what_lists_it(limited, server, count):
    repository = server.repository()
    blob = repository.add(Blob.from_string(cm("app").encode()))
    wide = raw_tree(repository, *((b"100644 %0200d" % number, blob) for number in range(count)))
    app = raw_tree(repository, (b"100644 app.yaml", blob))
    repository.commit_tree(
        raw_tree(repository, (b"40000 app", app), (b"40000 wide", wide)).encode()
    )
    assert limited.resolve(repository.request(at=IN_APP)).data == {"app": "1"}
    assert "listing of wide" in limited.refusal(repository.request(), "LimitExceeded")


@pytest.mark.parametrize(
    ("heads", "fails_the_root"),
    [
        ((b"100644 notes", b"100644 notes"), False),
        ((b"100644 a.yaml", b"100644 a.yaml"), True),
        ((b"100644 more", b"40000 more"), True),
        ((b"40000 more", b"40000 more"), True),
        ((b"100644 ..", b"100644 a/b"), True),
    ],
)
def test_odd_entries_fail_only_what_reads_them(service, server, heads, fails_the_root):
    repository = server.repository()
    blobs = [repository.add(Blob.from_string(cm(name).encode())) for name in ("app", "other")]
    trees = [raw_tree(repository, (b"100644 app.yaml", blob)) for blob in blobs]
    rows = [(head, (blobs if head[0] == ord("1") else trees)[n]) for n, head in enumerate(heads)]
    repository.commit_tree(raw_tree(repository, (b"40000 app", trees[0]), *rows).encode())
    assert service.resolve(repository.request(at=IN_APP)).data == {"app": "1"}
    assert service.post(repository.request()).json().get("code") == (
        "InvalidManifest" if fails_the_root else None
    )


def test_a_broken_gitmodules_fails_only_what_enters_a_submodule(service, server):
    repository = server.repository(APP | {"lib": Submodule("", "1" * 40), ".gitmodules": "[sub"})
    assert service.resolve(repository.request(at=IN_APP)).data == {"app": "1"}


@pytest.mark.slow
def test_a_file_of_257_mib_takes_little_memory(start_service, server, tmp_path):
    service, repository = start_service(), server.repository(APP)
    service.resolve(repository.request(at=IN_APP))
    with open(tmp_path / "large", "wb") as large:
        large.truncate(257 << 20)
    command = [programs.git(), "-C", repository.path, "hash-object", "-w", tmp_path / "large"]
    blob = subprocess.check_output(command, env=ISOLATED, text=True).strip()
    app = repository.add(Blob.from_string(cm("app", "2").encode()))
    rows = (b"100644 app.yaml", app), (b"100644 large.bin", blob)
    repository.commit_tree(raw_tree(repository, *rows).encode())
    before = psutil.Process(service.process.pid).memory_info().rss
    assert service.resolve(repository.request()).data == {"app": "2"}
    with open(f"/proc/{service.process.pid}/status") as status:
        [peak] = (int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    assert peak - before < 64 << 20
