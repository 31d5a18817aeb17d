"""Takes the fields that are another controller's out of a manifest, before it is applied.

They are the replicas under an autoscaler, injected CA bundles, what Kubernetes fills in by itself,
and the fields that the Subscription's `ignore-fields` names. A new object gets them as the source
has them.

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
from controller.kube.api import Api, ignoring
from controller.kube.fields import HeldField
from controller.kube.kinds import AUTOSCALER, ObjectId
from controller.objects import annotations_of, key_of, labels_of
from fetcher.formats.objects import HOSTING_SUBSCRIPTION, locate, pointer_to
from fetcher.models import Manifest

HOSTING_POINTER = pointer_to("/metadata/annotations", HOSTING_SUBSCRIPTION)
_REPLICAS = "/spec/replicas"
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
        self._original, self._live = manifest, live
        self._manager, self._ignored = manager, ignored
        marks = [*annotations_of(manifest), *labels_of(manifest)]
        self._asks_for_injection = any(map(_ASKS_FOR_INJECTION.fullmatch, marks))

    def is_foreign(self, pointer: str) -> bool:
        """Whether the field is ignored or injected, so that even `replace` leaves it alone."""
        is_ignored = any(f"{pointer}/".startswith(f"{path}/") for path in self._ignored)
        return is_ignored or self._is_injected(pointer)

    def leave_out(self, pointer: str) -> None:
        if (place := locate(self.manifest, pointer)) and isinstance(place[0], dict):
            del place[0][place[1]]

    def leave_to_controllers(self, is_new_content: bool) -> None:
        """Leave alone all but the replicas. An ignored field that is new in the source is set."""
        for path in self._ignored:
            self._keep_live(path, is_new_content)
        for field in self.held:
            if self.is_foreign(field.pointer) or _is_filled_in(field):
                self.leave_out(field.pointer)

    async def leave_to_autoscaler(self, api: Api) -> ObjectId | None:
        """Leave the replicas alone if an autoscaler targets the object, and return that one.

        Who holds the field does not tell, since `kubectl scale` writes it just as autoscalers do.
        """
        scaled = [
            field
            for field in self.held
            if (field.pointer == _REPLICAS or field.subresource == "scale")
            and field.wanted != field.live
        ]
        # A source drops the field when it gains an autoscaler, which would reset it to 1.
        running = locate(self._live.manifest, _REPLICAS)
        holders = fields.managers_of(self._live.manifest, ("f:spec", "f:replicas"))
        is_dropped = (
            running and holders == {self._manager} and not locate(self._original, _REPLICAS)
        )
        if not (scaled or is_dropped) or not (autoscaler := await self._autoscaler(api)):
            return None
        # An ordinary autoscaler is switched off by zero replicas, and never sets that itself.
        if not _scales_to_zero(autoscaler) and any(0 in (f.wanted, f.live) for f in scaled):
            return None
        for field in scaled:
            self.leave_out(field.pointer)
        if running and is_dropped and isinstance(self.manifest.get("spec"), dict):
            self.manifest["spec"]["replicas"] = running[0][running[1]]
        return ObjectId(AUTOSCALER.group, AUTOSCALER.name, *key_of(autoscaler))

    async def _autoscaler(self, api: Api) -> Manifest | None:
        target = self._live.target
        with ignoring(403, 404):
            listed = await api.get(AUTOSCALER.collection(target.namespace))
            for autoscaler in listed["items"] or []:
                reference = autoscaler["spec"]["scaleTargetRef"]
                group = reference.get("apiVersion", f"{target.group}/").rpartition("/")[0]
                named = (
                    group,
                    reference["kind"],
                    autoscaler["metadata"]["namespace"],
                    reference["name"],
                )
                if named == target:
                    return dict(autoscaler)
        return None

    def _keep_live(self, pointer: str, is_new_content: bool) -> None:
        if pointer == HOSTING_POINTER or not (place := locate(self.manifest, pointer)):
            return
        container, key = place
        found = locate_live(self.manifest, self._live.manifest, pointer)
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
    if field.manager not in fields.CONTROL_PLANE or field.subresource:
        return False
    is_annotation = field.pointer.startswith("/metadata/annotations/")
    is_map = isinstance(field.wanted, dict) and isinstance(field.live, dict)
    is_part = is_map and all(field.live.get(key) == value for key, value in field.wanted.items())
    return is_annotation or is_part or field.wanted in (None, "", [])


def _scales_to_zero(autoscaler: Manifest) -> bool:
    """KEDA scales between zero and one by itself, and leaves the rest to an autoscaler it owns."""
    owners = autoscaler["metadata"].get("ownerReferences") or []
    is_kedas = any(owner["kind"] == "ScaledObject" for owner in owners)
    return is_kedas or autoscaler["spec"].get("minReplicas") == 0
