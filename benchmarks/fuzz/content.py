"""Targets for the files in a source."""

import gzip
from collections import deque

import orjson

from benchmarks.fuzz.target import SETTINGS, Target, joined, parts_of, pieces_of, text_of
from channels.helm.index import Index, read_index
from channels.transport import Deadline
from channels.transport.downloads import Body
from fetcher.errors import FetcherError
from fetcher.formats import archive, yamlio
from fetcher.render import plain
from fetcher.render.helm.ignore import HelmIgnore
from fetcher.render.kustomize import remotes
from tests.servers.charts import package
from tests.support.objects import chart, cm

_BLOCK = 512
_CHECKSUM = slice(148, 156)
_YAML = [
    cm("a").encode(),
    cm("a").encode("utf-16"),
    b"a: &a {x: [1, 0o7, 0x1F, 1e3, .5, y, ~, 1_000, 2001-01-01]}\nb: {<<: [*a], 1: *a}\n",
    b"--- # note\n? !!str 1\n: !!binary aGk=\nb: !!int '1'\nc: !!float 1\n---\n- |+\n  x\n- >\n y",
    b'{"apiVersion": "v1", "kind": "List", "items": [{"a": [1.5e3, "\\ud83d\\ude00", null]}]} {}',
    b"apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {generateName: a, labels: {b: 1}}\n",
]
_INDEXES = [
    b"apiVersion: v1\nentries:\n  web:\n  - description: |\n      text\n    digest: ab\n"
    b"    keywords:\n    - a\n    urls:\n    - web.tgz\n    version: 1.10\n"
    b"  - name: 'a\n      b'\n    version: 2.0.0\n    urls: [x]\n  - null\ngenerated: now\n",
    b"entries:\n  web:\n    - &a\n      version: 1\n    - <<: *a\n      urls: [x]\ngenerated: x\n",
    b'{"entries": {"web": [{"version": "1", "urls": ["\\ud83d\\ude00"], "digest": "a"}]}}',
]
_REMOTES = [
    b"https://git.example.test/org/repo//base?ref=v1&timeout=5",
    b"git::ssh://git@[::1]:22/org/repo.git/base?version=a%20b",
    b"git@example.test:org/_git/repo/base",
    b"github.com/org/repo/base",
    b"https://raw.example.test/org/releases/download/app.yaml",
]


def _read_yaml(data: bytes) -> None:
    """Check that parsed YAML can be written as JSON, and survives a round trip through YAML."""
    documents = yamlio.load_all(data, "file", SETTINGS)
    orjson.dumps(documents)
    try:
        again = yamlio.load_all(yamlio.dump_all(documents).encode(), "file", SETTINGS)
    except FetcherError as error:
        raise AssertionError("what was written is refused") from error
    assert again == documents, "what was written reads back differently"
    yamlio.load_all(data, "file", SETTINGS, text=True)


def _read_manifests(data: bytes) -> None:
    orjson.dumps(plain.render_file(data, "file.yaml", SETTINGS), default=vars)


def _read_index(data: bytes) -> None:
    """Check that small chunks, which bypass the fast path, give the same index as one chunk."""

    def read(size: int) -> Index:
        body = Body(deque(pieces_of(data, size)), True, "the index", Deadline(SETTINGS))
        return read_index(body, SETTINGS)

    whole, piecemeal = read(len(data) + 1), read(7)
    assert whole.versions("web") == piecemeal.versions("web"), "the chunks' size matters"


def _unpack_chart(data: bytes) -> None:
    packed = data if data.startswith(b"\x1f") else gzip.compress(_with_checksums(data), 0)
    for path in archive.unpack(packed, "the chart", SETTINGS, lambda: None):
        assert not {"", ".", ".."} & set(path.split("/")), "a path is not within the chart"


def _with_checksums(tar: bytes) -> bytes:
    """Correct the checksum of each tar header, or tarfile would reject every mutated header."""
    blocks = [bytearray(block) for block in pieces_of(tar, _BLOCK)]
    for block in blocks:
        if b"ustar" in block[257:262]:
            block[_CHECKSUM] = b" " * 8
            block[_CHECKSUM] = b"%06o\0 " % sum(block)
    return b"".join(blocks)


def _read_remote(data: bytes) -> None:
    remotes.git_folder(text_of(data))
    remotes.names_file(text_of(data))


def _read_helmignore(data: bytes) -> None:
    content, path = parts_of(data, 2)
    HelmIgnore(content, ".helmignore").ignores(text_of(path), is_folder=True)


def targets() -> dict[str, Target]:
    packed = package(chart() | {"templates/" + "long" * 30: "x"})
    tar = gzip.decompress(packed).rstrip(b"\0") + bytes(3 * _BLOCK)
    return {
        "yaml": Target(_read_yaml, _YAML),
        "manifests": Target(_read_manifests, _YAML),
        "index": Target(_read_index, _INDEXES),
        "chart-archive": Target(_unpack_chart, [packed, tar]),
        "kustomize-remotes": Target(_read_remote, _REMOTES, refusals=()),
        "helmignore": Target(_read_helmignore, [joined(b"/a/*.[^t]x\\*\n# b\nc?/", b"a/b.tx")]),
    }
