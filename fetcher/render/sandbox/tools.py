"""Finds helm and kustomize, identifies their versions, runs them, and summarises their errors."""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fetcher.errors import FetcherError, RenderFailed
from fetcher.render.sandbox import landlock
from fetcher.render.sandbox.process import Command, Runner, ToolResult
from fetcher.render.sandbox.workfolder import remove_orphaned_folders, work_folder
from fetcher.settings import GIB, Settings

ToolName = Literal["helm", "kustomize"]
_Stamp = tuple[int, int, int] | None
"""A file's inode, size and time of change, or None if it is gone."""

_ALWAYS = {"/dev/null": landlock.WRITE_FILE, "/usr/share/zoneinfo": landlock.READ_FOLDER}
_LIBRARIES = {
    "/etc/ld.so.cache": landlock.READ_FILE,
    **dict.fromkeys(("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"), landlock.EXECUTE),
}
_PROGRAMS = dict.fromkeys(("/bin", "/usr/bin", "/usr/local/bin"), landlock.EXECUTE)

_MAX_MESSAGE_CHARACTERS = 2000
_CRASH = re.compile(
    r"(fatal error|panic): .{0,300}(?=\n(.{0,300}\n){1,4}(goroutine \d|runtime stack:))"
)
_NOISE = re.compile(
    r"Use --debug flag to render out invalid YAML"
    # kustomize repeats helm's command line, which is all temporary paths.
    r"| ?: unable to run: '.*?installed\?\): exit status \d+"
    r"|kustomize-helm-\d+/"
)
# For a chart in an archive, helm does not say which file it refused. The hint lists the causes.
_VAGUE_ARCHIVE_ERROR = "unable to load chart archive"
_ARCHIVE_HINT = (
    "helm refuses a file over 5 MiB, a name that begins with `..`, and a chart over 100 MiB"
)


@dataclass(frozen=True)
class Tool:
    name: ToolName
    path: str
    identity: str
    """Its version and a hash of its build. It is part of each render's cache key."""
    needs: Mapping[str, int]
    """The Landlock access rights, by path, that the tool needs in order to start."""


class Tools:
    def __init__(self, settings: Settings, reveal_secrets: bool = False) -> None:
        self.settings = settings
        self.reveal_secrets = reveal_secrets
        self._runner = Runner(settings)
        self._known: dict[tuple[ToolName, str, _Stamp], Tool] = {}
        self._in_use: dict[ToolName, tuple[str, _Stamp]] = {}
        self._replacements = 0
        self._locks = {"helm": threading.Lock(), "kustomize": threading.Lock()}

    @property
    def blocks_tcp(self) -> bool:
        """Whether the kernel keeps the tools from connecting anywhere."""
        return self._runner.blocks_tcp

    def warm(self) -> None:
        """Remove dead processes' work folders, and identify the tools before the first request."""
        remove_orphaned_folders()
        for name in ("helm", "kustomize"):
            with suppress(FetcherError):
                self.find(name)

    def close(self) -> None:
        """Kill the running tools, and any that start later."""
        self._runner.close()

    def find(self, name: ToolName) -> Tool:
        """Look the tool up on every call, so that it can be replaced while the service runs."""
        path = os.path.abspath(self._locate(name))
        stamp = _stamp(path)
        self._note(name, path, stamp)
        with self._locks[name]:
            if (name, path, stamp) not in self._known:
                self._known[name, path, stamp] = self._identify(name, path)
            return self._known[name, path, stamp]

    def replacements(self) -> int:
        """How often a tool was replaced so far. A result from before the last time is outdated."""
        for name, (path, _) in list(self._in_use.items()):
            self._note(name, path, _stamp(path))
        return self._replacements

    def run(
        self,
        tool: Tool,
        arguments: Sequence[str],
        files: Mapping[str, bytes],
        stdin: bytes = b"",
        calling: Tool | None = None,
        limits: Settings | None = None,
    ) -> ToolResult:
        """Run a tool in a temporary folder that contains `files`.

        `calling` is another tool that it may start. Only then may it write to the folder.
        """
        with work_folder(files) as folder:
            rights = landlock.WRITE_FOLDER if calling else landlock.READ_FOLDER
            allowed = {**tool.needs, **(calling.needs if calling else {}), folder: rights}
            line, limits = [tool.path, *arguments], limits or self.settings
            return self._runner.run(Command(tool.name, line, folder, allowed, limits, stdin))

    def _note(self, name: ToolName, path: str, stamp: _Stamp) -> None:
        if self._in_use.setdefault(name, (path, stamp)) != (path, stamp):
            self._in_use[name] = path, stamp
            self._replacements += 1

    def _locate(self, name: ToolName) -> str:
        chosen: str | None = getattr(self.settings, name)
        fetched = str(self.settings.tools_dir / "bin" / name)
        if path := shutil.which(chosen) if chosen else shutil.which(name) or shutil.which(fetched):
            return path
        setting = f"FETCHER_{name.upper()}"
        raise RenderFailed(
            f"{name} is needed for this source, and "
            + (f"{setting} names no program" if chosen else "is not on PATH")
            + f"; run `channel-fetcher tools install`, or set {setting} to a {name} binary"
        )

    def _identify(self, name: ToolName, path: str) -> Tool:
        # The configured limits are meant for content. Low ones must not make the tool itself look
        # broken.
        generous = {"render_seconds": 60, "render_memory_bytes": GIB, "max_result_bytes": GIB}
        limits = self.settings.model_copy(update=generous)
        arguments = ["version", "--short"] if name == "helm" else ["version"]
        alone = _ALWAYS | {path: landlock.EXECUTE}
        # A static binary needs only itself. Others need libraries, and a script needs programs.
        for needs in (alone, alone | _LIBRARIES, alone | _LIBRARIES | _PROGRAMS):
            with suppress(RenderFailed):
                result = self.run(Tool(name, path, "", needs), arguments, {}, limits=limits)
                if result.ok and (version := result.output.decode(errors="replace").strip()):
                    return Tool(name, path, f"{version} {_build_id(path)}", needs)
        raise RenderFailed(
            f"{path} does not run on its own; set FETCHER_{name.upper()} to the {name} binary "
            "itself, not a shim, or run `channel-fetcher tools install`"
        )


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _build_id(path: str) -> str:
    """Hash the start of a program, where Go puts a hash of the build. All of it would take long."""
    with suppress(OSError), open(path, "rb") as program:
        return hashlib.sha256(program.read(1 << 16)).hexdigest()
    return ""


def failure_message(errors: str) -> str:
    """Reduce a failed tool's standard error to one line of bounded length, for the user."""
    if crash := _CRASH.search(errors):
        return f"it crashed with {crash[0]}"
    start = re.search(r"^Error: ", errors, re.MULTILINE)  # Warnings come before it.
    words = errors[start.end() if start else 0 :].split()
    text = _NOISE.sub("", " ".join(words)).strip()
    if text == _VAGUE_ARCHIVE_ERROR:
        return f"{text}; {_ARCHIVE_HINT}"
    half = _MAX_MESSAGE_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]} ... {text[-half:]}"
