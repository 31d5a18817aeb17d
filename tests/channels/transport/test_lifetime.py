"""Work ends with its lifetime, and harms no other work when it does.

The time limit is far longer than the tests wait, so only an interruption can end a call in time.
"""

import socket
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

import pytest
from pydantic import SecretStr

from channels.bucket import BucketBackend
from channels.file import FileBackend
from channels.git import GitBackend
from channels.transport import Deadline, Http, policy
from channels.transport.singleflight import ThreadSingleFlight
from fetcher.backend import Context, Selector, Source
from fetcher.cache.disk import DiskCache
from fetcher.errors import Timeout
from fetcher.lifetime import Lifetime
from fetcher.settings import Settings
from tests.servers.bucket import BucketServer
from tests.servers.ssh import SshServer
from tests.support.load import stalled
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.web import Reply, WebServer, trust

SETTINGS = Settings(fetch_seconds=600)
PATIENCE = 60


@pytest.fixture
def context(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(policy, "_CONNECT_SECONDS", 600)
    return Context(SETTINGS, DiskCache(tmp_path, 1 << 30))


def begin(work, lifetime):
    outcome = Future()

    def run():
        try:
            outcome.set_result(lifetime.run(work))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


@contextmanager
def abandoned_after(work):
    """Begin the work, abandon it after the block, and expect it to time out."""
    outcome = begin(work, lifetime := Lifetime())
    yield
    lifetime.abandon()
    assert isinstance(outcome.exception(PATIENCE), Timeout)


def download(context, url):
    source = Source("remote:file", url, config=trust())
    return lambda: FileBackend(context).pin(source, Selector())


def test_a_deadline_ends_no_later_than_its_lifetime(context, start):
    with stalled(server := start(WebServer)):
        outcome = begin(download(context, server.url), Lifetime(time.monotonic() + 0.1))
        assert isinstance(outcome.exception(PATIENCE), Timeout)


def test_a_connect_is_interrupted(context, monkeypatch):
    connecting = threading.Event()

    class Noting(socket.socket):
        def connect(self, address):
            connecting.set()
            super().connect(address)

    # The first connection fills the backlog, so the kernel ignores the next.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        host, port = listener.getsockname()
        with socket.create_connection((host, port)):
            monkeypatch.setattr(socket, "socket", Noting)
            with abandoned_after(download(context, f"http://{host}:{port}/")):
                assert connecting.wait(PATIENCE)


@pytest.mark.parametrize(
    ("scheme", "size"), [("https", 0), ("http", 0), ("http", 30_000_000)], ids=str
)
def test_a_handshake_a_wait_and_a_write_are_interrupted(context, scheme, size):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = "{}://{}:{}/".format(scheme, *listener.getsockname())

        def post():
            source, deadline = Source("test", url), Deadline(SETTINGS)
            with Http(SETTINGS).request(source, "POST", url, deadline, data=bytes(size)):
                pass

        with abandoned_after(post):
            connection = listener.accept()[0]
            assert connection.recv(1)
        connection.close()


@pytest.mark.parametrize("tls", [False, True])
def test_an_interrupted_body_does_not_pass_for_a_whole_one(context, start, tls):
    server, reading = start(WebServer, tls=tls), threading.Event()

    def body():
        yield b"half"
        server.closing.wait()

    def read():
        source = Source("test", server.url, config=trust())
        with Http(SETTINGS).request(source, "GET", server.url, Deadline(SETTINGS)) as response:
            for _ in response.chunks():
                reading.set()

    server.intercept = lambda call: Reply(200, body())
    with abandoned_after(read):
        assert reading.wait(PATIENCE)


def test_a_connection_that_is_back_in_the_pool_is_left_alone(context, start):
    server, http, lifetime = start(WebServer), Http(SETTINGS), Lifetime()
    source, threads = Source("test", server.url), []
    server.intercept = lambda call: threads.append(threading.current_thread()) or Reply(200, "x")

    def get(after_reading):
        with http.request(source, "GET", server.url, Deadline(SETTINGS)) as response:
            assert b"".join(response.chunks()) == b"x"
            after_reading()

    lifetime.run(lambda: get(lifetime.abandon))
    get(lambda: None)
    assert threads[0] is threads[1]  # The server has a thread for each connection.


def test_a_buckets_downloads_are_interrupted(context, start):
    server, bucket = start(BucketServer), BucketBackend(context)
    server.put({"a.yaml": cm("a"), "b.yaml": cm("b")})
    source = Source("objectbucket", f"{server.url}/{server.name}")
    revision = bucket.pin(source, Selector())
    with stalled(server) as calls, abandoned_after(lambda: bucket.open(source, revision)):
        eventually(lambda: len(calls) == 2)


@pytest.mark.parametrize("point", ["banner", "login", "command", "pack"])
def test_ssh_is_interrupted(context, start, point):
    server, git = start(SshServer), GitBackend(context)
    key = {"sshKey": SecretStr(server.credentials["sshKey"])}
    source = Source("git", server.repository({"a.yaml": cm("a")}).url, key)
    server.fault = ("stall", point)
    with abandoned_after(lambda: git.open(source, git.pin(source, Selector()))):
        assert server.stalling.wait(PATIENCE)


def test_a_shared_run_passes_on_no_failure_of_its_own_lifetime():
    flight, go_on, waiting, runs = ThreadSingleFlight(), threading.Event(), set(), []

    class Waiting(Deadline):
        def remaining(self):
            waiting.add(self)
            return super().remaining()

    def call():
        def work():
            runs.append(deadline)
            assert go_on.wait(PATIENCE)
            if len(runs) == 2:  # The first run that the waiting callers could share.
                deadline.lifetime.abandon()
            deadline.check()
            return len(runs)

        deadline = Waiting(SETTINGS)
        return flight.run("key", deadline, work)

    first = begin(call, Lifetime())
    eventually(lambda: runs)
    with abandoned_after(call):
        others = [begin(call, Lifetime()) for _ in range(3)]
        eventually(lambda: len(waiting) == 4)
    go_on.set()
    assert first.result(PATIENCE) == 1
    assert [it.result() for it in others if not it.exception(PATIENCE)] == [3, 3]
