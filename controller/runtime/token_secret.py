"""Takes the service's token from a Secret, which is created with a random one if it is missing.

An add-on's template is the same for every cluster, and cannot make up a token. So the controller
does, and the service's pod starts once the Secret that it mounts exists.
"""

import asyncio
import base64
import secrets

import structlog

from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError, ignoring
from controller.kube.kinds import SECRET
from controller.objects import Key
from fetcher.errors import InvalidRequest

log = structlog.get_logger()

_RETRY_SECONDS = 5


async def obtain_token(api: Api, key: Key) -> str:
    """The token. Raises InvalidRequest if the Secret cannot be used, and retries an outage."""
    where = f"--token-secret {'/'.join(key)}"
    while True:
        try:
            stored = await api.find(SECRET.path(*key))
            if stored is None:
                secret = {
                    "metadata": {"name": key[1]},
                    "stringData": {"token": secrets.token_hex()},
                }
                with ignoring(409):  # Another replica was first.
                    await api.create(SECRET.collection(key[0]), secret)
                continue
            token = base64.b64decode((stored.get("data") or {}).get("token", "")).strip()
            if not (token and token.isascii()):
                raise InvalidRequest(f"{where} has no usable key `token`; delete it to get one")
            return token.decode()
        except (ApiError, ClusterUnreachable) as error:
            if isinstance(error, ApiError) and 400 <= error.code < 500 and error.code != 429:
                raise InvalidRequest(f"cannot use {where}: {error.text}") from None
            log.warning("cannot start yet; check the kubeconfig if this lasts", cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)
