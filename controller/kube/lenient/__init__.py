"""Applies a manifest as leniently as Helm 3 and client-side `kubectl apply` do.

Server-side apply is tried first, and nearly always suffices. But it is stricter than a plain write.
It refuses unknown fields, duplicates in a keyed list and some nulls, and it never removes a default
that the manifest has made invalid. It also mishandles some empty values; see `empty`.

So a refused manifest is written the way those tools write it: with a create, or merged into the
live object on the client. The server then decides with the rules that it has for them. It drops
unknown fields and useless nulls, stores duplicates as they are, and refuses what is really invalid.
The spec changes in that one write, so pods are not rolled twice.

The server records a plain write in `managedFields` as an Update. A second write turns that into the
Apply entry which the next server-side apply needs to remove fields. If the process dies between the
two, the next call finds the Update entry and finishes the job.
"""

import re
from typing import Any, NamedTuple

from controller.kube.api import JSON, Api, ApiError, Reply, ignoring
from controller.kube.lenient.empty import (
    empties_a_field,
    without_blank_keys,
    without_cleared_strings,
    without_idle_nulls,
)
from controller.kube.lenient.holders import Holders, entries_of, with_apply_entry
from controller.kube.lenient.merge import Merge
from controller.kube.lenient.refusal import Refusal
from fetcher.models import Manifest

_MERGE_TRIES = 3
_CONFLICT_TRIES = 5
_MAX_WARNINGS = 10
_SCHEMA_ERROR = re.compile(r"failed to create (typed \w+ object|manager for existing fields)")
_UNKNOWN_FIELD = re.compile(r'299 \S+ "unknown field \\"(.*)\\""')


class Applied(NamedTuple):
    manifest: Manifest
    """The object as the cluster now has it."""
    warnings: list[str]
    """What was left out or changed so that the server would accept the manifest."""


async def apply_leniently(
    api: Api, path: str, manifest: Manifest, manager: str, live: Manifest | None
) -> Applied:
    """Apply a manifest. `live` is the object as it was just read, or None if there is none."""
    manifest, warnings = without_blank_keys(without_cleared_strings(manifest, live))
    if live is None or _suits_the_server(manifest, manager, live):
        try:
            return Applied(await _apply(api, path, manifest, manager, live), warnings)
        except ApiError as error:
            if error.code != 422 and not _SCHEMA_ERROR.match(error.text):
                raise
    manifest = _with_integers(manifest)
    if live is None:
        written = await _create(api, path, manifest, manager)
    else:
        written = await _update(api, path, manifest, manager, live)
    stored = written.manifest
    # The write has succeeded, even if the object is gone already, like a short-lived Job.
    with ignoring(404):
        stored = await _record_as_applied(api, path, manifest, manager, stored)
    if live is None or _version(stored) != _version(live):
        stored = await _settle(api, path, manifest, manager, stored)
    if not stored["metadata"].get("managedFields"):
        # Before Kubernetes 1.29, the server drops them from an object that has duplicates.
        warnings.append("the server keeps no managedFields, so fields that leave the source stay")
    return Applied(stored, _abridged(warnings + written.warnings))


def _suits_the_server(manifest: Manifest, manager: str, live: Manifest) -> bool:
    """Whether server-side apply gives the right result, provided that it accepts the manifest."""
    is_unfinished = bool(entries_of(live, manager, "Update"))
    return not is_unfinished and not empties_a_field(manifest, Holders.of(live, manager))


async def _apply(
    api: Api, path: str, manifest: Manifest, manager: str, live: Manifest | None
) -> Manifest:
    if live:
        manifest = without_idle_nulls(manifest, live, Holders.of(live, manager))
    return await api.apply(path, manifest, manager)


async def _create(api: Api, path: str, manifest: Manifest, manager: str) -> Applied:
    collection = path.rpartition("/")[0]
    params = {"fieldManager": manager, "fieldValidation": "Warn"}
    reply = await api.write("POST", collection, manifest, JSON, **params)
    return Applied(reply.manifest, _unknown_fields(reply))


