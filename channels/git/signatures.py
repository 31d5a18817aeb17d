"""Verifies a commit's SSH or PGP signature against the keys in the channel's ConfigMap.

sshsig and pysequoia do the cryptography. They are imported on first use, since most channels list
no keys. dulwich's wrappers are not used: they read keys only from files, and reject every signature
if one listed key has expired.
"""

import base64
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from channels.git.hostkeys import matches_patterns
from channels.git.objects import GitObject
from fetcher.backend import Source
from fetcher.errors import InvalidRequest, VerificationFailed

if TYPE_CHECKING:
    from pysequoia import Cert
    from sshsig.allowed_signers import AllowedSigner

_SIGNATURE = re.compile(rb"(?m)^(gpgsig(?:-sha256)?) (.*\n(?: .*\n)*)")
_PGP_KEY = re.compile(
    r"(?s)-----BEGIN PGP PUBLIC KEY BLOCK-----.*?-----END PGP PUBLIC KEY BLOCK-----"
)
_COMMIT_TIME = re.compile(rb"> (\d{1,12}) ")
_TIME_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class _Unverified(Exception):
    """The signature is not accepted. The message continues the sentence "the commit ..."."""


def check_signature(source: Source, id: str, commit: GitObject) -> None:
    """Raise VerificationFailed if the ConfigMap lists signers and none of them signed the commit.

    If `allowedSigners` or `pgpKeys` is present but empty, nobody is allowed.
    """
    if source.config.keys().isdisjoint(["allowedSigners", "pgpKeys"]):
        return
    payload, signature = _split(commit, b"gpgsig" if len(id) == 40 else b"gpgsig-sha256")
    try:
        if signature.startswith(b"-----BEGIN SSH SIGNATURE"):
            signers = _signers(source.config.get("allowedSigners", ""))
            _check_ssh(payload, signature, signers, _time_of(commit))
        elif signature.startswith(b"-----BEGIN PGP SIGNATURE"):
            _check_pgp(payload, signature, _certificates(source.config.get("pgpKeys", "")))
        else:
            raise _Unverified("has no SSH or PGP signature" if signature else "is not signed")
    except _Unverified as error:
        raise VerificationFailed(
            f"the commit {id} of {source} {error}; sign it with a key that the channel's "
            "ConfigMap has in allowedSigners or pgpKeys"
        ) from None


def _split(commit: GitObject, header: bytes) -> tuple[bytes, bytes]:
    """Split a commit into the bytes that were signed and the signature."""
    end = commit.content.find(b"\n\n") + 1 or len(commit.content)
    headers, message = commit.content[:end], commit.content[end:]
    signature = b"".join(value for name, value in _SIGNATURE.findall(headers) if name == header)
    return _SIGNATURE.sub(b"", headers) + message, signature.replace(b"\n ", b"\n")


def _time_of(commit: GitObject) -> float:
    stamp = _COMMIT_TIME.search(b"".join(commit.fields("committer")[:1]))
    if stamp is None:
        raise _Unverified("has no valid date")
    return int(stamp[1])


def _signers(text: str) -> list["AllowedSigner"]:
    from sshsig.allowed_signers import AllowedSigner

    signers = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            try:
                signer = AllowedSigner.parse(line)
                base64.b64decode(signer.base64_key, validate=True)
                _validity(signer)
            except (ValueError, LookupError):
                raise InvalidRequest(
                    f"line {number} of allowedSigners in the channel's ConfigMap is not "
                    "of the form `name@example.com [options] ssh-ed25519 AAAA...`"
                ) from None
            signers.append(signer)
    return signers


def _validity(signer: "AllowedSigner") -> tuple[float, float]:
    def seconds(option: str, default: float) -> float:
        text = (signer.options or {}).get(option)
        if text is None:
            return default
        text = text.removesuffix("Z")
        return datetime.strptime(text, _TIME_FORMATS[len(text)]).replace(tzinfo=UTC).timestamp()

    return seconds("valid-after", 0), seconds("valid-before", float("inf"))


def _allows(signer: "AllowedSigner", key: bytes, when: float) -> bool:
    options, (start, end) = signer.options or {}, _validity(signer)
    usable = "cert-authority" not in options and matches_patterns(
        "git", options.get("namespaces", "*")
    )
    return usable and start <= when <= end and base64.b64decode(signer.base64_key) == key


def _check_ssh(
    payload: bytes, signature: bytes, signers: list["AllowedSigner"], when: float
) -> None:
    from sshsig import sshsig

    try:
        key = sshsig.SshsigSignature.from_armored(signature).public_key
        sshsig.check_signature(payload, signature)
    except NotImplementedError:
        raise _Unverified(
            "has an SSH signature of a kind that cannot be checked: ed25519 and RSA keys "
            "are supported, ECDSA keys, hardware keys and certificates are not"
        ) from None
    # sshsig raises AssertionError if the signature's algorithm differs from the key's.
    except (sshsig.InvalidSignature, ValueError, OverflowError, AssertionError):
        raise _Unverified("has an SSH signature that does not match its content") from None
    if not any(_allows(signer, key, when) for signer in signers):
        raise _Unverified(
            "is signed with an SSH key that is not allowed, or was not valid at the commit's date"
        )


def _certificates(text: str) -> list["Cert"]:
    from pysequoia import Cert

    blocks = [block.encode(errors="replace") for block in _PGP_KEY.findall(text)]
    try:
        certificates = [found for block in blocks for found in Cert.split_bytes(block)]
    except RuntimeError:
        certificates = []
    if text.strip() and not certificates:
        raise InvalidRequest(
            "pgpKeys in the channel's ConfigMap must be the output of `gpg --export --armor`"
        )
    return certificates


def _check_pgp(payload: bytes, signature: bytes, certificates: list["Cert"]) -> None:
    from pysequoia import Sig, verify

    try:
        valid = verify(
            payload, lambda _: certificates, signature=Sig.from_bytes(signature)
        ).valid_sigs
    except RuntimeError:
        valid = []
    if not valid:
        raise _Unverified("has no valid PGP signature by an allowed key")
