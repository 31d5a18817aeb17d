"""git, helm and kustomize with no server round them, as a contender. They show the floor."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from benchmarks.apps import App
from benchmarks.contender import KUBE_VERSION, Call, Wanted, comparable
from benchmarks.usage import Usage
from fetcher.models import Manifest
from tests.servers.git import ISOLATED
from tests.support import programs
from tests.support.objects import basic


@dataclass(frozen=True)
class Clone:
    name: str
    sparse: bool = False
    """Check out only the folder of the first app that is asked for."""


@contextmanager
def started(folder: Path, clone: Clone) -> Iterator["BareTools"]:
    folder.mkdir(parents=True)
    yield BareTools(folder, clone)


class BareTools:
    """The first call clones the repository, and no call looks at it again."""

    def __init__(self, folder: Path, clone: Clone) -> None:
        self.usage = Usage(os.getpid())
        self._folder, self._checkout, self._clone = folder, folder / "checkout", clone
        self._cloning = threading.Lock()
        self._rendered: list[App] = []

    def prepare(self, wanted: Wanted, fresh: bool = False) -> Call:
        assert wanted.app
        return partial(self._render, wanted, wanted.app)

    def objects(self, reply: bytes) -> list[Manifest]:
        return comparable([it for it in yaml.load_all(reply, yaml.CSafeLoader) if it])

    def renders(self) -> int:
        return len(self._rendered)

    def _render(self, wanted: Wanted, app: App) -> bytes:
        with self._cloning:
            if not self._checkout.exists():
                self._fetch(wanted, app)
        path = self._checkout / app.path
        if app.kind not in ("helm", "kustomize"):
            return b"---\n".join(file.read_bytes() for file in path.iterdir())
        self._rendered.append(app)
        if app.kind == "kustomize":
            return self._run(programs.pinned() / "kustomize", "build", path)
        options = ["--namespace", wanted.namespace, "--kube-version", KUBE_VERSION]
        return self._run(programs.helm3(), "template", app.name, path, *options)

    def _fetch(self, wanted: Wanted, app: App) -> None:
        git = [programs.git()]
        if wanted.login:
            git += ["-c", f"http.extraHeader=Authorization: {basic(*wanted.login)}"]
        sparse = ["--filter=blob:none", "--sparse"] if self._clone.sparse else []
        options = ["-q", "--depth", "1", "--branch", wanted.revision, *sparse]
        self._run(*git, "clone", *options, wanted.url, self._checkout)
        if sparse:
            self._run(*git, "-C", self._checkout, "sparse-checkout", "set", app.folder)

    def _run(self, *command: str | Path) -> bytes:
        return subprocess.check_output(command, env=ISOLATED | {"HOME": str(self._folder)})
