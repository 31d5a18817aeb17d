"""The real programs that tests run, fetched from conda-forge once per checkout."""

import os
import random
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from api import conda

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
# Each of pytest's workers has a range of its own.
_FIRST_PORT = 10_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 5 * 4000
_UNUSED_PORTS = iter(random.SystemRandom().sample(range(_FIRST_PORT, _FIRST_PORT + 4000), 4000))


@cache
def installed(name, *packages):
    """The `bin` folder of an environment with these packages."""
    TOOLS.mkdir(exist_ok=True)
    with FileLock(TOOLS / "lock"):
        return conda.install(TOOLS / name, packages)


def pinned():
    """A folder with only helm 4 and kustomize."""
    return installed("pinned", *conda.PINNED)


def helm3():
    return installed("helm3", "kubernetes-helm=3.19") / "helm"


def git():
    return installed("git", "git") / "git"


def free_port():
    """Never the same one twice, since a shared service remembers its sources by URL.

    It is below the kernel's own range, so that no outgoing connection takes it meanwhile.
    """
    for port in _UNUSED_PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def eventually(check, seconds=90):
    """The first true value of `check`. The time is a bound for a busy machine, not a target."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(pause := min(pause * 1.5, 0.2))
    return value


@contextmanager
def running(command, log, **options):
    """A child process that writes to the file `log`, and is ended on the way out."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
