"""Fills a repository with many files in seconds, through `git fast-import`."""

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tests.servers.git import ISOLATED
from tests.support import programs

_COMMIT = b"commit refs/heads/main\ncommitter Test <test@example.test> %d +0000\ndata 7\nChange\n"
_FIRST_COMMIT_TIME = 1_600_000_000

Commit = Mapping[str, str] | Iterable[tuple[str, str | bytes]]
"""The paths that a commit writes, with their contents."""


def import_commits(repository: Path, commits: Iterable[Commit]) -> None:
    """Write the history of `main` in a bare repository that has none, as one pack."""
    # A push would otherwise spend most of its time in search of deltas between random bytes.
    with open(repository / "config", "a") as config:
        config.write("[core]\nbigFileThreshold = 900k\n")
    command = [programs.git(), "-C", repository, "fast-import", "--quiet"]
    with subprocess.Popen(command, env=ISOLATED, stdin=subprocess.PIPE) as git:
        assert git.stdin
        for number, files in enumerate(commits):
            git.stdin.write(_COMMIT % (_FIRST_COMMIT_TIME + number))
            for path, content in files.items() if isinstance(files, Mapping) else files:
                data = content.encode() if isinstance(content, str) else content
                git.stdin.write(b"M 100644 inline %b\ndata %d\n" % (path.encode(), len(data)))
                git.stdin.write(data + b"\n")
    if git.returncode:
        raise ChildProcessError(f"git fast-import ended with status {git.returncode}")


def repository_in(gitea: Any, name: str, private: bool = False) -> Any:
    """A repository whose default branch is not `main`, which is left for `import_commits`.

    After each push to the default branch, Gitea counts the languages of all its files. That would
    take many seconds of the cores that are being measured.
    """
    repository = gitea.repository(name=name, private=private)
    repository.commit({"README.md": name}, branch="front")
    gitea.push(repository)
    gitea.call("PATCH", f"/api/v1/repos/{gitea.user}/{name}", json={"default_branch": "front"})
    return repository
