"""Packs and answers that a healthy Git server would not send."""

import hashlib
import itertools
import random
import zlib

import pytest
from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.pack import OFS_DELTA, REF_DELTA, create_delta, pack_object_header
from dulwich.protocol import pkt_line

from tests.servers.git import GitServer
from tests.support.objects import cm
from tests.support.service import Service
from tests.support.web import Reply

BLOB = 3
RESULT = {"Content-Type": "application/x-git-upload-pack-result"}
CONTENT = cm("app").encode()
OTHER = cm("app", "forged").encode()
LIMITS = {"max_pack_bytes": 1_000_000, "max_git_object_bytes": 300_000, "max_file_bytes": 10_000}


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("limited"), fetch_attempts=1, **LIMITS) as service:
        yield service


def entry(kind, content, base=None, size=None):
    size = len(content) if size is None else size
    return bytes(pack_object_header(kind, base, size, DEFAULT_OBJECT_FORMAT)) + zlib.compress(
        content
    )


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).digest()


def delta(base, result):
    return b"".join(create_delta(base, result))


def number(value):
    return bytes([value & 127 | 128]) + number(value >> 7) if value > 127 else bytes([value])


def pack(entries):
    body = b"PACK\0\0\0\2" + len(entries).to_bytes(4) + b"".join(entries)
    return body + hashlib.sha1(body).digest()


def serve(server, body):
    def intercept(call):
        return (
            Reply(200, body() if callable(body) else body, RESULT)
            if b"want " in call.body
            else None
        )

    server.intercept = intercept


def serve_pack(server, content, step=60_000):
    bands = (pkt_line(b"\1" + content[at : at + step]) for at in range(0, len(content), step))
    serve(server, pkt_line(b"packfile\n") + b"".join(bands) + b"0000")


def commit_and_tree(repository):
    commit = repository.objects[repository.head().encode()]
    return [
        entry(held.type_num, held.as_raw_string())
        for held in (commit, repository.objects[commit.tree])
    ]


def test_deltas_may_come_before_their_bases(service, server):
    repository = server.repository({"app.yaml": CONTENT})
    first = entry(REF_DELTA, delta(b"base", OTHER), blob_id(b"base"))
    second = entry(OFS_DELTA, delta(OTHER, CONTENT), len(first))
    content = pack([first, second, *commit_and_tree(repository), entry(BLOB, b"base")])
    serve_pack(server, content, step=1)
    assert service.resolve(repository.request()).data == {"app": "1"}


BAD_ENTRIES = {
    "no blob": [],
    "another blob": [entry(BLOB, OTHER)],
    "no base": [entry(REF_DELTA, delta(OTHER, CONTENT), blob_id(OTHER))],
    "base outside the pack": [entry(OFS_DELTA, delta(OTHER, CONTENT), 9999)],
    "delta on itself": [entry(OFS_DELTA, delta(OTHER, CONTENT), 0)],
    "delta for another base": [
        entry(BLOB, b"x"),
        entry(REF_DELTA, delta(OTHER, CONTENT), blob_id(b"x")),
    ],
    "empty delta": [entry(BLOB, b"x"), entry(REF_DELTA, b"", blob_id(b"x"))],
    "larger than stated": [entry(BLOB, bytes(5_000_000), size=10)],
    "smaller than stated": [entry(BLOB, CONTENT, size=1000)],
    "not deflated": [b"\x35hello"],
    "unknown kind": [entry(5, CONTENT)],
    "endless size": [b"\xff" * 100],
}


@pytest.mark.parametrize("entries", BAD_ENTRIES.values(), ids=BAD_ENTRIES)
def test_a_bad_pack_is_an_error_and_leaves_no_trace(service, server, entries):
    repository = server.repository({"app.yaml": CONTENT})
    serve_pack(server, pack(commit_and_tree(repository) + entries))
    service.refusal(repository.request(), "SourceInvalid")
    server.intercept = lambda call: None
    assert service.resolve(repository.request()).data == {"app": "1"}


@pytest.mark.parametrize(
    "kept", [slice(0), slice(0, 1), slice(1, 2)], ids=["none", "commit", "tree"]
)
def test_a_pack_without_the_commit_or_its_tree_is_an_error(service, server, kept):
    repository = server.repository({"first.yaml": cm("first")})
    service.resolve(repository.request())
    repository.commit({"app.yaml": CONTENT})
    serve_pack(server, pack([*commit_and_tree(repository)[kept], entry(BLOB, CONTENT)]))
    assert "lacks objects" in service.refusal(repository.request(), "SourceInvalid")


def test_a_server_that_claims_anothers_commit_does_not_get_its_files(service, start, server):
    victim = start(GitServer).repository({"app.yaml": CONTENT})
    service.resolve(victim.request())
    repository = server.repository({"app.yaml": OTHER})
    serve_pack(server, pack([]))
    service.refusal(repository.request(at={"git-desired-commit": victim.head()}), "SourceInvalid")


def test_an_error_in_the_midst_of_a_pack_is_not_quoted(service, server):
    repository = server.repository({"app.yaml": CONTENT})
    serve(server, pkt_line(b"packfile\n") + pkt_line(b"\1PACK") + pkt_line(b"\3stranger"))
    assert "stranger" not in service.refusal(repository.request(), "SourceUnreachable")


