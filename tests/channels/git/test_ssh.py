import base64
import hmac
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat
from pydantic import SecretStr

from channels.git import GitBackend, ssh
from fetcher.backend import Context, Selector, Source
from fetcher.cache.disk import DiskCache
from fetcher.settings import Settings
from tests.servers.git import Submodule
from tests.servers.ssh import SshServer, key
from tests.support.objects import cm, request

FILES = {"app.yaml": cm("app")}
POINTS = ["banner", "login", "command", "pack"]


@pytest.fixture
def server(start):
    return start(SshServer)


@pytest.fixture
def body(server):
    """A request for a repository on `server`, with the right key unless it says otherwise."""
    repository = server.repository(FILES)
    return lambda **options: repository.request(**{"credentials": server.credentials, **options})


@pytest.mark.parametrize("protocol", [2, 0])
def test_branches_tags_commits_and_submodules(service, start, protocol):
    server = start(SshServer, protocol=protocol)
    repository, lib = server.repository(FILES), server.repository({"l.yaml": cm("lib")}, name="lib")

    def asking(**at):
        at = {f"git-{name.replace('_', '-')}": value for name, value in at.items()}
        return repository.request(credentials=server.credentials, at=at)

    assert service.resolve(asking()).data == {"app": "1"}
    old = repository.commit({"app.yaml": cm("app", "old")})
    repository.commit({"app.yaml": cm("app", "tagged")})
    repository.tag("v1", annotated=True)
    repository.commit({"lib": Submodule("../lib.git", lib.head())})
    assert service.resolve(asking(tag="v1")).data == {"app": "tagged"}
    assert service.resolve(asking(branch="main")).data == {"app": "tagged", "lib": "1"}
    assert service.resolve(asking(desired_commit=old)).data == {"app": "old"}
    service.refusal(asking(desired_commit="1" * 40), "RevisionNotFound")
    empty = server.repository(name="empty")
    service.refusal(empty.request(credentials=server.credentials), "RevisionNotFound")


@pytest.mark.parametrize("passphrase", [None, "open sesame"])
@pytest.mark.parametrize(
    ("kind", "format"),
    [
        ("ed25519", PrivateFormat.OpenSSH),
        ("ed25519", PrivateFormat.PKCS8),
        ("ecdsa", PrivateFormat.OpenSSH),
        ("rsa", PrivateFormat.OpenSSH),
        ("rsa", PrivateFormat.TraditionalOpenSSL),
    ],
)
def test_user_keys(service, server, body, kind, format, passphrase):
    user = key("another user", kind)
    server.authorized = [user.public]
    text = user.private(passphrase, format).replace("\n", "\r\n")
    credentials = {"sshKey": text, "passphrase": passphrase or "not needed"}
    assert service.resolve(body(credentials=credentials)).data == {"app": "1"}


def with_rounds(text, rounds):
    head, *middle, tail = text.splitlines()
    content = base64.b64decode("".join(middle))
    at = content.index(b"bcrypt") + len(b"bcrypt") + 4 + 4 + 16
    content = content[:at] + rounds.to_bytes(4) + content[at + 4 :]
    return "\n".join([head, base64.b64encode(content).decode(), tail])


def test_keys_that_cannot_be_used(service, server, body):
    locked = key("user").private("right")
    for credentials, words in [
        ({"sshKey": locked}, "passphrase"),
        ({"sshKey": locked, "passphrase": "wrong"}, "passphrase"),
        ({"sshKey": key("user").public}, "private"),
        ({"sshKey": key("user").private()[:200]}, "private"),
        ({"sshKey": with_rounds(locked, 2000), "passphrase": "right"}, "rounds"),
    ]:
        assert words in service.refusal(body(credentials=credentials), "InvalidRequest")
    assert server.users == []


@pytest.mark.parametrize("pinned", [False, True], ids=["branch", "commit"])
def test_a_warm_cache_needs_the_same_access(service, server, body, pinned):
    at = {"git-desired-commit": service.resolve(body())["source"]["revision"]} if pinned else {}
    service.resolve(body(at=at))
    for wrong in (None, {"sshKey": key("stranger").private()}):
        refused = body(at=at, credentials=wrong, maxAgeSeconds=3600)
        assert "sshKey" in service.refusal(refused, "SourceAuthFailed")
    server.authorized.clear()
    service.refusal(body(at=at), "SourceAuthFailed")


def test_the_first_host_key_is_trusted_with_a_warning_and_no_other(service, server, body):
    assert service.resolve(body()).warnings == ["HostKeyNotPinned"]
    server.users.clear()
    server.host_keys = [key("new host")]
    assert "changed" in service.refusal(body(config={"other": "channel"}), "SourceUntrusted")
    assert server.users == []
    assert service.resolve(body(insecure=True)).warnings == []
    listed = {"knownHosts": f"{server.known_as} {key('new host').public}"}
    assert service.resolve(body(config=listed)).warnings == []


