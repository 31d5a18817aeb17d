"""Git's own `upload-pack` behind smart HTTP, and repositories that are cheap to commit to."""

import gzip
import itertools
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from dulwich.object_store import DiskObjectStore, commit_tree_changes
from dulwich.objects import Blob, Commit, ShaFile, Tag, Tree
from dulwich.protocol import pkt_line
from dulwich.refs import DiskRefsContainer

from tests.support import programs
from tests.support.objects import request
from tests.support.web import Reply, WebServer

_AUTHOR = b"Test <test@example.test>"
_ROUTE = re.compile(r"/(?P<name>.+?)(\.git)?/(?P<action>info/refs|git-upload-pack)")
ISOLATED = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": "/dev/null"}


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Submodule:
    """Committing one also writes `.gitmodules`, unless the same commit gives that file."""

    url: str
    sha: str


class Repository:
    """A bare repository in the folder `path`. It may be made anywhere, with no server."""

    def __init__(self, path, url="", default="main"):
        self.path, self.url, self.default = path, url, default
        for folder in ("objects/pack", "refs/heads"):
            (path / folder).mkdir(parents=True)
        (path / "HEAD").write_text(f"ref: refs/heads/{default}\n")
        (path / "config").write_text("[core]\nrepositoryformatversion = 0\nbare = true\n")
        self.objects = DiskObjectStore(path / "objects", loose_compression_level=1)
        self._refs = DiskRefsContainer(bytes(path))
        self._submodules = {}
        self._clock = itertools.count(1_700_000_000)

    def head(self, branch=None):
        """The branch's commit, or None."""
        sha = self._refs.read_ref(f"refs/heads/{branch or self.default}".encode())
        return sha and sha.decode()

    def set_ref(self, name, sha):
        """Move a full ref name anywhere, as a force push does. None deletes it."""
        if sha is None:
            del self._refs[name.encode()]
        else:
            self._refs[name.encode()] = sha.encode()

    def commit(self, files, branch=None, sign=None):
        """Change these files; None deletes. A new branch starts from the default one.

        `sign` turns the commit's bytes into its signature.
        """
        parent = self.head(branch) or self.head()
        tree = self.objects[self.objects[parent.encode()].tree] if parent else Tree()
        files = self._gitmodules(files) | files
        changes = [(path.encode(), *self._entry(value)) for path, value in files.items()]
        tree = commit_tree_changes(self.objects, tree, changes)
        return self.commit_tree(tree, parent, branch, sign)

    def commit_tree(self, tree, parent=None, branch=None, sign=None):
        """Commit a tree, given by its id, that is in `objects` already."""
        commit = Commit()
        commit.tree, commit.parents = tree, [parent.encode()] if parent else []
        commit.author = commit.committer = _AUTHOR
        commit.author_time = commit.commit_time = next(self._clock)
        commit.author_timezone = commit.commit_timezone = 0
        commit.message = b"Change\n"
        if sign:
            commit.gpgsig = sign(commit.as_raw_string()).strip()
        self.set_ref(f"refs/heads/{branch or self.default}", self.add(commit))
        return commit.id.decode()

    def tag(self, name, annotated=False, sha=None):
        """Tag the default branch's commit, or `sha`. A tag of this name moves."""
        sha = sha or self.head()
        if annotated:
            tag = Tag()
            tag.name, tag.tagger, tag.message = name.encode(), _AUTHOR, b"Release\n"
            tag.tag_time, tag.tag_timezone = next(self._clock), 0
            tag.object = type(self.objects[sha.encode()]), sha.encode()
            sha = self.add(tag)
        self.set_ref(f"refs/tags/{name}", sha)
        return sha

    def allow_filters(self, by_id=False):
        """Let clients ask for packs without some objects, as the large hosts do.

        Version 2 always sends any object by its id. Version 0 does so only with `by_id`.
        """
        self.configure(f"[uploadpack]\nallowFilter = true\nallowAnySHA1InWant = {by_id}")

    def configure(self, text):
        with open(self.path / "config", "a") as config:
            config.write(f"{text}\n")

    def lose(self, id):
        """Delete an object, as a damaged disk or a garbage collection does."""
        (self.path / "objects" / id[:2] / id[2:]).unlink()

    def request(self, **options):
        return request("Git", self.url, **options)

    def add(self, git_object):
        self.objects.add_object(git_object)
        return git_object.id.decode()

    def _entry(self, value):
        match value:
            case None:
                return None, None
            case Submodule():
                return 0o160000, value.sha.encode()
            case Link():
                return 0o120000, self.add(Blob.from_string(value.target.encode())).encode()
        content = value.encode() if isinstance(value, str) else value
        return 0o100644, self.add(Blob.from_string(content)).encode()

    def _gitmodules(self, files):
        added = {path: value.url for path, value in files.items() if isinstance(value, Submodule)}
        self._submodules |= added
        sections = (
            f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n'
            for path, url in self._submodules.items()
        )
        return {".gitmodules": "".join(sections)} if added else {}


