"""Selection, URLs and freshness of a repository with an index.yaml."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from tests.servers.charts import ChartServer, package
from tests.servers.registry import RegistryServer
from tests.support.objects import basic, chart, cm
from tests.support.web import Reply, WebServer, trust

LOGIN = {"user": "ann", "password": "pw"}
LONG_AGO = "Thu, 01 Jan 2015 00:00:00 GMT"


def saying(value, **options):
    return chart(values=f"v: {value}\n", **options)


def picked(service, server, **package_filter):
    answer = service.resolve(server.request(spec={"packageFilter": package_filter}))
    return answer["source"]["revision"]


@pytest.fixture
def server(start):
    return start(ChartServer)


def test_selects_by_version_keywords_and_digest(service, server):
    first = server.publish(chart(version="1.2.0", more="keywords: [lts, web]\n"))
    server.publish(chart(version="1.10.0", more="keywords: [web]\n"))
    server.publish(chart(version="2.0.0"))
    beta = server.publish(chart(version="3.0.0-rc.1", more="keywords: [beta]\n"))
    server.publish(chart("other", "9.0.0"))
    assert picked(service, server) == "2.0.0"
    assert picked(service, server, version="^1") == "1.10.0"
    assert picked(service, server, version=">0.0.0-0") == "3.0.0-rc.1"
    assert picked(service, server, labelSelector={"matchLabels": {"lts": "true"}}) == "1.2.0"
    assert picked(service, server, annotations={"digest": first["digest"]}) == "1.2.0"
    assert picked(service, server, annotations={"digest": beta["digest"]}) == "3.0.0-rc.1"
    only_beta = {"packageFilter": {"labelSelector": {"matchLabels": {"beta": "true"}}}}
    assert "stable" in service.refusal(server.request(spec=only_beta), "ChartNotFound")


@pytest.mark.parametrize(
    ("spec", "code", "words"),
    [
        ({"name": "nothing"}, "ChartNotFound", "no chart 'nothing'"),
        ({"packageFilter": {"version": "^2"}}, "ChartNotFound", "the highest are 1.0.0"),
        ({"packageFilter": {"annotations": {"digest": "0" * 64}}}, "ChartNotFound", "digest"),
        ({"packageFilter": {"version": "latest"}}, "InvalidRequest", "'latest'"),
    ],
)
def test_says_why_nothing_was_selected(service, server, spec, code, words):
    server.publish(chart())
    assert words in service.refusal(server.request(spec=spec), code)


@pytest.mark.parametrize(
    ("repository", "entry", "asked"),
    [
        ("/a/b", "c.tgz", "/a/b/c.tgz"),
        ("/a/b/", "c.tgz", "/a/b/c.tgz"),
        ("/a/b/index.yaml", "c.tgz", "/a/b/c.tgz"),
        ("/a/b", "charts/c.tgz", "/a/b/charts/c.tgz"),
        ("/a/b", "../c.tgz", "/a/c.tgz"),
        ("/a/b", "/x/c.tgz", "/x/c.tgz"),
        ("/a/b", "local://c.tgz", "/a/b/c.tgz"),
        ("/a/b", "c 1+x.tgz", "/a/b/c%201+x.tgz"),
        ("/a%2Fb?sig=x%2By%7E", "c.tgz", "/a%2Fb/c.tgz?sig=x%2By%7E"),
        ("/a/b?sig=x", "c.tgz?v=1", "/a/b/c.tgz?v=1&sig=x"),
    ],
)
def test_resolves_entry_urls(service, start, repository, entry, asked):
    folder = "/a%2Fb" if "%2F" in repository else "/a/b"
    server = start(ChartServer, folder=folder)
    server.publish(chart(), urls=[entry])
    server.files[asked.partition("?")[0]] = package(chart(), "web")
    assert service.resolve(server.request(url=server.url + repository)).data == {"web": "default"}
    index = "".join([f"{folder}/index.yaml", *repository.partition("?")[1:]])
    assert [call.target for call in server.calls] == [index, asked]


@pytest.mark.parametrize("way", ["absolute", "no scheme", "redirect"])
def test_another_host_gets_neither_login_nor_query(service, start, way):
    server, other = start(ChartServer, authorization=basic("ann", "pw")), start(WebServer)
    other.files["/c.tgz"] = package(chart(), "web")
    there = f"{other.url}/c.tgz"
    entry = {"absolute": there, "no scheme": there.removeprefix("http:"), "redirect": "moved"}[way]
    server.publish(chart(), urls=[entry])
    server.intercept = lambda call: call.path == "/moved" and Reply(302, b"", {"Location": there})
    request = server.request(url=f"{server.url}?sig=x", credentials=LOGIN)
    assert service.resolve(request).data == {"web": "default"}
    assert [(call.target, call.headers["Authorization"]) for call in other.calls] == [
        ("/c.tgz", None)
    ]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"digest": "0" * 64}, "VerificationFailed"),
        ({"urls": ["gone.tgz"]}, "ChartNotFound"),
        ({"urls": []}, "SourceInvalid"),
        ({"urls": ["file:///c.tgz"]}, "SourceInvalid"),
        ({"urls": ["http://[bad/c.tgz"]}, "SourceInvalid"),
    ],
)
def test_a_broken_entry_is_an_error_and_not_an_older_version(service, server, fields, code):
    server.publish(chart())
    server.publish(chart(version="2.0.0"), **fields)
    assert "web 2.0.0" in service.refusal(server.request(), code)


@pytest.mark.parametrize("etags", [True, False])
@pytest.mark.parametrize("fields", [{}, {"digest": None}], ids=["digest", "no digest"])
def test_the_same_version_pushed_again_gives_the_new_content(service, server, fields, etags):
    server.etags = etags
    for value in ("one", "two", "one"):
        server.publish(saying(value), **fields)
        assert service.resolve(server.request()).data == {"web": value}


@pytest.mark.parametrize("version", ["1.0.0", "1.0.1"], ids=["pushed again", "superseded"])
def test_a_chart_replaced_after_the_look_up_is_looked_up_again(service, server, version):
    def replace(call):
        if call.path.endswith(".tgz"):
            del server.files[call.path]
            server.publish(saying("two", version=version))

    server.publish(saying("one"))
    server.intercept = replace
    assert service.resolve(server.request()).data == {"web": "two"}


def test_an_archive_with_no_length_that_is_cut_short_is_an_outage(service, server):
    server.publish(chart())
    server.intercept = lambda call: (
        call.path.endswith(".tgz") and Reply(200, iter([server.files[call.path][:-9]]))
    )
    assert "truncated" in service.refusal(server.request(), "SourceUnreachable")


def test_an_unchanged_index_is_not_sent_again(service, server):
    server.publish(chart())
    first = service.resolve(server.request())
    server.calls.clear()
    assert service.resolve(server.request())["digest"] == first["digest"]
    (call,) = server.calls
    assert server.answer(call).status == 304


@pytest.mark.parametrize("etag", [{}, {"ETag": '"made-of-the-date"'}])
def test_a_date_is_a_validator_only_once_its_second_is_over(service, server, etag):
    def serve(call):
        if call.headers["If-Modified-Since"] or call.headers["If-None-Match"]:
            return Reply(304)
        return Reply(200, server.files[call.path], {"Last-Modified": modified, **etag})

    server.intercept, modified = serve, formatdate(4e9, usegmt=True)
    for value in ("one", "two"):
        server.publish(saying(value))
        assert service.resolve(server.request()).data == {"web": value}
    modified = LONG_AGO
    service.resolve(server.request())
    assert service.resolve(server.request()).data == {"web": "two"}
    assert serve(server.calls[-1]).status == 304


def test_a_validator_does_not_follow_a_redirect_that_moved(service, start):
    server, mirrors = start(ChartServer), [start(ChartServer), start(ChartServer)]
    for mirror, value in zip(mirrors, ("one", "two"), strict=True):
        mirror.publish(saying(value))
        mirror.intercept = lambda call, files=mirror.files: (
            Reply(304)
            if call.headers["If-None-Match"]
            else Reply(200, files[call.path], {"ETag": '"same"'})
        )
        server.intercept = lambda call, url=mirror.url: Reply(
            302, b"", {"Location": url + call.path}
        )
        assert service.resolve(server.request()).data == {"web": value}


def test_gzip_is_taken_off_the_index_and_left_on_the_archive(service, server):
    server.publish(chart())
    server.files["/index.yaml"] = gzip.compress(server.files["/index.yaml"])
    server.intercept = lambda c: Reply(200, server.files[c.path], {"Content-Encoding": "gzip"})
    assert service.resolve(server.request()).data == {"web": "default"}
    assert server.calls[0].headers["Accept-Encoding"] == "gzip"


def test_a_json_index(service, server):
    entry = server.publish(chart(), description="\U0001f680\x7f")
    server.files["/index.yaml"] = json.dumps({"entries": {"web": [None, entry]}}, indent="\t")
    assert service.resolve(server.request()).data == {"web": "default"}


@pytest.mark.parametrize("body", [b"<html>server-text</html>", b"", b"a: [server-text", b"\xff"])
def test_what_is_not_an_index_is_not_quoted(service, server, body):
    server.files["/index.yaml"] = body
    detail = service.refusal(server.request(), "SourceInvalid")
    assert "not a Helm index" in detail
    assert "server-text" not in detail


def test_an_index_with_no_length_counts_only_if_it_is_whole(service, server):
    server.publish(chart(version="2.0.0"))
    server.publish(chart())
    whole = server.files["/index.yaml"]
    server.intercept = lambda call: call.path == "/index.yaml" and Reply(200, iter([whole[:cut]]))
    for cut in (0, whole.index(b"entries"), whole.rindex(b"  - apiVersion"), len(whole) - 28):
        assert "truncated" in service.refusal(server.request(), "SourceUnreachable"), cut
    cut = len(whole)
    assert picked(service, server) == "2.0.0"


def test_many_charts_of_one_repository_at_once(service, server):
    names = [f"app{number}" for number in range(6)]
    for name in names:
        server.publish(chart(name, template=cm(name, name)))
    with ThreadPoolExecutor(len(names)) as pool:
        answers = pool.map(service.resolve, [server.request(spec={"name": it}) for it in names])
    assert [answer.data for answer in answers] == [{name: name} for name in names]
    asked = [call for call in server.calls if call.path == "/index.yaml"]
    assert [server.answer(call).status for call in asked].count(200) == 1


@pytest.mark.parametrize(
    ("demanded", "credentials"),
    [
        (basic("ann", "pw"), LOGIN),
        (basic("ann", "pä:ss"), {"username": "ann", "password": "pä:ss\n"}),
        ("Bearer abc", {"authHeader": "Bearer abc"}),
    ],
)
def test_a_warm_cache_needs_the_same_credentials(service, start, demanded, credentials):
    server = start(ChartServer, authorization=demanded)
    server.publish(chart())
    service.resolve(server.request(credentials=credentials))
    for wrong in (None, {"user": "ann", "password": "wrong"}):
        service.refusal(server.request(credentials=wrong, maxAgeSeconds=3600), "SourceAuthFailed")
    server.authorization = "changed"
    service.refusal(server.request(credentials=credentials), "SourceAuthFailed")


def test_claiming_a_private_charts_digest_does_not_get_it(service, start):
    private, thief = start(ChartServer, authorization=basic("ann", "pw")), start(ChartServer)
    entry = private.publish(saying("private"))
    service.resolve(private.request(credentials=LOGIN))
    thief.publish(chart(), digest=entry["digest"])
    service.refusal(thief.request(), "VerificationFailed")
    thief.publish(chart(), digest=entry["digest"], urls=[f"{private.url}/{entry['urls'][0]}"])
    service.refusal(thief.request(), "SourceAuthFailed")


def test_an_entry_may_point_into_a_registry(service, start):
    server = start(RegistryServer, tls=True)
    digest = server.publish(saying("oci"))
    for listed in (digest, "0" * 64):
        entry = {"version": "1.0.0", "digest": listed, "urls": [f"{server.oci_url}/web:1.0.0"]}
        server.files["/index.yaml"] = json.dumps({"entries": {"web": [entry]}}).encode()
        request = server.request(config=trust())
        request["channels"][0]["spec"]["pathname"] = server.url
        if listed == digest:
            assert service.resolve(request).data == {"web": "oci"}
        else:
            service.refusal(request, "VerificationFailed")


@pytest.mark.parametrize(
    "url",
    [
        "charts",
        "file:///charts",
        "ssh://127.0.0.1:{port}/charts",
        "http://",
        "http://[::1/charts",
        "http://ann:hidden@127.0.0.1:99999/",
        "http://127.0.0.1:{port}\\@127.0.0.1/",
        "oci://",
        "oci://ann:hidden@127.0.0.1:{port}/team",
        "oci://127.0.0.1:{port}/Team/web:1.0.0",
    ],
)
def test_a_pathname_that_is_not_a_repository(service, server, url):
    request = server.request(url=url.format(port=server.port))
    assert "hidden" not in service.refusal(request, "InvalidRequest")
    assert server.calls == []
