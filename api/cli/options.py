"""Options that several commands have."""

from pathlib import Path
from typing import Annotated

from typer import Option

FileArguments = Annotated[
    list[str], Option("--file", "-f", help="A file, a folder or -. Repeatable.")
]
Server = Annotated[str | None, Option(help="Ask the service at this URL, not this process.")]
Local = Annotated[
    list[str] | None,
    Option(
        metavar="[URL=]DIR",
        help="Read this working copy for the Channels that name one of its remotes. Repeatable.",
    ),
]
ClusterName = Annotated[str, Option("--cluster", help="Selects spec.overrides.")]
ClusterAdmin = Annotated[
    bool, Option("--cluster-admin", help="Let objects keep other namespaces; obey allow and deny.")
]
Kubeconfig = Annotated[
    Path | None, Option(help="Default: KUBECONFIG, the pod's account, then ~/.kube/config.")
]
KubeContext = Annotated[str | None, Option(help="Default: the kubeconfig's current one.")]
AllowEmpty = Annotated[bool, Option("--allow-empty", help="Accept a result with no resources.")]
KubeVersion = Annotated[str, Option(help="The Kubernetes version that charts see.")]
ApiVersionsComplete = Annotated[
    bool, Option("--api-versions-complete", help="Charts see no API but those of --api-version.")
]
ApiVersions = Annotated[
    list[str] | None, Option("--api-version", help="An API that charts see. Repeatable.")
]


def cluster_field(
    name: str, kube_version: str, api_versions: list[str] | None, api_versions_complete: bool
) -> dict[str, object]:
    """A request's `cluster`, from the options that describe it."""
    return {
        "name": name,
        "kubeVersion": kube_version,
        "apiVersions": api_versions or [],
        "apiVersionsComplete": api_versions_complete,
    }
