"""A stand-in for OCM's work agent, which applies one cluster's ManifestWorks and reports on them.

Like the real one, it applies a work when its generation is new, and does not repair what someone
changes on the cluster until `resync`. It knows the strategies Update and ServerSideApply, the
latter with fields that are ignored OnSpokeChange. Watches of the works and of the cluster's
Subscriptions wake it, so feedback on another kind may come late unless it is told to `watch` that.
"""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

import requests

from controller.kube import ocm
from controller.kube.kinds import SUBSCRIPTION

FINALIZER = f"{ocm.CLUSTER_GROUP}/manifest-work-cleanup"
_STEP = re.compile(r'\.((?:\\.|[^.\[])+)|\[\?\(@\.(\w+)=="([^"]*)"\)\]|\[(\d+)\]')
_TYPES = {str: "string", int: "integer", bool: "boolean"}
_RETRY_SECONDS = 0.3
_HASH = "open-cluster-management.io/config-spec-hash"


def condition(type, is_true=True, reason="Tested", message="", **fields):
    """Its time is fixed, so that a status differs only if something has happened."""
    fields |= {"lastTransitionTime": "2026-01-01T00:00:00Z", "reason": reason, "message": message}
    return {"type": type, "status": str(is_true), **fields}


def manifests_of(work):
    return work["spec"].get("workload", {}).get("manifests", [])


def work_status(work, live, errors=None):
    """The status of a work whose manifests exist as the objects in `live`, or None if they do not.

    `errors` holds, by the manifest's index, why the cluster refused it.
    """
    errors, entries = errors or {}, []
    for index, (item, found) in enumerate(zip(manifests_of(work), live, strict=True)):
        meta, error = _resource_meta(item), errors.get(index)
        values = _feedback(work, meta, found) if found else []
        applied = condition("Applied", reason="AppliedManifestComplete")
        if error:
            applied = condition("Applied", False, "AppliedManifestFailed", error)
        entries.append(
            {
                "resourceMeta": meta | {"ordinal": index},
                "conditions": [applied, condition("Available", bool(found))],
                "statusFeedback": {"values": values} if values else {},
            }
        )
    generation = {"observedGeneration": work["metadata"]["generation"]}
    # As in OCM, only the manifest's own condition holds the error.
    reason = "AppliedManifestWorkFailed" if errors else "AppliedManifestWorkComplete"
    conditions = [
        condition("Applied", not errors, reason, "not applied" if errors else "", **generation),
        condition("Available", all(live), **generation),
    ]
    return {"conditions": conditions, "resourceStatus": {"manifests": entries}}


def _resource_meta(item):
    group, _, version = item["apiVersion"].rpartition("/")
    kind, metadata = item["kind"], item["metadata"]
    return {
        "group": group,
        "version": version,
        "kind": kind,
        "resource": kind.lower() + ("es" if kind.endswith("s") else "s"),
        "namespace": metadata.get("namespace", ""),
        "name": metadata["name"],
    }


def _path(item):
    meta = _resource_meta(item)
    root = f"/apis/{item['apiVersion']}" if meta["group"] else "/api/v1"
    scope = f"/namespaces/{meta['namespace']}" if meta["namespace"] else ""
    return f"{root}{scope}/{meta['resource']}/{meta['name']}"


def _configs(work, meta):
    return [
        config
        for config in work["spec"].get("manifestConfigs", [])
        if all(
            fnmatchcase(meta[field], config["resourceIdentifier"].get(field, ""))
            for field in ("group", "resource", "namespace", "name")
        )
    ]


def _feedback(work, meta, found):
    paths = [
        path
        for config in _configs(work, meta)
        for rule in config.get("feedbackRules", [])
        if rule["type"] == "JSONPaths"
        for path in rule["jsonPaths"]
    ]
    return [
        {"name": path["name"], "fieldValue": {"type": field.title(), field: value}}
        for path in paths
        if (field := _TYPES.get(type(value := _at(found, path["path"]))))
    ]


def _at(value, path):
    """The first value at a JSONPath that is made of fields, indexes and filters for equality."""
    for field, key, wanted, index in _STEP.findall(path):
        if field:
            value = (value or {}).get(field.replace("\\", ""))
        elif index:
            value = next(iter((value or [])[int(index) :]), None)
        else:
            value = next((item for item in value or [] if item.get(key) == wanted), None)
    return value


class _Refused(Exception):
    pass


class _Client(requests.Session):
    """An administrator's connection, for one thread."""

    def __init__(self, kube):
        super().__init__()
        self.url, self.trust_env, self.verify = kube.url, False, kube.http.verify
        self.headers.update(kube.http.headers)

    def call(self, method, path, body=None, **options):
        response = self.request(method, self.url + path, json=body, timeout=60, **options)
        if response.status_code == 404 and method in ("GET", "DELETE"):
            return None
        if response.status_code in (409, 429) or response.status_code >= 500:
            response.raise_for_status()
        if not response.ok:
            is_status = response.text.startswith("{")
            raise _Refused(response.json()["message"] if is_status else response.text)
        return response.json()


