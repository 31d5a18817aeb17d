"""Reads the example content and Subscriptions in examples/."""

from pathlib import Path
from typing import NamedTuple

Files = dict[str, bytes]


class Addresses(NamedTuple):
    """The `pathname` of each kind of Channel."""

    git: str
    charts: str
    bucket: str


COMPOSE = Addresses(
    git="http://gitea:3000/demo/examples.git",
    charts="http://chartmuseum:8080",
    bucket="http://minio:9000/examples",
)


def files(folder: str) -> Files:
    """The files under a folder of examples/, by their path from it."""
    # A wheel carries examples/ inside this package.
    packaged = Path(__file__).with_name("examples")
    root = (packaged if packaged.is_dir() else Path(__file__).parents[2] / "examples") / folder
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def subscriptions(addresses: Addresses) -> Files:
    """The Subscription files, with their Channels moved from the compose stack to `addresses`."""
    found = files("subscriptions")
    for old, new in zip(COMPOSE, addresses, strict=True):
        found = {name: text.replace(old.encode(), new.encode()) for name, text in found.items()}
    return found