async def _update(api: Api, path: str, manifest: Manifest, manager: str, live: Manifest) -> Applied:
    """Write the merged object. Each refusal tells the next merge which fields are in the way."""
    if not live["metadata"].get("managedFields"):
        live = await _start_tracking(api, path, manifest, manager, live)
        manifest = manifest | {"metadata": manifest["metadata"] | _preconditions(live)}
    holders, refusal = Holders.of(live, manager), Refusal()
    merge = Merge(manifest, live, holders, refusal)
    for _ in range(_MERGE_TRIES - 1):
        try:
            return await _replace(api, path, merge, manager)
        except ApiError as error:
            refusal, refused = refusal.plus(error), merge.result
            merge = Merge(manifest, live, holders, refusal)
            if error.code != 422 or merge.result == refused:
                raise
    return await _replace(api, path, merge, manager)


async def _start_tracking(
    api: Api, path: str, manifest: Manifest, manager: str, live: Manifest
) -> Manifest:
    """Apply nothing, so that the server lists the fields of an object without `managedFields`.

    The merge needs that list to tell which lists have keys.
    """
    metadata = manifest["metadata"]
    identity = {key: metadata[key] for key in ("name", "uid", "resourceVersion") if key in metadata}
    nothing = {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": identity}
    try:
        return await api.apply(path, nothing, manager)
    except ApiError as error:
        if not _SCHEMA_ERROR.match(error.text):
            raise
    return live | {"metadata": live["metadata"] | identity}


async def _replace(api: Api, path: str, merge: Merge, manager: str) -> Applied:
    """Replace the object with a JSON patch, since a tenant need not have the verb `update`."""
    patch: Any = [{"op": "replace", "path": "", "value": merge.result}]
    params = {"fieldManager": manager, "fieldValidation": "Warn"}
    try:
        reply = await api.write("PATCH", path, patch, "application/json-patch+json", **params)
    except ApiError as error:
        if error.code == 404:
            # Server-side apply reports an object that was deleted meanwhile as a conflict, too.
            raise ApiError(409, {"reason": "Conflict", "message": error.text}) from None
        if [cause.get("field") for cause in error.details.get("causes") or []] != ["patch"]:
            raise
        # For a value of the wrong type, the server quotes the whole object before its reason.
        reason = error.text.rpartition('}": ')[2]
        raise ApiError(error.code, {"reason": error.reason, "message": reason}) from None
    return Applied(reply.manifest, _unknown_fields(reply) + merge.warnings)


async def _record_as_applied(
    api: Api, path: str, manifest: Manifest, manager: str, written: Manifest
) -> Manifest:
    """Give the manifest's fields to the manager's Apply entry, and remove its Update entry."""

    async def record(stored: Manifest) -> Manifest:
        if (entries := with_apply_entry(stored, manifest, manager)) is None:
            return stored
        metadata = _preconditions(written) | {"resourceVersion": _version(stored)}
        return await api.merge(path, {"metadata": metadata | {"managedFields": entries}}, manager)

    stored = written
    for _ in range(_CONFLICT_TRIES - 1):
        with ignoring(409):
            return await record(stored)
        # A controller has already reacted to the write.
        stored = await api.get(path)
    return await record(stored)


async def _settle(
    api: Api, path: str, manifest: Manifest, manager: str, stored: Manifest
) -> Manifest:
    """Let the server word the Apply entry, in case it accepts the manifest from now on.

    Otherwise the next apply of the same manifest could change the entry, and so the object.
    """
    manifest = manifest | {"metadata": manifest["metadata"] | _preconditions(stored)}
    try:
        return await _apply(api, path, manifest, manager, stored)
    except ApiError:
        return stored


def _unknown_fields(reply: Reply) -> list[str]:
    """The server's other warnings are left out, because they may quote values."""
    found = filter(None, map(_UNKNOWN_FIELD.fullmatch, reply.warnings))
    return [f"unknown field {match[1]} is ignored" for match in found]


def _abridged(warnings: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    return distinct if len(distinct) <= _MAX_WARNINGS else [*distinct[:_MAX_WARNINGS], "and more"]


def _with_integers(value: Any) -> Any:
    """Write 2.0 as 2, as the tools do. The server would not read it into an integer field."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
    return int(value) if is_whole else value


def _preconditions(stored: Manifest) -> Manifest:
    return {"uid": stored["metadata"].get("uid"), "resourceVersion": _version(stored)}


def _version(stored: Manifest) -> str:
    return str(stored["metadata"].get("resourceVersion", ""))