class WorkAgent:
    def __init__(self, hub, kube, cluster):
        self._kubes, self._works = (hub, kube), ocm.WORK.collection(cluster)
        self._hub, self._cluster = _Client(hub), _Client(kube)
        self._woken, self._ended, self._turn = threading.Event(), False, threading.RLock()
        self._generations, self._owned = {}, {}
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        for watched in zip(self._kubes, (self._works, SUBSCRIPTION.collection()), strict=True):
            threading.Thread(target=self._watch, args=watched, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._ended = True
        self._woken.set()
        self._thread.join()
        self._hub.close()
        self._cluster.close()

    @contextmanager
    def paused(self):
        """During the block it neither applies nor reports anything."""
        with self._turn:
            yield

    def watch(self, kind):
        """From now on, report at once on objects of this `Kind`."""
        watched = self._kubes[1], kind.collection()
        threading.Thread(target=self._watch, args=watched, daemon=True).start()

    def resync(self):
        """Apply every work again, as the real one does every few minutes."""
        with self._turn:
            self._generations.clear()
        self._woken.set()

    def _watch(self, kube, collection):
        # A new watch begins with an event for each object, so none is missed between two.
        params = {"watch": 1, "timeoutSeconds": 60}
        while not self._ended:
            with (
                suppress(requests.RequestException),
                _Client(kube) as client,
                client.get(kube.url + collection, params=params, stream=True) as events,
            ):
                for _ in events.iter_content(None):
                    self._woken.set()
            self._woken.set()
            threading.Event().wait(_RETRY_SECONDS)

    def _run(self):
        is_done = False
        while not self._ended:
            self._woken.wait(None if is_done else _RETRY_SECONDS)
            self._woken.clear()
            with self._turn:
                try:
                    is_done = self._ended or self._pass()
                except (requests.RequestException, _Refused):
                    is_done = False

    def _pass(self):
        """Returns whether nothing is left to retry."""
        works = (self._hub.call("GET", self._works) or {"items": []})["items"]
        gone = self._owned.keys() - {work["metadata"]["uid"] for work in works}
        done = [self._release(uid, set()) for uid in gone]
        for uid, is_done in zip(gone, done, strict=True):
            if is_done:
                del self._owned[uid]
        for work in works:
            is_deleted = "deletionTimestamp" in work["metadata"]
            done.append(self._finalize(work) if is_deleted else self._sync(work))
        return all(done)

    def _sync(self, work):
        uid, finalizers = work["metadata"]["uid"], work["metadata"].get("finalizers", [])
        if FINALIZER not in finalizers:
            work = self._set_finalizers(work, [*finalizers, FINALIZER])
        items, errors = manifests_of(work), {}
        paths = {_path(item) for item in items if item["kind"] != "Namespace"}
        self._owned.setdefault(uid, set()).update(paths)
        if self._generations.get(uid) != work["metadata"]["generation"]:
            for index, item in enumerate(items):
                try:
                    self._apply(item, work)
                except _Refused as error:
                    errors[index] = str(error)
            self._generations[uid] = None if errors else work["metadata"]["generation"]
        status = work_status(work, [self._cluster.call("GET", _path(i)) for i in items], errors)
        if status != work.get("status"):
            path = f"{self._works}/{work['metadata']['name']}/status"
            self._hub.call("PUT", path, work | {"status": status})
        return self._release(uid, paths) and not errors

    def _apply(self, item, work):
        path, given = _path(item), item["metadata"]
        body = {key: value for key, value in item.items() if key not in ("metadata", "status")}
        live = self._cluster.call("GET", path)
        for config in _configs(work, _resource_meta(item)):
            if (strategy := config.get("updateStrategy", {})).get("type") == "ServerSideApply":
                self._apply_on_server(item, live, strategy.get("serverSideApply", {}))
                return
        metadata = dict(live["metadata"] if live else given)
        for field in ("labels", "annotations"):
            if merged := metadata.get(field, {}) | (given.get(field) or {}):
                metadata[field] = merged
        owner = {"apiVersion": ocm.WORK.api_version, "kind": "AppliedManifestWork"}
        owner |= {"name": f"hub-{work['metadata']['name']}"[:253], "uid": work["metadata"]["uid"]}
        owners = metadata.get("ownerReferences", [])
        if item["kind"] != "Namespace" and owner not in owners:
            metadata["ownerReferences"] = [*owners, owner]
        if not live:
            self._cluster.call("POST", path.rpartition("/")[0], body | {"metadata": metadata})
            return
        wanted = (live if item["kind"] == "Namespace" else body) | {"metadata": metadata}
        if wanted | {"status": None} != live | {"status": None}:
            self._cluster.call("PUT", path, wanted)

    def _apply_on_server(self, item, live, options):
        """With fields to ignore, the real one applies all of a manifest, but only if it is new."""
        if options.get("ignoreFields"):
            digest = hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()
            if live and live["metadata"].get("annotations", {}).get(_HASH) == digest:
                return
            annotations = item["metadata"].get("annotations", {}) | {_HASH: digest}
            item = item | {"metadata": item["metadata"] | {"annotations": annotations}}
        params = {"fieldManager": "work-agent", "force": options.get("force", False)}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        self._cluster.call("PATCH", _path(item), item, params=params, headers=headers)

    def _finalize(self, work):
        uid, finalizers = work["metadata"]["uid"], work["metadata"].get("finalizers", [])
        if work["spec"].get("deleteOption", {}).get("propagationPolicy") == "Orphan":
            self._owned.pop(uid, None)
        is_released = self._release(uid, set())
        if is_released and FINALIZER in finalizers:
            self._set_finalizers(work, [name for name in finalizers if name != FINALIZER])
        return is_released

    def _release(self, uid, kept):
        """Delete what the work no longer holds, unless another does. Returns whether it is gone."""
        owned = self._owned.get(uid, set())
        for path in owned - kept:
            is_shared = sum(path in paths for paths in self._owned.values()) > 1
            live = None if is_shared else self._cluster.call("GET", path)
            if not live:
                owned.remove(path)
            elif "deletionTimestamp" not in live["metadata"]:
                self._cluster.call("DELETE", path)
        return owned <= kept

    def _set_finalizers(self, work, finalizers):
        changed = work | {"metadata": work["metadata"] | {"finalizers": finalizers}}
        return self._hub.call("PUT", f"{self._works}/{work['metadata']['name']}", changed)
