"""Renews the Lease by which OCM calls the add-on Available.

OCM judges an add-on that comes from a template by its Deployment. The Lease is for an agent that
was installed by hand, and stands in for the one of OCM's own add-on.
"""

import asyncio
from datetime import UTC, datetime

import structlog

from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError
from controller.kube.kinds import Kind
from controller.kube.ocm import ADD_ON

log = structlog.get_logger()

_LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
_PERIOD_SECONDS = 60


async def keep_lease(api: Api, namespace: str) -> None:
    """Renew it until cancelled. OCM allows five periods."""
    while True:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = {
            "apiVersion": _LEASE.api_version,
            "kind": _LEASE.name,
            "metadata": {"name": ADD_ON},
            "spec": {"renewTime": now, "leaseDurationSeconds": _PERIOD_SECONDS},
        }
        try:
            await api.apply(_LEASE.path(namespace, ADD_ON), lease)
        except (ApiError, ClusterUnreachable) as error:
            log.warning(
                "report not written", report=f"Lease {namespace}/{ADD_ON}", cause=str(error)
            )
        await asyncio.sleep(_PERIOD_SECONDS)
