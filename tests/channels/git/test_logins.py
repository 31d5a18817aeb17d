"""Logins at one URL share objects, but only those of commits that the server shows to both."""

import random
import sqlite3
import zlib
from contextlib import closing

import pytest
from dulwich.objects import Blob
from dulwich.protocol import pkt_line

from tests.servers.git import GitServer, raw_tree
from tests.servers.ssh import SshServer, key
from tests.support.objects import basic, cm, request
from tests.support.service import Service
from tests.support.web import Reply

SECRET = cm("secret", "hidden")
HEAVY = {"app/app.yaml": f"{cm('app')}# {random.Random(0).randbytes(50_000).hex()}"}


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("lazy"), git_small_bytes=0, fetch_attempts=1) as service:
        yield service


@pytest.fixture(params=["whole", "small", "by id"])
def setup(request, start):
    """A service and a server, for each way in which a commit is fetched."""
    service = request.getfixturevalue("lazy" if request.param == "by id" else "service")
    return service, start(TwoFaced, filters=request.param != "whole")


class TwoFaced(GitServer):
    """Shows the user `guest` the repository `guest` in place of `app`, if there is one."""

    def answer(self, call):
        if (
            call.headers.get("Authorization") == basic("guest", "t")
            and "guest" in self.repositories
        ):
            call.target = call.target.replace("/app.git", "/guest.git")
        return super().answer(call)


def as_user(server, user, **options):
    login = {"user": user, "accessToken": "t"}
    return request("Git", f"{server.url}/app.git", credentials=login, **options)


def stores(service):
    return set((service.folder / "cache").glob("git-*"))


def fetches(server):
    return [call.body for call in server.calls if b"want " in call.body]


@pytest.mark.parametrize("selector", ["branch", "tag", "abbreviation", "login in the URL"])
def test_a_rotated_token_fetches_no_file_again(setup, selector):
    service, server = setup
    repository, before = server.repository(HEAVY | {"z.yaml": cm("z")}), stores(service)
    repository.tag("v1", annotated=True)
    at = {"tag": {"git-tag": "v1"}, "abbreviation": {"git-desired-commit": repository.head()[:8]}}
    for user in ("old", "new"):
        server.calls.clear()
        body = as_user(server, user, at=at.get(selector))
        if selector == "login in the URL":
            body = request("Git", repository.url.replace("//", f"//{user}:t@"))
        assert service.resolve(body).data == {"app": "1", "z": "1"}
    # The server has not named a commit that is selected by its id, so it has to send it.
    assert len(fetches(server)) == (selector == "abbreviation")
    assert len(stores(service) - before) == 1


def test_after_a_rotation_a_push_costs_only_what_changed(setup):
    service, server = setup
    repository = server.repository(HEAVY)
    for user in ("old", "new"):
        service.resolve(as_user(server, user))
    server.packs.clear()
    repository.commit({"b.yaml": cm("b")})
    assert service.resolve(as_user(server, "new")).data == {"app": "1", "b": "1"}
    assert sum(server.packs) < 2000


def test_what_two_logins_fetch_is_stored_once(setup):
    service, server = setup
    repository, before = server.repository(HEAVY), stores(service)
    for user in ("old", "new"):
        repository.commit({"user": user})
        service.resolve(as_user(server, user))
    [path] = stores(service) - before
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM objects WHERE size > 50000").fetchone() == (
            1,
        )


def test_a_rotated_ssh_key_fetches_nothing_again(service, start):
    server = start(SshServer)
    server.authorized.append(key("next").public)
    repository = server.repository(HEAVY)
    service.resolve(repository.request(credentials=server.credentials))
    server.commands.clear()
    rotated = repository.request(credentials={"sshKey": key("next").private()})
    assert service.resolve(rotated).data == {"app": "1"}
    assert len(server.commands) == 1


def test_other_trust_settings_share_nothing(setup):
    service, server = setup
    server.repository(HEAVY)
    service.resolve(as_user(server, "one"))
    server.packs.clear()
    service.resolve(as_user(server, "two", insecure=True))
    assert sum(server.packs) > 50_000


@pytest.fixture
def hidden(setup):
    """A repository whose commit the owner has fetched, and the empty one that a guest sees."""
    service, server = setup
    own, shown = server.repository({"dir/secret.yaml": SECRET}), server.repository(name="guest")
    own.tag("v1", annotated=True)
    assert service.resolve(as_user(server, "owner", at={"git-tag": "v1"})).data
    server.calls.clear()
    return own, shown


