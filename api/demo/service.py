"""Runs `channel-fetcher serve` as a child process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from fetcher.errors import ServiceUnreachable

# Any other setting, such as a token or a list of allowed sources, is meant for a real service.
_KEPT_SETTINGS = ("FETCHER_HELM", "FETCHER_KUSTOMIZE", "FETCHER_TOOLS_DIR")
_START_SECONDS = 120


@contextmanager
def running(folder: Path) -> Iterator[str]:
    """Start the service, with its cache and log in `folder`, and yield its URL."""
    log = folder / "service.log"
    command = [sys.executable, "-P", "-c", "from api.cli import main; main()", "serve"]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=_environment(folder), stdout=output, stderr=output) as child,
    ):
        try:
            yield _address(child, log)
        finally:
            child.terminate()


def _environment(folder: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_SETTINGS or not name.upper().startswith("FETCHER_")
    }
    return inherited | {
        "FETCHER_PORT": "0",
        "FETCHER_CACHE_DIR": str(folder / "cache"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


def _address(child: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while child.poll() is None and time.monotonic() < deadline:
        for line in log.read_bytes().splitlines():
            with suppress(orjson.JSONDecodeError):
                match orjson.loads(line):
                    case {"event": "listening", "url": str(url)}:
                        return url
        time.sleep(0.05)
    raise ServiceUnreachable(f"the service did not start:\n{log.read_text(errors='replace')}")
