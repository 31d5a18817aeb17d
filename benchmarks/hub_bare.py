"""The least that a hub could do: creates the ManifestWorks in a file, which has one on each line.

`benchmarks.hub` runs it as a process of its own, so that its memory can be told apart.
"""

import argparse
import json
import os
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path
from typing import BinaryIO

from benchmarks.usage import Usage

CONCURRENCY = 16
"""The number of requests that the hub has in flight at most."""


def create_works(kubeconfig: Path, lines: BinaryIO, lock: threading.Lock) -> None:
    """Each line has a collection's path, a space, and the work."""
    config = json.loads(kubeconfig.read_text())
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    context = ssl.create_default_context(cafile=cluster["certificate-authority"])
    connection = HTTPSConnection(cluster["server"].removeprefix("https://"), context=context)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    while True:
        with lock:
            path, _, body = lines.readline().partition(b" ")
        if not body:
            return
        connection.request("POST", path.decode(), body, headers)
        response = connection.getresponse()
        reply = response.read()
        if response.status != 201:
            raise SystemExit(f"a work was refused: {reply.decode()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kubeconfig", type=Path)
    parser.add_argument("works", type=Path)
    given, lock, usage = parser.parse_args(), threading.Lock(), Usage(os.getpid())
    started, idle = time.monotonic(), usage.cpu_seconds()
    with given.works.open("rb") as lines, ThreadPoolExecutor(CONCURRENCY) as pool:
        list(pool.map(lambda _: create_works(given.kubeconfig, lines, lock), range(CONCURRENCY)))
    print(time.monotonic() - started, usage.cpu_seconds() - idle, usage.peak_mib())


if __name__ == "__main__":
    main()
