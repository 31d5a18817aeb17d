"""Finds the API server's address and the credentials for it."""

import os
from pathlib import Path

import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.models import User

from controller.kube.pool import ConnectionPool
from fetcher.errors import InvalidRequest


def connect(kubeconfig: Path | None, context: str | None) -> ConnectionPool:
    """Build the connection pool for the cluster that the kubeconfig or the pod's account names."""
    try:
        config = _select(kubeconfig, context)
        user = config.user or User()
        trust = verify_cluster(config.cluster, user, config.abs_file)
        return ConnectionPool(base_url=config.cluster.server, verify=trust, auth=user_auth(user))
    except (ConfigError, OSError) as error:
        raise InvalidRequest(f"cannot use the kubeconfig: {error}; see --kubeconfig") from error
    except (yaml.YAMLError, msgspec.MsgspecError, AttributeError, KeyError, TypeError, ValueError):
        # The parser's message is left out: it quotes the file, which holds credentials.
        raise InvalidRequest("the kubeconfig is malformed; try `kubectl config view`") from None


def _select(kubeconfig: Path | None, context: str | None) -> SingleConfig:
    listed = (path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path)
    path = kubeconfig or next(listed, None)
    config = (KubeConfig.from_file(path) if path else KubeConfig.from_env()).get(context)
    if config is None:
        raise ConfigError("it has no current context")
    return config
