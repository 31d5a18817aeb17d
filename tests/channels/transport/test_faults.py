"""Answers that break off, never end, or are not HTTP."""

import gzip
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from channels.transport import Deadline, Http
from channels.transport.singleflight import ThreadSingleFlight
from fetcher import errors
from fetcher.backend import Source
from fetcher.settings import Settings
from tests.support.objects import basic
from tests.support.programs import eventually, free_port
from tests.support.web import Reply

SETTINGS = Settings()
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
GZIPPED = OK + b"Content-Encoding: gzip\r\n\r\n"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@contextmanager
def raw_server(first, drip=None):
    """Answers one request with `first`, then sends `drip` until the client hangs up."""
    done = threading.Event()

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(first)
            while drip is not None and not done.wait(0.01):
                connection.sendall(drip)

    with socket.create_server(("127.0.0.1", free_port())) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        done.set()


def get(url, settings=SETTINGS):
    http = Http(settings)
    with http.request(Source("test", url), "GET", url, Deadline(settings)) as response:
        response.raise_for_status()
        return response.read("max_file_bytes", "it")


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        (b"", errors.SourceUnreachable),
        (b"HTTP/1.", errors.SourceUnreachable),
        (OK + b"Server: x\r\n", errors.SourceUnreachable),
        (OK + b"Content-Length: 9\r\n\r\nshort", errors.SourceUnreachable),
        (CHUNKED + b"5\r\nwhole\r\n", errors.SourceUnreachable),
        (CHUNKED + b"9\r\nshort", errors.SourceUnreachable),
        (GZIPPED + gzip.compress(b"text", mtime=0)[:-4], errors.SourceUnreachable),
        (GZIPPED + b"no gzip", errors.SourceInvalid),
        (b"SSH-2.0-server\r\n", errors.SourceInvalid),
        (b"HTTP/1.1 302 Found\r\n\r\n", errors.SourceInvalid),
        (b"HTTP/1.1 302 Found\r\nLocation: file:///x\r\n\r\n", errors.SourceInvalid),
        (b"HTTP/1.1 206 Partial Content\r\n\r\npart", errors.SourceInvalid),
        (b"HTTP/1.1 410 Gone\r\n\r\n", errors.SourceNotFound),
    ],
)
def test_is_an_error_that_shows_no_secret(start, sent, error):
    with pytest.raises(error) as raised:
        get(f"http://ann:hidden@{start(raw_server, sent)}/a?sig=hidden")
    assert "hidden" not in raised.value.detail


@pytest.mark.parametrize(
    ("scheme", "first", "drip"),
    [
        ("http", b"", b""),
        ("http", OK + b"Server: ", b"x"),
        ("http", OK + b"Content-Length: 999999\r\n\r\n", b"x"),
        ("http", CHUNKED, b"1\r\nx\r\n"),
        ("http", GZIPPED, gzip.compress(b"", mtime=0)),
        ("https", b"\x16\x03\x03\x3f\xff", b"\0"),
    ],
    ids=["silence", "header", "body", "chunks", "gzip", "handshake"],
)
def test_a_dripping_answer_ends_at_the_deadline(start, scheme, first, drip):
    with pytest.raises(errors.Timeout, match=r"FETCHER_FETCH_SECONDS \(0.3\)"):
        get(f"{scheme}://{start(raw_server, first, drip)}/", Settings(fetch_seconds=0.3))


def test_gzip_in_several_members_and_large_runs(start):
    sent = GZIPPED + gzip.compress(bytes(1 << 20)) + gzip.compress(b"end")
    assert get(f"http://{start(raw_server, sent)}/") == bytes(1 << 20) + b"end"


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Thu, 01 Jan 2015 00:00:00 GMT", 0), ("soon", None)]
)
def test_retry_after(start, header, seconds):
    sent = f"HTTP/1.1 429 Wait\r\nRetry-After: {header}\r\n\r\n".encode()
    with pytest.raises(errors.SourceUnreachable) as raised:
        get(f"http://{start(raw_server, sent)}/")
    assert raised.value.retry_after == seconds


def test_a_redirect_loop_ends(service, filled):
    server = filled()
    server.intercept = lambda call: Reply(302, b"", {"Location": call.path})
    assert "redirects more than" in service.refusal(server.request(), "SourceInvalid")


def test_connections_are_kept_and_one_that_the_server_dropped_is_replaced(service, filled):
    server, handlers = filled(), []

    def drop_the_third(call):
        handlers.append(threading.current_thread())
        if len(handlers) == 3:
            raise ConnectionAbortedError

    server.intercept = drop_the_third
    for _ in range(2):
        assert service.resolve(server.request())["source"]["stale"] is False
    assert [handler is handlers[0] for handler in handlers] == [True, True, True, False]


def test_a_login_in_the_url_is_used_and_netrc_and_cookies_are_not(service, filled):
    server = filled(authorization=basic("ann", "p@ss"))
    server.intercept = lambda call: Reply(302, b"", {"Location": "/a", "Set-Cookie": "a=b"})
    service.refusal(server.request(), "SourceInvalid")
    server.intercept = lambda call: None
    assert (
        "web" in service.resolve(server.request(url=server.url.replace("//", "//ann:p%40ss@"))).data
    )
    netrc = service.folder / ".netrc"
    netrc.write_text("machine 127.0.0.1 login ann password p@ss\n")
    try:
        service.refusal(server.request(), "SourceAuthFailed")
    finally:
        netrc.unlink()
    assert {call.headers["Cookie"] for call in server.calls} == {None}


def test_waiters_share_a_download_but_never_one_that_began_before_them():
    class Waiting(Deadline):
        def remaining(self):
            arrived.append(self)
            return super().remaining()

    def download():
        runs.append(len(runs) + 1)
        eventually(lambda: len(set(map(id, arrived))) == 3)
        return runs[-1]

    def ask():
        outcomes.append(single_flight.run("key", Waiting(SETTINGS), download))

    single_flight, arrived, runs, outcomes = ThreadSingleFlight(), [], [], []
    threads = [threading.Thread(target=ask) for _ in range(4)]
    for thread in threads:
        thread.start()
        eventually(lambda: runs)
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == [1, 2, 2, 2]
