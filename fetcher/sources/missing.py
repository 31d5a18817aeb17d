"""Lets work on a reader's thread say what has to be fetched before it can go on.

A reader's thread never waits for the network. When it reaches a file or a folder of a partial tree
that is not here, or a Git LFS object, it raises `Missing`. The session fetches what that names, and
runs the work again from its start.

For hundreds of files this would take a request each, and quadratic time. So a loop whose steps do
not depend on each other runs in a `Gathering`: a step that misses something is skipped, the others
go on, and the end of the loop raises one `Missing` for all of them. Work never sees content that is
not real, so it reads, and fetches, only what a run with everything at hand would read.
"""

from collections.abc import Hashable
from types import TracebackType


class Missing(BaseException):
    """Work needs what is not here. It is a BaseException, so no `except Exception` swallows it."""

    def __init__(self, needs: list[Hashable]) -> None:
        self.needs = needs


class Gathering:
    """Gathers what the steps of a loop miss.

    with Gathering() as step:
        for path in paths:
            with step:
                ...
    """

    def __enter__(self) -> "Step":
        self._step = Step()
        return self._step

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        # An error gives way too. A skipped step may have caused it, or may raise an earlier one.
        if needs := self._step.needs:
            raise Missing(needs + error.needs if isinstance(error, Missing) else needs) from None


class Step:
    def __init__(self) -> None:
        self.needs: list[Hashable] = []

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, _kind: object, error: BaseException | None, _trace: TracebackType | None
    ) -> bool:
        if isinstance(error, Missing):
            self.needs += error.needs
        return isinstance(error, Missing)
