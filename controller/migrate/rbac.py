"""Works out what RBAC lets a tenant do, by reading the roles.

Asking the API server would take a SubjectAccessReview, which a read-only account may not create.
Rights from another authorizer are therefore not seen.
"""

from collections.abc import Iterable

from controller.kube.health.model import Fields
from controller.kube.kinds import ROLE, ROLE_BINDING, Kind, ObjectId
from controller.migrate.cluster import ClusterReader
from fetcher.models import Manifest

CLUSTER_ROLE = Kind(ROLE.api_version, "ClusterRole", "clusterroles", namespaced=False)
_CLUSTER_BINDING = Kind(ROLE.api_version, "ClusterRoleBinding", "clusterrolebindings", False)
_NEEDED_VERBS = "get", "create", "patch", "delete"


async def rules_of_role(cluster: ClusterReader, kind: Kind, *key: str) -> list[Manifest]:
    return list((await cluster.find(kind, *key) or {}).get("rules") or [])


async def rules_of_account(
    cluster: ClusterReader, home: str, account: str, namespace: str
) -> list[Manifest]:
    """The rules that the ServiceAccount `home/account` has in a namespace, or else in none."""
    groups = "system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"
    names = {("User", f"system:serviceaccount:{home}:{account}"), *(("Group", g) for g in groups)}

    def is_meant(subject: Fields, default_namespace: str) -> bool:
        kind, name = subject.text("kind"), subject.text("name")
        place = subject.text("namespace") or default_namespace
        return (kind, name) in names or (kind, place, name) == ("ServiceAccount", home, account)

    rules: list[Manifest] = []
    bindings = await cluster.listed(ROLE_BINDING, namespace) if namespace else []
    for binding in map(Fields, [*bindings, *await cluster.listed(_CLUSTER_BINDING)]):
        if any(is_meant(subject, namespace) for subject in binding.each("subjects")):
            role = binding.at("roleRef")
            kind = ROLE if role.text("kind") == ROLE.name else CLUSTER_ROLE
            rules += await rules_of_role(cluster, kind, namespace, role.text("name"))
    return rules


def may_apply(rules: Iterable[Manifest], kind: Kind, target: ObjectId) -> bool:
    def covers(rule: Manifest, field: str, value: str) -> bool:
        return not {"*", value}.isdisjoint(rule.get(field) or [])

    fitting = [
        rule
        for rule in rules
        if covers(rule, "apiGroups", kind.group) and covers(rule, "resources", kind.plural)
        if target.name in (rule.get("resourceNames") or [target.name])
    ]
    return all(any(covers(rule, "verbs", verb) for rule in fitting) for verb in _NEEDED_VERBS)
