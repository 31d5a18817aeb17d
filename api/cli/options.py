"""Options that several commands have."""

from typing import Annotated

from typer import Option

FileArguments = Annotated[
    list[str], Option("--file", "-f", help="A file, a folder or -. Repeatable.")
]
Server = Annotated[str | None, Option(help="Ask the service at this URL, not this process.")]
ClusterAdmin = Annotated[
    bool, Option("--cluster-admin", help="Let objects keep other namespaces; obey allow and deny.")
]
AllowEmpty = Annotated[bool, Option("--allow-empty", help="Accept a result with no resources.")]
KubeVersion = Annotated[str, Option(help="The Kubernetes version that charts see.")]
ApiVersionsComplete = Annotated[
    bool, Option("--api-versions-complete", help="Charts see no API but those of --api-version.")
]
ApiVersions = Annotated[
    list[str] | None, Option("--api-version", help="An API that charts see. Repeatable.")
]
