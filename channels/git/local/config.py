"""Git's configuration for one repository, from all the files that Git would read.

dulwich parses the files. Its own stack of them is not used, since that skips `includeIf` in the
user's files, looks for a linked worktree's file in the wrong place, and refuses booleans such as
`yes` and `off`.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from dulwich import wildmatch
from dulwich.config import ConfigFile, env_config, get_xdg_config_home_path

from fetcher.errors import SourceInvalid

_FALSE = ("false", "no", "off", "0", "")


class Config:
    """Keys are spelled as `git config --list` prints them: only a subsection keeps its case."""

    def __init__(self, git_dir: Path | None = None, common_dir: Path | None = None) -> None:
        self._values: list[tuple[str, str]] = []
        self._git_dir = git_dir
        self._own_urls: list[str] = []
        own = [common_dir / "config"] if common_dir else []
        if git_dir:
            # The conditions in the user's files may depend on the repository's file.
            self._read(own[0])
            self._own_urls = [url for _, url in self.subsections("remote", "url")]
            own += [git_dir / "config.worktree"] if self.flag("extensions.worktreeconfig") else []
            self._values = []
        for path in [*_shared_files(), *own]:
            self._read(path)
        try:
            self._add(env_config(os.environ) or ConfigFile())
        except (KeyError, ValueError):
            raise SourceInvalid("GIT_CONFIG_COUNT does not match its keys and values") from None

    def get(self, key: str, default: str = "") -> str:
        return next((value for name, value in reversed(self._values) if name == key), default)

    def flag(self, key: str, default: bool = False) -> bool:
        return self.get(key, str(default)).lower() not in _FALSE

    def user_file(self, key: str, name: str) -> str:
        """The path in this setting, or else that of the file of this name in XDG's folder."""
        return os.path.expanduser(self.get(key, get_xdg_config_home_path("git", name)))

    def subsections(self, section: str, key: str) -> Iterator[tuple[str, str]]:
        """Each value of `section.*.key`, with the name of its subsection."""
        for name, value in self._values:
            if found := re.fullmatch(rf"{section}\.(.*)\.{key}", name):
                yield found[1], value

    def rewritten(self, url: str) -> str:
        """The URL that Git would use for this one, by the longest `insteadOf` that fits."""
        fitting = [rule for rule in self.subsections("url", "insteadof") if url.startswith(rule[1])]
        base, prefix = max(fitting, key=lambda rule: len(rule[1]), default=("", ""))
        return base + url.removeprefix(prefix)

    def _read(self, path: Path) -> None:
        conditions: dict[str, Callable[[str], bool]] = {
            "gitdir:": partial(self._is_in, path.parent, re.NOFLAG),
            "gitdir/i:": partial(self._is_in, path.parent, re.IGNORECASE),
            "onbranch:": self._is_on_branch,
            "hasconfig:remote.*.url:": lambda glob: any(_matches(glob, u) for u in self._own_urls),
        }
        try:
            # As in Git, a file that is missing or closed to the user counts as empty.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._add(ConfigFile.from_path(path, condition_matchers=conditions))
        except (ValueError, IndexError, OSError):
            raise SourceInvalid(f"{path} is not a valid Git configuration file") from None

    def _add(self, file: ConfigFile) -> None:
        for section in file.sections():
            for key, value in file.items(section):
                name = b".".join([section[0].lower(), *section[1:], key.lower()])
                self._values.append((os.fsdecode(name), os.fsdecode(value)))

    def _is_in(self, config_folder: Path, flags: re.RegexFlag, glob: str) -> bool:
        if self._git_dir is None:
            return False
        start, _, rest = glob.partition("/")
        if start == "." or start.startswith("~"):
            # The repository's path has no links either.
            folder = config_folder if start == "." else os.path.expanduser(start)
            glob = f"{os.path.realpath(folder)}/{rest}"
        glob = glob if glob.startswith("/") else f"**/{glob}"
        return _matches(glob, str(self._git_dir), flags)

    def _is_on_branch(self, glob: str) -> bool:
        head = os.fsdecode((self._git_dir / "HEAD").read_bytes()) if self._git_dir else ""
        _, is_branch, branch = head.strip().partition("refs/heads/")
        return bool(is_branch) and _matches(glob, branch)


def _shared_files() -> list[Path]:
    """The system's and the user's files. A later one overrides an earlier one."""
    system = [os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")]
    if is_set("GIT_CONFIG_NOSYSTEM"):
        system = []
    user = [get_xdg_config_home_path("git", "config"), os.path.expanduser("~/.gitconfig")]
    if "GIT_CONFIG_GLOBAL" in os.environ:
        user = [os.environ["GIT_CONFIG_GLOBAL"]]
    return [Path(path) for path in system + user if path]


def is_set(variable: str) -> bool:
    """Whether one of Git's boolean environment variables is true."""
    return os.environ.get(variable, "").lower() not in _FALSE


def _matches(glob: str, text: str, flags: re.RegexFlag = re.NOFLAG) -> bool:
    try:
        regex = wildmatch.translate(os.fsencode(f"{glob}**" if glob.endswith("/") else glob))
    except wildmatch.MalformedPattern:
        return False
    return re.fullmatch(regex, os.fsencode(text), flags) is not None
