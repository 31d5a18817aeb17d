"""Decides which clusters get the newest version next. It does no I/O, and keeps no state.

The clusters stand in one queue: the mandatory groups in the order given, then the other groups by
their index, and within a group by name. The queue is cut into stages, and a stage begins only when
no cluster of another is under way. Each mandatory group is a stage. So is each other group under
`ProgressivePerGroup`, while under `Progressive` they form one, with a sliding window.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from controller.errors import InvalidRollout
from controller.hub.placement import Group
from controller.hub.rollout.strategy import Amount, GroupRef, Strategy, count


class Step(Enum):
    DUE = auto()
    """It has yet to get the version."""
    BROKEN = auto()
    """The same, and it failed in the rollout that this one replaces. So it goes first."""
    UNSENDABLE = auto()
    """Its copy cannot be made. That is a failure once its turn has come."""
    UNDER_WAY = auto()
    FAILED = auto()
    DONE = auto()


class Member(NamedTuple):
    cluster: str
    group: Group
    step: Step


class Decision(NamedTuple):
    start: Sequence[str] = ()
    halted_by: Sequence[str] = ()
    """The failed clusters, if they are too many."""
    has_succeeded: bool = False


_Stage = tuple[int, int]
"""The place among the mandatory groups, and the index of a group that is a stage by itself."""


def decide(strategy: Strategy, members: Sequence[Member], group_size: Amount) -> Decision:
    """`group_size` is the Placement's, which is the default of `maxConcurrency`."""
    queue = sorted(members, key=lambda m: (_rank(strategy, m.group), m.group.number, m.cluster))
    stage_of = {member.cluster: _stage(strategy, member.group) for member in queue}
    due = [member.cluster for member in queue if member.step is Step.DUE]
    broken = [member.cluster for member in queue if member.step is Step.BROKEN]
    under_way = [member.cluster for member in queue if member.step is Step.UNDER_WAY]
    if strategy.type == "All" and (broken or due):
        return Decision([*broken, *due])
    failed = _failed(queue)
    if _are_too_many(strategy, failed, stage_of):
        return Decision(halted_by=failed)
    if not (broken or due):
        is_proven = any(member.step is Step.DONE for member in queue)
        return Decision(has_succeeded=is_proven and not under_way)
    for wanted in strategy.mandatory_groups:
        if not broken and not any(_names(wanted, member.group) for member in queue):
            raise InvalidRollout(
                f"the rollout waits for the mandatory group {wanted}, in which the placement has "
                "no cluster; check the name, and whether its clusters are offline"
            )
    start = broken or [cluster for cluster in due if stage_of[cluster] == stage_of[due[0]]]
    if not broken and any(stage_of[cluster] != stage_of[due[0]] for cluster in under_way):
        return Decision()
    if strategy.type == "Progressive":
        window = max(1, count(strategy.max_concurrency or group_size, len(queue)))
        start = start[: max(0, window - len(under_way))]
    return Decision(start)


def _failed(queue: Sequence[Member]) -> list[str]:
    failed, has_had_turn = [], True
    for member in queue:
        has_had_turn &= member.step not in (Step.DUE, Step.BROKEN)
        if member.step is Step.FAILED or (member.step is Step.UNSENDABLE and has_had_turn):
            failed.append(member.cluster)
    return failed


def _are_too_many(strategy: Strategy, failed: list[str], stage_of: dict[str, _Stage]) -> bool:
    sizes = Counter(stage_of.values())
    for stage, failures in Counter(stage_of[cluster] for cluster in failed).items():
        total = sizes[stage] if strategy.type == "ProgressivePerGroup" else len(stage_of)
        is_mandatory = stage[0] < len(strategy.mandatory_groups)
        if is_mandatory or failures > count(strategy.max_failures, total):
            return True
    return False


def _stage(strategy: Strategy, group: Group) -> _Stage:
    rank = _rank(strategy, group)
    is_own = strategy.type == "ProgressivePerGroup" or rank < len(strategy.mandatory_groups)
    return rank, group.number if is_own else 0


def _rank(strategy: Strategy, group: Group) -> int:
    groups = strategy.mandatory_groups
    return next((rank for rank, ref in enumerate(groups) if _names(ref, group)), len(groups))


def _names(ref: GroupRef, group: Group) -> bool:
    return ref.group_name == group.name if ref.group_name else ref.group_index == group.number
