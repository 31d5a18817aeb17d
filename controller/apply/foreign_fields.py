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
from contextlib import suppress
from typing import Any

from controller.apply.applier import LiveObject
from controller.apply.volatile import locate_live
from controller.kube import fields
from controller.kube.fields import HeldField
from controller.objects import annotations_of, labels_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, locate, pointer_to
from fetcher.models import Manifest

HOSTING_POINTER = pointer_to("/metadata/annotations", HOSTING_SUBSCRIPTION)
_CA_BUNDLE = re.compile(r".*/caBundle|/data/(service-ca|ca-bundle)\.crt")
_ASKS_FOR_INJECTION = re.compile(
    r"[^/]+/inject-(ca-from(-secret)?|apiserver-ca|(trusted-)?cabundle)"
)


class ForeignFields:
    """Works on a copy of one object's manifest, which is `manifest` afterwards."""

    def __init__(
        self, manifest: Manifest, live: LiveObject, manager: str, ignored: list[str]
    ) -> None:
        self.manifest = copy.deepcopy(manifest)
        held = fields.held_by_others(live.manifest, self.manifest, manager)
        self.held = [field for field in held if field.pointer != HOSTING_POINTER]
        self._original, self.live = manifest, live
        self.manager, self._ignored = manager, ignored
        marks = [*annotations_of(manifest), *labels_of(manifest)]
        self._asks_for_injection = any(map(_ASKS_FOR_INJECTION.fullmatch, marks))

    def is_foreign(self, pointer: str) -> bool:
        """Whether the field is ignored or injected, so that even `replace` leaves it alone."""
        is_ignored = any(f"{pointer}/".startswith(f"{path}/") for path in self._ignored)
        return is_ignored or self._is_injected(pointer)

    def leave_out(self, pointer: str) -> None:
        if (place := locate(self.manifest, pointer)) and isinstance(place[0], dict):
            del place[0][place[1]]
            if not place[0]:  # Applying an empty map would ask for it to be empty.
                self.leave_out(pointer.rpartition("/")[0])

    def leave_to_controllers(self, is_new_content: bool) -> None:
        """Take those fields out. An ignored one that the source has just gained is still set."""
        for path in self._ignored:
            self._keep_live(path, is_new_content)
        for field in self.held:
            if self.is_foreign(field.pointer) or _is_filled_in(field):
                self.leave_out(field.pointer)

    def _keep_live(self, pointer: str, is_new_content: bool) -> None:
        if pointer == HOSTING_POINTER or not (place := locate(self.manifest, pointer)):
            return
        container, key = place
        found = locate_live(self.manifest, self.live.manifest, pointer)
        if found is None:
            if not is_new_content:
                self.leave_out(pointer)
        elif isinstance(container[key], dict) and isinstance(found[0][found[1]], dict):
            # Copying the whole map would also take the keys that others added to it.
            for name in list(container[key]):
                self._keep_live(pointer_to(pointer, name), is_new_content)
        else:
            container[key] = copy.deepcopy(found[0][found[1]])

    def _is_injected(self, pointer: str) -> bool:
        """Whether the field is a CA bundle for which the source has no certificate of its own."""
        if not _CA_BUNDLE.fullmatch(pointer):
            return False
        place = locate(self._original, pointer)
        return self._asks_for_injection or not (place and _is_certificate(place[0][place[1]]))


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
