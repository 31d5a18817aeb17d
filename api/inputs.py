"""Turns the files that a user would `kubectl apply` into requests."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fetcher.discover.units import MANIFEST_ENDINGS
from fetcher.errors import InvalidManifest, InvalidRequest
from fetcher.formats.objects import OCM_GROUP, group_of, json_digest
from fetcher.formats.paths import join
from fetcher.models import Manifest, Notice
from fetcher.plan import ocm
from fetcher.plan.typos import closest
from fetcher.render.job import Document, Render
from fetcher.render.plain import render_file
from fetcher.settings import Settings

_GROUPS = {"Subscription": OCM_GROUP, "Channel": OCM_GROUP, "Secret": "", "ConfigMap": ""}
"""The kinds that go into a request, each with its API group."""
_OTHER_OCM_KINDS = """Deployable GitOpsCluster HelmRelease MulticlusterApplicationSetReport
    PlacementRule SubscriptionReport SubscriptionStatus"""
# These belong beside a Subscription, and are for the hub.
_COMPANIONS = "Application ManagedClusterSetBinding Namespace Placement PlacementRule"


@dataclass
class Requests:
    bodies: list[dict[str, Any]]
    """One for each Subscription."""
    warnings: list[Notice] = field(default_factory=list)


def read_objects(paths: list[str], settings: Settings) -> list[Manifest]:
    """The objects in files, in folders and below them, or on standard input (`-`)."""
    return [document.manifest for path in paths for document in _read(path, settings).documents]


def read_requests(paths: list[str], settings: Settings) -> Requests:
    return requests_in([_read(path, settings) for path in paths])


def read_change(
    paths: list[str], earlier_paths: list[str], settings: Settings
) -> tuple[Requests, Requests]:
    """The requests after a change and before it. Both may name `-`, and one may be empty."""
    read = {path: _read(path, settings) for path in dict.fromkeys([*paths, *earlier_paths])}
    earlier = requests_in([read[path] for path in earlier_paths], may_be_empty=True)
    return requests_in([read[path] for path in paths], bool(earlier.bodies)), earlier


def _read(given: str, settings: Settings) -> Render:
    whole = Render()
    try:
        for name, content in _contents(given):
            part = parse(content, name, settings)
            whole.documents += part.documents
            whole.skipped += part.skipped
    except OSError as error:
        raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}") from None
    return whole


def _contents(given: str) -> Iterator[tuple[str, bytes]]:
    if given == "-":
        yield "standard input", sys.stdin.buffer.read()
    elif not Path(given).is_dir():
        yield given, Path(given).read_bytes()
    else:
        for path in sorted(Path(given).rglob("*")):
            hidden = any(part.startswith(".") for part in path.relative_to(given).parts)
            if path.suffix.lower() in MANIFEST_ENDINGS and path.is_file() and not hidden:
                yield str(path), path.read_bytes()


def parse(content: bytes, name: str, settings: Settings) -> Render:
    try:
        return render_file(content, name, settings, hint="")
    except InvalidManifest as error:
        raise InvalidRequest(error.detail) from None


def full_name(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return f"{metadata.get('namespace') or 'default'}/{metadata.get('name')}"


def requests_in(inputs: list[Render], may_be_empty: bool = False) -> Requests:
    """Make the requests for what the user gave, with one item of `inputs` for each `-f`."""
    index = _Index(inputs)
    subscriptions = index.all_of("Subscription")
    if not subscriptions and not may_be_empty:
        raise InvalidRequest(f"the input holds no Subscription of {OCM_GROUP}")
    index.all_of("Channel")  # This raises for a clash even if no Subscription names that Channel.
    bodies = [_request(item, index) for item in subscriptions]
    messages = dict.fromkeys(index.warnings)
    return Requests(bodies, [Notice(code="InputIgnored", message=text) for text in messages])


def _request(subscription: Manifest, index: "_Index") -> dict[str, Any]:
    """Include only objects that the Subscription names, so no other team's Secret is sent."""
    named = index.find(_references(ocm.Subscription, subscription))
    channels = [item for item in named if item["kind"] == "Channel"]
    references = [item for item in named if item["kind"] != "Channel"]
    references += index.find(ref for item in channels for ref in _references(ocm.Channel, item))
    return {"subscription": subscription, "channels": channels, "references": references}


def _references(model: type[ocm.Subscription | ocm.Channel], item: Manifest) -> list[ocm.Reference]:
    # The error of a malformed object is left to the plan stage, so that it names the Subscription.
    with suppress(ValueError):
        return list(model.model_validate(item, by_name=False).references())
    return []


class _Index:
    """The objects that can go into a request, and warnings about all the others."""

    def __init__(self, inputs: list[Render]) -> None:
        self.warnings: list[str] = []
        self._found: dict[ocm.Reference, list[tuple[int, Document]]] = {}
        for number, given in enumerate(inputs):
            for skipped in given.skipped:
                self.warnings.append(f"{skipped.origin} is passed over: {skipped.reason}")
            for document in given.documents:
                self._add(number, document)

    def all_of(self, kind: str) -> list[Manifest]:
        return self.find(reference for reference in self._found if reference[0] == kind)

    def find(self, references: Iterable[ocm.Reference]) -> list[Manifest]:
        return [self._one(ref) for ref in dict.fromkeys(references) if ref in self._found]

    def _add(self, number: int, document: Document) -> None:
        manifest = document.manifest
        kind, group = manifest["kind"], group_of(manifest)
        shown = f"{document.origin}: {kind} {full_name(manifest)} of {manifest['apiVersion']}"
        if _GROUPS.get(kind) == group:
            self._found.setdefault((kind, full_name(manifest)), []).append((number, document))
        elif (meant := _meant_type(kind, group)) is not None:
            raise InvalidRequest(f"{shown} is of an unknown kind{meant}")
        elif kind not in _COMPANIONS.split():
            self.warnings.append(f"{shown} is passed over, since no Subscription can name one")

    def _one(self, reference: ocm.Reference) -> Manifest:
        """As with kubectl, a later `-f` replaces an object. Within one, the order is accidental."""
        *others, (number, last) = self._found[reference]
        del self._found[reference][:-1]  # Hundreds of Subscriptions may ask for one Channel.
        for earlier_number, earlier in others:
            if _content(earlier) != _content(last):
                what = " ".join(reference)
                clash = f"{what} is in {earlier.origin} and, differently, in {last.origin}"
                if earlier_number == number:
                    raise InvalidRequest(f"{clash}; remove or rename one")
                self.warnings.append(f"{clash}; the last is used")
        return last.manifest


def _content(document: Document) -> str:
    """A digest with the namespace spelled out, since leaving it out means `default`."""
    metadata = document.manifest["metadata"] | {"namespace": full_name(document.manifest)}
    return json_digest(document.manifest | {"metadata": metadata})


def _meant_type(kind: str, group: str) -> str | None:
    """The end of an error if the type is a misspelled one of ours, or None if it is another's."""
    if group == OCM_GROUP and kind in _OTHER_OCM_KINDS.split():
        return None
    meant = closest(kind, _GROUPS)
    if meant and (not group or closest(group, [_GROUPS[meant]])):
        return f"; did you mean {meant} of {join(_GROUPS[meant], 'v1')}?"
    return "" if group == OCM_GROUP else None
