"""How the keys of a Channel's Secret and ConfigMap are read, and what is reported as unused."""

import base64
import copy

import pytest

from tests.servers.bucket import BucketServer
from tests.servers.charts import ChartServer
from tests.servers.git import GitServer
from tests.support.objects import basic, chart, cm
from tests.support.web import client_certificate, trust

KEYS = {"AccessKeyID": "ann", "SecretAccessKey": "pw"}


@pytest.fixture
def ask(start):
    """Builds a request for a public source of this type."""

    def build(type, **options):
        if type == "git":
            return start(GitServer).repository({"a.yaml": cm("a")}).request(**options)
        server = start(ChartServer if type == "helm" else BucketServer)
        server.publish(chart()) if type == "helm" else server.put({"a.yaml": cm("a")})
        return server.request(**options)

    return build


def with_bytes(body, key, value):
    body["references"][0]["data"][key] = base64.b64encode(value).decode()
    return body


def messages(answer, code):
    assert set(answer.warnings) <= {code}
    return "\n".join(warning["message"] for warning in answer["warnings"])


QUOTED = {'"a b"': "a b", "'it''s'\n": "it's", r'"a\"\u00e9"': 'a"é', '"a" # note': "a"}
KEPT = ["a #b", "a: b", "007", "1e3", "*a", "!a", "&a b", "null", "[a", '"a', '"a"b', '"a": "b"']
KEPT += ["'a' 'b'", r'"\q"', '"a"\n---\n"b"', "-----BEGIN A-----\nb\n-----END A-----"]


def test_only_a_quoted_scalar_loses_its_quotes(service, git):
    repository = git.repository({"a.yaml": cm("a")})
    for written, meant in (QUOTED | {value: value for value in KEPT}).items():
        git.authorization = basic("ann", meant)
        service.resolve(repository.request(credentials={"user": '"ann"', "accessToken": written}))


def test_keys_that_ocm_takes_as_they_are_keep_their_quotes(service, start, git):
    server = start(ChartServer, authorization=basic('"ann"', '"pw"'))
    server.publish(chart())
    service.resolve(server.request(credentials={"user": '"ann"', "password": '"pw"'}))
    git.authorization = basic("ann", '"pw"')
    repository = git.repository({"a.yaml": cm("a")})
    service.resolve(repository.request(credentials={"user": "ann", "password": '"pw"'}))


def test_a_buckets_keys_lose_their_quotes(service, start):
    server = start(BucketServer, key_id="ann")
    server.put({"a.yaml": cm("a")})
    quoted = {"AccessKeyID": '"ann"', "SecretAccessKey": "'pw'", "Region": '"eu-west-1"'}
    service.resolve(server.request(credentials=quoted))
    assert "/eu-west-1/" in server.calls[-1].headers["Authorization"]
    service.resolve(server.request(credentials=quoted | {"Region": '""'}))


@pytest.mark.parametrize(
    ("type", "login", "used", "unused"),
    [
        ("git", {"accessToken": "t"}, "accessToken", ["password", "passphrase", "keystore"]),
        ("helm", {"password": "pw"}, "password", ["accessToken", "sshKey"]),
        ("bucket", KEYS, "SecretAccessKey", ["password", "user"]),
    ],
)
def test_latin_1_is_an_error_only_in_a_key_that_is_used(service, ask, type, login, used, unused):
    body = ask(type, credentials=login)
    for key in unused:
        with_bytes(body, key, b"hidden\xe9")
    service.resolve(with_bytes(body, used, "hidden\ufffd".encode()))
    detail = service.refusal(with_bytes(body, used, b"hidden\xe9"), "InvalidRequest")
    assert f"{used} in the channel's Secret is not UTF-8" in detail
    assert "hidden" not in detail


def test_latin_1_around_a_pem_block_does_no_harm(service, start):
    server, login = start(ChartServer, client_certs=True), client_certificate()
    server.publish(chart())
    body = server.request(credentials=login, config=trust())
    service.resolve(with_bytes(body, "clientCert", b"name: \xe9\n" + login["clientCert"].encode()))


