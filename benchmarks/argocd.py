"""Argo CD's repo-server and its Valkey as a contender, asked as its controller asks."""

import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import orjson

from benchmarks.argocd_messages import message_classes
from benchmarks.contender import KUBE_VERSION, Call, Wanted, comparable
from benchmarks.usage import Usage
from fetcher.models import Manifest
from tests.support import programs

_RENDER = re.compile(rb'"msg":"(?:helm template|kustomize build) ')
_CALL_SECONDS = 300


@dataclass(frozen=True)
class Setting:
    name: str
    depth: int = 0
    annotated: bool = False
    """Each app has `manifest-generate-paths`."""
    one_look_up: bool = False
    """Only the first app asks the Git server; the others take the refs that it cached."""


def binary() -> Path:
    return Path(programs.installed("argocd", "argocd-cli=3.4"), "argocd")


@contextmanager
def started(folder: Path, setting: Setting) -> Iterator["ArgoCD"]:
    (folder / "plugins").mkdir(parents=True)
    with ExitStack() as stack:
        valkey, valkey_port = _start_valkey(stack, folder)
        server, port = _start_repo_server(stack, folder, valkey_port)
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        grpc.channel_ready_future(stack.enter_context(channel)).result(_CALL_SECONDS)
        usage = Usage(server, valkey)
        usage.settle()
        yield ArgoCD(channel, setting, usage, folder / "argocd.log")


class ArgoCD:
    def __init__(self, channel: Any, setting: Setting, usage: Usage, log: Path) -> None:
        self.usage, self._setting, self._log = usage, setting, log
        self._messages = message_classes()
        self._generate, self._update = (
            partial(
                channel.unary_unary(f"/repository.RepoServerService/{name}"), timeout=_CALL_SECONDS
            )
            for name in ("GenerateManifest", "UpdateRevisionForPaths")
        )
        self._last_replies: dict[str, bytes] = {}
        self._first_look_up, self._looked_up = threading.Lock(), False

    def prepare(self, wanted: Wanted, fresh: bool = False) -> Call:
        if fresh and self._setting.annotated:
            return self._prepare_annotated(wanted)
        request = self._request("GenerateManifest", wanted, noRevisionCache=fresh)
        return partial(self._manifests, wanted.name, request.SerializeToString())

    def objects(self, reply: bytes) -> list[Manifest]:
        texts = self._messages["Manifests"].FromString(reply).manifests
        return comparable([*map(orjson.loads, texts)], "argocd.argoproj.io/tracking-id")

    def renders(self) -> int:
        return len(_RENDER.findall(self._log.read_bytes()))

    def _manifests(self, name: str, request: bytes) -> bytes:
        reply: bytes = self._generate(request)
        self._last_replies[name] = reply
        return reply

    def _prepare_annotated(self, wanted: Wanted) -> Call:
        """The first call moves an unchanged app's cache entry to the commit that it names."""
        synced = self._messages["Manifests"].FromString(self._last_replies[wanted.name]).revision
        paths = [wanted.app.folder] if wanted.app else []
        update = self._request("UpdateRevisionForPaths", wanted, syncedRevision=synced, paths=paths)
        generate = self._request("GenerateManifest", wanted)
        self._looked_up = False

        def call() -> bytes:
            generate.revision = self._updated_revision(update)
            return self._manifests(wanted.name, generate.SerializeToString())

        return call

    def _updated_revision(self, update: Any) -> str:
        def ask(look_up: bool) -> str:
            update.noRevisionCache = look_up
            reply = self._update(update.SerializeToString())
            return str(self._messages["UpdatedRevision"].FromString(reply).revision)

        with self._first_look_up:
            if self._setting.one_look_up and not self._looked_up:
                self._looked_up = True
                return ask(look_up=True)
        return ask(look_up=not self._setting.one_look_up)

    def _request(self, message: str, wanted: Wanted, **fields: object) -> Any:
        user, password = wanted.login or ("", "")
        login = {"username": user, "password": password}
        type, path = ("git", wanted.app.path) if wanted.app else ("helm", "")
        where = {"path": path, "chart": wanted.chart, "targetRevision": wanted.revision}
        return self._messages[message](
            repository={"repo": wanted.url, "type": type, "depth": self._setting.depth, **login},
            source={"repoURL": wanted.url, **where},
            revision=wanted.revision,
            appName=wanted.name,
            appLabelKey="app.kubernetes.io/instance",
            trackingMethod="annotation",
            namespace=wanted.namespace,
            kubeVersion=KUBE_VERSION,
            **fields,
        )


def _start_valkey(stack: ExitStack, folder: Path) -> tuple[int, int]:
    port = programs.free_port()
    command = [programs.installed("valkey", "valkey-server") / "valkey-server"]
    command += ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "no"]
    return _start(stack, command, folder / "valkey.log", port, {}), port


def _start_repo_server(stack: ExitStack, folder: Path, valkey_port: int) -> tuple[int, int]:
    port = programs.free_port()
    tools = [programs.helm3().parent, programs.pinned(), programs.git().parent, binary().parent]
    env = {
        "PATH": os.pathsep.join(map(str, tools)),
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "ARGOCD_BINARY_NAME": "argocd-repo-server",
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_ASK_PASS_SOCK": str(folder / "ask.sock"),
        "ARGOCD_PLUGINSOCKFILEPATH": str(folder / "plugins"),
    }
    command = [binary(), "--address", "127.0.0.1", "--port", str(port), "--disable-tls"]
    command += ["--metrics-address", "127.0.0.1", "--metrics-port", str(programs.free_port())]
    command += ["--redis", f"127.0.0.1:{valkey_port}"]
    return _start(stack, command, folder / "argocd.log", port, env), port


def _start(stack: ExitStack, command: list[Any], log: Path, port: int, env: dict[str, str]) -> int:
    process = stack.enter_context(programs.running(command, log, env=env, cwd=log.parent))

    def listens() -> bool:
        if process.poll() is not None:
            raise ChildProcessError(log.read_text())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    programs.eventually(listens)
    return int(process.pid)
