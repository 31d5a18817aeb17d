"""The demo: resolves the examples, commits a change, and shows which digest changes."""

import shlex
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from api.demo import content, seed, servers, service
from api.demo.content import Files
from fetcher.client import read_answer
from fetcher.errors import InternalError
from fetcher.models import ResolveResponse

_LOGIN = seed.Login("demo", "demo-password")
_EDITED_FILE = "apps/hello/config.yaml"
_EDITED_SUBSCRIPTION = "git-plain.yaml"


class TimedAnswer(NamedTuple):
    answer: ResolveResponse
    milliseconds: float


Answers = dict[str, TimedAnswer]


def run(*, keep: bool) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with (
        TemporaryDirectory(prefix="channel-fetcher-demo-") as folder,
        servers.running(Path(folder)) as addresses,
        service.running(Path(folder)) as url,
    ):
        seed.seed(addresses, _LOGIN, _LOGIN)
        for name, address in (*addresses._asdict().items(), ("service", url)):
            console.print(f"{name:8}{address}")
        subscriptions = content.subscriptions(addresses)
        before = _resolve_all(url, subscriptions)
        console.print("\n1. Resolve each example Subscription over HTTP\n", style="bold")
        console.print(_resources(before), soft_wrap=False)
        console.print(f"\n2. Commit to {_EDITED_FILE}, and ask again\n", style="bold")
        _edit(addresses.git)
        _compare(console, before, _resolve_all(url, subscriptions))
        if keep:
            _stay_up(console, url, subscriptions, Path(folder))


def _resolve_all(url: str, subscriptions: Files) -> Answers:
    return {name: _resolve(url, body) for name, body in subscriptions.items()}


def _resolve(url: str, body: bytes) -> TimedAnswer:
    began = time.perf_counter()
    headers = {"Content-Type": "application/yaml"}
    response = seed.post(f"{url}/v1/resolve?maxAgeSeconds=0", data=body, headers=headers)
    answer = read_answer(response.status_code, response.headers, response.content)
    return TimedAnswer(answer, (time.perf_counter() - began) * 1000)


def _edit(repository: str) -> None:
    edited = content.files("content/git")[_EDITED_FILE].replace(b"Hello", b"Hello again")
    seed.push(repository, _LOGIN, {_EDITED_FILE: edited}, "Change the greeting")


def _resources(answers: Answers) -> Table:
    table = Table("Subscription", "Revision", "Digest", "ms", "Resources", box=None)
    for name, timed in answers.items():
        resources = timed.answer.result.resources if timed.answer.result else []
        names = (f"{r.manifest['kind']}/{r.manifest['metadata']['name']}" for r in resources)
        table.add_row(name, *_cells(timed), "\n".join(names))
    return table


def _compare(console: Console, before: Answers, after: Answers) -> None:
    moved = [name for name in after if after[name].answer.digest != before[name].answer.digest]
    table = Table("Subscription", "Revision", "Digest", "ms", "", box=None)
    for name, timed in after.items():
        verdict, style = ("moved", "green") if name in moved else ("same", None)
        table.add_row(name, *_cells(timed), verdict, style=style)
    console.print(table, soft_wrap=False)
    if moved != [_EDITED_SUBSCRIPTION]:
        raise InternalError(f"only the digest of {_EDITED_SUBSCRIPTION} should have moved")
    console.print("\nBoth Git apps are at the new commit; only the edited one has a new digest.")


def _cells(timed: TimedAnswer) -> list[str]:
    hashes = timed.answer.source.revision, timed.answer.digest
    return [*(text.removeprefix("sha256:")[:10] for text in hashes), f"{timed.milliseconds:.0f}"]


def _stay_up(console: Console, url: str, subscriptions: Files, folder: Path) -> None:
    for name, body in subscriptions.items():
        (folder / name).write_bytes(body)
    upload = ["-H", "Content-Type: application/yaml", "--data-binary", f"@{folder / 'helm.yaml'}"]
    with suppress(KeyboardInterrupt):
        console.print("\nTry it:\n")
        console.print(shlex.join(["curl", "-s", *upload, f"{url}/v1/resolve"]))
        console.print(f"\nThe other Subscriptions are beside that file, the API at {url}/docs.")
        console.print("Ctrl-C stops everything.")
        while True:
            time.sleep(1)
