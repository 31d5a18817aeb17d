"""Signs what the hub writes into a work, so that it can tell its own writing from anybody else's.

A managed cluster may edit the works in its namespace on the hub. If the hub believed them, a
cluster could name any Secret in a copy and be granted it, or make up the version that joining
clusters get. So a work without a valid signature gives no right, and holds no rollout's state.

The key is a Secret beside the Lease, which the first leader makes. If it is lost, every work is
signed again when it is next planned, and no application is withdrawn.
"""

import base64
import hmac
import secrets
from collections.abc import Sequence

import orjson

from controller.errors import SigningKeyUnusable
from controller.kube.api import Api, ignoring
from controller.kube.kinds import SECRET
from fetcher.formats.objects import OCM_GROUP

SIGNATURE = f"{OCM_GROUP}/hub-signature"
_SECRET = "channel-fetcher-hub-key"
_KEY_BYTES = 32


class Signer:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def sign(self, parts: Sequence[str]) -> str:
        return hmac.digest(self._key, orjson.dumps(parts), "sha256").hex()

    def verifies(self, parts: Sequence[str], signature: str) -> bool:
        return hmac.compare_digest(self.sign(parts).encode(), signature.encode())


async def load_signer(api: Api, namespace: str) -> Signer:
    if not (stored := await api.find(SECRET.path(namespace, _SECRET))):
        key = base64.b64encode(secrets.token_bytes(_KEY_BYTES)).decode()
        secret = {"metadata": {"name": _SECRET}, "immutable": True, "data": {"key": key}}
        with ignoring(409):
            await api.create(SECRET.collection(namespace), secret)
        stored = await api.get(SECRET.path(namespace, _SECRET))
    if len(found := base64.b64decode((stored.get("data") or {}).get("key", ""))) < _KEY_BYTES:
        raise SigningKeyUnusable(
            f"Secret {namespace}/{_SECRET} needs a `key` of {_KEY_BYTES} bytes; delete it, and the "
            "hub makes another"
        )
    return Signer(found)
