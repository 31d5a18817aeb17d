"""The API server's own record of the reconciler's requests."""

import json

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {
            "level": "Metadata",
            "users": ["system:serviceaccount:channel-fetcher:channel-fetcher-reconciler"],
        }
    ],
}
WRITES = ("create", "update", "patch", "delete")
NOT_OBJECTS = {"leases", "selfsubjectaccessreviews"}
"""What a start writes in any case: its Lease, and the questions about its rights to that."""


class AuditLog:
    """Start the API server with `options`. Impersonated requests are recorded too."""

    def __init__(self, folder):
        policy, self._path = folder / "audit-policy.json", folder / "audit.log"
        stages = ["ResponseStarted", "ResponseComplete"]  # A request is recorded as it arrives.
        policy.write_text(json.dumps(_POLICY | {"omitStages": stages}))
        self.options = [f"--audit-policy-file={policy}", f"--audit-log-path={self._path}"]
        self._offset = 0

    def take(self):
        """The verb and the resource of each request since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        self._offset += len(whole)
        events = map(json.loads, filter(None, whole.split(b"\n")))
        return [(e["verb"], e.get("objectRef", {}).get("resource", "discovery")) for e in events]
