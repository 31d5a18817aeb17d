"""Loads the private SSH key from a channel's Secret, in OpenSSH's format or PEM."""

import base64
import io
from contextlib import suppress

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko import ECDSAKey, Ed25519Key, PKey, RSAKey, SSHException

from fetcher.errors import InvalidRequest

# The rounds of key derivation cannot be interrupted, so they are limited. ssh-keygen uses 24 by
# default, and 100 is a common stricter choice.
_MAX_ROUNDS = 1000


def load_key(text: str, passphrase: str | None) -> PKey:
    pem = "".join(f"{line.strip()}\n" for line in text.splitlines()).encode(errors="replace")
    with suppress(ValueError, TypeError, UnsupportedAlgorithm, SSHException):
        try:
            return _for_paramiko(_parse(pem, None))
        except (TypeError, ValueError):  # The key needs a passphrase, or is not a key.
            return _for_paramiko(_parse(pem, (passphrase or "").encode(errors="replace")))
    raise InvalidRequest(
        "sshKey in the channel's Secret must be a private ed25519, ECDSA or RSA key, "
        "with its passphrase in `passphrase` if it has one"
    )


def _parse(pem: bytes, passphrase: bytes | None) -> object:
    if b"BEGIN OPENSSH PRIVATE KEY" not in pem:
        return serialization.load_pem_private_key(pem, passphrase)
    if _rounds(pem) > _MAX_ROUNDS:
        raise InvalidRequest(
            f"sshKey in the channel's Secret is protected with over {_MAX_ROUNDS} rounds; "
            "lower them with `ssh-keygen -p -a 100`"
        )
    return serialization.load_ssh_private_key(pem, passphrase)


def _rounds(pem: bytes) -> int:
    """Read the number of key derivation rounds from an OpenSSH private key.

    The first three fields are the cipher's name, the KDF's name and the KDF's options. The rounds
    are the last four bytes of the options.
    """
    body = pem.partition(b"-----BEGIN OPENSSH PRIVATE KEY-----")[2].partition(b"-----END")[0]
    rest, field = base64.b64decode(body).removeprefix(b"openssh-key-v1\0"), b""
    for _ in range(3):
        end = 4 + int.from_bytes(rest[:4])
        field, rest = rest[4:end], rest[end:]
    return int.from_bytes(field[-4:])


def _for_paramiko(key: object) -> PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return ECDSAKey(vals=(key, key.public_key()))
    if not isinstance(key, ed25519.Ed25519PrivateKey):
        raise UnsupportedAlgorithm("not a kind of key that SSH servers still take")
    plain = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    return Ed25519Key(file_obj=io.StringIO(plain.decode()))
