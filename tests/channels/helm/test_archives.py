"""Archives that are odd, damaged, hostile or over a limit."""

import gzip
import itertools
import random
import tarfile

import pytest

from fetcher.backend import MemoryTree
from fetcher.errors import LimitExceeded
from fetcher.formats.archive import unpack
from fetcher.settings import Settings
from tests.servers.charts import ChartServer, package
from tests.support.objects import chart, cm, under
from tests.support.web import Reply


def member(name, type=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type = type
    for field, value in fields.items():
        setattr(info, field, value)
    return info


def holding(info):
    return package(chart() | {"extra": info})


def rezipped(change):
    plain = gzip.decompress(package(chart() | {"templates/last.yaml": cm("last")}))
    return gzip.compress(change(plain), mtime=0)


def with_sparse_file():
    """GNU tar's format 0.1, for a file of 2000 bytes that is a hole up to its last byte."""
    headers = {"GNU.sparse.size": "2000", "GNU.sparse.numblocks": "1", "GNU.sparse.map": "1999,1"}
    return member("chart/holes", size=1, pax_headers=headers)


LISTING = cm("web", "{{ range $path, $it := .Files }}{{ $path | b64enc }}={{ len $it }} {{ end }}")
ODD = [
    member("chart/link", tarfile.SYMTYPE, linkname="/etc/hostname"),
    member("chart/templates/link.yaml", tarfile.SYMTYPE, linkname="main.yaml"),
    member("chart/hard", tarfile.LNKTYPE, linkname="chart/values.yaml"),
    member("chart/pipe", tarfile.FIFOTYPE),
    member("chart/device", tarfile.CHRTYPE),
    member("chart/unknown-type", b"Z", size=3),
    member("chart/line\nbreak"),
    member("chart/Icon\r"),
    member("chart/latin-\udce9", size=1),
    member("chart/a/../dotted", size=2),
    member("chart\\windows\\file"),
    member("chart/mixed\\file"),
    member("/rooted/file"),
    member("../above"),
    member("chart/twice", size=1),
    member("other/twice", size=2),
    with_sparse_file(),
]
TAKEN = {
    "odd members": package(chart(template=LISTING) | dict(enumerate(ODD))),
    "a folder as an empty file": holding(member("chart/templates")),
    "bytes after the gzip stream": package(chart()) + b"\nsignature",
    "bytes after the end mark": rezipped(lambda plain: plain + b"signature"),
    "no end mark": rezipped(lambda plain: plain[: -(-len(plain.rstrip(b"\0")) // 512) * 512]),
}
REFUSED_BY_HELM = {
    "parent": (holding(member("chart/../../x")), "InvalidManifest", "outside"),
    "backslash": (holding(member("chart\\..\\..\\x")), "InvalidManifest", "outside"),
    "absolute": (holding(member("chart//x")), "InvalidManifest", "outside"),
    "top level": (holding(member("x")), "InvalidManifest", "outside"),
    "no chart": (package({"a.yaml": cm("a")}), "InvalidManifest", "no Chart.yaml"),
    "page": (b"<html>", "SourceInvalid", "tar file"),
    "damaged header": (
        rezipped(lambda plain: plain.replace(b"templates/last", b"templates/lost")),
        "SourceInvalid",
        "tar file",
    ),
}
REFUSED_ONLY_HERE = {
    "clash": (holding(member("chart/values.yaml/x")), "InvalidManifest", "a file and a folder"),
    "long header": (holding(member("chart/" + "1" * 50_000)), "SourceInvalid", "tar file"),
    "long name": (holding(member("chart/templates/" + "1" * 2000)), "LimitExceeded", "1024"),
    "cut": (package(chart())[:-6], "SourceInvalid", "tar file"),
}


@pytest.mark.parametrize("case", TAKEN)
def test_finds_the_files_that_helm_finds(service, start, helm, case):
    server = start(ChartServer)
    server.publish(chart(), TAKEN[case])
    expected = helm("--repo", server.url, "web")
    assert expected
    assert service.resolve(server.request()).data == expected


@pytest.mark.parametrize("case", REFUSED_BY_HELM | REFUSED_ONLY_HERE)
def test_refuses(service, start, helm, case):
    archive, code, words = (REFUSED_BY_HELM | REFUSED_ONLY_HERE)[case]
    server = start(ChartServer)
    server.publish(chart(), archive)
    assert words in service.refusal(server.request(), code)
    assert (helm("--repo", server.url, "web") is None) == (case in REFUSED_BY_HELM)


def test_an_oversized_member_fails_only_when_it_is_read():
    packed = package(chart() | {"big": bytes(1001), "last": "x"})
    tree = MemoryTree(unpack(packed, "web", Settings(max_file_bytes=1000), lambda: None))
    assert (tree.list("")["big"].kind, tree.read("last")) == ("file", b"x")
    with pytest.raises(LimitExceeded, match=r"chart/big.*FETCHER_MAX_FILE_BYTES"):
        tree.read("big")


def test_reads_folders_and_long_names_and_does_not_apply_helmignore_again(service, start):
    server = start(ChartServer)
    files = chart() | under("charts/sub", chart("sub"))
    files |= {".helmignore": "main.yaml\n", f"templates/{'é' * 100}.yaml": cm("long")}
    files["Screenshot at 9.00\u202fAM.png"] = "named by macOS"
    server.publish(chart(), package({"top": member("chart", tarfile.DIRTYPE), **files}))
    assert service.resolve(server.request()).data.keys() == {"web", "sub", "long"}


def test_each_limit_is_named(start, start_service):
    service = start_service(
        max_index_bytes=50_000,
        max_chart_bytes=20_000,
        max_file_bytes=100_000,
        max_unpacked_bytes=200_000,
        max_files=20,
    )
    server = start(ChartServer)
    padded = gzip.compress(gzip.decompress(package(chart())) + bytes(300_000))
    for limit, archive in [
        ("MAX_CHART_BYTES", package(chart() | {"noise": random.Random(0).randbytes(30_000)})),
        ("MAX_FILE_BYTES", package(chart() | {"templates/zeros": bytes(150_000)})),
        ("MAX_UNPACKED_BYTES", package(chart() | dict.fromkeys("abc", bytes(90_000)))),
        ("MAX_UNPACKED_BYTES", padded),
        ("MAX_FILES", package(chart() | {str(number): "" for number in range(20)})),
    ]:
        server.publish(chart(), archive)
        assert f"FETCHER_{limit}" in service.refusal(server.request(), "LimitExceeded")
    for reply in [
        Reply(200, b"#" * 60_000),
        Reply(200, gzip.compress(b"#" * 10_000_000), {"Content-Encoding": "gzip"}),
        Reply(200, itertools.repeat(b"#" * 4096, 100_000)),
    ]:
        server.intercept = lambda call, reply=reply: reply
        assert "FETCHER_MAX_INDEX_BYTES" in service.refusal(server.request(), "LimitExceeded")
