"""What the hub's workers share."""

import asyncio
from dataclasses import dataclass, field

from controller.hub.fleet import Fleet
from controller.hub.gathering import Gathering
from controller.hub.grants import Grants
from controller.hub.options import HubOptions
from controller.hub.owned import OwnedInformer
from controller.hub.reports import Reports
from controller.hub.signatures import Signer
from controller.hub.work import Work
from controller.runtime.context import ControllerContext
from controller.runtime.status_schema import StatusSchema


@dataclass(frozen=True)
class HubContext:
    options: HubOptions
    runtime: ControllerContext
    fleet: Fleet
    works: OwnedInformer[Work]
    signer: Signer
    write_turns: asyncio.Semaphore
    """Limits the writes of works. A small Subscription gets its turn between a large one's."""
    grants: Grants
    reports: Reports | None
    """None on a hub without that CRD."""
    status_schema: StatusSchema
    gathering: Gathering = field(default_factory=Gathering)
