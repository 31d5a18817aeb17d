"""`channel-fetcher explain`."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from api import inputs
from api.cli import options, output, revisions
from api.cli.local import WorkingCopies
from fetcher.errors import FetcherError, InvalidRequest
from fetcher.formats.paths import resolve_path
from fetcher.models import InputPath, InputSource
from fetcher.settings import Settings

Explained = dict[str, list[InputSource]]
"""Each Subscription's inputs, by its name."""


class ExplainFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def explain(
    files: options.FileArguments,
    reads: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="List only the Subscriptions that this file or folder affects. "
            "It is given from the source's root. Repeatable.",
        ),
    ] = None,
    local: options.Local = None,
    format: Annotated[ExplainFormat, Option("--output", "-o")] = ExplainFormat.TEXT,
    server: options.Server = None,
    cluster_admin: options.ClusterAdmin = False,
    cluster: options.ClusterName = "",
) -> None:
    """Show the sources and paths that Subscriptions read. Nothing is rendered."""
    from api.cli.runner import CommandRunner

    paths, settings = list(map(_from_root, reads or [])), Settings()
    given = inputs.read_requests(files, settings)
    output.report_warnings(given.warnings)
    flags: revisions.Request = {"clusterAdmin": cluster_admin, "cluster": {"name": cluster}}
    flags |= revisions.EXPLAIN_ONLY
    copies = WorkingCopies.from_options(local, server, given.bodies)
    requests = [copies.stand_in(request) | flags for request in given.bodies]
    outcomes = CommandRunner(settings, server, copies=copies).resolve_all(requests)
    explained: Explained = {}
    for request, outcome in zip(requests, outcomes, strict=True):
        name = inputs.full_name(request["subscription"])
        if isinstance(outcome, FetcherError):
            output.report_error(outcome, name)
        else:
            output.report_warnings(outcome.warnings, name)
            explained[name] = revisions.inputs_of(outcome)
    failed = len(requests) - len(explained)
    shown = {
        name: sources
        for name, sources in sorted(explained.items())
        if not paths or any(_affects(path, source) for path in paths for source in sources)
    }
    if format is ExplainFormat.JSON:
        output.write_json(_json(shown))
    else:
        lines = shown if paths else _text(shown)
        output.write("".join(f"{output.one_line(line)}\n" for line in lines))
    raise typer.Exit(1 if failed else 0)


def _from_root(given: str) -> str:
    path = None if given.startswith("/") else resolve_path("", given)
    if path is None:
        raise InvalidRequest(f"--reads takes a path from the source's root, which {given!r} is not")
    return path


def _affects(path: str, source: InputSource) -> bool:
    """Whether editing, adding or removing something at or below the path may change the result."""
    if source.type in ("helmrepo", "remote:file"):
        return False  # The paths within a download are not those of a repository or a bucket.
    known = {"" if found.path == "." else found.path: found for found in source.paths}
    below = (found for at, found in known.items() if f"{at}/".startswith(f"{path}/") or not path)
    if any(map(_matters, below)):
        return True
    if path in known:
        return False  # It was seen and passed over, as a README or an ignored folder is.
    while path and (path := path.rpartition("/")[0]) not in known:
        pass
    # It would be new in a folder that is listed, or it is within a submodule.
    return path in known and _matters(known[path])


def _matters(found: InputPath) -> bool:
    return found.read or found.kind == "absent"


def _text(explained: Explained) -> Iterator[str]:
    for name, sources in explained.items():
        yield name
        for source in sources:
            facts = source.type, source.url, source.ref, source.revision
            yield f"  {' '.join(filter(None, facts))}"
            for found in filter(_matters, source.paths):
                note = "" if found.kind in ("file", "folder") else f" ({found.kind})"
                yield f"    {found.path}{'/' if found.kind == 'folder' else ''}{note}"


def _json(explained: Explained) -> list[object]:
    return [
        {"subscription": name, "inputs": [source.model_dump() for source in sources]}
        for name, sources in explained.items()
    ]
