"""What a `Remote` promises to the rest of the Git backend, on both transports and protocols."""

import itertools
import logging
import threading

import pytest
from dulwich.protocol import pkt_line
from pydantic import SecretStr

from channels.git.http import GitHttpClient, HttpRemote
from channels.git.protocol import NoSuchObject, PackRequest, RefFilter
from channels.git.ssh import SshClient
from channels.git.stream import Malformed, Refused
from channels.transport import Deadline
from fetcher.backend import Source
from fetcher.errors import LimitExceeded
from fetcher.settings import Settings
from tests.servers.git import GitServer, git
from tests.servers.ssh import SshServer
from tests.support.web import Reply

SETTINGS = Settings(max_files=10)
MAIN = RefFilter(("refs/heads/main",))
RESULT = {"Content-Type": "application/x-git-upload-pack-result"}


def remotes(server, repository):
    """A function that makes remotes of one client, as the backend does for each call."""
    if isinstance(server, GitServer):
        http, source = GitHttpClient(SETTINGS), Source("git", repository.url)
        return lambda: HttpRemote(http, source, Deadline(SETTINGS))
    key = {"sshKey": SecretStr(server.credentials["sshKey"])}
    ssh, source = SshClient(SETTINGS), Source("git", repository.url, key)
    return lambda: ssh.remote(source, Deadline(SETTINGS))


def contacts(server):
    return len(server.calls if isinstance(server, GitServer) else server.commands)


def objects_in(remote, wanted):
    with remote.pack(wanted) as pack:
        return int.from_bytes(b"".join(pack)[8:12])


@pytest.fixture(params=itertools.product([GitServer, SshServer], [2, 0]), ids=str)
def any_server(request, start):
    kind, protocol = request.param
    return start(kind, protocol=protocol)


def test_filters_and_objects_by_id_take_one_contact_each(any_server):
    repository = any_server.repository({f"apps/{n}": str(n) for n in range(300)})
    for option in ("allowFilter", "allowAnySHA1InWant"):
        git(repository.path, "config", f"uploadpack.{option}", "true")
    remote, head = remotes(any_server, repository), repository.head()
    assert remote().refs(MAIN)["refs/heads/main"].id == head
    before = contacts(any_server)
    assert remote().can_filter()
    assert objects_in(remote(), PackRequest([head], [], True, "tree:0")) == 1
    assert objects_in(remote(), PackRequest([head], [], True, "blob:none")) == 3
    blobs = git(repository.path, "ls-tree", "-r", "--object-only", head).split()
    assert objects_in(remote(), PackRequest(blobs, [], False, "blob:none")) == 300
    assert contacts(any_server) == before + 3


def test_a_filter_is_never_dropped_and_an_id_of_zeros_is_no_object(any_server):
    repository = any_server.repository({"a": "a"})
    remote = remotes(any_server, repository)
    assert not remote().can_filter()
    with pytest.raises(Refused):
        objects_in(remote(), PackRequest([repository.head()], [], True, "blob:none"))
    with pytest.raises(NoSuchObject):
        objects_in(remote(), PackRequest(["0" * 40], [], True))


def test_only_wanted_refs_count_towards_the_limit(any_server):
    repository = any_server.repository({"a": "a"})
    for number in range(11):
        repository.set_ref(f"refs/heads/main-{number}", repository.head())
    remote = remotes(any_server, repository)
    assert list(remote().refs(MAIN)) == ["refs/heads/main"]
    with pytest.raises(LimitExceeded):
        remote().refs(RefFilter(("refs/heads/",)))


def test_a_fetch_lists_no_refs_and_asks_for_a_compact_pack(either):
    repository = either.repository({"a": "a"})
    wanted = PackRequest([repository.head()], [], True)
    assert objects_in(remotes(either, repository)(), wanted) == 3
    _, fetch = either.calls
    needed = [b"thin-pack", b"ofs-delta", b"no-progress"]
    needed += [b"multi_ack_detailed"] if either.protocol == 0 else []  # Azure DevOps demands it.
    assert [word for word in needed if word not in fetch.body] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"upload-pack\n0000", b"upload-pack\n0000" + pkt_line(b"version 1\n")),
        (b"001e# service=git-upload-pack\n0000", b""),
        (b"multi_ack", b"xxxxx_xxx"),
        (b"agent=", b"xxxxx="),
        (b"\n003d", b"\n0004003d"),
    ],
    ids=["version 1", "no service line", "no multi_ack", "no agent", "empty line"],
)
def test_odd_advertisements(start, old, new):
    server = start(GitServer, protocol=2 if old == b"agent=" else 0)
    repository = server.repository({"a": "a"})
    first, second, head = (repository.commit({name: name}) for name in "bcd")

    def altered(call):
        if call.method != "GET":
            return None
        reply = server.answer(call)
        assert old in reply.body
        return Reply(200, reply.body.replace(old, new), reply.headers)

    server.intercept, remote = altered, remotes(server, repository)
    assert remote().refs(MAIN)["refs/heads/main"].id == head
    assert objects_in(remote(), PackRequest([head], [second, first], True)) == 3
    assert not any(b"agent=" in call.body for call in server.calls)


@pytest.mark.parametrize(
    "lines",
    [
        lambda url: [b"packfile-uris\n", f"{url}/stranger sha1 00\n".encode(), b"packfile\n"],
        lambda _: [b"shallow-info\n", b"stranger\n"],
        lambda _: [b"shallow-info\n", *[b"shallow %b%b\n" % (b"1" * 40, b" " * 60_000)] * 100],
    ],
    ids=["a link", "nonsense", "endless shallow lines"],
)
def test_what_dulwich_would_follow_quote_or_keep_is_refused(start, server, caplog, lines):
    caplog.set_level(logging.DEBUG)
    other, repository = start(GitServer, tls=True), server.repository({"a": "a"})
    body = b"".join(map(pkt_line, lines(other.url))) + b"0000"
    server.intercept = lambda call: b"want " in call.body and Reply(200, body, RESULT)
    with pytest.raises(Malformed) as caught:
        objects_in(remotes(server, repository)(), PackRequest([repository.head()], [], True))
    assert "stranger" not in str(caught.value) + caplog.text
    assert (len(server.calls), other.calls) == (2, [])


def test_leaving_a_pack_early_closes_the_connection(server):
    repository, closed = server.repository({"a": "a"}), threading.Event()

    def long_pack():
        try:
            yield pkt_line(b"packfile\n")
            yield from itertools.repeat(pkt_line(b"\1" + bytes(60_000)), 5000)
        except GeneratorExit:
            closed.set()

    server.intercept = lambda call: b"want " in call.body and Reply(200, long_pack(), RESULT)
    with remotes(server, repository)().pack(PackRequest([repository.head()], [], True)) as pack:
        next(pack)
    assert closed.wait(30)
