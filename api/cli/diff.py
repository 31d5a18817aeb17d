"""`channel-fetcher diff`."""

import copy
import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from api import inputs
from api.cli import compare, options, output
from fetcher.errors import FetcherError, RevisionNotFound
from fetcher.formats.objects import OCM_GROUP
from fetcher.models import Result
from fetcher.plan.ocm import Channel, Subscription, parse
from fetcher.settings import Settings

if TYPE_CHECKING:
    from api.cli.runner import CommandRunner

_COMMIT, _TAG, _BRANCH = "git-desired-commit", "git-tag", "git-branch"
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def diff(
    files: options.FileArguments,
    old: Annotated[
        str, Option("--from", help="A commit, tag or branch; a chart version; a bucket folder.")
    ],
    new: Annotated[
        str | None,
        Option("--to", help="The same kinds of revision. Default: what the Subscription selects."),
    ] = None,
    server: options.Server = None,
    cluster_admin: options.ClusterAdmin = False,
    cluster: Annotated[str, Option(help="Selects spec.overrides.")] = "",
    kube_version: options.KubeVersion = "",
    api_versions: options.ApiVersions = None,
    api_versions_complete: options.ApiVersionsComplete = False,
) -> None:
    """Show what changes between two revisions. Exits 0 for nothing, 1 for changes, 2 on error."""
    from api.cli.runner import CommandRunner

    known = {
        "name": cluster,
        "kubeVersion": kube_version,
        "apiVersions": api_versions or [],
        "apiVersionsComplete": api_versions_complete,
    }
    flags = {"clusterAdmin": cluster_admin, "allowEmpty": True, "cluster": known}
    runner = CommandRunner(Settings(), server)
    lines: list[str] = []
    given = inputs.read_requests(files, runner.settings)
    output.report_warnings(given.warnings)
    for request in given.bodies:
        before, after = (_result_at(runner, request | flags, revision) for revision in (old, new))
        lines += compare.unified(before, after)
    for line in map(output.printable, lines):
        colour = _COLOURS.get(line[0]) if sys.stdout.isatty() else None
        output.write(f"{typer.style(line, fg=colour) if colour else line}\n")
    raise typer.Exit(1 if lines else 0)


def _result_at(runner: "CommandRunner", request: dict[str, Any], revision: str | None) -> Result:
    for candidate in _candidates(request, revision) if revision else [request]:
        [outcome] = runner.resolve_all([candidate])
        if not isinstance(outcome, RevisionNotFound):
            break
    if isinstance(outcome, FetcherError):
        raise outcome
    output.report_warnings(outcome.warnings, inputs.full_name(request["subscription"]))
    return output.result_of(outcome)


def _candidates(request: dict[str, Any], revision: str) -> list[dict[str, Any]]:
    """The requests to try for a revision, in Git's order: a tag, a branch, a short id."""
    kind = _channel_type(request)
    if kind == "helmrepo":
        changed = copy.deepcopy(request)
        changed["subscription"]["spec"]["packageFilter"] = {"version": revision}
        return [changed]
    if kind == "objectbucket":
        annotations = ["bucket-path"]
    elif re.fullmatch("[0-9a-fA-F]{40}", revision):
        annotations = [_COMMIT]
    elif revision.startswith("refs/"):
        annotations = [_TAG if revision.startswith("refs/tags/") else _BRANCH]
    else:
        annotations = [_TAG, _BRANCH]
        annotations += [_COMMIT] if re.fullmatch("[0-9a-fA-F]{4,64}", revision) else []
    return [_annotated(request, name, revision) for name in annotations]


def _channel_type(request: dict[str, Any]) -> str:
    subscription = parse(Subscription, request["subscription"], "the Subscription")
    wanted = subscription.channel_name(subscription.spec.channel)
    channels = [parse(Channel, item, "a Channel") for item in request["channels"]]
    return next((c.spec.type.lower() for c in channels if c.metadata.full_name == wanted), "")


def _annotated(request: dict[str, Any], name: str, value: str) -> dict[str, Any]:
    changed = copy.deepcopy(request)
    metadata = changed["subscription"]["metadata"]
    chosen = dict.fromkeys((_COMMIT, _TAG, _BRANCH), "") | {name: value}
    given = metadata.get("annotations") or {}
    metadata["annotations"] = given | {f"{OCM_GROUP}/{key}": text for key, text in chosen.items()}
    return changed