@pytest.mark.parametrize("protocol", [2, 0])
def test_cut_or_flipped_answers_give_the_right_result_or_a_typed_error(service, start, protocol):
    server, chance = start(GitServer, protocol=protocol), random.Random(protocol)
    repository = server.repository({"a.yaml": cm("a"), "b/b.yaml": cm("b")})
    answers, codes = {}, set()

    def spoil(call):
        asked = (call.method, call.body)
        reply = answers[asked] = answers.get(asked) or server.answer(call)
        if not reply.body or chance.random() < 0.5:
            return reply
        at = chance.randrange(len(reply.body))
        rest = chance.choice([b"", bytes([reply.body[at] ^ 1]) + reply.body[at + 1 :]])
        return Reply(200, reply.body[:at] + rest, reply.headers)

    server.intercept = spoil
    for attempt in range(40):
        answer = service.post(repository.request(credentials={"accessToken": str(attempt)})).json()
        codes.add(answer.get("code"))
        if "code" not in answer:
            assert [r["manifest"]["data"] for r in answer["result"]["resources"]] == [
                {"v": "1"}
            ] * 2
    assert "SourceUnreachable" in codes
    assert codes <= {
        None,
        "SourceUnreachable",
        "SourceInvalid",
        "RevisionNotFound",
        "LimitExceeded",
    }


def copies(count):
    """A small delta that repeats a base of 64 KiB."""
    base = bytes(1 << 16)
    instructions = number(len(base)) + number(len(base) * count) + b"\x80" * count
    return [entry(BLOB, base), entry(REF_DELTA, instructions, blob_id(base))]


BOMBS = {
    "one object": ([entry(BLOB, b"", size=1 << 40)], "MAX_GIT_OBJECT_BYTES"),
    "one delta": (copies(50_000), "MAX_GIT_OBJECT_BYTES"),
    "many objects": ([entry(BLOB, bytes(200_000))] * 10, "MAX_PACK_BYTES"),
    "many deltas": (copies(3) * 10, "MAX_PACK_BYTES"),
    "many empty objects": ([entry(BLOB, b"")] * 5000, "MAX_PACK_BYTES"),
    "many waiting deltas": ([entry(OFS_DELTA, bytes(200_000), 0)] * 2, "MAX_GIT_OBJECT_BYTES"),
}


@pytest.mark.parametrize(("entries", "setting"), BOMBS.values(), ids=BOMBS)
def test_bombs_are_refused(limited, server, entries, setting):
    serve_pack(server, pack(entries))
    body = server.repository({"app.yaml": CONTENT}).request()
    assert f"FETCHER_{setting}" in limited.refusal(body, "LimitExceeded")


LARGE = bytes(300_001)
HEAD = number(len(LARGE))
BAD_LARGE_DELTAS = {
    "no sizes": b"",
    "another base": number(7) + number(1) + b"\1x",
    "ends early": HEAD + number(5) + b"\5x",
    "too short": HEAD + number(5) + b"\1x",
    "too long": HEAD + number(1) + b"\2xx",
    "past the base": HEAD + number(1) + b"\x94\xff\1",
    "reserved command": HEAD + number(1) + b"\0\1x",
}


@pytest.mark.parametrize("instructions", BAD_LARGE_DELTAS.values(), ids=BAD_LARGE_DELTAS)
def test_a_damaged_delta_on_a_large_base_is_an_error(limited, server, instructions):
    serve_pack(server, pack([entry(BLOB, LARGE), entry(REF_DELTA, instructions, blob_id(LARGE))]))
    body = server.repository({"app.yaml": CONTENT}).request()
    assert "damaged delta" in limited.refusal(body, "SourceInvalid")


def test_a_small_file_may_be_a_delta_of_a_large_one(limited, server):
    repository = server.repository({"app.yaml": CONTENT})
    first, second = LARGE + CONTENT, CONTENT + LARGE
    entries = [
        entry(BLOB, first),
        entry(REF_DELTA, delta(first, second), blob_id(first)),
        entry(REF_DELTA, delta(second, CONTENT), blob_id(second)),
    ]
    serve_pack(server, pack(commit_and_tree(repository) + entries))
    assert limited.resolve(repository.request()).data == {"app": "1"}


def test_endless_progress_is_refused(limited, server):
    serve(server, lambda: itertools.repeat(pkt_line(b"\2" + b"." * 60_000), 1000))
    body = server.repository({"app.yaml": CONTENT}).request()
    assert "FETCHER_MAX_PACK_BYTES" in limited.refusal(body, "LimitExceeded")


def test_a_large_file_is_refused_only_if_it_is_read(limited, server):
    exact = cm("app").ljust(LIMITS["max_file_bytes"], "#")
    repository = server.repository({"app.yaml": exact, "video.mp4": bytes(200_000)})
    assert limited.resolve(repository.request()).data == {"app": "1"}
    repository.commit({"app.yaml": exact + "#"})
    detail = limited.refusal(repository.request(), "LimitExceeded")
    assert "app.yaml" in detail
    assert "FETCHER_MAX_FILE_BYTES" in detail
