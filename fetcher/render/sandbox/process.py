"""Runs helm or kustomize as a confined child process.

The tools process untrusted content. Each child gets a minimal environment and its own process
group, and has limits on its time, its output and, on Linux, its memory. Landlock applies to a
thread and cannot be undone, so a throwaway thread restricts itself and then starts the child.

The process group is killed when the run is abandoned. On Linux the kernel also kills it if the
service dies, even by `kill -9`.

A failure that the content caused is returned as a `ToolResult`, and callers cache it. A failure
that the machine may have caused, such as a full disk or a signal, is raised as an error that is not
cached.
"""

import errno
import fcntl
import os
import re
import resource
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from fetcher.errors import LimitExceeded, Overloaded, RenderFailed, Timeout
from fetcher.lifetime import Lifetime
from fetcher.render.sandbox.landlock import Landlock
from fetcher.settings import Settings

_KEPT_ERROR_BYTES = 1 << 16
_UNUSABLE = (errno.EACCES, errno.ENOENT, errno.ENOEXEC)
# Go's messages for these failures. They are searched for anywhere, because kustomize wraps helm's
# errors in its own.
_OUT_OF_MEMORY = re.compile(
    r"(fatal error|runtime): .{0,40}(out of memory|cannot allocate memory)"
    r"|runtime/cgo: (pthread_create failed|malloc failed)",
)
_SYSTEM_FAULT = re.compile(
    r"SIG[A-Z]+: .{0,40}\nPC=0x|runtime: failed to create new OS thread|^Error: context canceled$"
    r"|: (no space left on device|disk quota exceeded|too many open files( in system)?)'*$"
    r"|installed\?\): (signal: |fork/exec \S+ resource temporarily)",
    re.MULTILINE,
)

Child = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Command:
    name: str
    arguments: Sequence[str]
    folder: str
    allowed: Mapping[str, int]
    """The Landlock access rights for each path. No other path can be opened."""
    limits: Settings
    stdin: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class ToolResult:
    ok: bool
    output: bytes = field(repr=False)
    errors: str = field(repr=False)


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._landlock = Landlock() if settings.landlock else None
        self._running: set[Child] = set()
        self._closed = False

    @property
    def blocks_tcp(self) -> bool:
        return self._landlock is not None and self._landlock.blocks_tcp

    def run(self, command: Command) -> ToolResult:
        """Run a command. A fault of the content is returned, and any other is raised."""
        try:
            with self._started(command) as child, _kill_with_parent(child):
                output, errors = _communicate(child, command)
        except OSError as error:
            raise _not_started(command.name, error) from error
        text = errors.decode(errors="replace")
        if child.returncode:
            _raise_if_out_of_resources(command, child.returncode, text)
        return ToolResult(child.returncode == 0, output, text.replace(f"{command.folder}/", ""))

    def close(self) -> None:
        self._closed = True
        for child in self._running.copy():
            _kill(child)

    @contextmanager
    def _started(self, command: Command) -> Iterator[Child]:
        # Landlock cannot be undone, so the child is started from a throwaway thread.
        with ThreadPoolExecutor(1) as thread:
            child = thread.submit(self._spawn, command).result()
        with child:
            self._running.add(child)
            try:
                if self._closed:
                    _kill(child)
                with Lifetime.current().interruptible(partial(_kill, child)):
                    yield child
            finally:
                self._running.discard(child)
                _kill(child)

    def _spawn(self, command: Command) -> Child:
        if self._landlock:
            self._landlock.restrict_thread(command.allowed)
        child = subprocess.Popen(
            command.arguments,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=command.folder,
            env=_environment(command),
            start_new_session=True,
            # Python's descriptors are closed on exec anyway. Without access to /proc, some builds
            # would try to close every possible number.
            close_fds=False,
        )
        # Set the limit immediately: helm waits for its input, but kustomize may soon start a helm
        # of its own, which must inherit it.
        _limit_memory(child, command.limits)
        return child


