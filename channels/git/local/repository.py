"""Finds a repository on disk, with its configuration, refs and objects.

dulwich's `Repo` is not used, since it refuses some extensions that do not matter for reading, and
takes the files of a linked worktree from the wrong folder.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dulwich.errors import PackedRefsException
from dulwich.refs import DiskRefsContainer, Ref, SymrefLoop, check_ref_format

from channels.git.local.config import Config
from channels.git.local.objects import LocalObjects
from channels.git.objects import OBJECT_ID
from fetcher.errors import SourceInvalid

_GIT_FILE = b"gitdir: "


@dataclass(frozen=True)
class Repository:
    git_dir: Path
    """It has HEAD and the index."""
    common_dir: Path
    """It has all that the worktrees share. It differs from `git_dir` only in a linked one."""

    @staticmethod
    def at(git_dir: Path) -> "Repository | None":
        """The repository that this folder is, as `.git` and a bare repository are."""
        if not (git_dir / "HEAD").is_file():
            return None
        link = git_dir / "commondir"
        common = git_dir / os.fsdecode(link.read_bytes().strip()) if link.is_file() else git_dir
        if not ((common / "objects").is_dir() and (common / "refs").is_dir()):
            return None
        return Repository(git_dir.resolve(), common.resolve())

    @staticmethod
    def of(top: Path) -> "Repository | None":
        """The repository of the working copy whose top is this folder."""
        git_dir = top / ".git"
        if git_dir.is_file():
            with git_dir.open("rb") as file:
                line = file.readline(8192).rstrip(b"\r\n")
            if not line.startswith(_GIT_FILE) or b"\0" in line:
                return None
            git_dir = top / os.fsdecode(line.removeprefix(_GIT_FILE))
        return Repository.at(git_dir)

    @cached_property
    def config(self) -> Config:
        return Config(self.git_dir, self.common_dir)

    @cached_property
    def id_length(self) -> int:
        return 64 if self.config.get("extensions.objectformat") == "sha256" else 40

    @cached_property
    def objects(self) -> LocalObjects:
        return LocalObjects(self.common_dir / "objects", self.id_length)

    def ref(self, name: str) -> str | None:
        """The object that HEAD or a full ref name points to, or None if there is no such ref."""
        if self.config.get("extensions.refstorage", "files") != "files":
            raise SourceInvalid(
                f"the refs of {self.git_dir} are in a format that cannot be read; "
                "convert them with: git refs migrate --ref-format=files"
            )
        spelled = Ref(os.fsencode(name))
        if name != "HEAD" and not (name.startswith("refs/") and check_ref_format(spelled)):
            return None
        try:
            id = DiskRefsContainer(self.common_dir, self.git_dir)[spelled].decode("latin-1")
        except (KeyError, SymrefLoop):
            return None
        except (OSError, PackedRefsException):
            raise SourceInvalid(f"cannot read the refs of {self.git_dir}; run git fsck") from None
        return id if OBJECT_ID.fullmatch(id) else None
