"""`channel-fetcher diff`."""

import sys
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer
from typer import Option

from api import inputs
from api.cli import options, output
from api.cli.local import WorkingCopies
from api.cli.review import markdown, review, text
from api.cli.review.model import Review
from fetcher.errors import InvalidRequest
from fetcher.settings import Settings


class DiffFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


def diff(
    files: options.FileArguments,
    old: Annotated[
        str, Option("--from", help="A commit, tag or branch; a chart version; a bucket folder.")
    ],
    new: Annotated[
        str | None,
        Option("--to", help="The same kinds of revision. Default: what the Subscription selects."),
    ] = None,
    local: options.Local = None,
    format: Annotated[DiffFormat, Option("--output", "-o")] = DiffFormat.TEXT,
    server: options.Server = None,
    cluster_admin: options.ClusterAdmin = False,
    cluster: options.ClusterName = "",
    kube_version: options.KubeVersion = "",
    api_versions: options.ApiVersions = None,
    api_versions_complete: options.ApiVersionsComplete = False,
) -> None:
    """Show what a change does to Subscriptions. Exits 0 for nothing, 1 for changes, 2 on error."""
    from api.cli.runner import CommandRunner

    if new and local:
        raise InvalidRequest("--to and --local both say what to compare with; give one of them")
    settings = Settings()
    given = inputs.read_requests(files, settings)
    output.report_warnings(given.warnings)
    known = options.cluster_field(cluster, kube_version, api_versions, api_versions_complete)
    flags = {"clusterAdmin": cluster_admin, "allowEmpty": True, "cluster": known}
    requests = [request | flags for request in given.bodies]
    copies = WorkingCopies.from_options(local, server, requests)
    runner = CommandRunner(settings, server, copies=copies)
    found = runner.run(partial(review, requests, old, new, copies))
    _report(found)
    if format is DiffFormat.JSON:
        output.write(found.model_dump_json(indent=2) + "\n")
    elif format is DiffFormat.MARKDOWN:
        output.write(markdown.render(found))
    elif found.exit_status:
        output.write(text.render(found, colour=sys.stdout.isatty()))
    else:
        # As with any diff, there is no output if there is no change.
        sys.stderr.write(text.render(found, colour=False))
    raise typer.Exit(found.exit_status)


def _report(found: Review) -> None:
    output.report_warnings(found.warnings)
    for item in found.subscriptions:
        output.report_warnings(item.warnings, item.name)
        if item.error:
            output.report_error(item.error, item.name)