def raw_tree(repository, *rows):
    """Add a tree of any rows, each a `mode name` and an id."""
    content = b"".join(head + b"\0" + bytes.fromhex(id) for head, id in rows)
    return repository.add(ShaFile.from_raw_string(Tree.type_num, content))


def git(folder, *arguments):
    """What real git prints in this folder. It must succeed."""
    command = [programs.git(), "-C", folder, *arguments]
    done = subprocess.run(command, env=ISOLATED, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def upload_pack(path, version, *options):
    """The command and the environment that serve the repository at `path`."""
    command = [programs.git(), "upload-pack", *options, path]
    return command, {**ISOLATED, "GIT_PROTOCOL": version}


class GitServer(WebServer):
    """`protocol=0` is a server that knows no version 2. It may also refuse `shallow` fetches, or
    any `by_sha` of a commit that no ref names. `packs` lists the size of each pack that was sent.
    With `filters`, every repository allows them, and so may be fetched in part.
    """

    def __init__(self, *, protocol=2, shallow=True, by_sha=True, filters=False, **options):
        programs.git()  # Installed now, and not within a fetch's time limit.
        super().__init__(**options)
        self.protocol, self.shallow, self.by_sha = protocol, shallow, by_sha
        self.filters = filters
        self.folder = Path(tempfile.mkdtemp(prefix="git-server-"))
        self.repositories, self.packs = {}, []

    def __exit__(self, *error):
        super().__exit__(*error)
        shutil.rmtree(self.folder, ignore_errors=True)

    def repository(self, files=None, name="app", default="main"):
        """Served at `/name.git`, which is its `url`, and at `/name`."""
        made = Repository(self.folder / f"{name}.git", f"{self.url}/{name}.git", default)
        self.repositories[name] = made
        if self.filters:
            made.allow_filters(by_id=True)
        if files is not None:
            made.commit(files)
        return made

    def answer(self, call):
        route = _ROUTE.fullmatch(unquote(call.path))
        if not route or not (repository := self.repositories.get(route["name"])):
            return super().answer(call)
        version = call.headers.get("Git-Protocol", "") if self.protocol == 2 else ""
        if route["action"] == "info/refs":
            kind, body = "advertisement", self._advertise(repository, version)
        else:
            packed = call.headers.get("Content-Encoding") == "gzip"
            asked = gzip.decompress(call.body) if packed else call.body
            kind, body = "result", self._upload(repository, version, asked)
        return Reply(200, body, {"Content-Type": f"application/x-git-upload-pack-{kind}"})

    def _run(self, repository, version, *options, stdin=b""):
        command, env = upload_pack(repository.path, version, "--stateless-rpc", *options)
        return subprocess.run(command, env=env, input=stdin, capture_output=True).stdout

    def _advertise(self, repository, version):
        body = self._run(repository, version, "--advertise-refs")
        if not self.shallow:  # A word of the same length keeps the framing.
            body = re.sub(rb"(?<=[ =])shallow(?=[ \n])", b"nothing", body)
        return body if version else pkt_line(b"# service=git-upload-pack\n") + b"0000" + body

    def _upload(self, repository, version, asked):
        if not self.shallow and b"deepen " in asked:
            return pkt_line(b"ERR shallow fetches are refused")
        if not self.by_sha:
            tips = self._run(repository, "", "--advertise-refs")
            if any(sha not in tips for sha in re.findall(rb"want (\w{40})", asked)):
                return pkt_line(b"ERR want not valid")
        body = self._run(repository, version, stdin=asked)
        if b"PACK" in body:
            self.packs.append(len(body))
        return body
