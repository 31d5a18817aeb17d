"""Writes a PlacementRule's clusters into its status, and into the PlacementDecisions that it owns.

Only differences are written. The informers show our own writes a moment late, so each reply is
kept until they have caught up. Otherwise the same write would be sent twice.
"""

import itertools

from controller.hub.rule_choice import decided_in, is_ours
from controller.kube.api import Api
from controller.kube.informer import Informer
from controller.kube.kinds import Kind
from controller.kube.ocm import CLUSTER_GROUP, DECISION, PLACEMENT_RULE
from controller.objects import Key, is_later, key_of, labels_of
from fetcher.models import Manifest

RULE_LABEL = f"{CLUSTER_GROUP}/placementrule"
_CLUSTERS_PER_DECISION = 100
_MAX_LABEL_LENGTH = 63


class RuleWriter:
    def __init__(self, api: Api, rules: Informer, decisions: Informer | None) -> None:
        self._api, self._rules, self._decisions = api, rules, decisions
        self._written: dict[Kind, dict[Key, Manifest]] = {PLACEMENT_RULE: {}, DECISION: {}}

    def note_change(self, kind: Kind, key: Key) -> None:
        informer = self._decisions if kind == DECISION else self._rules
        cached = informer.objects.get(key) if informer else None
        if not (cached and self._is_ahead(kind, key, cached)):
            self._written[kind].pop(key, None)

    def forget(self) -> None:
        """Go by the informers alone. An object may have been deleted before our reply came."""
        for written in self._written.values():
            written.clear()

    async def write(self, rule: Manifest, clusters: list[str]) -> None:
        if "deletionTimestamp" in rule["metadata"]:
            return
        if self._is_ahead(PLACEMENT_RULE, key_of(rule), rule):
            rule = self._written[PLACEMENT_RULE][key_of(rule)]
        entries = [{"clusterName": name, "clusterNamespace": name} for name in clusters]
        if is_ours(rule) and entries != ((rule.get("status") or {}).get("decisions") or []):
            await self._set_decisions(PLACEMENT_RULE, rule, entries)
        # A longer name does not fit the label by which readers find the decisions.
        if self._decisions and len(key_of(rule)[1]) <= _MAX_LABEL_LENGTH:
            await self._mirror(rule, clusters, self._decisions)

    async def _mirror(self, rule: Manifest, clusters: list[str], informer: Informer) -> None:
        namespace, name = key_of(rule)
        existing = {key: item for key, item in informer.objects.items() if key[0] == namespace}
        for key, item in self._written[DECISION].items():
            is_news = key not in existing or self._is_ahead(DECISION, key, existing[key])
            if key[0] == namespace and is_news:
                existing[key] = item
        owned = {k: item for k, item in existing.items() if labels_of(item).get(RULE_LABEL) == name}
        # A Placement of the same name gives its decisions the same names, which are passed over.
        foreign = existing.keys() - owned.keys()
        keys = ((namespace, f"{name}-decision-{number}") for number in itertools.count(1))
        for start in range(0, len(clusters), _CLUSTERS_PER_DECISION):
            key = next(key for key in keys if key not in foreign)
            part = clusters[start : start + _CLUSTERS_PER_DECISION]
            decision = owned.pop(key, None) or await self._create(rule, key)
            if decided_in(decision) != part:
                entries = [{"clusterName": cluster, "reason": ""} for cluster in part]
                await self._set_decisions(DECISION, decision, entries)
        for key, surplus in owned.items():
            if "deletionTimestamp" not in surplus["metadata"]:
                await self._api.delete(DECISION.path(*key), uid=surplus["metadata"]["uid"])

    async def _create(self, rule: Manifest, key: Key) -> Manifest:
        name, uid = rule["metadata"]["name"], rule["metadata"]["uid"]
        owner = {"apiVersion": PLACEMENT_RULE.api_version, "kind": PLACEMENT_RULE.name}
        metadata = {
            "name": key[1],
            "labels": {RULE_LABEL: name},
            "ownerReferences": [owner | {"name": name, "uid": uid, "controller": True}],
        }
        manifest = {"apiVersion": DECISION.api_version, "kind": DECISION.name, "metadata": metadata}
        created = await self._api.create(DECISION.collection(key[0]), manifest)
        self._written[DECISION][key] = created
        return created

    async def _set_decisions(
        self, kind: Kind, target: Manifest, entries: list[dict[str, str]]
    ) -> None:
        key, version = key_of(target), target["metadata"]["resourceVersion"]
        patch = {"metadata": {"resourceVersion": version}, "status": {"decisions": entries}}
        self._written[kind][key] = await self._api.merge(f"{kind.path(*key)}/status", patch)

    def _is_ahead(self, kind: Kind, key: Key, cached: Manifest) -> bool:
        """Whether we have written a later version than the cached one."""
        written = self._written[kind].get(key)
        return written is not None and is_later(
            written["metadata"]["resourceVersion"], cached["metadata"]["resourceVersion"]
        )
