"""`channel-fetcher argocd`: prints objects for Argo CD, and contacts no cluster."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from api import inputs
from api.cli import options, output
from controller.hub import argocd_pull, argocd_register, manifestwork
from fetcher.errors import InvalidRequest
from fetcher.formats import yamlio
from fetcher.models import Manifest, Notice
from fetcher.settings import Settings

app = typer.Typer(help="Print objects for Argo CD.", no_args_is_help=True)
_register = typer.Typer(help="The declarative form of `argocd cluster add`.", no_args_is_help=True)
app.add_typer(_register, name="register")

Namespaces = Annotated[
    list[str] | None, Option("--namespace", help="Manage only this namespace. Repeatable.")
]


@app.command("pull")
def pull_applications(
    files: options.FileArguments,
    max_work_bytes: Annotated[int, Option(min=1, help="The hub's limit.")] = manifestwork.MAX_BYTES,
) -> None:
    """Wrap each Application that has the pull label in a ManifestWork for its cluster."""
    _print(*argocd_pull.build(inputs.read_objects(files, Settings()), max_bytes=max_work_bytes))


@_register.command()
def account(
    service_account: Annotated[str, Option(help="Its name.")] = "argocd-manager",
    system_namespace: Annotated[str, Option(help="Where it lives.")] = "kube-system",
    namespaces: Namespaces = None,
) -> None:
    """For the new cluster: a ServiceAccount, its role and binding, and its token Secret."""
    _print(argocd_register.account(service_account, system_namespace, namespaces or ()))


@_register.command()
def cluster(
    name: Annotated[str, Argument(help="What Argo CD calls the cluster.")],
    server: Annotated[str, Option(help="The API server's URL, or an EKS cluster's ARN.")],
    token_file: Annotated[str | None, Option(help="A file with the bearer token, or -.")] = None,
    ca_file: Annotated[str | None, Option(help="A file with the server's CA, or -.")] = None,
    aws_cluster_name: Annotated[str | None, Option(help="Log in to EKS by IAM.")] = None,
    aws_role_arn: Annotated[str | None, Option(help="The IAM role to assume.")] = None,
    project: Annotated[str | None, Option(help="The Argo CD project that owns it.")] = None,
    namespaces: Namespaces = None,
    cluster_resources: Annotated[
        bool, Option("--cluster-resources", help="With --namespace: cluster-scoped objects too.")
    ] = False,
    labels: Annotated[list[str] | None, Option("--label", help="key=value. Repeatable.")] = None,
    argocd_namespace: Annotated[str, Option(help="Where Argo CD runs.")] = "argocd",
) -> None:
    """For Argo CD's cluster: the Secret that registers the new one."""
    if token_file == ca_file == "-":
        raise InvalidRequest("only one of --token-file and --ca-file can be -")
    token, ca = _read(token_file, "--token-file"), _read(ca_file, "--ca-file")
    access = argocd_register.ClusterAccess(server, token, ca, aws_cluster_name, aws_role_arn)
    scope = argocd_register.Scope(project, namespaces or (), cluster_resources)
    _print([argocd_register.cluster_secret(name, access, scope, argocd_namespace, labels or ())])


def _read(path: str | None, option: str) -> str | None:
    if path is None:
        return None
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        # The path is not shown: it may be a token, given in place of its file.
        raise InvalidRequest(f"cannot read the file of {option}: {error.strerror}") from None
    return yamlio.file_text(content, option)


def _print(objects: list[Manifest], warnings: Sequence[Notice] = ()) -> None:
    output.report_warnings(warnings)
    output.write(yamlio.dump_all(objects))
