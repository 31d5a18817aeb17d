"""A parser, the inputs to start from, and the errors that it may raise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fetcher.errors import FetcherError
from fetcher.settings import MIB, Settings

SEPARATOR = b"\n%%\n"
# Low limits, so that inputs of a few kilobytes reach them, and soon.
SETTINGS = Settings(
    max_alias_nodes=10_000,
    max_file_bytes=MIB,
    max_files=50,
    max_git_object_bytes=MIB,
    max_pack_bytes=4 * MIB,
    max_unpacked_bytes=4 * MIB,
)


@dataclass(frozen=True)
class Target:
    run: Callable[[bytes], object]
    seeds: Sequence[bytes]
    refusals: tuple[type[Exception], ...] = (FetcherError,)


def joined(*parts: bytes) -> bytes:
    return SEPARATOR.join(parts)


def parts_of(data: bytes, count: int) -> list[bytes]:
    return [*data.split(SEPARATOR, count - 1), *[b""] * count][:count]


def text_of(data: bytes) -> str:
    """Decode with no lone surrogates, since real text arrives in JSON or YAML, which have none."""
    return data.decode(errors="replace")


def pieces_of(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
