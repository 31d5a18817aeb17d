"""Working copies that real git makes, for a user whose home is a folder of the test."""

import os
import subprocess

from tests.servers.git import Link
from tests.support import programs


class Clone:
    def __init__(self, path, home):
        self.path, self.home = path, home

    @classmethod
    def new(cls, home, files=None, *options, name="work"):
        """A repository with these files committed. `options` are those of `git init`."""
        (home / name).mkdir(parents=True)
        made = cls(home / name, home)
        made.git("init", "-b", "main", *options)
        if files:
            made.commit(files)
        return made

    @classmethod
    def of(cls, url, home, *options, name="work"):
        cls(home, home).git("clone", *options, url, name)
        return cls(home / name, home)

    def git(self, *arguments, check=True):
        env = {
            "HOME": str(self.home),
            "PATH": f"{programs.git().parent}:{programs.installed('lfs', 'git-lfs')}:/usr/bin:/bin",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        user = "-c", "user.name=Test", "-c", "user.email=test@example.test"
        command = [programs.git(), "-C", self.path, *user, "-c", "maintenance.auto=false"]
        done = subprocess.run([*command, *arguments], env=env, capture_output=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.decode(errors="surrogateescape").strip()

    def write(self, files):
        """Change these files; None deletes."""
        for name, content in files.items():
            (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if isinstance(content, Link):
                path.symlink_to(content.target)
            elif content is not None:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
                # Git trusts the times in its index only if they are older than the index.
                os.utime(path, (1_700_000_000, 1_700_000_000))

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-m", "Change")
        return self.git("rev-parse", "HEAD")
