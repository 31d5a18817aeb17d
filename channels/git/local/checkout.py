"""A folder that the user named, with the repository that it is in, if there is one."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from channels.git.local.commits import Subtree, find_commit
from channels.git.local.config import Config
from channels.git.local.files import Blobs
from channels.git.local.folder import Folder, WorkTree, unreadable
from channels.git.local.index import Index
from channels.git.local.lfs import LfsObjects
from channels.git.local.repository import Repository
from channels.git.local.tree import WorkingTree
from channels.git.tree import GitTree
from fetcher.backend import Source, Tree
from fetcher.errors import InvalidRequest
from fetcher.formats.urls import origin_of
from fetcher.settings import Settings


@dataclass(frozen=True)
class Checkout:
    root: Path
    """The folder itself, with no links in its path."""
    top: Path
    """The top of its working copy. It is `root` for a plain folder and for a bare repository."""
    repository: Repository | None

    @staticmethod
    def find(given: str) -> "Checkout":
        try:
            if not os.path.isdir(given):
                raise InvalidRequest(f"{given} is not a folder")
            root = Path(given).resolve()
            for top in (root, *root.parents):
                if repository := Repository.of(top):
                    return Checkout(root, top, repository)
                if (top / ".git").is_file():
                    raise InvalidRequest(f"{top / '.git'} does not lead to a repository")
                if repository := Repository.at(top):
                    if top != root:
                        raise InvalidRequest(f"{given} is among Git's own files, in {top}")
                    return Checkout(root, top, repository)
        except OSError as error:
            raise unreadable(error) from None
        return Checkout(root, root, None)

    @property
    def is_bare(self) -> bool:
        """Whether it has no files to work on, as is also true of a `.git` folder."""
        if self.repository is None:
            return False
        is_linked = self.repository.git_dir != self.repository.common_dir
        return self.repository.git_dir == self.top or (
            self.config.flag("core.bare") and not is_linked
        )

    @cached_property
    def config(self) -> Config:
        return self.repository.config if self.repository else Config()

    @cached_property
    def lfs(self) -> LfsObjects:
        return LfsObjects(self.repository)

    def remotes(self) -> list[str]:
        """The URLs of all remotes, as they are written and as `insteadOf` makes them."""
        keys = ("url", "pushurl") if self.repository else ()
        urls = [url for key in keys for _, url in self.config.subsections("remote", key)]
        return list(dict.fromkeys([*urls, *map(self.config.rewritten, urls)]))

    def is_pin(self, ref: str) -> bool:
        """Whether a `ref`, which may be a branch, is a tag or a commit's id here."""
        if not ref or not self.repository:
            return False
        is_id = re.fullmatch("[0-9a-fA-F]{7,64}", ref) and not self.repository.ref(
            f"refs/heads/{ref}"
        )
        return bool(
            is_id or ref.startswith("refs/tags/") or self.repository.ref(f"refs/tags/{ref}")
        )

    def working_tree(self, url: str, settings: Settings) -> Tree:
        """What would be committed. `url` is that of the source which it stands in for."""
        repository = self.repository
        self._check_work_tree()
        objects, id_length = (
            (repository.objects, repository.id_length) if repository else (None, 40)
        )
        blobs = Blobs(objects, id_length, self.lfs, settings)
        root = top = Folder(WorkTree(self.top, repository, self.config, Index(repository), blobs))
        for name in self.root.relative_to(self.top).parts:
            root = root.enter(os.fsencode(name))
        if root.is_ignored and not root.has_tracked_files:
            # The user has named it, so it is read as a folder that has nothing to do with Git.
            root = top = Folder(WorkTree(self.root, None, Config(), Index(None), blobs))
        return WorkingTree(top, root, self._url_for_submodules(url))

    def commit(self, ref: str, shown: str, settings: Settings) -> tuple[str, str]:
        """The ids of the commit that a branch, a tag or some digits name, and of its tree."""
        assert self.repository
        commit = find_commit(self.repository, ref, shown, settings.max_git_object_bytes)
        return commit.id(self.repository.id_length), commit.link("tree")

    def committed_tree(self, id: str, source: Source, settings: Settings) -> Tree:
        assert self.repository
        origin = Source("git", self._url_for_submodules(source.url))
        prefix = "".join(f"{name}/" for name in self.root.relative_to(self.top).parts)
        whole = GitTree(self.repository.objects, id, origin, settings)
        return Subtree.of(whole, prefix, str(source))

    def _check_work_tree(self) -> None:
        """With `core.worktree`, the files that Git would commit may be in another folder."""
        repository, setting = self.repository, self.config.get("core.worktree")
        if repository and setting and repository.git_dir == repository.common_dir:
            folder = (repository.git_dir / setting).resolve()
            if folder != self.top:
                raise InvalidRequest(f"core.worktree puts the files of {self.top} in {folder}")

    def _url_for_submodules(self, url: str) -> str:
        if self.root == self.top and origin_of(url):
            return url
        urls = dict(self.config.subsections("remote", "url"))
        return self.config.rewritten(urls.get("origin") or next(iter(urls.values()), str(self.top)))
