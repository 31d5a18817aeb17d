"""`channel-fetcher diff` of a change to one of the 100 apps, as a whole process.

Each run has an empty cache, as a CI job does. helm and kustomize are not wrapped, so the renders
are counted in one more review, which asks a service and reads its metric.
"""

import statistics
import subprocess
import time
from pathlib import Path

import orjson

from benchmarks import apps, ours
from benchmarks.apps import App, Kind
from benchmarks.contender import WrongAnswer
from benchmarks.lab import Lab
from benchmarks.report import Options, Table, amount, verdict
from tests.servers.git import ISOLATED
from tests.support import programs
from tests.support.objects import as_yaml
from tests.support.service import run_command

_TARGET_SECONDS = 2
_KINDS: tuple[Kind, ...] = ("plain", "kustomize", "helm")


def measure(lab: Lab, options: Options) -> Table:
    hosted, subscriptions, copy = lab.reviewed, lab.new_folder(), lab.new_folder()
    subscriptions.mkdir()
    for wanted in hosted.every_app():
        (subscriptions / f"{wanted.name}.yaml").write_text(as_yaml(ours.body_for(wanted)))
    subprocess.run([programs.git(), "clone", "-q", hosted.url, copy], env=ISOLATED, check=True)
    rows = []
    for kind in _KINDS:
        app = apps.first_of(kind)
        hosted.propose(app, branch=kind)
        common = ["-f", str(subscriptions), "--from", "main"]
        to_branch, to_copy = [*common, "--to", kind], [*common, "--local", str(copy)]
        before = _write(copy, app.files(apps.COMMITS))
        seconds = [
            statistics.median(_review(lab, app, arguments) for _ in range(options.runs))
            for arguments in (to_branch, to_copy)
        ]
        _write(copy, before)
        with ours.started(lab.new_folder()) as started:
            _review(lab, app, [*to_branch, "--server", started.service.url], started.service.token)
            renders = started.renders()
        is_met = max(seconds) < _TARGET_SECONDS and renders == (0 if kind == "plain" else 2)
        times = [amount(value, "s") for value in seconds]
        rows.append([kind, *times, str(renders), f"{_TARGET_SECONDS} s: {verdict(is_met)}"])
    return Table(["The changed app", "`--to`", "`--local`", "Renders", "Target"], rows)


def _review(lab: Lab, app: App, arguments: list[str], token: str = "none") -> float:
    began = time.perf_counter()
    done = run_command(
        lab.new_folder(), "diff", "-o", "json", *arguments, helm=programs.helm3(), token=token
    )
    seconds = time.perf_counter() - began
    if done.returncode != 1:
        raise WrongAnswer(f"the review ended with {done.returncode}: {done.stderr}")
    reviews = orjson.loads(done.stdout)["subscriptions"]
    touched = [(it["name"], it["status"], len(it["files"])) for it in reviews if it["rendered"]]
    if touched != [(f"team/{app.name}", "changed", 1)] or any(it["reason"] for it in reviews):
        raise WrongAnswer(f"the review of {app.name} rendered {touched}, or skipped an app")
    return seconds


def _write(copy: Path, files: apps.Files) -> apps.Files:
    """Replace these files, and return what they held."""
    before = {path: (copy / path).read_text() for path in files}
    for path, text in files.items():
        (copy / path).write_text(text)
    return before
