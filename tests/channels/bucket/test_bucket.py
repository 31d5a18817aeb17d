"""Listing and reading a bucket."""

import threading

import pytest

from tests.servers.bucket import BucketServer, s3_error
from tests.support.objects import chart, cm, under
from tests.support.web import Reply

APP = {"bucket-path": "app"}


@pytest.fixture
def server(start):
    return start(BucketServer)


def is_listing(call):
    return "list-type" in call.target


def downloads(server):
    return sorted(call.path.split("/", 2)[2] for call in server.calls if not is_listing(call))


def listing(*keys, more="<IsTruncated>false</IsTruncated>"):
    contents = "".join(f"<Contents><Key>{key}</Key><Size>0</Size></Contents>" for key in keys)
    return Reply(200, f"<ListBucketResult>{more}{contents}</ListBucketResult>")


def test_the_path_is_a_folder_and_markers_are_skipped(service, server):
    server.put({"app/a b+é%41.yaml": cm("a"), "app/x/b.yaml": cm("b"), "app2/c.yaml": cm("c")})
    server.put({"app/": "", "app/empty/": "", "app/x": ""})
    assert service.resolve(server.request(at=APP)).data.keys() == {"a", "b"}
    assert service.resolve(server.request()).data.keys() == {"a", "b", "c"}


def test_holds_charts_and_kustomizations(service, server):
    kustomization = {"kustomization.yaml": "resources: [a.yaml]\n", "a.yaml": cm("a")}
    server.put(under("app/web", chart()) | under("app/k", kustomization))
    assert service.resolve(server.request(at=APP)).data == {"web": "default", "a": "1"}


def test_what_is_missing(service, server):
    service.refusal(server.request(), "EmptyResult")
    server.put({"app2/a.yaml": cm("a")})
    service.refusal(server.request(at=APP, allowEmpty=True), "PathNotFound")
    service.refusal(server.request(url=f"{server.url}/no-such-bucket"), "SourceNotFound")


def test_downloads_only_what_changed(service, server):
    server.put({f"{name}.yaml": cm(name) for name in "abc"})
    first = service.resolve(server.request())
    server.calls.clear()
    assert service.resolve(server.request())["source"]["revision"] == first["source"]["revision"]
    server.put({"a.yaml": cm("a", "2"), "b.yaml": None})
    assert service.resolve(server.request()).data == {"a": "2", "c": "1"}
    assert downloads(server) == ["a.yaml"]


def test_downloads_in_parallel(service, server):
    server.put({f"{name}.yaml": cm(name) for name in "abcd"})
    together = threading.Barrier(4, timeout=90)

    def meet(call):
        if not is_listing(call):
            together.wait()

    server.intercept = meet
    assert len(service.resolve(server.request()).data) == 4


def test_reads_every_page(service, server):
    def in_small_pages(call):
        call.target += "&max-keys=2" if is_listing(call) else ""

    server.put({f"{name}.yaml": cm(name) for name in "abcde"})
    server.intercept = in_small_pages
    assert service.resolve(server.request()).data.keys() == set("abcde")
    assert sum(map(is_listing, server.calls)) == 3


def test_etags_are_opaque(service, server):
    def with_other_etags(call):
        if is_listing(call):
            return Reply(200, server.answer(call).body.replace(b'<ETag>"', b'<ETag>"part-7-'))
        return (
            Reply(200, cm("a")) if call.headers["If-Match"].startswith('"part-7-') else Reply(400)
        )

    server.put({"a.yaml": cm("a")})
    server.intercept = with_other_etags
    assert service.resolve(server.request()).data == {"a": "1"}


def test_an_object_replaced_after_the_listing_is_listed_again(service, start):
    for change, honours_if_match, expected in [
        ({"a.yaml": cm("a", "2"), "b.yaml": cm("b")}, True, {"a": "2", "b": "1"}),
        ({"a.yaml": cm("a", "2"), "b.yaml": cm("b")}, False, {"a": "2", "b": "1"}),
        ({"a.yaml": None, "b.yaml": cm("b")}, True, {"b": "1"}),
    ]:
        server = start(BucketServer)
        server.put({"a.yaml": cm("a")})

        def replace(call, server=server, change=change, honours_if_match=honours_if_match):
            if not is_listing(call):
                server.put(change)
            if not honours_if_match:
                del call.headers["If-Match"]

        server.intercept = replace
        answer = service.resolve(server.request())
        assert answer.data == expected
        assert (
            service.resolve(server.request())["source"]["revision"] == answer["source"]["revision"]
        )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["a//b.yaml"], "'a//b.yaml'"),
        (["../x.yaml"], "'../x.yaml'"),
        (["a/./b.yaml"], "'a/./b.yaml'"),
        (["a/"], "'a/'"),
        (["a", "a/b/c.yaml"], "both a file and a folder"),
    ],
)
def test_an_odd_key_is_named(service, server, keys, words):
    server.put(dict.fromkeys(["fine.yaml", *keys], cm("a")))
    assert words in service.refusal(server.request(), "InvalidManifest")
    assert keys[0] not in downloads(server)


CUT = "<IsTruncated>true</IsTruncated>"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(200, "<html>server-text</html>"), "SourceInvalid"),
        (Reply(200), "SourceInvalid"),
        (listing("app/a", more=CUT), "SourceInvalid"),
        (listing(more=f"{CUT}<NextContinuationToken>x</NextContinuationToken>"), "SourceInvalid"),
        (listing("elsewhere/a"), "SourceInvalid"),
        (Reply(200, listing().body.replace("</L", "<KeyCount>x</KeyCount></L")), "SourceInvalid"),
        (Reply(200, listing("app/a").body[:-25]), "SourceUnreachable"),
        (s3_error(400, "server-text"), "SourceInvalid"),
        (s3_error(400, "ExpiredToken"), "SourceAuthFailed"),
        (s3_error(403, "server-text"), "SourceAuthFailed"),
        (s3_error(503, "SlowDown"), "SourceUnreachable"),
        (s3_error(200, "InternalError"), "SourceUnreachable"),
    ],
)
def test_a_bad_listing_is_never_an_empty_one(service, server, reply, code):
    server.intercept = lambda call: reply
    assert "server-text" not in service.refusal(server.request(at=APP, allowEmpty=True), code)
    assert len(server.calls) <= 2


def test_an_object_cut_short_is_an_error(service, server):
    server.put({"a.yaml": f"{cm('a')}---\n{cm('b')}"})
    server.intercept = lambda call: not is_listing(call) and Reply(200, iter([cm("a").encode()]))
    service.refusal(server.request(), "SourceUnreachable")


def test_each_limit_is_named_before_any_download(start, start_service):
    service = start_service(max_files=5, max_file_bytes=5000, max_unpacked_bytes=9000)
    for limit, files in [
        ("MAX_FILES", dict.fromkeys("abcdef", "x")),
        ("MAX_FILE_BYTES", {"a": "x" * 5001}),
        ("MAX_UNPACKED_BYTES", dict.fromkeys("ab", "x" * 5000)),
    ]:
        server = start(BucketServer)
        server.put(files)
        assert f"FETCHER_{limit}" in service.refusal(server.request(), "LimitExceeded")
        assert downloads(server) == []
