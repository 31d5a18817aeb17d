"""Puts the content of examples/ on a Git server, a Helm repository and a bucket.

Each step adds or restores the example files and leaves all others, so it can be run again.
"""

import gzip
import io
import stat
import tarfile
import time
from contextlib import closing, suppress
from typing import Any, NamedTuple

import boto3
import requests
import urllib3
from botocore.config import Config
from dulwich.client import Urllib3HttpGitClient
from dulwich.errors import GitProtocolError
from dulwich.object_store import commit_tree_changes
from dulwich.objects import Blob, Commit, ObjectID, Tree
from dulwich.objectspec import parse_commit
from dulwich.refs import Ref
from dulwich.repo import MemoryRepo

from api.demo import content
from api.demo.content import Addresses, Files

MAIN = Ref(b"refs/heads/main")
TIMEOUT = 60


class Login(NamedTuple):
    user: str
    password: str


def seed(addresses: Addresses, git: Login, bucket: Login) -> None:
    """Upload all the example content. The Git repository must exist; the bucket is created."""
    push(addresses.git, git, content.files("content/git"), "Add the examples")
    _upload_charts(addresses.charts, content.files("content/charts"))
    _fill_bucket(addresses.bucket, bucket, content.files("content/bucket"))


def post(url: str, **options: Any) -> requests.Response:
    """Send a POST request with no proxy, since the servers are the demo's own."""
    with requests.Session() as session:
        session.trust_env = False
        return session.post(url, timeout=TIMEOUT, **options)


def push(url: str, login: Login, files: Files, message: str) -> None:
    """Commit the files to `main`, unless it has them already."""
    with urllib3.PoolManager(timeout=TIMEOUT) as pool, closing(MemoryRepo()) as repository:
        client = Urllib3HttpGitClient(
            url, pool_manager=pool, username=login.user, password=login.password
        )
        head = client.fetch(url, repository).refs.get(MAIN)
        if commit := _commit(repository, head, files, message):
            pack: Any = repository.generate_pack_data  # dulwich's own annotations disagree
            sent = client.send_pack(url, lambda _: {MAIN: commit}, pack)
            if refusal := (sent.ref_status or {}).get(MAIN):
                raise GitProtocolError(f"the push was refused: {refusal}")


def _commit(
    repository: MemoryRepo, head: ObjectID | None, files: Files, message: str
) -> ObjectID | None:
    store = repository.object_store
    blobs = {path.encode(): Blob.from_string(data) for path, data in files.items()}
    store.add_objects([(item, None) for item in (Tree(), *blobs.values())])
    before = parse_commit(repository, head).tree if head else Tree().id
    changes = [(path, stat.S_IFREG | 0o644, blob.id) for path, blob in blobs.items()]
    commit = Commit()
    commit.tree = commit_tree_changes(store, before, changes)
    if commit.tree == before:
        return None
    commit.parents, commit.message = [head] if head else [], message.encode()
    commit.author = commit.committer = b"channel-fetcher demo <demo@example.invalid>"
    commit.author_time = commit.commit_time = int(time.time())
    commit.author_timezone = commit.commit_timezone = 0
    store.add_object(commit)
    return commit.id


def _upload_charts(url: str, files: Files) -> None:
    for chart in sorted({path.partition("/")[0] for path in files}):
        own = {path: data for path, data in files.items() if path.startswith(f"{chart}/")}
        # Without `force`, ChartMuseum refuses a version that it already has.
        post(f"{url}/api/charts?force=true", data=_archive(own)).raise_for_status()


def _archive(files: Files) -> bytes:
    """Pack a chart with no timestamps, so that the same files always give the same digest."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), mtime=0)


def _fill_bucket(url: str, login: Login, files: Files) -> None:
    endpoint, _, bucket = url.rpartition("/")
    session = boto3.Session(login.user, login.password, region_name="us-east-1")
    config = Config(proxies={}, s3={"addressing_style": "path"})
    with closing(session.client("s3", endpoint_url=endpoint, config=config)) as s3:
        with suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=bucket)
        for key, data in files.items():
            s3.put_object(Bucket=bucket, Key=key, Body=data)
