"""One Subscription in full: its state, its objects or clusters, its warnings and its revisions."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from api.cli.status.layout import Cell, Layout, Row, duration, ready_cell, short_revision
from controller.kube.health import State
from controller.kube.kinds import SUBSCRIPTION
from controller.report.model import ClusterReport, Detail, ObjectReport, Report, RolloutReport

_AGE = "Age:"
_CLUSTER_HEADER = "CLUSTER", "HEALTH", "REASON", "REVISION", "MESSAGE"
_COLORS: dict[str, str] = {
    "Ready": "green",
    "Offline": "yellow",
    State.HEALTHY: "green",
    State.PROGRESSING: "yellow",
    State.SUSPENDED: "yellow",
    State.TERMINATING: "yellow",
    State.FAILED: "red",
    State.MISSING: "red",
}


class DetailView:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._shown: list[Row] = []

    def render(self, report: Report) -> str:
        """All of the report, or nothing if it looks like the last. Later ones begin with a time."""
        details = [found for found in report.subscriptions if isinstance(found, Detail)]
        sections = _sections(details) if details else [[["The Subscription has been deleted."]]]
        earlier = self._shown
        self._shown = [row for rows in sections for row in rows if row[0] != _AGE]
        if self._shown == earlier:
            return ""
        text = "\n\n".join("\n".join(self._layout.lines(rows)) for rows in sections if rows) + "\n"
        return f"\n--- {_time(datetime.now(UTC))}\n{text}" if earlier else text


def _sections(details: list[Detail]) -> list[list[Row]]:
    root = details[0]
    warnings: list[Row] = [
        (w.code, w.message if found is root else f"{'/'.join(found.key)}: {w.message}")
        for found in details
        for w in found.warnings or []
    ]
    return [
        _state(root),
        _titled(("OBJECT", "HEALTH", "MESSAGE"), list(_tree(details))),
        _titled(_CLUSTER_HEADER, [_cluster(cluster) for cluster in root.clusters or []]),
        _titled(("WARNING", "MESSAGE"), warnings),
        _titled(("REVISION", "STARTED", "TOOK", "RESULT"), list(_history(root.history or []))),
    ]


def _titled(header: Row, rows: list[Row]) -> list[Row]:
    return [header, *rows] if rows else []


def _state(root: Detail) -> list[Row]:
    first, *more = root.message.split("\n")
    return [
        ("Subscription:", "/".join(root.key) + (" (being deleted)" if root.deleting else "")),
        ("Ready:", ready_cell(root)),
        ("Reason:", root.reason + (" (stalled)" if root.stalled else "")),
        ("Message:", first),
        *(("", line) for line in more),
        ("Revision:", root.revision or "-"),
        (_AGE, duration(root.created_at, datetime.now(UTC))),
    ]


def _cluster(cluster: ClusterReport) -> Row:
    health = Cell(cluster.health, _COLORS.get(cluster.health))
    revision = short_revision(cluster.revision)
    return cluster.name, health, cluster.reason or "-", revision, cluster.message


def _tree(details: list[Detail]) -> Iterator[Row]:
    """A delivered Subscription's objects nest under its first mention, and are not repeated."""
    root, *delivered = details
    if not root.objects:
        return
    yield (f"Subscription {'/'.join(root.key)}", "", "")
    waiting, shown = {found.key: found for found in delivered}, {root.key}
    stack = _branches(root.objects, "")
    while stack:
        item, indent, is_last = stack.pop()
        key = (item.namespace, item.name) if item.target.is_a(SUBSCRIPTION) else None
        marks = {"hook": item.hook, "to be pruned": item.obsolete, "see above": key in shown}
        name = str(item.target) + "".join(f" ({mark})" for mark, holds in marks.items() if holds)
        yield (
            Cell(name, prefix=indent + ("└── " if is_last else "├── ")),
            Cell(item.health, _COLORS.get(item.health)),
            item.message,
        )
        if key in waiting:
            shown.add(key)
            stack += _branches(waiting.pop(key).objects, indent + ("    " if is_last else "│   "))


def _branches(objects: Sequence[ObjectReport], indent: str) -> list[tuple[ObjectReport, str, bool]]:
    """Each object with its indent and whether it is the last, in the order for a stack."""
    return [(item, indent, index == 0) for index, item in enumerate(reversed(objects))]


def _history(history: list[RolloutReport]) -> Iterator[Row]:
    for index, rollout in enumerate(history):
        start, end = rollout.started_at, rollout.finished_at
        if rollout.error:
            result = Cell(f"Failed: {rollout.error}", "red")
        elif end:
            result = Cell("Applied")
        else:
            result = Cell("Replaced") if index else Cell("Under way", "yellow")
        took = duration(start, end) if end else "-"
        yield short_revision(rollout.revision), _time(start), took, result


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
