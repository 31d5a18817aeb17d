"""Git's own `upload-pack` behind an SSH server that runs in the test's process."""

import io
import shlex
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from tests.servers.git import Repository, upload_pack
from tests.support import programs

_GENERATORS = {
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "ecdsa": lambda: ec.generate_private_key(ec.SECP256R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
}
_CLASSES = {"ed25519": paramiko.Ed25519Key, "ecdsa": paramiko.ECDSAKey, "rsa": paramiko.RSAKey}


class Key:
    def __init__(self, kind):
        self.kind, self.secret = kind, _GENERATORS[kind]()
        public = self.secret.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        self.public = public.decode()

    def private(self, passphrase=None, format=PrivateFormat.OpenSSH):
        if passphrase is None:
            lock = NoEncryption()
        elif format == PrivateFormat.OpenSSH:
            lock = format.encryption_builder().kdf_rounds(1).build(passphrase.encode())
        else:
            lock = BestAvailableEncryption(passphrase.encode())
        return self.secret.private_bytes(Encoding.PEM, format, lock).decode()

    def for_paramiko(self):
        # Its reader of OpenSSH's format trips over keys of some lengths.
        format = (
            PrivateFormat.OpenSSH if self.kind == "ed25519" else PrivateFormat.TraditionalOpenSSL
        )
        return _CLASSES[self.kind].from_private_key(io.StringIO(self.private(format=format)))


def key(name, kind="ed25519"):
    """The same key for the same name and kind."""
    return _generated(name, kind)


@cache
def _generated(_name, kind):
    return Key(kind)


class _Session(paramiko.ServerInterface):
    def __init__(self, server):
        self.server, self.version = server, ""

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, offered):
        self.server.users.append(username)
        self.server.reach("login")
        known = f"{offered.get_name()} {offered.get_base64()}" in self.server.authorized
        return paramiko.AUTH_SUCCESSFUL if known else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_env_request(self, channel, name, value):
        if name == b"GIT_PROTOCOL" and self.server.protocol == 2:
            self.version = value.decode()
        return True

    def check_channel_exec_request(self, channel, command):
        self.server.commands.append(command.decode())
        self.server.reach("command")
        threading.Thread(target=self._run, args=[channel, command.decode()], daemon=True).start()
        return True

    def _run(self, channel, command):
        if command.startswith("git-lfs-authenticate "):
            status, text = self.server.lfs_login
            (channel.sendall_stderr if status else channel.sendall)(text.encode())
            channel.send_exit_status(status)
            channel.close()
            return
        name = shlex.split(command)[1].lstrip("/").removesuffix(".git")
        command, env = upload_pack(self.server.folder / f"{name}.git", self.version)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, env=env, bufsize=0, **pipes) as git:
            threading.Thread(target=_feed, args=[channel, git.stdin], daemon=True).start()
            try:
                self._relay(git, channel)
            except (OSError, EOFError, paramiko.SSHException):
                git.kill()
                channel.get_transport().close()

    def _relay(self, git, channel):
        while output := git.stdout.read(1 << 16):
            channel.sendall(output[:-1])
            if b"PACK" in output:
                self.server.reach("pack")
            channel.sendall(output[-1:])
        channel.sendall_stderr(git.stderr.read())
        channel.send_exit_status(git.wait() & 255)
        channel.close()


def _feed(channel, pipe):
    with suppress(OSError, ValueError), pipe:
        while data := channel.recv(1 << 16):
            pipe.write(data)


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def finish_request(self, connection, address):
        server = self.owner
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, EOFError), closing(paramiko.Transport(connection)) as transport:
            server.reach("banner")
            for host_key in server.host_keys:
                transport.add_server_key(host_key.for_paramiko())
            transport.start_server(threading.Event(), _Session(server))
            transport.join()


class SshServer:
    """Lets in the keys in `authorized`, and notes `users` and `commands`.

    `fault` is "stall" or "cut" with a point: "banner", "login", "command" or "pack". `stalling`
    is set once it stalls. `lfs_login` is the exit status and the output of `git-lfs-authenticate`.
    """

    def __init__(self, *, protocol=2, host="127.0.0.1"):
        programs.git()  # Installed now, and not within a fetch's time limit.
        self.protocol, self.fault = protocol, (None, None)
        self.host_keys, self.authorized = [key("host")], [key("user").public]
        self.lfs_login = 127, "no such command"
        self.users, self.commands = [], []
        self.folder = Path(tempfile.mkdtemp(prefix="ssh-server-"))
        self.stalling, self._closing = threading.Event(), threading.Event()
        self._listener = _Listener((host, programs.free_port()), None)
        self._listener.owner = self
        self.port = self._listener.server_address[1]
        self.url = f"ssh://git@{host}:{self.port}"
        self.known_as = f"[{host}]:{self.port}"
        self.credentials = {"sshKey": key("user").private()}

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._listener.shutdown()
        self._listener.server_close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def repository(self, files=None, name="app"):
        made = Repository(self.folder / f"{name}.git", f"{self.url}/{name}.git")
        if files is not None:
            made.commit(files)
        return made

    def reach(self, point):
        kind, where = self.fault
        if where == point:
            if kind == "stall":
                self.stalling.set()
                self._closing.wait()
            raise EOFError
