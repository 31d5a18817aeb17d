"""Rewords the API server's refusals of requests about delivered objects.

A refusal ends up in the status, where more people can read it than can read the object. So the new
message never quotes a secret value. If rights are missing, it says what to grant.
"""

import re

from controller.errors import ObjectForbidden, ObjectRefused
from controller.kube.api import ApiError
from controller.kube.kinds import SECRET, ObjectId

_DENIED = re.compile(r'cannot (\w+) resource "([\w./-]+)" in API group "([\w.-]*)"( in the)?')
_ESCALATION = "is attempting to grant RBAC permissions not currently held"
_VERBS = "get,create,patch,delete"


def explain_refusal(
    error: ApiError, target: ObjectId, user: str | None, sensitive: bool
) -> ObjectRefused:
    """Turn a refusal into an error that is safe to show. `user` is the one impersonated, if any."""
    if error.code == 403 and (advice := _what_to_grant(error, target, user)):
        return ObjectForbidden(f"{target}: {advice}")
    text = _without_values(error) if sensitive or target.is_a(SECRET) else error.text
    return ObjectRefused(f"{target}: {text}")


def _what_to_grant(error: ApiError, target: ObjectId, user: str | None) -> str | None:
    who = user or "the reconciler"
    if _ESCALATION in error.text:
        return (
            f"{who} may not hand out permissions that it lacks. Grant it those permissions, or "
            "move the Subscription to an --admin-namespace"
        )
    if not (denied := _DENIED.search(error.text)):
        return None
    verb, plural, group, namespaced = denied.groups()
    if verb == "impersonate":
        return f"the reconciler may not act as {who}. Grant it impersonate on serviceaccounts"
    resource = f"{plural}.{group}".removesuffix(".")
    if namespaced and target.namespace:
        means = f"a Role and a RoleBinding in {target.namespace}"
    else:
        means = "a ClusterRole and a ClusterRoleBinding"
    return f"{who} may not {verb} {resource}. Grant it {_VERBS} on {resource} with {means}"


def _without_values(error: ApiError) -> str:
    """Describe a refusal by its HTTP status and field paths alone.

    The server's message may quote a secret value. So may a map key in a path, and any text from
    a webhook, so those are left out too.
    """
    causes = error.details.get("causes") or []
    paths = (re.sub(r"\[(?!\d+\]).*", "", cause.get("field") or "") for cause in causes)
    named = ", ".join(sorted({path for path in paths if re.fullmatch(r"[\w.\[\]]+", path)}))
    where = f" at {named}" if named and error.reason == "Invalid" else ""
    return (
        f"the API server refused it ({error}){where}. Its message is withheld, since it may quote "
        "a secret; `kubectl apply --server-side --dry-run=server` of the object shows it"
    )
