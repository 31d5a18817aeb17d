"""A real Gitea on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import requests

from tests.servers.git import ISOLATED, Repository
from tests.support import programs
from tests.support.objects import basic
from tests.support.web import authority

_NOBODY = 65534
_CONFIG = """\
RUN_MODE = prod
WORK_PATH = {home}
[server]
PROTOCOL = {scheme}
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
ROOT_URL = {url}/
CERT_FILE = {home}/server.pem
KEY_FILE = {home}/server.pem
OFFLINE_MODE = true
DISABLE_SSH = {no_ssh}
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {home}/host_key
SSH_CREATE_AUTHORIZED_KEYS_FILE = false
LFS_START_SERVER = true
LOCAL_ROOT_URL = {url}/
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
DISABLE_GIT_HOOKS = true
[git]
PATH = {home}/bin/git
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


def _link_or_copy(source, target):
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copy2(source, target)


class Gitea(ExitStack):
    """Its one user owns every repository. Only the log and the local clones go into `folder`.

    With `tls`, `tests.support.web.trust()` verifies it. `token` works as a password too.
    """

    user = "tester"
    password = "gitea-password"

    def __init__(self, folder, tls=False, ssh=False):
        super().__init__()
        self.folder, self._ssh = Path(folder), ssh
        self._scheme, self.port = "https" if tls else "http", programs.free_port()
        self.url = f"{self._scheme}://127.0.0.1:{self.port}"
        self.ssh_port = programs.free_port()
        self.charts_url = f"{self.url}/api/packages/{self.user}/helm"

    def __enter__(self):
        try:
            self._prepare()
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def call(self, method, path, **options):
        """A call as the user, which must succeed."""
        with requests.Session() as session:
            session.trust_env = False
            options |= {"auth": (self.user, self.password), "verify": self._ca, "timeout": 90}
            response = session.request(method, self.url + path, **options)
        assert response.ok, response.text
        return response

    def repository(self, files=None, name="app", private=False):
        """A local Repository with this server's `url`. Later commits need a `push`."""
        settings = {"name": name, "private": private, "default_branch": "main"}
        self.call("POST", "/api/v1/user/repos", json=settings)
        made = Repository(self.folder / f"{name}.git", f"{self.url}/{self.user}/{name}.git")
        if files is not None:
            made.commit(files)
            self.push(made)
        return made

    def push(self, repository):
        """Force all its branches and tags onto the server."""
        env = ISOLATED | {
            "GIT_SSL_CAINFO": self._ca,
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "http.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: {basic(self.user, self.token)}",
        }
        command = [programs.git(), "-C", repository.path, "push", "-q", "--mirror", repository.url]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def ssh_url(self, name="app"):
        return f"ssh://git@127.0.0.1:{self.ssh_port}/{self.user}/{name}.git"

    def authorize(self, public_key):
        """Let this line of an `authorized_keys` file in as the user."""
        self.call("POST", "/api/v1/user/keys", json={"title": public_key[-30:], "key": public_key})

    def known_hosts(self):
        return f"[127.0.0.1]:{self.ssh_port} {(self._home / 'host_key.pub').read_text()}"

    def publish_chart(self, archive):
        """Add a chart's .tgz bytes to the Helm repository at `charts_url`."""
        self.call("POST", f"/api/packages/{self.user}/helm/api/charts", data=archive)

    def _prepare(self):
        """Gitea refuses root, and the user it gets instead may not reach the checkout."""
        self.folder.mkdir(parents=True, exist_ok=True)
        as_root = os.getuid() == 0
        home = tempfile.TemporaryDirectory(prefix="gitea-", dir="/tmp", ignore_cleanup_errors=True)
        self._home = home = Path(self.enter_context(home))
        self._ca = str(self.folder / "ca.pem")
        authority().cert_pem.write_to_path(self._ca)
        issued = authority().issue_cert("127.0.0.1", "localhost")
        issued.private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
        (home / "app.ini").write_text(self._config())
        if as_root:
            for path in (home, *home.iterdir()):
                os.chown(path, _NOBODY, _NOBODY)
        self._as_user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if as_root else {}
        installation = programs.installed("gitea", "gitea").parent
        for pattern in ("bin/git*", "lib/*.so*"):
            for program in installation.glob(pattern):
                _link_or_copy(program, home / program.relative_to(installation))

    def _config(self):
        return _CONFIG.format(
            home=self._home,
            scheme=self._scheme,
            port=self.port,
            url=self.url,
            no_ssh=not self._ssh,
            ssh_port=self.ssh_port,
        )

    def _start(self):
        home, log = self._home, self.folder / "gitea.log"
        env = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
        options = {"env": env, "cwd": home, **self._as_user}
        gitea = [home / "bin/gitea", "--config", home / "app.ini"]
        account = ["--username", self.user, "--password", self.password, "--email", "t@git.test"]
        for step in (["migrate"], ["admin", "user", "create", "--admin", *account]):
            done = subprocess.run([*gitea, *step], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
        self.process = self.enter_context(programs.running([*gitea, "web"], log, **options))
        programs.eventually(lambda: self._is_up(log))
        scopes = {"name": "tests", "scopes": ["all"]}
        made = self.call("POST", f"/api/v1/users/{self.user}/tokens", json=scopes)
        self.token = made.json()["sha1"]

    def _is_up(self, log):
        assert self.process.poll() is None, log.read_text()
        try:
            return self.call("GET", "/api/v1/version").ok
        except requests.ConnectionError:
            return False
