"""The options of a check, and its report. The report's JSON form is a public interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from pydantic import Field

from controller.agent.options import AgentOptions
from controller.errors import ClusterUnreachable, ReconcileError
from controller.hub.options import HubOptions
from controller.kube.api import ApiError
from fetcher.errors import FetcherError, ServiceUnreachable, Unauthenticated
from fetcher.models import WireModel


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """`agent` and `hub` are the flags that those would be started with."""

    namespace: str
    """Empty for all."""
    roles: frozenset[str]
    """Which of `hub` and `cluster` are checked, on a cluster that is both."""
    cluster_name: str
    agent: AgentOptions
    hub: HubOptions


class Level(StrEnum):
    BLOCKER = "blocker"
    """It must be dealt with before channel-fetcher is started."""
    REMOVAL = "removal"
    """It must be dealt with before OCM's add-on is removed."""
    NOTE = "note"


class Finding(WireModel):
    level: Level
    code: str
    message: str
    """What would differ, and what to do about it."""


class Findings(WireModel):
    findings: list[Finding] = Field(default_factory=list)

    def add(self, level: Level, code: str, message: str) -> None:
        if (finding := Finding(level=level, code=code, message=message)) not in self.findings:
            self.findings.append(finding)

    def block(self, code: str, message: str) -> None:
        self.add(Level.BLOCKER, code, message)

    def note(self, code: str, message: str) -> None:
        self.add(Level.NOTE, code, message)

    @contextmanager
    def catching(self, level: Level = Level.BLOCKER) -> Iterator[None]:
        """Make a finding of an error that a controller would report, or that stops the check.

        An outage ends the whole check instead, since it says nothing about a Subscription.
        """
        try:
            yield
        except (ClusterUnreachable, ServiceUnreachable, Unauthenticated):
            raise
        except ReconcileError as error:
            self.add(level, error.reason, error.message)
        except FetcherError as error:
            self.add(level, error.code, error.detail)
        except ApiError as error:
            self.add(level, "NotChecked", error.text)


class Checked(Findings):
    """One Subscription."""

    namespace: str
    name: str
    role: Literal["hub", "cluster"]
    """Whether a hub places it, or this cluster's agent applies it."""
    is_taken_over: bool = False


class Report(Findings):
    """Its own findings are about the cluster as a whole."""

    subscriptions: list[Checked] = Field(default_factory=list)
    can_start: bool = False
    """Nothing must be done before channel-fetcher is started."""
    can_remove_add_on: bool = False
    """Nothing at all must be done, so removing OCM's add-on destroys nothing."""

    def conclude(self) -> None:
        self.subscriptions.sort(key=lambda checked: (checked.namespace, checked.name))
        for part in (self, *self.subscriptions):
            part.findings.sort(key=lambda finding: list(Level).index(finding.level))
        levels = {found.level for part in (self, *self.subscriptions) for found in part.findings}
        self.can_start = Level.BLOCKER not in levels
        self.can_remove_add_on = levels <= {Level.NOTE}
