"""The one place that starts a program: confined, bounded, and gone when this process is."""

import errno
import fcntl
import os
import re
import resource
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from fetcher.errors import LimitExceeded, Overloaded, RenderFailed, Timeout
from fetcher.render.sandbox.landlock import Landlock
from fetcher.settings import Settings

_KEPT_ERROR_BYTES = 1 << 16
_UNUSABLE = (errno.EACCES, errno.ENOENT, errno.ENOEXEC)
# How Go words them. kustomize wraps what its helm said in words of its own.
_OUT_OF_MEMORY = re.compile(
    r"(fatal error|runtime): .{0,40}(out of memory|cannot allocate memory)"
    r"|runtime/cgo: (pthread_create failed|malloc failed)",
)
_DISTURBED = re.compile(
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
    """Landlock's rights, by path. All else is out of reach."""
    limits: Settings
    stdin: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Outcome:
    ok: bool
    output: bytes = field(repr=False)
    errors: str = field(repr=False)


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._landlock = Landlock() if settings.landlock else None
        self._running: set[Child] = set()
        self._turn = threading.Semaphore(settings.max_renders)
        self._closed = False

    @property
    def blocks_tcp(self) -> bool:
        return self._landlock is not None and self._landlock.blocks_tcp

    def run(self, command: Command) -> Outcome:
        """Only what the content is to blame for is an Outcome that is not `ok`."""
        try:
            with self._turn, self._started(command) as child, _lifeline(child):
                output, errors = _communicate(child, command)
        except OSError as error:
            raise _not_started(command.name, error) from error
        text = errors.decode(errors="replace")
        if child.returncode:
            _raise_if_out_of_resources(command, child.returncode, text)
        return Outcome(child.returncode == 0, output, text.replace(f"{command.folder}/", ""))

    def close(self) -> None:
        self._closed = True
        for child in self._running.copy():
            _kill(child)

    @contextmanager
    def _started(self, command: Command) -> Iterator[Child]:
        # Landlock cannot be undone, so a thread is spent on it.
        with ThreadPoolExecutor(1) as thread:
            child = thread.submit(self._spawn, command).result()
        with child:
            self._running.add(child)
            try:
                if self._closed:
                    _kill(child)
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
            # Python's descriptors close on exec anyway. With /proc out of reach, some builds would
            # try every possible number.
            close_fds=False,
        )
        # At once: helm waits for its input, but kustomize may soon start a helm of its own.
        _limit_memory(child, command.limits)
        return child


def _environment(command: Command) -> dict[str, str]:
    return {
        "HOME": command.folder,
        "TMPDIR": command.folder,
        "PATH": "",
        "TZ": "UTC",
        # Most runs end before a collection would pay; a large one collects as it nears the limit.
        "GOGC": "400",
        "GOMEMLIMIT": str(command.limits.render_memory_bytes * 2 // 3),
        "GOMAXPROCS": "1",
    }


def _kill(child: Child) -> None:
    if child.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


@contextmanager
def _lifeline(child: Child) -> Iterator[None]:
    """A pipe that has the kernel kill the child's group when it closes, as on `kill -9` of us."""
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
    # RLIMIT_AS would stop Go at start-up. A lower hard limit than ours stands.
    if sys.platform == "linux":
        with suppress(ProcessLookupError, PermissionError):
            resource.prlimit(child.pid, resource.RLIMIT_DATA, (limits.render_memory_bytes,) * 2)


def _communicate(child: Child, command: Command) -> tuple[bytes, bytes]:
    """Feed the child and read it to its end, within the limits of time and size."""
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
    # Go's runtime may fault where a mapping of its own is refused.
    if _OUT_OF_MEMORY.search(errors) or status == -signal.SIGSEGV:
        limit = command.limits.named("render_memory_bytes")
        raise LimitExceeded(f"the memory of {command.name} is over the limit {limit}")
    if status < 0 or _DISTURBED.search(errors):
        raise Overloaded(
            f"{command.name} was stopped from outside, or ran out of disk or threads; try again",
            retry_after=1,
        )