def assert_is_refused(service, body):
    response = service.post(body)
    assert response.status_code != 200
    assert "hidden" not in response.text


def test_a_pinned_commit_that_is_hidden_is_not_served_nor_offered(setup, hidden):
    (service, server), (own, shown) = setup, hidden
    shown.commit({"a.yaml": cm("a")})
    for id in (own.head(), (own.path / "refs/tags/v1").read_text().strip(), own.head()[:8]):
        service.refusal(as_user(server, "guest", at={"git-desired-commit": id}), "RevisionNotFound")
    assert service.resolve(as_user(server, "guest")).data == {"a": "1"}
    assert not any(f"have {own.head()}".encode() in body for body in fetches(server))


@pytest.mark.parametrize("named", ["blob", "subtree", "root", "parent", "tag"])
def test_a_push_that_names_anothers_object_does_not_get_it(setup, hidden, named):
    (service, server), (own, shown) = setup, hidden
    root = own.objects[own.objects[own.head().encode()].tree]
    at = None
    shown.commit({"a.yaml": cm("a")})  # This moves its clock, so no commit equals the hidden one.
    if named == "blob":
        blob = Blob.from_string(SECRET.encode()).id.decode()
        shown.commit_tree(raw_tree(shown, (b"100644 a.yaml", blob)).encode())
    elif named == "subtree":
        shown.commit_tree(raw_tree(shown, (b"40000 dir", root[b"dir"][1].decode())).encode())
    elif named == "root":
        shown.commit_tree(root.id)
    elif named == "parent":
        shown.commit_tree(raw_tree(shown).encode(), parent=own.head())
        service.resolve(as_user(server, "guest", allowEmpty=True))
        at = {"git-desired-commit": own.head()}
    else:
        tag = own.objects[(own.path / "refs/tags/v1").read_bytes().strip()]
        at = {"git-desired-commit": shown.add(tag)}
    assert_is_refused(service, as_user(server, "guest", at=at))
    # The guest's failure has cost the owner nothing.
    server.calls.clear()
    assert service.resolve(as_user(server, "owner", name="other")).data == {"secret": "hidden"}
    assert fetches(server) == []


def test_a_hidden_commit_does_not_come_along_as_a_file_or_a_folder(lazy, start):
    server = start(TwoFaced, filters=True)
    own, shown = server.repository({"secret.yaml": SECRET}), server.repository(name="guest")
    secret = own.head()
    lazy.resolve(as_user(server, "owner"))
    for repository in (own, shown):
        blob = repository.add(Blob.from_string(cm("a").encode()))
        app = raw_tree(repository, (b"100644 a.yaml", blob))
        odd = raw_tree(repository, (b"40000 dir", secret), (b"100644 file", secret))
        top = raw_tree(repository, (b"40000 app", app), (b"40000 odd", odd))
    shown.set_ref("refs/heads/main", shown.add(own.objects[own.commit_tree(top.encode()).encode()]))
    for user in ("owner", "guest"):
        lazy.resolve(as_user(server, user, at={"git-path": "app"}))
        lazy.post(as_user(server, user, at={"git-path": "odd"}))
    lazy.refusal(as_user(server, "guest", at={"git-desired-commit": secret}), "RevisionNotFound")


def test_anothers_object_is_no_base_for_a_delta(setup, hidden):
    (service, server), (_, shown) = setup, hidden
    copied = SECRET + "\n"
    commit = shown.objects[shown.commit({"a.yaml": copied}).encode()]
    delta = bytes([len(SECRET), len(copied), 0x90, len(SECRET), 1]) + b"\n"
    base = Blob.from_string(SECRET.encode()).sha().digest()
    pack = b"PACK\0\0\0\2\0\0\0\3"
    for kind, content in (
        (1, commit.as_raw_string()),
        (2, shown.objects[commit.tree].as_raw_string()),
    ):
        pack += bytes([0x80 | kind << 4 | len(content) & 15, len(content) >> 4])
        pack += zlib.compress(content)
    pack += bytes([0x70 | len(delta)]) + base + zlib.compress(delta) + bytes(20)
    reply = Reply(200, pkt_line(b"packfile\n") + pkt_line(b"\1" + pack) + b"0000")
    server.intercept = lambda call: reply if b"want " in call.body else None
    assert_is_refused(service, as_user(server, "guest"))
    # The pack is sound, as the owner can use it.
    hidden[0].set_ref("refs/heads/copy", hidden[0].add(commit))
    assert service.resolve(as_user(server, "owner", at={"git-branch": "copy"})).data
