"""What the agent's workers share, and what a pass leaves for its worker."""

import asyncio
from dataclasses import dataclass, field

from controller.agent.dependencies import Dependencies
from controller.agent.managed.link import HubLink
from controller.agent.options import AgentOptions
from controller.agent.roster import Roster
from controller.apply.applier import ApplyContext
from controller.apply.holds import Hold
from controller.apply.ownership import Owner
from controller.apply.peers import Peers
from controller.runtime.context import ControllerContext
from controller.runtime.service import Answer
from controller.runtime.status_schema import StatusSchema


@dataclass(frozen=True)
class AgentContext:
    options: AgentOptions
    runtime: ControllerContext
    apply: ApplyContext
    roster: Roster
    peers: Peers
    status_schema: StatusSchema
    tasks: asyncio.TaskGroup
    """For work that outlasts a worker."""
    link: HubLink | None
    """None unless this is a managed cluster."""


@dataclass
class Outcome:
    """How far a pass came."""

    owner: Owner | None = None
    dependencies: Dependencies | None = None
    answer: Answer | None = None
    defended: Answer | None = None
    """The answer from which drift is to be undone, if any."""
    holds: list[Hold] = field(default_factory=list)
    awaited: set[str] = field(default_factory=set)
    """The Subscriptions on whose account the answer was not rolled out."""
    error: Exception | None = None
    is_applied: bool = False
    is_interrupted: bool = False
