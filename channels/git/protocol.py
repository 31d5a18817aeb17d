"""What the Git backend may ask of a server. http.py and ssh.py each implement `Remote`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from fetcher.models import Notice

SSH_SCHEMES = ("ssh", "git+ssh", "ssh+git")


class NoSuchObject(Exception):
    """The server does not have the commit, as opposed to refusing to send it by its id."""


@dataclass(frozen=True)
class Ref:
    id: str
    peeled: str
    """The commit that `id` points to if `id` is an annotated tag, and otherwise `id` itself."""
    moving: bool = True
    """True for a branch or a tag, and False for a commit that was requested by its id."""
    name: str = ""
    """The full name. For `HEAD` it is that of the default branch, if the server tells it."""


@dataclass(frozen=True)
class RefFilter:
    """The refs to list, by full name. A name that ends in a slash matches all refs under it."""

    names: tuple[str, ...] = ()

    def matches(self, ref: str) -> bool:
        return any(ref.startswith(name) if name[-1] == "/" else ref == name for name in self.names)


@dataclass(frozen=True)
class PackRequest:
    wants: Sequence[str]
    haves: Sequence[str]
    shallow: bool
    """True if no history is wanted, and the store has the `haves` without their history."""
    filter: str = ""
    """What the server must leave out, such as `tree:0`."""


class Remote(Protocol):
    """Access to one repository, for one look-up or fetch and within its deadline."""

    warnings: tuple[Notice, ...]

    def refs(self, wanted: RefFilter) -> dict[str, Ref]: ...

    def can_filter(self) -> bool:
        """Whether the server offers filters, and may be asked for any object by its id.

        This needs no request or login once a look-up has cached the source's capabilities.
        """

    def pack(self, wanted: PackRequest) -> AbstractContextManager[Iterator[bytes]]:
        """The pack's bytes as they arrive. Leaving before their end closes the connection."""
