"""Loaded into a service: records each child's command line, environment and files as it starts."""

import os
import sys
from pathlib import Path

# Opened now, since the thread that starts a child is confined.
_RECORD = os.open(os.environ["SPY_RECORD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _record(event, arguments):
    if event == "subprocess.Popen":
        _, command, folder, environment = arguments
        files = [path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()]
        os.write(_RECORD, repr([command, environment or dict(os.environ), files]).encode() + b"\n")


sys.addaudithook(_record)
