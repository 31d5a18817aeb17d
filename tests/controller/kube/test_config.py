"""With the same kubeconfig and environment, the reconciler logs in as kubectl does."""

import asyncio
import base64
import json
import os
import ssl
import subprocess
import sys
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from controller.errors import ClusterUnreachable
from controller.kube.api import Api
from controller.kube.config import connect
from fetcher.errors import InvalidRequest
from tests.servers.kube import Kube, kube_programs
from tests.servers.kube_proxy import KubeProxy, TunnelProxy

pytestmark = pytest.mark.slow

CLIENTS = trustme.CA()
EXEC = "client.authentication.k8s.io"


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kube")
    CLIENTS.cert_pem.write_to_path(folder / "clients.pem")
    with Kube(folder, f"--client-ca-file={folder / 'clients.pem'}") as server:
        yield server


class Login:
    """A kubeconfig that a test edits, and the two clients that read it."""

    def __init__(self, kube, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.config = json.loads(kube.kubeconfig.read_text())
        self.cluster = self.config["clusters"][0]["cluster"]
        self.user = self.config["users"][0]["user"]
        self.token = self.user["token"]
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(folder))

    def use(self, files=None):
        """Write the files, by default just this config, and list them in KUBECONFIG."""
        files = files or {"config": json.dumps(self.config).encode()}
        for name, content in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            if content is not None:
                (self.folder / name).write_bytes(content)
        self._monkeypatch.setenv("KUBECONFIG", ":".join(str(self.folder / name) for name in files))

    def by_kubectl(self):
        command = [kube_programs() / "kubectl", "auth", "whoami", "-o", "json"]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
        return json.loads(done.stdout)["status"]["userInfo"] if done.returncode == 0 else None

    def by_us(self, impersonating=None, times=1):
        async def ask():
            async with aclosing(connect(None, None)) as pool:
                api = Api(pool).impersonating(impersonating)
                path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
                return [await api.create(path, {}) for _ in range(times)][-1]["status"]["userInfo"]

        return asyncio.run(ask())

    def agreed(self, files=None):
        """The user's name, which both clients must arrive at."""
        self.use(files)
        ours = self.by_us()
        assert ours == self.by_kubectl()
        return ours["username"]

    def use_plugin(self, program, version="v1", **fields):
        (path := self.folder / "plugin").write_text(f"#!{sys.executable}\n{program}")
        path.chmod(0o700)
        self.user.clear()
        plugin = {"apiVersion": f"{EXEC}/{version}", "command": "./plugin", **fields}
        self.user["exec"] = plugin | {"interactiveMode": "Never"}


@pytest.fixture
def login(kube, tmp_path, monkeypatch):
    return Login(kube, tmp_path, monkeypatch)


def printing(status):
    """A plugin that answers in the version it is asked in, and notes what it was told."""
    return (
        "import json, os, sys\n"
        "info = os.environ['KUBERNETES_EXEC_INFO']\n"
        "open(sys.argv[0] + '.log', 'a').write(info.strip() + '\\n')\n"
        f"print(json.dumps(json.loads(info) | {{'status': {status!r}}}))\n"
    )


def plugin_runs(login):
    return [json.loads(line) for line in (login.folder / "plugin.log").read_text().splitlines()]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_proxy_url_with_tls_server_name(login, start, monkeypatch, scheme):
    tunnel = start(TunnelProxy)
    monkeypatch.setenv("NO_PROXY", "*")
    server = login.cluster["server"].replace("127.0.0.1", "localhost")
    login.cluster |= {"server": server, "proxy-url": f"{scheme}://{tunnel.address}"}
    login.use()
    assert login.by_kubectl() is None
    with pytest.raises(ClusterUnreachable, match="certificate"):
        login.by_us()
    login.cluster["tls-server-name"] = "127.0.0.1"
    assert login.agreed() == "admin"
    tunnel.tunnels = 0
    login.by_us()
    assert tunnel.tunnels == 1


# A connection to 0.0.0.0 reaches this machine, but neither client counts that as loopback.
@pytest.mark.parametrize(
    ("host", "no_proxy", "is_proxied"),
    [
        ("0.0.0.0", "", True),
        ("0.0.0.0", "example.test, 0.0.0.0/8", False),
        ("0.0.0.0", "0.0.0.0:1", True),
        ("127.0.0.1", "", False),
    ],
)
def test_a_proxy_in_the_environment(login, start, monkeypatch, host, no_proxy, is_proxied):
    tunnel = start(TunnelProxy)
    monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    server = login.cluster["server"].replace("127.0.0.1", host)
    login.cluster |= {"server": server, "tls-server-name": "127.0.0.1"}
    login.use()
    for client in (login.by_kubectl, login.by_us):
        tunnel.tunnels = 0
        assert client()
        assert bool(tunnel.tunnels) == is_proxied


