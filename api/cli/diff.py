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
from api.cli.review import Proposal, markdown, review, text
from api.cli.review.model import Review
from fetcher.errors import FetcherError, InvalidRequest
from fetcher.settings import Settings


class DiffFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


def diff(
    files: options.FileArguments,
    old: Annotated[
        str | None,
        Option("--from", help="A commit, tag or branch; a chart version; a bucket folder."),
    ] = None,
    new: Annotated[
        str | None,
        Option("--to", help="The same kinds of revision. Default: what the Subscription selects."),
    ] = None,
    earlier_files: Annotated[
        list[str] | None,
        Option("--from-file", help="As -f, for the Subscriptions before the change. Repeatable."),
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
    if new and local:
        raise InvalidRequest("--to and --local both say what to compare with; give one of them")
    if old is None and not earlier_files:
        raise InvalidRequest("say what to compare with, by --from REVISION or --from-file FILE")
    if earlier_files and not old and (new or local):
        raise InvalidRequest("--to and --local need --from, the branch that they change")
    from api.cli.runner import CommandRunner

    settings = Settings()
    known = options.cluster_field(cluster, kube_version, api_versions, api_versions_complete)
    flags = {"clusterAdmin": cluster_admin, "allowEmpty": True, "cluster": known}
    try:
        given, earlier = inputs.read_change(files, earlier_files or [], settings)
        output.report_warnings(given.warnings)
        requests, before = ([body | flags for body in side.bodies] for side in (given, earlier))
        copies = WorkingCopies.from_options(local, server, requests + before)
        proposal = Proposal(requests, before if earlier_files else None, old or "", new, copies)
        found = CommandRunner(settings, server, copies=copies).run(partial(review, proposal))
    except FetcherError as error:
        if format is DiffFormat.MARKDOWN:  # A CI job has a comment to post in every case.
            output.write(markdown.render_error(error))
        raise
    _report(found)
    if format is DiffFormat.JSON:
        output.write_json(found.model_dump(mode="json"))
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
