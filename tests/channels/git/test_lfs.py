import json
import shutil

import pytest

from tests.servers.charts import package
from tests.servers.git import Link, Submodule
from tests.servers.lfs import ATTRIBUTES, LfsServer, git_with_lfs, oid_of, pointer
from tests.servers.ssh import SshServer
from tests.support.load import in_background, stalled
from tests.support.objects import basic, chart, cm, request, under
from tests.support.programs import eventually
from tests.support.service import Service
from tests.support.web import Reply, trust

pytestmark = pytest.mark.slow

APP = {"app.yaml": cm("app")}
LOGIN = {"user": "ann", "accessToken": "s3cret"}
HEADER = basic("ann", "s3cret")


@pytest.fixture
def lfs(start):
    return start(LfsServer)


def fetched(server):
    return sorted(call.path.removeprefix("/objects/") for call in server.downloads)


def logins(calls):
    return {call.headers["Authorization"] for call in calls}


def failing(server, part, reply):
    """Answer the calls whose path has this part with the reply."""
    server.intercept = lambda call: reply if part in call.path else None


def test_manifests_values_and_archives_are_fetched_and_nothing_else(service, lfs):
    read = {
        "shared/app.txt": cm("app"),
        "web/values.yaml": "v: large\n",
        "web/charts/db-1.0.0.tgz": package(chart("db")),
        "base/kustomization.yaml": "resources: [base.yaml]",
        "base/base.yaml": cm("base"),
    }
    unread = {"video.mp4": "video", "ignored.yaml": cm("ignored"), "base/other.yaml": cm("other")}
    files = {
        **under("web", chart()),
        **lfs.keep(read | unread),
        "app.yaml": Link("shared/app.txt"),
        "empty.yaml": pointer(""),
        "lost.png": pointer("never uploaded"),
        ".kubernetesignore": "ignored.yaml",
    }
    answer = service.resolve(lfs.repository(files).request())
    assert answer.data == {"app": "1", "web": "large", "db": "default", "base": "1"}
    assert fetched(lfs) == sorted(map(oid_of, read.values()))


def test_requests_that_miss_the_same_object_share_its_download(service, lfs):
    files = {"apps/a/a.yaml": cm("a"), "apps/b.yaml": cm("b")}
    repository = lfs.repository(lfs.keep(files))
    one, both = (repository.request(at={"git-path": path}) for path in ("apps/a", "apps"))
    with stalled(lfs, lambda call: oid_of(cm("a")) in call.path) as calls:
        first = in_background(service.resolve, one)
        eventually(lambda: calls)
        second = in_background(service.resolve, both)
        eventually(lambda: oid_of(cm("b")) in fetched(lfs))
    assert (first.result().data, second.result().data) == ({"a": "1"}, {"a": "1", "b": "1"})
    assert fetched(lfs) == sorted(map(oid_of, files.values()))


@pytest.mark.parametrize("kustomized", [False, True], ids=["plain", "kustomization"])
def test_hundreds_of_files_take_a_few_batches_and_one_look_up(service, lfs, kustomized):
    files = {f"{number}.yaml": cm(f"app{number}") for number in range(210)}
    listing = {"kustomization.yaml": json.dumps({"resources": list(files)})} if kustomized else {}
    repository = lfs.repository(lfs.keep(files) | listing)
    assert len(service.resolve(repository.request()).data) == len(fetched(lfs)) == 210
    assert len(lfs.batches) < 10
    assert max(len(json.loads(call.body)["objects"]) for call in lfs.batches) == 100
    lfs.calls.clear()
    service.resolve(repository.request())
    assert (len(lfs.batches), fetched(lfs)) == (1, [])
    repository.commit(lfs.keep({"7.yaml": cm("app7", "2")}))
    assert service.resolve(repository.request()).data["app7"] == "2"
    assert fetched(lfs) == [oid_of(cm("app7", "2"))]


def test_one_missing_object_among_many_fails_the_result_until_it_is_pushed(service, lfs):
    files = lfs.keep({f"{number}.yaml": cm(f"app{number}") for number in range(9)})
    body = lfs.repository(files | {"7.yaml": pointer(cm("late"))}).request(maxAgeSeconds=3600)
    detail = service.refusal(body, "SourceNotFound")
    assert all(words in detail for words in ("7.yaml", oid_of(cm("late")), "git lfs push"))
    assert "stranger" not in detail
    lfs.keep({"7.yaml": cm("late")})
    assert len(service.resolve(body).data) == 9