def test_no_verification(login):
    login.cluster |= {"insecure-skip-tls-verify": True, "certificate-authority": ""}
    assert login.agreed() == "admin"


def test_several_files_with_paths_relative_to_each(login, kube):
    (login.folder / "b").mkdir()
    (login.folder / "b/token").write_text(f"{login.token}\n")
    (login.folder / "ca.pem").write_bytes((kube.folder / "ca.pem").read_bytes())
    login.cluster["certificate-authority"] = "ca.pem"
    first = login.config | {"users": None}
    second = {
        "current-context": "other",
        "clusters": [{"name": "test", "cluster": {"server": "shadowed"}}],
        "users": [{"name": "admin", "user": {"tokenFile": "token"}}],
    }
    files = {
        "absent": None,
        "empty": b"",
        "a": yaml.safe_dump(first, line_break="\r\n").encode("utf-8-sig"),
        "b/config": json.dumps(second, indent="\t").encode(),
    }
    assert login.agreed(files) == "admin"


def test_impersonation_does_not_reach_tenants(login):
    extra = {"example.test/team": ["a", "b"]}
    login.user |= {"as": "ann", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    assert login.agreed() == "ann"
    assert login.by_us("tenant") == {"username": "tenant", "groups": ["system:authenticated"]}


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_plugin_is_told_the_same_as_by_kubectl(login, version):
    login.cluster["extensions"] = [{"name": f"{EXEC}/exec", "extension": {"audience": "a"}}]
    login.use_plugin(printing({"token": login.token}), version, provideClusterInfo=True)
    assert login.agreed() == "admin"
    ours, kubectls = plugin_runs(login)
    assert ours == kubectls


@pytest.mark.parametrize(("year", "runs"), [(2001, 3), (2999, 1)])
def test_a_plugin_runs_again_when_its_token_has_expired(login, year, runs):
    expiry = f"{year}-01-01T00:00:00Z"
    login.use_plugin(printing({"token": login.token, "expirationTimestamp": expiry}))
    login.use()
    login.by_us(times=3)
    assert len(plugin_runs(login)) == runs


def test_a_plugin_may_print_a_certificate(login):
    issued = CLIENTS.issue_cert("bob.test", common_name="bob")
    status = {
        "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": issued.private_key_pem.bytes().decode(),
    }
    login.use_plugin(printing(status))
    assert login.agreed() == "bob"


@pytest.mark.parametrize(
    ("program", "words"),
    [("print('hunter')", "did not print an ExecCredential"), ("exit('log in')", "1: log in")],
)
def test_a_plugin_that_fails(login, program, words):
    login.use_plugin(program)
    login.use()
    with pytest.raises(ClusterUnreachable, match=words):
        login.by_us()


@pytest.mark.parametrize(
    ("section", "fields", "words"),
    [
        ("cluster", {"proxy-url": "ftp://127.0.0.1"}, "proxy-url must begin"),
        ("cluster", {"server": "https://127.0.0.1:port"}, "malformed"),
        ("user", {"as-groups": ["x"]}, "need `as`"),
        ("user", {"token": "", "tokenFile": "absent"}, "No such file"),
    ],
)
def test_what_kubectl_refuses_is_refused(login, section, fields, words):
    getattr(login, section).update(fields)
    login.use()
    assert login.by_kubectl() is None
    with pytest.raises(InvalidRequest, match=words):
        login.by_us()


def old_certificates(folder):
    """A CA and a server's TLS context, without the key identifiers that strict checks demand."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def signed(name, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (name, "ca"))
        times = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), len(name), *times)
        certificate = builder.add_extension(extension, critical=False).sign(key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    names = x509.SubjectAlternativeName([x509.DNSName("kubernetes")])
    (folder / "server.pem").write_bytes(signed("server", names) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return signed("ca", x509.BasicConstraints(ca=True, path_length=None)), context


def test_an_older_ca_and_a_path_prefix(login, kube, start, monkeypatch):
    default_context = ssl.create_default_context

    def as_in_python_3_13(*args, **options):
        context = default_context(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    authority, context = old_certificates(login.folder)
    proxy = start(KubeProxy, kube, "/k8s/clusters/c-1", context)
    login.cluster.clear()
    login.cluster |= {
        "server": f"{proxy.url}/k8s/clusters/c-1",
        "tls-server-name": "kubernetes",
        "certificate-authority-data": base64.b64encode(authority).decode(),
    }
    assert login.agreed() == "admin"
