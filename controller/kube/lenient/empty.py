"""Finds the nulls and empty values that server-side apply treats unlike Helm and kubectl."""

from typing import Any

from controller.kube.lenient.holders import Holders
from fetcher.models import Manifest

_STRING_MAPS = ("annotations", "binaryData", "data", "labels")
_KEYS_WITH_DEFAULTS = {"imagePullSecrets": "name", "ports": "protocol"}


def is_idle(value: Any, holders: Holders) -> bool:
    """Whether a value is a null that counts as an absent field.

    A template leaves `livenessProbe: null` when a value is switched off. Server-side apply takes
    that as a claim on the field. It keeps the probe with its defaults, and then refuses a probe
    that has no handler. If the null is left out, it removes the probe.

    A null stays if the manager holds the field in one piece. It then replaces the whole value, and
    an object that was created with the null is not changed by the next apply.
    """
    return value is None and holders.ours != {}


def without_idle_nulls(wanted: Any, live: Any, holders: Holders) -> Any:
    """The manifest without its idle nulls. Parts that are new are left as in a create."""
    if isinstance(wanted, dict) and isinstance(live, dict) and not holders.whole:
        return {
            key: without_idle_nulls(value, live.get(key), holders.at(f"f:{key}"))
            for key, value in wanted.items()
            if not is_idle(value, holders.at(f"f:{key}"))
        }
    if isinstance(wanted, list) and isinstance(live, list) and holders.itemized:
        items = {holders.step_to(item): item for item in live}
        steps = map(holders.step_to, wanted)
        return [
            without_idle_nulls(item, items.get(step), holders.at(step))
            for step, item in zip(steps, wanted, strict=True)
        ]
    return wanted


def without_cleared_strings(wanted: Any, live: Any, name: str = "") -> Any:
    """The manifest without the nulls that replace a label, an annotation or a value in `data`.

    The tools remove such a key. The server would keep it, with an empty string.
    """
    if not isinstance(wanted, dict) or not isinstance(live, dict):
        return wanted
    return {
        key: without_cleared_strings(value, live.get(key), key)
        for key, value in wanted.items()
        if not (name in _STRING_MAPS and value is None and live.get(key))
    }


def empties_a_field(wanted: Any, holders: Holders) -> bool:
    """Whether the manifest has `{}` or `[]` where the manager holds fields or items.

    Server-side apply then removes the map or list altogether, and any parent that this leaves
    empty. The next apply brings it back, which rolls the pods a second time.
    """
    if not holders.ours or not isinstance(wanted, dict | list):
        return False
    if isinstance(wanted, dict):
        fields = [(value, holders.at(f"f:{key}")) for key, value in wanted.items()]
        below = [
            (value, held)
            for value, held in fields
            # An empty list that is not held yet sets nothing, and so does not keep its parent.
            if not is_idle(value, held) and (value != [] or held.ours is not None)
        ]
    else:
        below = [(item, holders.at(holders.step_to(item))) for item in wanted]
    return not below or any(empties_a_field(*child) for child in below)


def without_blank_keys(manifest: Manifest) -> tuple[Manifest, list[str]]:
    """The manifest without empty keys in the items of built-in lists, and warnings about that."""
    if "." in manifest["apiVersion"]:
        return manifest, []
    items = manifest.get("secrets")
    if manifest["kind"] != "ServiceAccount" or not isinstance(items, list):
        return _with_default_keys(manifest), []
    # This is the one built-in list that takes an item without a key. Such an item has no effect,
    # but the server cannot keep `managedFields` for an object that has one.
    kept = [item for item in items if item not in (None, {}, {"name": None}, {"name": ""})]
    warnings = ["an item of secrets has no name, and is ignored"] if kept != items else []
    return manifest | {"secrets": kept}, warnings


def _with_default_keys(value: Any, name: str = "") -> Any:
    """Leave out `protocol: ""` and the like, which means the same.

    Server-side apply would not find that port among the stored ones, and add it on every apply.
    """
    if isinstance(value, list):
        return [_with_default_keys(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _with_default_keys(item, key)
        for key, item in value.items()
        if key != _KEYS_WITH_DEFAULTS.get(name) or item not in (None, "")
    }
