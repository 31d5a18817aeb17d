"""Sources that keep changing, and remember what each of their states delivers."""

import random
import threading
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.soak.faults import Faults, ReplyFaults, WireFaults
from fetcher.models import Manifest
from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.servers.routes import BULKY_BYTES, ROUTES, Route, SharedGitea
from tests.support.objects import basic, chart, cm, under

Data = dict[str, str]
"""The value of each ConfigMap, by its name."""

PASSWORD = "right"
_LISTED_VERSIONS = 5


@dataclass(frozen=True)
class State:
    number: int
    revision: str | None
    """None where only the service names it."""
    data: Data
    pushed_at: float
    """When the push had finished."""


class Changing(ABC):
    """`folders` are what Subscriptions select. Each ConfigMap's name begins with its folder."""

    folders: tuple[str, ...] = ("",)
    callers_per_folder = 3
    slowness = 1
    """How many times longer than usual the pauses between its pushes, and its requests, are."""
    # Each push brings new bytes, so that the caches reach their bounds early in the run.
    _value_bytes = 12_000

    def __init__(self, name: str, server: Any) -> None:
        self.name, self.server = name, server
        self._states: list[State] = []
        self._data: Data = {}
        self._lock = threading.Lock()

    def push(self) -> None:
        with self._lock:
            number = len(self._states)
            revision = self._write(number, f"{number}:{random.randbytes(self._value_bytes).hex()}")
            self._states.append(State(number, revision, dict(self._data), time.time()))

    def history(self) -> list[State]:
        """It waits for a push in progress, which an answer may show already."""
        with self._lock:
            return list(self._states)

    def start_faults(self) -> Faults:
        return ReplyFaults(self.server)

    @abstractmethod
    def request(self, folder: str, password: str) -> Manifest: ...

    @abstractmethod
    def _write(self, number: int, value: str) -> str | None:
        """Make one change in one step, note it in `_data`, and return the revision."""


class Git(Changing):
    folders = ("plain", "kustomize", "helm")

    def __init__(self, name: str, server: Any, repository: Any) -> None:
        super().__init__(name, server)
        self._repository = repository

    def request(self, folder: str, password: str) -> Manifest:
        login = {"user": "soak", "accessToken": password}
        return dict(self._repository.request(at={"git-path": folder}, credentials=login))

    def _write(self, number: int, value: str) -> str:
        files: dict[str, str | None] = {}
        for folder in [self.folders[number % 3]] if number else self.folders:
            self._data[folder] = value
            files |= under(folder, _unit(folder, value))
        if number % 5 == 0:
            files["plain/extra.yaml"] = _toggle(self._data, "plain-extra", value)
        return str(self._repository.commit(files))


class PartialGit(Git):
    """A large repository, whose values are too bulky to come with their commit."""

    # A login over SSH, or a call to Gitea, costs many times what a call to the other sources does.
    callers_per_folder = 1
    slowness = 4
    _value_bytes = BULKY_BYTES

    def __init__(self, route: Any) -> None:
        super().__init__(f"partial {route.name}", route, route)

    def start_faults(self) -> Faults:
        return WireFaults(self.server)

    def request(self, folder: str, password: str) -> Manifest:
        return dict(self.server.request(folder, may_read=password == PASSWORD))


class Charts(Changing):
    def request(self, folder: str, password: str) -> Manifest:
        login, spec = {"user": "soak", "password": password}, {"packageFilter": {"version": "^1"}}
        return dict(self.server.request(spec=spec, credentials=login))

    def _write(self, number: int, value: str) -> str:
        """Every third push replaces a version."""
        version = f"1.0.{number * 2 // 3}"
        del self.server.entries.setdefault("web", [])[_LISTED_VERSIONS:]
        self.server.publish(chart("web", version, values=f"v: '{value}'\n"))
        self._data["web"] = value
        return version


class Bucket(Changing):
    def request(self, folder: str, password: str) -> Manifest:
        login = {"AccessKeyID": password, "SecretAccessKey": "secret"}
        return dict(self.server.request(credentials=login))

    def _write(self, number: int, value: str) -> None:
        name = f"item-{number % 4}"
        if name == "item-3":
            self.server.put({f"{name}.yaml": _toggle(self._data, name, value)})
        else:
            self._data[name] = value
            self.server.put({f"{name}.yaml": cm(name, value)})


def started(stack: ExitStack, folder: Path) -> list[Changing]:
    login = basic("soak", PASSWORD)
    git = stack.enter_context(GitServer(authorization=login))
    gitea = stack.enter_context(SharedGitea(folder / "gitea"))
    sources = [
        Git("git", git, git.repository()),
        *(PartialGit(stack.enter_context(Route(name, gitea, {}))) for name in ROUTES),
        Charts("helm", stack.enter_context(ChartServer(authorization=login))),
        Bucket("bucket", stack.enter_context(BucketServer(key_id=PASSWORD))),
    ]
    for source in sources:
        source.push()
    return sources


def _unit(kind: str, value: str) -> dict[str, str]:
    if kind == "helm":
        return dict(chart(kind, values=f"v: '{value}'\n"))
    listing = {"kustomization.yaml": "resources: [main.yaml]\n"} if kind == "kustomize" else {}
    return {"main.yaml": cm(kind, value), **listing}


def _toggle(data: Data, name: str, value: str) -> str | None:
    """The file of a ConfigMap that comes and goes."""
    if data.pop(name, None):
        return None
    data[name] = value
    return str(cm(name, value))