@pytest.mark.parametrize(
    ("part", "reply", "code"),
    [
        ("/objects/" + oid_of(cm("app")), reply, code)
        for reply, code in [
            (Reply(200, cm("app", "2")), "VerificationFailed"),
            (Reply(200, cm("app")[:-1]), "VerificationFailed"),
            (Reply(200, cm("app") + "\n"), "VerificationFailed"),
            (Reply(200, [bytes(1000)] * 1000), "VerificationFailed"),
            (Reply(200, [cm("app")[:-1].encode()]), "SourceUnreachable"),
            (Reply(403, "stranger"), "SourceAuthFailed"),
            (Reply(404, "stranger"), "SourceNotFound"),
            (Reply(503, "stranger"), "SourceUnreachable"),
        ]
    ]
    + [
        ("batch", Reply(200, "<html>stranger</html>"), "SourceInvalid"),
        ("batch", Reply(200, '{"objects": "stranger"}'), "SourceInvalid"),
        ("batch", Reply(200, [b'{"objects": [']), "SourceUnreachable"),
        ("batch", Reply(200, '{"objects": []}'), "SourceNotFound"),
        ("batch", Reply(501, "stranger"), "SourceNotFound"),
        ("batch", Reply(401, "stranger"), "SourceAuthFailed"),
    ],
)
def test_a_faulty_server_gives_an_error_and_leaves_no_trace(service, lfs, part, reply, code):
    body = lfs.repository(lfs.keep(APP)).request()
    failing(lfs, part, reply)
    detail = service.refusal(body, code)
    assert "app.yaml is a Git LFS pointer" in detail
    assert not any(words in detail for words in ("stranger", "s3cret"))
    lfs.intercept = lambda call: None
    assert service.resolve(body).data == {"app": "1"}


@pytest.mark.parametrize(
    "action", [{"href": "file:///objects"}, {"href": ""}, {"header": {"X-Key": "a\r\nb: c"}}]
)
def test_an_action_that_cannot_be_sent_is_refused(service, lfs, action):
    lfs.action = action
    service.refusal(lfs.repository(lfs.keep(APP)).request(), "SourceInvalid")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"app.yaml": pointer("x").replace("sha256:", "sha256:../")}, "no valid oid"),
        ({"app.yaml": pointer("x").replace("oid", f"ext-0-zip sha256:{'1' * 64}\noid")}, "extens"),
        ({"app.yaml": pointer("x"), ".lfsconfig": "[lfs"}, ".lfsconfig"),
        ({"app.yaml": pointer("x"), ".lfsconfig": "[lfs]\nurl = /srv/lfs"}, ".lfsconfig"),
    ],
)
def test_bad_pointers_and_settings_fail_only_what_reads_them(service, lfs, files, words):
    repository = lfs.repository(files | {"other/app.yaml": cm("other")})
    assert words in service.refusal(repository.request(), "InvalidManifest")
    assert service.resolve(repository.request(at={"git-path": "other"})).data == {"other": "1"}


@pytest.mark.parametrize(
    ("credentials", "embedded", "header"),
    [
        (LOGIN, "", HEADER),
        (None, "ann:s3cret@", HEADER),
        ({"accessToken": "s3cret"}, "ann@", HEADER),
        ({"authHeader": "Bearer s3cret"}, "", "Bearer s3cret"),
    ],
)
@pytest.mark.parametrize("configured", [False, True], ids=["guessed", "lfsconfig"])
def test_the_login_goes_to_the_same_origin(
    service, start, credentials, embedded, header, configured
):
    lfs = start(LfsServer, authorization=header)
    lfs.repository(lfs.keep(APP) | {".lfsconfig": f"[lfs]\nurl = {lfs.url}/big" * configured})
    url = f"{lfs.url}/app".replace("//", f"//{embedded}")
    assert service.resolve(request("Git", url, credentials=credentials)).data == {"app": "1"}
    assert lfs.batches[0].path == f"{'/big' if configured else '/app.git/info/lfs'}/objects/batch"


@pytest.mark.parametrize("header", [None, "Bearer once"])
def test_another_origin_gets_the_actions_headers_and_no_login(service, start, header):
    lfs = start(LfsServer, tls=True, authorization=HEADER)
    storage, mirror = start(LfsServer, tls=True), start(LfsServer)
    lfs.storage = storage
    lfs.action = {"header": {"X-Key": "1"} | ({"authorization": header} if header else {})}
    storage.answer = lambda call: Reply(307, headers={"Location": mirror.url + call.path})
    body = lfs.repository(storage.keep(APP) | mirror.keep(APP)).request(
        credentials=LOGIN, config=trust()
    )
    assert service.resolve(body).data == {"app": "1"}
    assert (logins(storage.calls), logins(mirror.calls)) == ({header}, {None})
    assert storage.calls[0].headers["X-Key"] == "1"


