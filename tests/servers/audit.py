"""The API server's own record of a controller's requests."""

import copy
import json

RECONCILER = "system:serviceaccount:channel-fetcher:channel-fetcher-reconciler"
WRITES = ("create", "update", "patch", "delete")
NOT_OBJECTS = {"leases", "selfsubjectaccessreviews"}
"""What a start writes in any case: its Lease, and the questions about its rights to that."""


class AuditLog:
    """Start the API server with `options`. Impersonated requests are recorded too."""

    def __init__(self, folder, users=(RECONCILER,)):
        policy, self._path = folder / "audit-policy.json", folder / "audit.log"
        rules = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "rules": [{"level": "Metadata", "users": list(users)}],
            # A request is recorded as it arrives.
            "omitStages": ["ResponseStarted", "ResponseComplete"],
        }
        policy.write_text(json.dumps(rules))
        self.options = [
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self._path}",
            "--audit-log-maxsize=100000",  # In megabytes. A rotation would lose our place.
        ]
        self._offset, self._users = 0, users

    def of(self, user):
        """A reader of one user's requests, which keeps its own place in the log."""
        reader = copy.copy(self)
        reader._users = [user]
        return reader

    def events(self):
        """The audit events since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        self._offset += len(whole)
        events = map(json.loads, filter(None, whole.split(b"\n")))
        return [event for event in events if event["user"]["username"] in self._users]

    def take(self):
        """The verb and the resource of each request since the last call."""
        return [
            (event["verb"], event.get("objectRef", {}).get("resource", "discovery"))
            for event in self.events()
        ]
