"""Takes the fields that are another controller's out of a manifest, before it is applied.

They are injected CA bundles, what Kubernetes fills in by itself, and the fields that the
Subscription's `ignore-fields` names. `autoscalers` and `conflicts` take out more. A new object gets
all of them as the source has them.

A field that another manager holds is left out of the manifest. The Subscription then stops managing
it, so its later changes are not even noticed. A field that nobody else holds cannot be left out,
since server-side apply would remove it. It is applied with its live value instead.
"""

import base64
import copy
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from controller.apply.applier import LiveObject
from controller.apply.volatile import locate_live
from controller.kube import fields
from controller.kube.fields import HeldField
from controller.kube.watches import short_hash
from controller.objects import annotations_of, labels_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, locate, pointer_to
from fetcher.models import Manifest

HOSTING_POINTER = pointer_to("/metadata/annotations", HOSTING_SUBSCRIPTION)
_CA_BUNDLE = re.compile(r".*/caBundle|/data/(service-ca|ca-bundle)\.crt")
_BOOKKEEPING = re.compile(r"/status(/|$)|/metadata/(?!(labels|annotations)(/|$))")
_ASKS_FOR_INJECTION = re.compile(
    r"[^/]+/inject-(ca-from(-secret)?|apiserver-ca|(trusted-)?cabundle)"
)


class ForeignFields:
    """Works on a copy of one object's manifest, which is `manifest` afterwards.

    `ignored` has the JSON pointers of `ignore-fields`. `set_before` has the `ignored_hashes` of the
    previous write. A field among those that the live object lacks was removed by somebody, and is
    not set again.
    """

    def __init__(
        self,
        manifest: Manifest,
        live: LiveObject,
        manager: str,
        ignored: list[str],
        set_before: Collection[str],
    ) -> None:
        self.manifest, self._original = copy.deepcopy(manifest), manifest
        self.live, self.manager = live, manager
        self._ignored, self._set_before = ignored, set_before
        self._left_out: list[str] = []
        marks = [*annotations_of(manifest), *labels_of(manifest)]
        self._asks_for_injection = any(map(_ASKS_FOR_INJECTION.fullmatch, marks))
        for path in ignored:
            self._keep_live(path)
        held = fields.held_by_others(live.manifest, self.manifest, manager)
        self.held = [field for field in held if field.pointer != HOSTING_POINTER]
        for field in self.held:
            if self.is_foreign(field.pointer) or _is_filled_in(field):
                self.leave_out(field.pointer)

    def is_foreign(self, pointer: str) -> bool:
        """Whether the field is another's, so that even `replace` leaves it alone."""
        paths = [*self._ignored, *self._left_out, *filled_in_by_cluster(self._original)]
        is_listed = any(f"{pointer}/".startswith(f"{path}/") for path in paths)
        return is_listed or self._is_injected(pointer)

    def leave_out(self, pointer: str) -> None:
        self._left_out.append(pointer)
        while (place := locate(self.manifest, pointer)) and isinstance(place[0], dict):
            del place[0][place[1]]
            if place[0]:
                break
            pointer = pointer.rpartition("/")[0]  # Applying an empty map would ask for that.

    def _keep_live(self, pointer: str) -> None:
        if pointer == HOSTING_POINTER:
            return
        if not (place := locate(self.manifest, pointer)):
            self._add_live(pointer)
            return
        container, key = place
        found = locate_live(self.manifest, self.live.manifest, pointer)
        live = found[0][found[1]] if found else {}
        if container[key] and isinstance(container[key], dict) and isinstance(live, dict):
            for name in container[key] | live:
                self._keep_live(pointer_to(pointer, name))
        elif found:
            container[key] = copy.deepcopy(live)
        elif short_hash(pointer) in self._set_before:
            self.leave_out(pointer)

    def _add_live(self, pointer: str) -> None:
        """Copy in a field that only the live object has.

        It may be inside a map that the server replaces whole, such as a Service's selector. If it
        is not, its manager holds it, and it is left out again.
        """
        if _BOOKKEEPING.match(pointer):
            return
        probe = copy.deepcopy(self.manifest)
        node: Any = probe
        for step in pointer.split("/")[1:]:
            if not (place := locate(node, f"/{step}")):
                if not isinstance(node, dict):
                    return
                name = step.replace("~1", "/").replace("~0", "~")
                node[name], place = {}, (node, name)
            node = place[0][place[1]]
        if place and (found := locate_live(probe, self.live.manifest, pointer)):
            place[0][place[1]] = copy.deepcopy(found[0][found[1]])
            self.manifest = probe

    def _is_injected(self, pointer: str) -> bool:
        """Whether the field is a CA bundle for which the source has no certificate of its own."""
        if not _CA_BUNDLE.fullmatch(pointer):
            return False
        place = locate(self._original, pointer)
        return self._asks_for_injection or not (place and _is_certificate(place[0][place[1]]))


def filled_in_by_cluster(manifest: Manifest) -> list[str]:
    """The fields that are never applied. Resetting an aggregated role's rules revokes access."""
    is_aggregated = manifest["kind"] == "ClusterRole" and manifest.get("aggregationRule")
    return ["/rules"] if is_aggregated else []


def ignored_hashes(manifest: Manifest, ignored: list[str]) -> list[str]:
    """A hash of the pointer to each ignored value that the manifest has."""

    def below(pointer: str, value: Any) -> Iterator[str]:
        if not (value and isinstance(value, dict)):
            yield short_hash(pointer)
            return
        for key, item in value.items():
            yield from below(pointer_to(pointer, key), item)

    places = ((path, locate(manifest, path)) for path in ignored)
    return sorted({h for path, place in places if place for h in below(path, place[0][place[1]])})


def _is_certificate(value: Any) -> bool:
    text = str(value)
    with suppress(ValueError):
        text += base64.b64decode(text).decode("latin-1")
    return "-----BEGIN" in text


def _is_filled_in(field: HeldField) -> bool:
    """Whether Kubernetes itself completed the field, as it binds a claim or counts revisions."""
    if field.manager not in fields.CONTROL_PLANE or field.subresource == "scale":
        return False
    is_annotation = field.pointer.startswith("/metadata/annotations/")
    is_map = isinstance(field.wanted, dict) and isinstance(field.live, dict)
    is_part = is_map and all(field.live.get(key) == value for key, value in field.wanted.items())
    return is_annotation or is_part or field.wanted in (None, "", [])