def test_a_signed_address_gets_no_login(service, lfs):
    lfs.extra = {"authenticated": True}
    service.resolve(lfs.repository(lfs.keep(APP)).request(credentials=LOGIN))
    assert (logins(lfs.batches), logins(lfs.downloads)) == ({HEADER}, {None})


@pytest.mark.parametrize("setting", ["[lfs]\nurl", '[remote "origin"]\nlfsurl', "[LFS]\nURL"])
def test_lfsconfig_may_name_another_server_which_gets_no_login(service, start, lfs, setting):
    other = start(LfsServer, tls=True)
    repository = lfs.repository(other.keep(APP) | {".lfsconfig": f'{setting} = "{other.url}/x/"'})
    body = repository.request(credentials=LOGIN, config=trust())
    assert service.resolve(body).data == {"app": "1"}
    assert (logins(other.calls), lfs.batches) == ({None}, [])
    repository.commit({".lfsconfig": None})
    service.refusal(body, "SourceNotFound")


def test_submodules_and_remote_bases_use_their_own_servers(service, start, lfs):
    far = start(LfsServer)
    lib = far.repository(far.keep({"lib.yaml": cm("lib")}), name="lib")
    base = far.repository(
        far.keep({"base.yaml": cm("base")}) | {"kustomization.yaml": "resources: [base.yaml]"}
    )
    files = {
        "lib": Submodule(lib.url, lib.head()),
        "overlay/kustomization.yaml": f"resources: ['{base.url}?ref=main']",
        ".lfsconfig": f"[lfs]\nurl = {lfs.url}/own",
    }
    answer = service.resolve(lfs.repository(files | lfs.keep(APP)).request())
    assert answer.data == {"app": "1", "lib": "1", "base": "1"}


def test_a_pointer_from_a_source_that_is_not_git_is_refused(service, lfs):
    lfs.files["/app.yaml"] = pointer(cm("app"))
    body = lfs.repository({"kustomization.yaml": f"resources: [{lfs.url}/app.yaml]"}).request()
    assert "no LFS server" in service.refusal(body, "InvalidManifest")


@pytest.mark.parametrize("whole", [True, False], ids=["batch", "object"])
def test_a_hit_needs_the_same_access_as_a_miss(service, lfs, whole):
    repository = lfs.repository(lfs.keep(APP))
    service.resolve(repository.request(credentials=LOGIN))
    if whole:
        failing(lfs, "batch", Reply(403))
    else:
        lfs.extra = {"error": {"code": 403}}
    service.refusal(repository.request(maxAgeSeconds=3600), "SourceAuthFailed")
    service.refusal(repository.request(credentials=LOGIN, name="other"), "SourceAuthFailed")
    service.refusal(repository.request(credentials=LOGIN), "SourceAuthFailed")
    failing(lfs, "batch", Reply(503))
    body = repository.request(credentials=LOGIN, maxAgeSeconds=3600)
    service.refusal(body, "SourceUnreachable")


@pytest.mark.parametrize("down", ["/", "batch", "/objects/" + oid_of(cm("app", "2"))])
def test_an_outage_serves_the_last_good_commit_as_stale(service, lfs, down):
    repository = lfs.repository(lfs.keep(APP))
    good, body = repository.head(), repository.request(maxAgeSeconds=1e-6)
    service.resolve(body)
    repository.commit(lfs.keep({"app.yaml": cm("app", "2")}))
    failing(lfs, down, Reply(503))
    # The second request has no cached result, and is built from the objects on disk.
    for asked in (body, repository.request(maxAgeSeconds=1e-6, name="other")):
        answer = service.resolve(asked)
        assert (answer.data, answer.warnings) == ({"app": "1"}, ["SourceUnreachable"])
        assert (answer["source"]["stale"], answer["source"]["revision"]) == (True, good)
    service.refusal(repository.request(), "SourceUnreachable")
    lfs.intercept = lambda call: None
    answer = service.resolve(body)
    assert (answer.data, answer["source"]["stale"]) == ({"app": "2"}, False)


def test_an_outage_leads_to_the_secondary_channel(service, start, lfs):
    mirror = start(LfsServer)
    body = lfs.repository(lfs.keep(APP)).request(spec={"secondaryChannel": "channels/mirror"})
    [channel] = mirror.repository(mirror.keep(APP)).request()["channels"]
    channel["metadata"]["name"] = "mirror"
    body["channels"].append(channel)
    failing(lfs, "batch", Reply(503))
    answer = service.resolve(body)
    assert (answer.data, answer["source"]["secondary"]) == ({"app": "1"}, True)


