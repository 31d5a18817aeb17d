"""Waits for a Job or a Pod to end."""

import asyncio
from contextlib import aclosing
from enum import Enum

import msgspec

from controller.errors import ClusterUnreachable
from controller.kube.api import Api, ApiError
from controller.kube.kinds import Kind
from controller.kube.replies import shaped
from fetcher.models import Manifest


class Completion(Enum):
    """How a Job or Pod ended. The values are used in messages."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DELETED = "was deleted before it finished"


class _Condition(msgspec.Struct):
    type: str
    status: str


class _Status(msgspec.Struct):
    phase: str = ""
    conditions: list[_Condition] | None = None


def completion_of(live: Manifest) -> Completion | None:
    """How the Job or Pod ended, or None if it has not ended."""
    status = shaped(live.get("status") or {}, _Status)
    true = {condition.type for condition in status.conditions or [] if condition.status == "True"}
    if "Failed" in true or status.phase == "Failed":
        return Completion.FAILED
    if "Complete" in true or status.phase == "Succeeded":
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
                    if completion := completion_of(event["object"]):
                        return completion
                    if event["type"] == "DELETED":
                        return Completion.DELETED
                    version = event["object"]["metadata"]["resourceVersion"]
        except ClusterUnreachable:
            await asyncio.sleep(1)
        except ApiError:  # Usually 410 Gone: the events since `version` are lost.
            await asyncio.sleep(1)
            found = await api.get(collection, fieldSelector=selector)
            if [item["metadata"]["uid"] for item in found["items"]] != [metadata["uid"]]:
                return Completion.DELETED
            live, version = found["items"][0], found["metadata"]["resourceVersion"]
    return completion
