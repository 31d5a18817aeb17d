"""The servers that hold the workloads. Each starts when it is first needed."""

import itertools
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import apps, chart_index
from benchmarks.apps import App
from benchmarks.contender import Wanted
from benchmarks.large import CountingProxy, LargeRepository
from benchmarks.usage import Usage
from tests.servers.gitea import Gitea
from tests.support.web import WebServer


class Lab(ExitStack):
    def __init__(self, scale: float = 1) -> None:
        super().__init__()
        self._scale = scale
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._numbers = itertools.count()
        self._indexes: dict[float, Wanted] = {}

    def new_folder(self) -> Path:
        return self._root / str(next(self._numbers))

    @cached_property
    def gitea(self) -> Any:
        return self.enter_context(Gitea(self.new_folder()))

    @cached_property
    def public(self) -> "Hosted":
        return Hosted(self, "public")

    @cached_property
    def private(self) -> "Hosted":
        return Hosted(self, "private", private=True)

    @cached_property
    def changing(self) -> "Hosted":
        """This and `reviewed` are pushed to, so that the others stay one pack."""
        return Hosted(self, "changing")

    @cached_property
    def reviewed(self) -> "Hosted":
        return Hosted(self, "reviewed")

    @cached_property
    def large(self) -> LargeRepository:
        proxy = self.enter_context(CountingProxy(self.gitea.port))
        large = LargeRepository(self.gitea, proxy, self._scale)
        self.publish(large.repository)
        return large

    def publish(self, repository: Any) -> None:
        """Push to Gitea, and let it finish what it does after a push."""
        self.callback(repository.objects.close)
        self.gitea.push(repository)
        Usage(self.gitea.process.pid).settle()

    def index(self, megabytes: float) -> Wanted:
        if megabytes not in self._indexes:
            server = self.enter_context(WebServer())
            self._indexes[megabytes] = chart_index.publish(server, megabytes)
        return self._indexes[megabytes]


class Hosted:
    """100 apps and their history, in Gitea."""

    def __init__(self, lab: Lab, name: str, private: bool = False) -> None:
        self._lab, gitea = lab, lab.gitea
        self._repository = gitea.repository(name=name, private=private)
        self._login = (gitea.user, gitea.token) if private else None
        self.url: str = self._repository.url
        apps.write_history(self._repository, apps.fleet())
        self._start = self._repository.head()
        self._lab.publish(self._repository)

    def wanted(self, app: App) -> Wanted:
        return Wanted(app.name, self.url, app, login=self._login)

    def every_app(self) -> list[Wanted]:
        return [self.wanted(app) for app in apps.fleet()]

    def release(self, app: App, number: int) -> None:
        self._repository.commit(app.files(number))
        self._lab.publish(self._repository)

    def propose(self, app: App, branch: str) -> None:
        """Push the app's next release to a new branch, as for a pull request."""
        self._repository.commit(app.files(apps.COMMITS), branch)
        self._lab.publish(self._repository)

    def rewind(self) -> None:
        if self._repository.head() != self._start:
            self._repository.set_ref("refs/heads/main", self._start)
            self._lab.publish(self._repository)