def _environment(command: Command) -> dict[str, str]:
    return {
        "HOME": command.folder,
        "TMPDIR": command.folder,
        "PATH": "",
        "TZ": "UTC",
        # Most runs end before garbage collection would pay off. A large run still collects as it
        # nears GOMEMLIMIT.
        "GOGC": "400",
        "GOMEMLIMIT": str(command.limits.render_memory_bytes * 2 // 3),
        "GOMAXPROCS": "1",
    }


def _kill(child: Child) -> None:
    if child.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


@contextmanager
def _kill_with_parent(child: Child) -> Iterator[None]:
    """Have the kernel kill the child's process group if this process dies, even by `kill -9`.

    Both ends of a pipe are set to send SIGKILL to the group when the other end closes.
    """
    ends = os.pipe()
    try:
        if sys.platform == "linux":
            for end in ends:
                with suppress(OSError):
                    fcntl.fcntl(end, fcntl.F_SETOWN, -child.pid)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        yield
    finally:
        for end in ends:
            os.close(end)


def _limit_memory(child: Child, limits: Settings) -> None:
    # RLIMIT_DATA is used because RLIMIT_AS would stop Go at start-up. If the hard limit is already
    # lower, it stays.
    if sys.platform == "linux":
        with suppress(ProcessLookupError, PermissionError):
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (limits.render_memory_bytes,) * 2)


def _communicate(child: Child, command: Command) -> tuple[bytes, bytes]:
    """Write the child's input and read all its output, within the time and size limits."""
    assert child.stdin
    assert child.stdout
    assert child.stderr
    limits, output, errors = command.limits, bytearray(), bytearray()
    deadline, unsent = time.monotonic() + limits.render_seconds, memoryview(command.stdin)
    os.set_blocking(child.stdin.fileno(), False)
    with selectors.PollSelector() as pipes:
        pipes.register(child.stdin, selectors.EVENT_WRITE)
        pipes.register(child.stdout, selectors.EVENT_READ, output)
        pipes.register(child.stderr, selectors.EVENT_READ, errors)
        while pipes.get_map() and (remaining := deadline - time.monotonic()) > 0:
            for pipe, _ in pipes.select(remaining):
                if pipe.data is None:
                    if not (unsent := _send(pipe.fd, unsent)):
                        pipes.unregister(pipe.fd)
                        child.stdin.close()
                elif chunk := os.read(pipe.fd, 1 << 16):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fd)
            limits.check("max_result_bytes", len(output), f"the output of {command.name}")
            del errors[_KEPT_ERROR_BYTES:-_KEPT_ERROR_BYTES]
        with suppress(subprocess.TimeoutExpired):
            if not pipes.get_map():
                child.wait(max(deadline - time.monotonic(), 1))
                return bytes(output), bytes(errors)
    raise Timeout(f"{command.name} did not finish within {limits.named('render_seconds')}")


def _send(pipe: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(pipe, unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]


def _not_started(name: str, error: OSError) -> Exception:
    if error.errno == errno.E2BIG:
        return LimitExceeded(f"the arguments of {name} are too long; pass fewer `apiVersions`")
    kind = RenderFailed if error.errno in _UNUSABLE else Overloaded
    return kind(f"cannot start {name}: {error.strerror}")


def _raise_if_out_of_resources(command: Command, status: int, errors: str) -> None:
    # Go's runtime may crash with SIGSEGV when it is refused memory.
    if _OUT_OF_MEMORY.search(errors) or status == -signal.SIGSEGV:
        limit = command.limits.named("render_memory_bytes")
        raise LimitExceeded(f"the memory of {command.name} is over the limit {limit}")
    if status < 0 or _SYSTEM_FAULT.search(errors):
        raise Overloaded(
            f"{command.name} was stopped from outside, or ran out of disk or threads; try again",
            retry_after=1,
        )
