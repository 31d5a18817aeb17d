"""Waits for a Job or a Pod to end."""

import asyncio
from contextlib import aclosing
from enum import Enum

from controller.errors import Unreachable
from controller.kube.api import Api, ApiError
from controller.kube.kinds import Kind
from fetcher.models import Manifest


class Outcome(Enum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    VANISHED = "was deleted before it finished"


def outcome_of(live: Manifest) -> Outcome | None:
    status = live.get("status") or {}
    true = {item["type"] for item in status.get("conditions") or [] if item["status"] == "True"}
    if "Failed" in true or status.get("phase") == "Failed":
        return Outcome.FAILED
    return Outcome.SUCCEEDED if "Complete" in true or status.get("phase") == "Succeeded" else None


async def await_outcome(api: Api, kind: Kind, live: Manifest) -> Outcome:
    """A watch, because polling would miss an object that is deleted as soon as it ends."""
    metadata = live["metadata"]
    collection, only = kind.collection(metadata["namespace"]), f"metadata.name={metadata['name']}"
    position = metadata["resourceVersion"]
    while not (outcome := outcome_of(live)):
        try:
            async with aclosing(api.watch(collection, position, fieldSelector=only)) as events:
                async for event in events:
                    live, position = event["object"], event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED" or outcome_of(live):
                        return outcome_of(live) or Outcome.VANISHED
        except Unreachable:
            await asyncio.sleep(1)
        except ApiError:  # 410 above all: the events since `position` are lost.
            await asyncio.sleep(1)
            found = await api.get(collection, fieldSelector=only)
            if [item["metadata"]["uid"] for item in found["items"]] != [metadata["uid"]]:
                return Outcome.VANISHED
            live, position = found["items"][0], found["metadata"]["resourceVersion"]
    return outcome
