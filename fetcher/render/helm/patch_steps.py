"""Reads a Subscription's `patches`, and divides them into steps of one document each."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fetcher.errors import InvalidManifest, InvalidRequest
from fetcher.formats import yamlio
from fetcher.formats.objects import group_of
from fetcher.plan.ocm import Patch
from fetcher.render.budget import Budget
from fetcher.render.helm.values import file_beside
from fetcher.sources.reader import TrackedReader

STRING_MAPS = "labels", "annotations"


@dataclass(frozen=True)
class Step:
    number: int
    """Its item's place among the chart's patches, from 1."""
    content: Any
    """A list of JSON patch operations, or a merge patch."""
    target: dict[str, str]
    options: dict[str, bool]
    is_by_name: bool
    """It has no target of its own, and is for the object that it names."""

    @property
    def removed_keys(self) -> Iterator[tuple[str, str]]:
        """The labels and annotations that a merge patch sets to null, each with its field."""
        metadata = self.content["metadata"] if isinstance(self.content, dict) else {}
        for field in STRING_MAPS:
            yield from ((field, k) for k, v in metadata.get(field, {}).items() if v is None)


def read_steps(
    reader: TrackedReader, chart: str, patches: Iterable[Patch], budget: Budget
) -> list[Step]:
    steps: list[Step] = []
    for number, patch in enumerate(patches, 1):
        what = f"item {number} of patches"
        if patch.path:
            path = file_beside(reader, chart, patch.path, f"the path in {what},")
            budget.spend(len(text := reader.read(path)))
            steps += _steps(number, patch, _parsed(text, path, reader), f"{path} in {what}")
            continue
        try:
            is_text = isinstance(patch.patch, str)
            documents = _parsed(patch.patch.encode(), what, reader) if is_text else [patch.patch]
            steps += _steps(number, patch, documents, what)
        except InvalidManifest as error:
            raise InvalidRequest(error.detail) from None
    return steps


def _parsed(text: bytes, name: str, reader: TrackedReader) -> list[Any]:
    """To kustomize, `off` is text in a merge patch, and false in a JSON patch."""
    documents = yamlio.load_plugin_configs(text, name, reader.settings)
    is_json_patch = any(isinstance(document, list) for document in documents)
    return yamlio.load_all(text, name, reader.settings) if is_json_patch else documents


def _steps(number: int, patch: Patch, documents: list[Any], what: str) -> list[Step]:
    if not any(documents):
        raise InvalidManifest(f"{what} is empty")
    given = patch.target.model_dump(exclude_defaults=True) if patch.target else None
    options = patch.options.model_dump(exclude_defaults=True)
    return [
        Step(number, content, _target(given, content, what), options, given is None)
        for content in filter(None, documents)
    ]


def _target(given: dict[str, str] | None, content: Any, what: str) -> dict[str, str]:
    match content:
        case [*operations] if all(isinstance(it, dict) and "op" in it for it in operations):
            if given is None:
                raise InvalidManifest(f"{what} is a JSON patch, and so needs a target")
            return given
        case {"kind": str(kind), "metadata": {"name": str(name)} as metadata}:
            for field in STRING_MAPS:
                if not isinstance(keys := metadata.get(field, {}), dict) or "$patch" in keys:
                    raise InvalidManifest(
                        f"{what}: metadata.{field} must be a map; set a key to null to remove it"
                    )
            if given is not None:
                return given
            if isinstance(content.get("apiVersion"), str):
                # The fields of a target are regular expressions, and an empty one matches anything.
                own = {"kind": kind, "name": name, "namespace": metadata.get("namespace")}
                exact = {field: re.escape(str(value)) for field, value in own.items() if value}
                return exact | {"group": re.escape(group_of(content)) or "^$"}
    raise InvalidManifest(
        f"{what} must be a list of JSON patch operations, or a strategic merge patch with "
        "apiVersion, kind and metadata.name"
    )
