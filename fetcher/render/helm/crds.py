"""What `helm install` does with the files in `crds/`, which it applies before it renders."""

import re
from collections.abc import Iterable, Iterator

from fetcher.render.helm.files import ChartFiles
from fetcher.render.helm.metadata import ChartMetadata, Dependency
from fetcher.render.job import Document
from fetcher.settings import Settings

_CHART_FILE = re.compile(r"((?:charts/[^/]+/)*)Chart\.yaml")
_CRD_FILE = re.compile(r"(charts/[^/]+/)*crds/")


def is_crd_file(path: str) -> bool:
    return _CRD_FILE.match(path) is not None


def have_duplicates(documents: Iterable[Document]) -> bool:
    names = [d.manifest["metadata"].get("name") for d in documents if d.from_crds]
    return len(set(names)) < len(names)


def apis_of(documents: Iterable[Document]) -> Iterator[str]:
    """The API versions and kinds that a cluster serves once it has the objects from `crds/`."""
    for document in documents:
        match document.from_crds and document.manifest.get("spec"):
            case {"group": str(group), "names": {"kind": str(kind)}, "versions": list(versions)}:
                for version in versions:
                    if isinstance(version, dict) and version.get("served"):
                        yield f"{group}/{version.get('name')}"
                        yield f"{group}/{version.get('name')}/{kind}"


def by_precedence(
    documents: list[Document], files: ChartFiles, folder: str, settings: Settings, last_wins: bool
) -> list[Document]:
    """Order the objects from `crds/` so that, of two with one name, Helm's choice comes first.

    Helm applies a chart's own files, and then those of its dependencies in their listed order.
    Subcharts that are not listed come before these, in a random order that here is by name.
    """
    wanted: dict[str, list[Dependency]] = {}
    for found in filter(None, map(_CHART_FILE.fullmatch, files)):
        own = {
            name: files.get(found[1] + name, b"") for name in ("Chart.yaml", "requirements.yaml")
        }
        metadata = ChartMetadata(own, folder, settings)
        wanted[str(metadata.document("Chart.yaml").get("name")) if found[1] else ""] = (
            metadata.wanted()
        )

    def position(document: Document) -> list[tuple[int, str]]:
        # Helm's paths have each subchart's alias or name: charts/KEY/charts/KEY/crds/FILE.
        steps = document.origin.removeprefix(folder).lstrip("/").split("/")
        chart, place = "", []
        while steps[0] == "charts":
            _, key, *steps = steps
            listed = wanted.get(chart, [])
            index = next((at for at, entry in enumerate(listed) if entry.key == key), -1)
            place.append((index, key))
            chart = listed[index].name if index >= 0 else key
        return place

    crds = sorted((document for document in documents if document.from_crds), key=position)
    return crds[:: -1 if last_wins else 1] + [d for d in documents if not d.from_crds]
