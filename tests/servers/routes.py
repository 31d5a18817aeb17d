"""A large repository on Git's own server or on Gitea, over HTTP or SSH, behind a fault proxy.

SSH hides what is asked, so sizes tell what a reply was. For a service with `SMALL_BYTES` as its
`git_small_bytes`, only a follow-up request, which names objects by id, brings a `bulky` value. No
other reply reaches `FOLLOW_UP_BYTES`, and only a fetch of everything reaches `UNREAD_BYTES`.
"""

import itertools
import random
from contextlib import ExitStack

from tests.servers.faults import FaultProxy
from tests.servers.git import GitServer
from tests.servers.gitea import Gitea
from tests.servers.ssh import SshServer, key
from tests.support.objects import basic, request

ROUTES = ("git-http", "git-ssh", "gitea-http", "gitea-ssh")
SMALL_BYTES = 4096
FOLLOW_UP_BYTES = 18_000
BULKY_BYTES = 24_000
UNREAD_BYTES = 400_000
# The small files sort first and fill the first pack, so that the service leaves that unread.
_BALLAST = {f"0/{n}.txt": random.Random(n).randbytes(150) for n in range(30)}
_BALLAST["0/unread.bin"] = random.Random(0).randbytes(UNREAD_BYTES)
_TOKEN = "token"
_names = (f"large-{number}" for number in itertools.count())


def bulky(seed):
    """Text that does not compress below BULKY_BYTES."""
    return random.Random(seed).randbytes(BULKY_BYTES).hex()


class SharedGitea(ExitStack):
    """Starts a Gitea when it is first called, since that takes seconds."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._gitea = folder, None

    def __call__(self):
        if self._gitea is None:
            self._gitea = self.enter_context(Gitea(self._folder, ssh=True))
            self._gitea.authorize(key("user").public)
        return self._gitea


class Route(ExitStack):
    """A private repository with `files`, and others that no app reads. `name` is one of ROUTES."""

    def __init__(self, name, shared_gitea, files):
        super().__init__()
        self.name, self._is_ssh = name, name.endswith("ssh")
        self._gitea = shared_gitea() if name.startswith("gitea") else None
        self._proxies = []
        # A key's text differs each time it is written, and would count as another login.
        self._key, self._wrong_key = key("user").private(), key("stranger").private()
        if gitea := self._gitea:
            self._repository = gitea.repository(name=next(_names), private=True)
            self._port, self._token = gitea.ssh_port if self._is_ssh else gitea.port, gitea.token
            host_key = gitea.known_hosts().split(" ", 1)[1]
        else:
            server = SshServer() if self._is_ssh else GitServer(authorization=basic("git", _TOKEN))
            self._repository = self.enter_context(server).repository()
            self._repository.allow_filters()
            self._port, self._token = server.port, _TOKEN
            host_key = key("host").public
        self._config = {"knownHosts": f"* {host_key}"} if self._is_ssh else None
        self.commit(_BALLAST | files)
        self.move()

    def commit(self, files):
        """Change these files on the server, and return the commit."""
        commit = self._repository.commit(files)
        if self._gitea:
            self._gitea.push(self._repository)
        return commit

    def move(self):
        """Get a new `proxy`. The URL changes with it, so no service has anything cached for it."""
        self.proxy = self.enter_context(FaultProxy(self._port))
        self._proxies.append(self.proxy)

    def request(self, folder, *, may_read=True, **options):
        path = self._repository.url.split("/", 3)[3]
        if self._is_ssh:
            start, login = "ssh://git@", {"sshKey": self._key if may_read else self._wrong_key}
        else:
            start, login = "http://", {"accessToken": self._token if may_read else "wrong"}
        url = f"{start}127.0.0.1:{self.proxy.port}/{path}"
        options |= {"credentials": login, "config": self._config}
        return request("Git", url, at={"git-path": folder}, **options)

    @property
    def longest_reply(self):
        return max(exchange.size for proxy in self._proxies for exchange in proxy.exchanges)
