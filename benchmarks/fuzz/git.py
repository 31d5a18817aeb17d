"""Targets for what a Git server sends, and for `knownHosts` and `allowedSigners`."""

import base64
import hashlib
import hmac
import zlib
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from dulwich.protocol import pkt_line
from paramiko import Ed25519Key

from benchmarks.fuzz.target import (
    SEPARATOR,
    SETTINGS,
    Target,
    joined,
    parts_of,
    pieces_of,
    text_of,
)
from channels.git import protocol
from channels.git.conversation import Conversation, DuplexClient, StatelessClient
from channels.git.hostkeys import HostKeys
from channels.git.objects import GitObject, ObjectKind
from channels.git.pack import Incomplete, Unpacker
from channels.git.screening import read_advertisement
from channels.git.signatures import check_signature
from channels.git.store import GitStores
from channels.git.stream import Malformed, Refused, Stream, Truncated
from channels.transport import Deadline
from fetcher.backend import Source
from fetcher.cache.disk import DiskCache
from fetcher.errors import FetcherError
from fetcher.settings import MIB

# The backend turns these into typed errors.
_REFUSALS = (FetcherError, Truncated, Incomplete, Malformed, Refused, protocol.NoSuchObject)
_ID = "1" * 40
_HOST = "[git.example.test]:2222"
_URL = "ssh://git.example.test:2222/app"
_OFFSET_DELTA, _ID_DELTA = 6, 7
_COMMIT = f"tree {_ID}\nparent {_ID}\ncommitter A <a@example.test> 1700000000 +0000\n".encode()
_TREE = b"100644 a\0%b40000 b\0%b120000 c\0%b160000 d\0%b" % ((bytes(20),) * 4)


def _read_conversation(data: bytes) -> None:
    client = DuplexClient if len(data) % 2 else StatelessClient
    stream, wanted = Stream(pieces_of(data, 100), SETTINGS), protocol.RefFilter(("HEAD", "refs/"))
    advertisement = read_advertisement(stream, wanted, SETTINGS)
    conversation = Conversation(client, advertisement, lambda _: stream, SETTINGS)
    conversation.refs(wanted)
    list(conversation.pack(protocol.PackRequest([_ID], [_ID], shallow=True)))


def _packets(*lines: str | None) -> bytes:
    return b"".join(pkt_line(line.encode() if line else None) for line in lines)


def _conversations() -> list[bytes]:
    pack = ("\2progress", "\1PACK", None)
    version_2 = _packets(
        *("version 2\n", "agent=git\n", "fetch=shallow filter\n", None),
        *(f"{_ID} refs/tags/v1 peeled:{_ID}\n", "unborn HEAD\n", None, "packfile\n", *pack),
    )
    version_0 = _packets(
        *("# service=git-upload-pack\n", None, f"{_ID} HEAD\0shallow side-band-64k ofs-delta\n"),
        *(f"{_ID} refs/tags/v1\n", f"{_ID} refs/tags/v1^{{}}\n", None),
        *(f"shallow {_ID}\n", None, f"ACK {_ID} common\n", f"ACK {_ID}\n", *pack),
    )
    return [version_2, version_0, version_2.replace(b"packfile", b"ERR file")]


def _unpack(stores: GitStores, data: bytes) -> None:
    pack = data if data.startswith(b"PACK") else _pack_of(data)
    Unpacker(stores.in_memory(), 40, SETTINGS, Deadline(SETTINGS)).unpack(pieces_of(pack, 100))


def _pack_of(data: bytes) -> bytes:
    """Build a pack from uncompressed records, since zlib's checksum rejects most mutated packs.

    A record is an object type, a delta's base if it has one, and the content.
    """
    objects = []
    for record in filter(None, data.split(SEPARATOR)):
        kind = record[0] & 7
        start = 1 + {_OFFSET_DELTA: 1, _ID_DELTA: 20}.get(kind, 0)
        size = len(record[start:])
        head = bytes([128 | kind << 4 | size & 15, 128 | size >> 4 & 127, size >> 11 & 127])
        objects.append(head + record[1:start] + zlib.compress(record[start:], 0))
    return b"PACK\0\0\0\2" + len(objects).to_bytes(4) + b"".join(objects) + bytes(20)


def _packs() -> list[bytes]:
    blob, delta = GitObject(ObjectKind.blob, b"hello"), b"\5\7\x91\0\5\2!!"
    by_id = b"\7" + bytes.fromhex(blob.id(40)) + delta
    records = joined(by_id, b"\3" + blob.content, b"\6\x13" + delta, b"\2" + _TREE)
    return [records, _pack_of(records)]


def _read_object(data: bytes) -> None:
    if data.startswith(b"tree "):
        commit = GitObject(ObjectKind.commit, data)
        commit.link("tree")
        commit.links("parent")
    else:
        list(GitObject(ObjectKind.tree, data).entries(40))


def _fields(*values: bytes) -> bytes:
    return b"".join(len(value).to_bytes(4) + value for value in values)


def _check_host(key: Ed25519Key, data: bytes) -> None:
    source, keys = Source("git", _URL, config={"knownHosts": text_of(data)}), HostKeys(SETTINGS)
    keys.expected_types(source, _HOST)
    keys.check(source, _HOST, key)


def _known_hosts(key: bytes) -> list[bytes]:
    hashed = b"|1|c2FsdA==|" + base64.b64encode(hmac.digest(b"salt", _HOST.encode(), "sha1"))
    hosts = (_HOST.encode(), hashed, b"# note\n@revoked *.example.*,!a?")
    return [b"%b ssh-ed25519 %b me\n" % (host, base64.b64encode(key)) for host in hosts]


def _check_signer(data: bytes) -> None:
    signers, commit, signature = parts_of(data, 3)
    lines = [b"-----BEGIN SSH SIGNATURE-----", base64.b64encode(signature)]
    header = b"gpgsig " + b"\n ".join([*lines, b"-----END SSH SIGNATURE-----\n"])
    source = Source("git", _URL, config={"allowedSigners": text_of(signers)})
    check_signature(source, _ID, GitObject(ObjectKind.commit, commit + header + b"\nChange\n"))


def _signed_commit(private: Ed25519PrivateKey, key: bytes) -> bytes:
    scope = _fields(b"git", b"", b"sha512")
    signed = b"SSHSIG" + scope + _fields(hashlib.sha512(_COMMIT + b"\nChange\n").digest())
    proof = _fields(_fields(b"ssh-ed25519", private.sign(signed)))
    options = b'namespaces="git",valid-after="20200101",valid-before="203001010000Z"'
    signers = b"a@example.test %b ssh-ed25519 %b" % (options, base64.b64encode(key))
    return joined(signers, _COMMIT, b"SSHSIG\0\0\0\1" + _fields(key) + scope + proof)


def targets(folder: Path) -> dict[str, Target]:
    stores = GitStores(DiskCache(folder / "cache", MIB))
    private = Ed25519PrivateKey.from_private_bytes(bytes(32))
    key = _fields(b"ssh-ed25519", private.public_key().public_bytes_raw())
    return {
        "git-protocol": Target(_read_conversation, _conversations(), _REFUSALS),
        "git-pack": Target(partial(_unpack, stores), _packs(), _REFUSALS),
        "git-objects": Target(_read_object, [_COMMIT, _TREE], _REFUSALS),
        "known-hosts": Target(partial(_check_host, Ed25519Key(data=key)), _known_hosts(key)),
        "allowed-signers": Target(_check_signer, [_signed_commit(private, key)]),
    }
