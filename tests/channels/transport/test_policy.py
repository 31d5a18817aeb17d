"""The allow-list, denied networks and proxies. Every address here is served by the test itself."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels.transport import Deadline, connect
from channels.transport.policy import is_allowed
from fetcher.errors import SourceNotAllowed
from fetcher.settings import Settings
from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.registry import RegistryServer
from tests.support.objects import basic, chart
from tests.support.programs import free_port
from tests.support.properties import seeded
from tests.support.web import Reply, WebServer, trust

PREFIXES = Settings(allowed_sources="https://Git.test/team/, git@git.test:ops, ssh://all.test")


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://git.test/team", True),
        ("HTTPS://ann:pw@GIT.test:443/team/app.git?x=/..", True),
        ("https://git.test/other/../team/./app", True),
        ("https://git.test/%74eam/group%2Fapp", True),
        ("ssh://git@git.test:22/ops/app.git", True),
        ("ann@git.test:/ops/app.git", True),
        ("git@all.test:any", True),
        ("https://git.test/team2", False),
        ("https://git.test/Team", False),
        ("https://git.test/team/../other", False),
        ("https://git.test/team/%2e%2e/other", False),
        ("https://git.test/team/..%2Fother", False),
        ("https://git.test/team/..%5Cother", False),
        ("https://git.test/team/..;/other", False),
        ("https://git.test/other/%2e%2e/team", False),
        ("https://git.test.evil.test/team", False),
        ("https://git.test@evil.test/team", False),
        ("https://evil.test\\@git.test/team", False),
        ("https://git.test:8443/team", False),
        ("http://git.test/team", False),
        ("git@git.test:ops//../team", False),
        ("ssh://git@git.test/ops/%2F/../team", False),
        ("ssh://git@git.test/ops/%2e/../team", False),
        ("git@git.test:team/app", False),
        ("/team", False),
    ],
)
def test_prefixes(url, allowed):
    assert is_allowed(url, PREFIXES) == allowed


@seeded()
@given(st.lists(st.sampled_from(["team", "x", ".", "..", "%2e%2e", "%2F", "/", "/"]), max_size=8))
def test_no_allowed_path_leads_out_of_its_prefix(pieces):
    path = "".join(pieces)
    if is_allowed(f"https://git.test/team/{path}", PREFIXES):
        place = ["team"]
        for step in path.replace("%2e", ".").replace("%2F", "/").split("/"):
            place = place[:-1] if step == ".." else place if step in ("", ".") else [*place, step]
        assert place[0] == "team"


def refused_detours(service, charts, registry, forbidden, setting):
    """An index entry, a redirect and a token realm each lead to the forbidden server."""
    charts.publish(chart(version="2.0.0"), urls=[f"{forbidden.url}/c.tgz"])
    assert setting in service.refusal(charts.request(), "SourceNotAllowed")
    charts.intercept = lambda call: Reply(302, b"", {"Location": forbidden.url + call.path})
    assert setting in service.refusal(charts.request(), "SourceNotAllowed")
    registry.realm = f"{forbidden.url}/token"
    assert setting in service.refusal(registry.request(), "SourceNotAllowed")
    assert setting in service.refusal(forbidden.request(), "SourceNotAllowed")
    assert forbidden.calls == []


def test_the_allow_list_holds_for_every_connection(start_service, filled):
    charts, registry = filled(folder="/team"), filled(RegistryServer)
    bucket, forbidden = filled(BucketServer), filled(BucketServer)
    prefixes = [f"{charts.url}/team", registry.oci_url, f"{bucket.url}/{bucket.name}"]
    service = start_service(allowed_sources=",".join(prefixes))
    for server in (charts, registry, bucket):
        assert "web" in service.resolve(server.request()).data
    service.refusal(charts.request(url=f"{charts.url}/team/../other"), "SourceNotAllowed")
    service.refusal(bucket.request(url=f"{bucket.url}/{bucket.name}2"), "SourceNotAllowed")
    refused_detours(service, charts, registry, forbidden, "FETCHER_ALLOWED_SOURCES")


def test_denied_networks_hold_for_every_connection(start_service, filled):
    service = start_service(denied_networks="127.0.0.2/32")
    charts, forbidden = filled(), filled(BucketServer, host="127.0.0.2")
    assert "web" in service.resolve(charts.request()).data
    refused_detours(service, charts, filled(RegistryServer), forbidden, "FETCHER_DENIED_NETWORKS")


@pytest.mark.parametrize("host", ["localhost", "127.1", "2130706433", "::ffff:127.0.0.1"])
def test_the_address_counts_and_not_its_spelling(start, host):
    denying = Settings(denied_networks="127.0.0.0/8,::1/128")
    with pytest.raises(SourceNotAllowed):
        connect(host, start(WebServer).port, denying, Deadline(denying))


class _Relay(socketserver.BaseRequestHandler):
    """A proxy that leads to the port that is asked for, on loopback, whatever the host."""

    def handle(self):
        with suppress(OSError):
            head = b""
            while b"\r\n\r\n" not in head and (more := self.request.recv(65536)):
                head += more
            self.server.heads.append(head.decode())
            method, target, _ = head.decode().split(" ", 2)
            port = urlsplit(target if "://" in target else f"//{target}").port
            with socket.create_connection(("127.0.0.1", port)) as onward:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    onward.sendall(head)
                self._relay({onward: self.request, self.request: onward})

    def _relay(self, peers):
        while ready := select.select(list(peers), [], [], 90)[0]:
            if not (data := ready[0].recv(65536)):
                return
            peers[ready[0]].sendall(data)


@contextmanager
def proxy_server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", free_port()), _Relay) as server:
        server.daemon_threads, server.heads = True, []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_proxies(start, start_service, filled):
    proxy = start(proxy_server)
    url = f"http://ann:pw@127.0.0.1:{proxy.server_address[1]}"
    env = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.2"}
    service = start_service(env=env, denied_networks="127.0.0.1/32")
    assert "web" in service.resolve(filled(host="127.0.0.2").request()).data
    assert proxy.heads == []
    for kind in (ChartServer, RegistryServer, BucketServer):
        server = filled(kind, tls=True)
        assert "web" in service.resolve(server.request(config=trust())).data
        assert proxy.heads[-1].startswith(f"CONNECT 127.0.0.1:{server.port} ")
        assert basic("ann", "pw") in proxy.heads[-1]
        assert {call.headers["Proxy-Authorization"] for call in server.calls} == {None}
        service.refusal(server.request(), "SourceUntrusted")
    bucket = filled(BucketServer)
    origin = f"http://{bucket.name}.localhost:{bucket.port}"

    def as_virtual_host(call):
        call.target = call.target.replace(origin, f"/{bucket.name}")

    bucket.intercept = as_virtual_host
    assert "web" in service.resolve(bucket.request(url=origin)).data
    assert proxy.heads[-1].startswith(f"GET {origin}/")
