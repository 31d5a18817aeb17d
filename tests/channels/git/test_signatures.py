import base64
import hashlib
from functools import cache

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from pysequoia import SignatureMode, Tsk, sign

from tests.servers.git import Submodule
from tests.servers.ssh import key
from tests.support.objects import cm

FILES = {"app.yaml": cm("app")}


def strings(*values):
    return b"".join(len(value).to_bytes(4) + value for value in values)


def by_ssh(name, kind="ed25519", namespace=b"git", claimed=None):
    signer = key(name, kind)
    algorithm, options = {
        "ed25519": (b"ssh-ed25519", []),
        "rsa": (b"rsa-sha2-512", [padding.PKCS1v15(), hashes.SHA512()]),
        "ecdsa": (b"ecdsa-sha2-nistp256", [ec.ECDSA(hashes.SHA256())]),
    }[kind]

    def signature(payload):
        scope = strings(namespace, b"", b"sha512")
        signed = b"SSHSIG" + scope + strings(hashlib.sha512(payload).digest())
        proof = strings(strings(claimed or algorithm, signer.secret.sign(signed, *options)))
        public = strings(base64.b64decode(signer.public.split()[1]))
        armored = base64.encodebytes(b"SSHSIG\0\0\0\1" + public + scope + proof)
        return b"-----BEGIN SSH SIGNATURE-----\n%s-----END SSH SIGNATURE-----" % armored

    return signature


@cache
def pgp(name):
    return Tsk.generate(f"{name} <{name}@example.test>")


def by_pgp(name):
    return lambda payload: sign(pgp(name).signer(), payload, mode=SignatureMode.DETACHED)


def keys():
    kinds = ("ecdsa", "rsa", "ed25519")
    signers = "".join(f"ann@example.test {key('ann', kind).public}\n" for kind in kinds)
    certificates = "".join(f"# {n}\n{pgp(n).extract_certificate()}\n" for n in ("bob", "ann"))
    return {"allowedSigners": f"# team\n{signers}", "pgpKeys": certificates}


def commit(server, signature, **options):
    repository = server.repository(**options)
    repository.commit(FILES, sign=signature)
    return repository


@pytest.mark.parametrize(
    "signature",
    [by_ssh("ann"), by_ssh("ann", "rsa"), by_pgp("ann"), by_pgp("bob")],
    ids=["ed25519", "rsa", "last pgp key", "first pgp key"],
)
def test_a_commit_signed_by_an_allowed_key_passes(service, server, signature):
    assert service.resolve(commit(server, signature).request(config=keys())).data == {"app": "1"}


UNVERIFIED = {
    "unsigned": (None, "not signed"),
    "ssh stranger": (by_ssh("eve"), "not allowed"),
    "ssh of other content": (lambda payload: by_ssh("ann")(payload + b"x"), "does not match"),
    "ssh for files": (by_ssh("ann", namespace=b"file"), "does not match"),
    "ssh of another algorithm": (by_ssh("ann", claimed=b"rsa-sha2-512"), "does not match"),
    "ssh cut short": (lambda payload: by_ssh("ann")(payload)[:90], "does not match"),
    "ecdsa": (by_ssh("ann", "ecdsa"), "ECDSA"),
    "pgp stranger": (by_pgp("eve"), "PGP"),
    "pgp of other content": (lambda payload: by_pgp("ann")(payload + b"x"), "PGP"),
    "pgp cut short": (lambda payload: by_pgp("ann")(payload)[:90], "PGP"),
    "x509": (lambda payload: b"-----BEGIN SIGNED MESSAGE-----", "no SSH or PGP"),
}


@pytest.mark.parametrize(("signature", "words"), UNVERIFIED.values(), ids=UNVERIFIED)
def test_any_other_commit_fails_even_when_it_is_cached(service, server, signature, words):
    repository = commit(server, signature)
    service.resolve(repository.request())
    detail = service.refusal(repository.request(config=keys()), "VerificationFailed")
    assert words in detail
    assert repository.head() in detail


def test_each_new_commit_is_checked(service, server):
    repository = commit(server, by_ssh("ann"))
    service.resolve(repository.request(config=keys()))
    repository.commit({"README": "no manifest changes"})
    service.refusal(repository.request(config=keys()), "VerificationFailed")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ('* namespaces="file,git" {key} a comment', None),
        ('* valid-after="20230101",valid-before="202401010000Z" {key}', None),
        ('* valid-before="20200101" {key}\n* {key}', None),
        ('* valid-before="20230101" {key}', "VerificationFailed"),
        ('* valid-after="20240101" {key}', "VerificationFailed"),
        ('* namespaces="file" {key}', "VerificationFailed"),
        ("* cert-authority {key}", "VerificationFailed"),
        ("", "VerificationFailed"),
        ("{key}", "InvalidRequest"),
        ('* valid-before="soon" {key}', "InvalidRequest"),
    ],
)
def test_allowed_signers_options(service, server, line, code):
    """The commit is dated November 2023."""
    config = {"allowedSigners": line.format(key=key("ann").public)}
    answer = service.post(commit(server, by_ssh("ann")).request(config=config)).json()
    assert answer.get("code") == code, answer


def test_keys_of_one_kind_allow_no_signature_of_the_other(service, server):
    for name, signature in [("allowedSigners", by_pgp("ann")), ("pgpKeys", by_ssh("ann"))]:
        body = commit(server, signature, name=name).request(config={name: keys()[name]})
        service.refusal(body, "VerificationFailed")


def test_pgp_keys_that_do_not_parse(service, server):
    body = commit(server, by_pgp("ann")).request(config={"pgpKeys": "0123456789ABCDEF"})
    assert "pgpKeys" in service.refusal(body, "InvalidRequest")


def test_a_submodule_needs_a_signature_on_the_same_origin_only(service, server, start):
    repository = server.repository()
    for host, code in [(start(type(server)), None), (server, "VerificationFailed")]:
        lib = commit(host, None, name="lib")
        repository.commit({"lib": Submodule(lib.url, lib.head())}, sign=by_ssh("ann"))
        assert service.post(repository.request(config=keys())).json().get("code") == code