def test_the_disk_saves_downloads_and_may_be_damaged_or_lost(start_service, lfs):
    service, repository = start_service(), lfs.repository(lfs.keep(APP))
    service.resolve(repository.request())
    service.resolve(repository.request(name="second"))
    assert len(fetched(lfs)) == 1
    [path] = (service.folder / "cache").glob("lfs-*")
    path.write_bytes(path.read_bytes().replace(b"'1'", b"'2'"))
    assert service.resolve(repository.request(name="third")).data == {"app": "1"}
    shutil.rmtree(path.parent)
    assert service.resolve(repository.request(name="fourth")).data == {"app": "1"}


def test_the_allow_list_and_the_limits_hold_even_with_no_disk(start, tmp_path, lfs):
    other, denied = start(LfsServer), start(LfsServer, host="127.0.0.2")
    limits = {"max_file_bytes": 5000, "max_unpacked_bytes": 8000, "disk_cache_bytes": 1}
    policy = {"allowed_sources": f"{lfs.url},{denied.url}", "denied_networks": "127.0.0.2/32"}
    service = start(Service, tmp_path, **limits, **policy)
    files = {f"many/{number}.yaml": cm(f"app{number}") for number in range(9)}
    files |= {f"heavy/{name}.yaml": cm(name).ljust(4500, "#") for name in "ab"}
    repository = lfs.repository(lfs.keep(files | {"large/app.yaml": "#" * 5001}))

    def at(path):
        return repository.request(at={"git-path": path})

    assert "FETCHER_MAX_FILE_BYTES" in service.refusal(at("large"), "LimitExceeded")
    assert fetched(lfs) == []
    assert "FETCHER_MAX_UNPACKED_BYTES" in service.refusal(at("heavy"), "LimitExceeded")
    for lfs.storage in (other, denied):
        lfs.storage.keep(files)
        service.refusal(at("many"), "SourceNotAllowed")
    lfs.storage = lfs
    assert len(service.resolve(at("many")).data) == 9
    repository.commit({".lfsconfig": f"[lfs]\nurl = {other.url}"})
    service.refusal(at("many"), "SourceNotAllowed")
    assert other.calls == denied.calls == []


def test_an_ssh_server_names_the_lfs_server_and_its_login(service, start):
    ssh, lfs = start(SshServer), start(LfsServer, tls=True, authorization="RemoteAuth once")
    login = {"href": f"{lfs.url}/app", "header": {"Authorization": "RemoteAuth once"}}
    ssh.lfs_login, lfs.action = (0, json.dumps(login)), {"header": login["header"]}
    body = ssh.repository(lfs.keep(APP)).request(credentials=ssh.credentials, config=trust())
    answer = service.resolve(body)
    assert (answer.data, answer.warnings) == ({"app": "1"}, ["HostKeyNotPinned"])
    assert ssh.commands[-1] == "git-lfs-authenticate /app.git download"
    for ssh.lfs_login, code in [
        ((1, "access denied, stranger"), "SourceAuthFailed"),
        ((0, "stranger"), "SourceInvalid"),
    ]:
        assert "stranger" not in service.refusal(body, code)


def test_without_that_command_the_lfs_server_is_guessed(start_service, start):
    ssh = start(SshServer)
    body = ssh.repository({"app.yaml": pointer("x")}).request(credentials=ssh.credentials)
    # The allow-list stops the request, so that nothing connects to port 443.
    detail = start_service(allowed_sources=ssh.url).refusal(body, "SourceNotAllowed")
    assert "https://127.0.0.1/app.git/info/lfs/objects/batch" in detail


@pytest.mark.parametrize("configured", [False, True], ids=["guessed", "lfsconfig"])
def test_git_lfs_asks_the_same_and_checks_out_the_same(service, start, lfs, tmp_path, configured):
    lfs.storage, lfs.action = start(LfsServer), {"header": {"X-Key": "1"}}
    files = lfs.storage.keep({"a.yaml": cm("a"), "b.yaml": cm("b")})
    files["b.yaml"] = files["b.yaml"].replace("\n", "\r\n")
    files |= {".gitattributes": f"*.yaml {ATTRIBUTES}"}
    lfs.repository(files | {".lfsconfig": f"[lfs]\nurl = {lfs.url}/big" * configured})

    def asked():
        calls = lfs.batches + lfs.storage.downloads
        lfs.calls.clear()
        lfs.storage.calls.clear()
        return {(call.method, call.target, call.headers["X-Key"]) for call in calls}

    git_with_lfs(tmp_path, "clone", f"{lfs.url}/app", "clone")
    by_git_lfs, ours = asked(), service.resolve(request("Git", f"{lfs.url}/app"))
    assert asked() == by_git_lfs
    checkout = {path.name: path.read_bytes() for path in tmp_path.glob("clone/*.yaml")}
    assert ours.manifests == service.resolve(lfs.repository(checkout, "plain").request()).manifests