@pytest.mark.parametrize(
    ("type", "key", "words"),
    [
        ("git", "token", "accessToken"),
        ("git", "AccessKeyID", "sshKey"),
        ("git", "knownHosts", "from its ConfigMap"),
        ("helm", "sshKey", "password"),
        ("helm", ".dockerconfigjson", "authHeader"),
        ("bucket", "AWS_ACCESS_KEY_ID", "AccessKeyID"),
        ("bucket", "authHeader", "AccessKeyID"),
    ],
)
def test_an_unused_key_of_the_secret_is_named(service, ask, type, key, words):
    answer = service.resolve(ask(type, credentials={key: "hidden", "empty": ""}))
    text = messages(answer, "SecretKeyIgnored")
    assert (repr(key) in text, words in text) == (True, True)
    assert ("hidden" in text, "empty" in text) == (False, False)


@pytest.mark.parametrize(
    ("type", "key", "value", "words"),
    [
        ("git", "known_hosts", "", "did you mean knownHosts?"),
        ("git", "allowedSigner", "", "did you mean allowedSigners?"),
        ("git", "gpgKeys", "", "did you mean pgpKeys?"),
        ("git", "password", "hidden", "only from a Secret"),
        ("helm", "ca.crt", "", "did you mean caCerts?"),
        ("helm", "plainHTTP", "yes", 'counts as "false"'),
        ("helm", "pgpKeys", "", "this type uses"),
        ("bucket", "loginOrigin", "", "did you mean loginOrigins?"),
    ],
)
def test_a_near_miss_in_the_config_map_is_named(service, ask, type, key, value, words):
    text = messages(service.resolve(ask(type, config={key: value})), "ConfigKeyIgnored")
    assert (repr(key) in text, words in text, "hidden" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("type", "at", "ignored"),
    [
        ("helm", {"git-branch": "main", "bucket-path": "a"}, ["bucket-path", "git-branch"]),
        ("bucket", {"git-path": "a"}, ["git-path"]),
        ("git", {"bucket-path": "a"}, ["bucket-path"]),
        ("git", {"git-branch": "main", "github-branch": "old"}, ["github-branch"]),
        ("git", {"github-path": "/", "git-path": "a"}, ["git-path"]),
        ("git", {"git-branch": "main", "github-branch": "main", "git-clone-depth": "9"}, []),
    ],
)
def test_an_annotation_with_no_effect_is_named(service, ask, type, at, ignored):
    lines = messages(service.resolve(ask(type, at=at)), "SettingIgnored").splitlines()
    assert [line.split()[2] for line in lines] == ignored


def test_a_commit_hides_a_tag_and_a_branch_beside_them_is_ordinary(service, git):
    repository = git.repository({"a.yaml": cm("a")})
    repository.tag("v1")
    tag, commit = {"git-tag": "v1"}, {"git-desired-commit": repository.head()}
    for at, warnings in [(tag, []), (commit, []), (tag | commit, ["SettingIgnored"])]:
        answer = service.resolve(repository.request(at={"git-branch": "main", **at}))
        assert answer.warnings == warnings


def test_what_is_used_somewhere_is_quiet(service, ask):
    login = dict.fromkeys(["user", "accessToken", "password", "authHeader", "sshKey"], "x")
    config = {"plainHTTP": "False", "path": "a", "README": "b"}
    assert service.resolve(ask("git", credentials=login, config=config)).warnings == []
    config = {"loginOrigins": "https://a.test ssh://a.test", "knownHosts": ""}
    assert service.resolve(ask("bucket", credentials=login | KEYS, config=config)).warnings == []

    body = ask("git", at={"git-branch": "main", "bucket-path": "a"})
    mirror = copy.deepcopy(ask("bucket")["channels"][0])
    mirror["metadata"]["name"] = "mirror"
    body["channels"].append(mirror)
    body["subscription"]["spec"]["secondaryChannel"] = "channels/mirror"
    assert service.resolve(body).warnings == []
