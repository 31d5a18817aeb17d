"""`channel-fetcher resolve`."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from api import inputs
from api.cli import options, output, release_names
from api.cli.local import WorkingCopies
from api.cli.repo import Repo
from api.install_order import install_order
from controller.hub import manifestwork
from fetcher.errors import FetcherError, InvalidRequest
from fetcher.formats import yamlio
from fetcher.models import Manifest, Notice, ResolveResponse
from fetcher.settings import Settings

if TYPE_CHECKING:
    from api.cli.runner import CommandRunner

Resolved = list[tuple[dict[str, Any], ResolveResponse]]


class OutputFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"
    TABLE = "table"
    MANIFESTWORK = "manifestwork"


def resolve(
    files: Annotated[
        list[str] | None, Option("--file", "-f", help="A file, a folder or -. Repeatable.")
    ] = None,
    repo: Annotated[
        str | None,
        Option(metavar="URL|DIR", help="In place of -f: a Git or Helm repository, or a folder."),
    ] = None,
    path: Annotated[str | None, Option(help="With --repo: a folder or a file in it.")] = None,
    ref: Annotated[str | None, Option(help="With --repo: a branch, a tag or a commit.")] = None,
    chart: Annotated[
        str | None, Option(help="With --repo: the name of a chart or an OCI artifact.")
    ] = None,
    version: Annotated[str | None, Option(help="With --chart: a version or a range.")] = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="With --repo: the objects' namespace.")
    ] = None,
    format: Annotated[OutputFormat, Option("--output", "-o")] = OutputFormat.YAML,
    server: options.Server = None,
    local: options.Local = None,
    cluster_admin: options.ClusterAdmin = False,
    clusters: Annotated[
        list[str] | None,
        Option("--cluster", help="Selects spec.overrides. Repeatable with -o manifestwork."),
    ] = None,
    kube_version: options.KubeVersion = "",
    api_versions: options.ApiVersions = None,
    api_versions_complete: options.ApiVersionsComplete = False,
    allow_empty: options.AllowEmpty = False,
    show_secrets: Annotated[
        bool, Option("--show-secrets", help="Show a tool's whole error, Secret values included.")
    ] = False,
    max_work_bytes: Annotated[
        int, Option(min=1, help="The hub's limit on a ManifestWork.")
    ] = manifestwork.MAX_BYTES,
    create_namespaces: Annotated[
        bool, Option("--create-namespaces", help="Add missing Namespaces to a ManifestWork.")
    ] = False,
) -> None:
    """Print what Subscriptions, or a repository, deliver. On any failure, nothing is printed."""
    from api.cli.runner import CommandRunner

    names = list(dict.fromkeys(clusters or []))
    works = format is OutputFormat.MANIFESTWORK or None
    for_files = {"-f": files, "--local": local, "-o manifestwork": works, "--cluster": clusters}
    for_repo = {"--path": path, "--ref": ref, "--chart": chart, "--version": version}
    _check_input(repo, for_files, for_repo | {"--namespace": namespace})
    _check_options(format, names, show_secrets and bool(server))
    runner = CommandRunner(Settings(), server, show_secrets)
    described = (kube_version, api_versions, api_versions_complete)
    flags = {"clusterAdmin": cluster_admin, "allowEmpty": allow_empty}
    fields = [flags | {"cluster": options.cluster_field(n, *described)} for n in names or [""]]
    if repo is not None:
        resolved = _from_repo(Repo(repo, path, ref, chart, version, namespace), runner, fields[0])
    else:
        resolved = _from_files(files or [], local, runner, fields)
    if repo is None and format is not OutputFormat.MANIFESTWORK:
        for request, answer in resolved:
            differences = release_names.warnings(request, output.result_of(answer))
            output.report_warnings(differences, _name(request))
    if format is OutputFormat.JSON:
        answers = [{"subscription": _name(r), **a.model_dump(mode="json")} for r, a in resolved]
        output.write_json(answers)
    elif format is OutputFormat.TABLE:
        output.write(_table(resolved))
    elif format is OutputFormat.MANIFESTWORK:
        output.write(yamlio.dump_all(_works(resolved, max_work_bytes, create_namespaces)))
    else:
        output.write(
            yamlio.dump_all(m for _, a in resolved for m in install_order(output.result_of(a)))
        )


def _from_files(
    files: list[str], local: list[str] | None, runner: "CommandRunner", fields: list[dict[str, Any]]
) -> Resolved:
    """Resolve each Subscription once for each item of `fields`."""
    given = inputs.read_requests(files, runner.settings)
    output.report_warnings(given.warnings)
    copies = WorkingCopies.from_options(local, runner.server, given.bodies)
    requests = [copies.stand_in(request) | more for request in given.bodies for more in fields]
    return _report_or_exit(requests, replace(runner, copies=copies).resolve_all(requests))


def _from_repo(repo: Repo, runner: "CommandRunner", fields: dict[str, Any]) -> Resolved:
    repo.check(runner.server)
    request = repo.request() | fields
    answer = replace(runner, copies=repo.copies).run(partial(repo.resolve, request))
    output.report_warnings(answer.warnings)
    return [(request, answer)]


def _check_input(
    repo: str | None, for_files: Mapping[str, object], for_repo: Mapping[str, object]
) -> None:
    """Refuse a mix of the two ways to say what to resolve. Each maps its flags to their values."""
    for flag, value in (for_repo if repo is None else for_files).items():
        if value is not None:
            raise InvalidRequest(
                f"{flag} works only {'with' if repo is None else 'without'} --repo"
            )
    if repo is None and not for_files["-f"]:
        raise typer.BadParameter("say what to resolve, with -f FILE or with --repo URL|DIR")


def _check_options(format: OutputFormat, clusters: list[str], secrets_at_server: bool) -> None:
    if format is OutputFormat.MANIFESTWORK and not clusters:
        raise InvalidRequest("-o manifestwork needs --cluster NAME")
    if format is not OutputFormat.MANIFESTWORK and len(clusters) > 1:
        raise InvalidRequest("only -o manifestwork takes more than one --cluster")
    if secrets_at_server:
        raise InvalidRequest("--show-secrets works only without --server")


def _name(request: dict[str, Any]) -> str:
    return inputs.full_name(request["subscription"])


def _report_or_exit(
    requests: list[dict[str, Any]], outcomes: list[ResolveResponse | FetcherError]
) -> Resolved:
    resolved: Resolved = []
    for request, outcome in zip(requests, outcomes, strict=True):
        about = " on ".join(filter(None, [_name(request), request["cluster"]["name"]]))
        if isinstance(outcome, FetcherError):
            output.report_error(outcome, about)
            continue
        output.report_warnings(outcome.warnings, about)
        if reason := outcome.schedule.reason:
            message = "its schedule says that it must not be applied now"
            output.report_warnings([Notice(code=reason, message=message)], about)
        resolved.append((request, outcome))
    if len(resolved) < len(requests):
        raise typer.Exit(1)
    return resolved


def _works(resolved: Resolved, max_bytes: int, create_namespaces: bool) -> list[Manifest]:
    works = []
    for request, answer in resolved:
        work, warnings = manifestwork.build(
            request["subscription"],
            request["cluster"]["name"],
            output.result_of(answer),
            max_bytes=max_bytes,
            create_namespaces=create_namespaces,
        )
        output.report_warnings(warnings, _name(request))
        works.append(work)
    return works


def _table(resolved: Resolved) -> str:
    rows = [("SUBSCRIPTION", "REVISION", "OBJECT", "HOOK", "ORIGIN")]
    for request, answer in resolved:
        result, head = output.result_of(answer), (_name(request), answer.source.revision[:19])
        rows += [(*head, item.id.lstrip("/"), "-", item.origin) for item in result.resources]
        rows += [(*head, h.id.lstrip("/"), ",".join(h.events), h.origin) for h in result.hooks]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "".join(f"{output.one_line(line)}\n" for line in lines)
