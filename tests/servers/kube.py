"""A real kube-apiserver and etcd. No pod runs, and only the controllers that a test starts."""

import json
import secrets
import socket
import subprocess
from contextlib import ExitStack, suppress

import requests
import trustme

from tests.support import programs

# A server that has just started spends much of its processor time on collecting garbage.
_THRIFTY = {"GOGC": "800", "GOMEMLIMIT": "700MiB"}


def kube_programs():
    return programs.installed("kube", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")


def _lasting_port():
    """Below the range that the system hands out, so that nothing takes it during a restart."""
    for _ in range(100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 20000 + secrets.randbelow(10000)))
            return probe.getsockname()[1]
    raise AssertionError("no port is free")


class Kube(ExitStack):
    """RBAC is on. `kubeconfig` is that of a cluster administrator; `options` are more flags.

    `users` maps more user names to their groups. Each logs in with its entry in `tokens`.
    """

    def __init__(self, folder, *options, users=None):
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._options, self._bin = folder, options, kube_programs()
        self._token = secrets.token_hex(16)
        self._users = users or {}
        self.tokens = {user: secrets.token_hex(16) for user in self._users}
        self._server = ExitStack()

    def __enter__(self):
        try:
            self._write_keys()
            self._start_etcd()
            self._port = _lasting_port()
            self.url = f"https://127.0.0.1:{self._port}"
            self.kubeconfig = self.kubeconfig_for("admin", self._token)
            self.http = self.enter_context(requests.Session())
            self.http.trust_env, self.http.verify = False, str(self.folder / "ca.pem")
            self.http.headers["Authorization"] = f"Bearer {self._token}"
            self.enter_context(self._server)
            self._start_server()
        except BaseException:
            self.close()
            raise
        return self

    def kubeconfig_for(self, name, token, via=None):
        """A kubeconfig file that logs in with this token, at the URL `via` if that is given."""
        cluster = {"server": via or self.url, "certificate-authority": str(self.folder / "ca.pem")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def kubectl(self, *arguments, stdin="", check=True):
        """What kubectl printed; with `check=False`, the finished process."""
        done = subprocess.run(
            [self._bin / "kubectl", *map(str, arguments)],
            env={"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)},
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        if not check:
            return done
        assert done.returncode == 0, done.stderr
        return done.stdout

    def controllers(self, *names):
        """A context in which kube-controller-manager runs these controllers."""
        command = [
            self._bin / "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(names)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--horizontal-pod-autoscaler-sync-period=1s",
        ]
        return programs.running(command, self.folder / "controllers.log", env={})

    def restart(self):
        """Kill the API server, and start another on the same port and data."""
        self._server.close()
        self._start_server()

    def _write_keys(self):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        issued.cert_chain_pems[0].write_to_path(self.folder / "server.pem")
        issued.private_key_pem.write_to_path(self.folder / "server.key")
        rows = [f"{self._token},admin,admin,system:masters\n"]
        for user, groups in self._users.items():
            rows.append(f'{self.tokens[user]},{user},{user},"{",".join(groups)}"\n')
        (self.folder / "tokens.csv").write_text("".join(rows))

    def _start_etcd(self):
        # Another test's server may take a free port before etcd binds it.
        for _ in range(5):
            self._etcd, peer = (f"http://127.0.0.1:{programs.free_port()}" for _ in range(2))
            process = self._run(
                self,
                "etcd",
                f"--data-dir={self.folder / 'etcd'}",
                f"--listen-client-urls={self._etcd}",
                f"--advertise-client-urls={self._etcd}",
                f"--listen-peer-urls={peer}",
                "--unsafe-no-fsync",
            )
            if self._comes_up(process, self._etcd_serves):
                return
        raise AssertionError(self._log("etcd"))

    def _etcd_serves(self):
        return "ready to serve client requests" in self._log("etcd")

    def _start_server(self):
        key = self.folder / "server.key"
        process = self._run(
            self._server,
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--cert-dir={self.folder}",
            f"--tls-cert-file={self.folder / 'server.pem'}",
            f"--tls-private-key-file={key}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--disable-admission-plugins=ServiceAccount",
            *self._options,
        )
        self._server.callback(process.kill)  # Asked politely, it waits for every watch.
        assert self._comes_up(process, self._ready), self._log("kube-apiserver")[-4000:]

    def _ready(self):
        try:
            paths = ("/readyz", "/api/v1/namespaces/default")
            return all(self.http.get(self.url + path, timeout=30).ok for path in paths)
        except requests.RequestException:
            return False

    def _run(self, stack, name, *arguments):
        log = self.folder / f"{name}.log"
        return stack.enter_context(
            programs.running([self._bin / name, *arguments], log, env=_THRIFTY)
        )

    def _log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    @staticmethod
    def _comes_up(process, ready):
        programs.eventually(lambda: process.poll() is not None or ready(), 180)
        return process.poll() is None
