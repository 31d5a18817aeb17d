"""A Git server that also speaks the batch API of Git LFS, and a working copy with real git-lfs."""

import hashlib
import json
import subprocess

from tests.servers.git import ISOLATED, GitServer
from tests.support import programs
from tests.support.web import Reply

ATTRIBUTES = "filter=lfs diff=lfs merge=lfs -text"


def oid_of(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def pointer(content):
    size = len(content.encode() if isinstance(content, str) else content)
    return (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid_of(content)}\nsize {size}\n"
    )


class LfsServer(GitServer):
    """Its repositories share `objects`, by oid. A batch sends the client to the server `storage`.

    `action` and `extra` are added to each download action, and to each object, of a batch.
    """

    def __init__(self, **options):
        super().__init__(**options)
        self.objects, self.storage, self.action, self.extra = {}, self, {}, {}

    def keep(self, files):
        """Store the files' contents, and return their pointers by path."""
        for content in files.values():
            self.objects[oid_of(content)] = content
        return {path: pointer(content) for path, content in files.items()}

    @property
    def batches(self):
        return [call for call in self.calls if call.path.endswith("/objects/batch")]

    @property
    def downloads(self):
        return [call for call in self.calls if call.path.startswith("/objects/")]

    def answer(self, call):
        if call.path.endswith("/objects/batch"):
            objects = [self._describe(asked) for asked in json.loads(call.body)["objects"]]
            media_type = {"Content-Type": "application/vnd.git-lfs+json"}
            return Reply(200, json.dumps({"objects": objects}), media_type)
        if call.path.startswith("/objects/"):
            return Reply(200, self.objects[call.path.removeprefix("/objects/")])
        return super().answer(call)

    def _describe(self, asked):
        if asked["oid"] not in self.storage.objects:
            return asked | {"error": {"code": 404, "message": "stranger"}}
        action = {"href": f"{self.storage.url}/objects/{asked['oid']}?sig=s3cret"} | self.action
        return asked | {"actions": {"download": action}} | self.extra


def git_with_lfs(folder, *arguments, config=()):
    """Run git in the folder, with git-lfs installed and these further `name=value` settings."""
    settings = ["filter.lfs.process=git-lfs filter-process", "filter.lfs.required=true", *config]
    settings += ["user.name=Test", "user.email=test@example.test"]
    path = f"{programs.git().parent}:{programs.installed('lfs', 'git-lfs')}:/usr/bin:/bin"
    env = ISOLATED | {"PATH": path, "HOME": str(folder), "GIT_TERMINAL_PROMPT": "0"}
    command = [programs.git(), "-C", folder, *(part for s in settings for part in ("-c", s))]
    done = subprocess.run([*command, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
