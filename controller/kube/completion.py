"""Waits for a Job or a Pod to end."""

import asyncio
from contextlib import aclosing
from enum import Enum

from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError
from controller.kube.kinds import Kind
from fetcher.models import Manifest


class Completion(Enum):
    """How a Job or Pod ended. The values are used in messages."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DELETED = "was deleted before it finished"


def completion_of(live: Manifest) -> Completion | None:
    """How the Job or Pod ended, or None if it has not ended."""
    status = live.get("status") or {}
    true = {item["type"] for item in status.get("conditions") or [] if item["status"] == "True"}
    if "Failed" in true or status.get("phase") == "Failed":
        return Completion.FAILED
    if "Complete" in true or status.get("phase") == "Succeeded":
        return Completion.SUCCEEDED
    return None


async def await_completion(api: Api, kind: Kind, live: Manifest) -> Completion:
    """Watch the object until it ends. Polling would miss one that is deleted as soon as it ends."""
    metadata = live["metadata"]
    collection, version = kind.collection(metadata["namespace"]), metadata["resourceVersion"]
    selector = f"metadata.name={metadata['name']}"
    while not (completion := completion_of(live)):
        try:
            async with aclosing(api.watch(collection, version, fieldSelector=selector)) as events:
                async for event in events:
                    live, version = event["object"], event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED" or completion_of(live):
                        return completion_of(live) or Completion.DELETED
        except ClusterUnreachable:
            await asyncio.sleep(1)
        except ApiError:  # Usually 410 Gone: the events since `version` are lost.
            await asyncio.sleep(1)
            found = await api.get(collection, fieldSelector=selector)
            if [item["metadata"]["uid"] for item in found["items"]] != [metadata["uid"]]:
                return Completion.DELETED
            live, version = found["items"][0], found["metadata"]["resourceVersion"]
    return completion