def hashed(host):
    parts = (b"salt" * 5, hmac.digest(b"salt" * 5, host.encode(), "sha1"))
    return "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("# note\n\n{host} {key} a comment\r\n", None),
        ("other.test,{host} {key}", None),
        ("{hashed} {key}", None),
        ("[127.0.?.*]:* {key}", None),
        ("{host} {wrong}\n{host} {key}", None),
        ("{host} {rsa}", None),
        ("{host} {ecdsa}", None),
        ("{host} {wrong}", "SourceUntrusted"),
        ("127.0.0.1 {key}", "SourceUntrusted"),
        ("[127.0.0.1]:1 {key}", "SourceUntrusted"),
        ("*,!{host} {key}", "SourceUntrusted"),
        ("{host} {key}\n@revoked * {key}", "SourceUntrusted"),
        ("@cert-authority * {key}", "SourceUntrusted"),
        ("# nobody", "SourceUntrusted"),
        ("{key}", "InvalidRequest"),
        ("{host} ssh-ed25519 not-base64", "InvalidRequest"),
    ],
)
def test_known_hosts(service, server, body, text, code):
    keys = {kind: key("host", kind) for kind in ("rsa", "ecdsa")} | {"key": key("host")}
    server.host_keys = list(keys.values())
    public = {name: held.public for name, held in (keys | {"wrong": key("new host")}).items()}
    text = text.format(host=server.known_as, hashed=hashed(server.known_as), **public)
    if code:
        assert "knownHosts" in service.refusal(body(config={"knownHosts": text}), code)
        assert server.users == []
    else:
        assert service.resolve(body(config={"knownHosts": text})).warnings == []


def test_the_operators_rules(start_service, start, server, body):
    other = start(SshServer)
    denied = start(SshServer, host="127.0.0.2").url
    service = start_service(
        require_known_hosts=True,
        allowed_sources=f"{server.url},{denied}",
        denied_networks="127.0.0.2/32",
    )
    listed, wrong = ({"knownHosts": f"* {key(name).public}"} for name in ("host", "new host"))
    assert service.resolve(body(config=listed)).data == {"app": "1"}
    for options in ({}, {"insecure": True}, {"insecure": True, "config": wrong}):
        service.refusal(body(**options), "SourceUntrusted")
    for url, setting in [(other.url, "ALLOWED_SOURCES"), (denied, "DENIED_NETWORKS")]:
        refused = request("Git", f"{url}/app", credentials=server.credentials, config=listed)
        assert setting in service.refusal(refused, "SourceNotAllowed")


@pytest.mark.parametrize(
    ("path", "quoted"),
    [("/gone", "'/gone'"), ("/~ann/a%20b", "'~ann/a b'"), ("/a';$(b)", r"'/a'\'';$(b)'")],
)
def test_the_path_stays_text_and_a_missing_repository_is_named(service, server, path, quoted):
    body = request("Git", server.url.replace("git@", "ann@") + path, credentials=server.credentials)
    assert str(server.folder) not in service.refusal(body, "SourceNotFound")
    assert (set(server.users), server.commands) == ({"ann"}, [f"git-upload-pack {quoted}"])


@pytest.mark.parametrize("path", ["app.git", "/app.git"])
def test_the_scp_form(server, tmp_path, monkeypatch, path):
    """`user@host:path` has no port, so the connection is redirected to the test's server."""
    asked = []

    def connect(host, port, *_):
        asked.append((host, port))
        return socket.create_connection(("127.0.0.1", server.port))

    monkeypatch.setattr(ssh, "connect", connect)
    server.repository({"lib": Submodule("../lib.git", "1" * 40)})
    credentials = {"sshKey": SecretStr(server.credentials["sshKey"])}
    config = {"knownHosts": f"git.test {key('host').public}"}
    source = Source("git", f"git@git.test:{path}", credentials, config)
    git = GitBackend(Context(Settings(), DiskCache(tmp_path, 1 << 30)))
    tree = git.open(source, git.pin(source, Selector()))
    assert tree.read("lib").decode() == source.url.replace("app", "lib")
    assert (set(asked), set(server.commands)) == ({("git.test", 22)}, {f"git-upload-pack '{path}'"})


@pytest.mark.parametrize("point", POINTS)
def test_a_cut_connection_is_unreachable(service, server, body, point):
    server.fault = ("cut", point)
    service.refusal(body(), "SourceUnreachable")
    server.fault = (None, None)
    assert service.resolve(body()).data == {"app": "1"}
    assert service.lines()


def test_a_stalled_connection_times_out(start_service, start):
    service = start_service(fetch_seconds=1, fetch_attempts=1)

    def stalled(point):
        server = start(SshServer)
        server.fault = ("stall", point)
        return server.repository(FILES).request(credentials=server.credentials)

    with ThreadPoolExecutor(len(POINTS)) as pool:
        details = pool.map(lambda body: service.refusal(body, "Timeout"), map(stalled, POINTS))
        assert all("FETCHER_FETCH_SECONDS" in detail for detail in details)


@pytest.mark.parametrize("scheme", ["git+ssh", "ssh+git"])
def test_the_older_spellings_of_the_scheme(service, start, scheme):
    server = start(SshServer)
    url = server.repository({"app.yaml": cm("app")}).url.replace("ssh", scheme, 1)
    assert service.resolve(request("Git", url, credentials=server.credentials)).data == {"app": "1"}
