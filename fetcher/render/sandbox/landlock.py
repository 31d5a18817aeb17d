"""Restricts access to files and TCP with Linux's Landlock, which needs no privileges.

A thread creates a ruleset, adds a rule for each path that it may still use, and applies the ruleset
to itself. The restriction cannot be undone, and every process that the thread starts inherits it.
Other threads are not affected. No TCP port is ever allowed.

The three system calls are made through ctypes. The kernel reports its Landlock version, and only
the rights that this version knows are restricted; TCP needs version 4. Where Landlock is not
available, `restrict_thread` does nothing.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress

EXECUTE = 0b0101
READ_FILE = 0b0100
READ_FOLDER = 0b1100
WRITE_FILE = 0b0110
# Reading, and making, writing and removing files and folders; no links, devices or execution.
WRITE_FOLDER = 0b1_1011_1110 | 1 << 14

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_FILE_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
_TCP_SINCE, _TCP_RIGHTS = 4, 0b11


class Landlock:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._version = 0
        if sys.platform == "linux":
            with suppress(OSError):
                self._version = self._call(_CREATE_RULESET, None, 0, _ASK_VERSION)

    @property
    def blocks_tcp(self) -> bool:
        return self._version >= _TCP_SINCE

    def restrict_thread(self, allowed: Mapping[str, int]) -> None:
        """Permanently limit the calling thread to `allowed`, which maps paths to access rights."""
        if sys.platform != "linux" or not self._version:
            return
        known = (1 << _FILE_RIGHTS_BY_VERSION.get(self._version, 16)) - 1
        handled = struct.pack("=QQ", known, _TCP_RIGHTS if self.blocks_tcp else 0)
        ruleset = self._call(_CREATE_RULESET, handled, len(handled), 0)
        try:
            for path, rights in allowed.items():
                with suppress(FileNotFoundError, PermissionError):
                    self._allow(ruleset, os.open(path, os.O_PATH), rights & known)
            self._libc.prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
            self._call(_RESTRICT_SELF, ruleset, 0)
        finally:
            os.close(ruleset)

    def _allow(self, ruleset: int, place: int, rights: int) -> None:
        try:
            self._call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
        finally:
            os.close(place)

    def _call(self, *arguments: int | bytes | None) -> int:
        words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
        result: int = self._libc.syscall(*words)
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
