"""Drops the nulls that a custom resource's schema refuses.

Helm 3 and plain `kubectl apply` send a create, which drops a null where the schema wants a value.
Server-side apply refuses such a null, and templates leave many. Only the server knows which nulls
have a meaning, so just the ones that its refusal names are dropped.
"""

from typing import Any, NamedTuple

from controller.kube.api import Api, ApiError
from fetcher.models import Manifest


class Applied(NamedTuple):
    manifest: Manifest
    """The object as the cluster now has it."""
    warnings: list[str]
    """What was left out or changed so that the server would accept the manifest."""


async def apply_leniently(
    api: Api, path: str, manifest: Manifest, manager: str, live: Manifest | None
) -> Applied:
    """Apply a manifest. If the server refuses some of its nulls, apply it again without them."""
    try:
        return Applied(await api.apply(path, manifest, manager), [])
    except ApiError as error:
        refused = {cause.get("field") for cause in error.details.get("causes") or []}
        cleaned = _without_nulls(manifest, "", refused)
        if error.code != 422 or cleaned == manifest:
            raise
    return Applied(await api.apply(path, cleaned, manager), [])


def _without_nulls(value: Any, field: str, refused: set[str]) -> Any:
    if isinstance(value, list):
        return [_without_nulls(item, f"{field}[{n}]", refused) for n, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    below = {key: f"{field}.{key}".removeprefix(".") for key in value}
    return {
        key: _without_nulls(item, below[key], refused)
        for key, item in value.items()
        if item is not None or below[key] not in refused
    }
