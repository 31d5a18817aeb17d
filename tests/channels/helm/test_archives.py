"""Archives that are damaged, hostile or over a limit."""

import gzip
import itertools
import random
import tarfile

import pytest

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


def damaged_header():
    plain = gzip.decompress(package(chart() | {"templates/last.yaml": cm("last")}))
    return gzip.compress(plain.replace(b"templates/last", b"templates/lost"), mtime=0)


REFUSED = {
    "parent": (holding(member("chart/../../x")), "InvalidManifest", "outside"),
    "backslash": (holding(member("chart\\..\\..\\x")), "InvalidManifest", "outside"),
    "absolute": (holding(member("/tmp/x")), "InvalidManifest", "outside"),
    "top level": (holding(member("x")), "InvalidManifest", "outside"),
    "control": (holding(member("chart/a\nb")), "InvalidManifest", "file name"),
    "link": (holding(member("chart/l", tarfile.SYMTYPE, linkname="..")), "InvalidManifest", "link"),
    "hard": (holding(member("chart/l", tarfile.LNKTYPE, linkname="x")), "InvalidManifest", "link"),
    "pipe": (holding(member("chart/p", tarfile.FIFOTYPE)), "InvalidManifest", "special"),
    "clash": (holding(member("chart/templates")), "InvalidManifest", "both a file and a folder"),
    "no chart": (package({"a.yaml": cm("a")}), "InvalidManifest", "no Chart.yaml"),
    "long header": (holding(member("chart/" + "1" * 50_000)), "SourceInvalid", "tar file"),
    "page": (b"<html>", "SourceInvalid", "tar file"),
    "cut": (package(chart())[:-6], "SourceInvalid", "tar file"),
    "damaged header": (damaged_header(), "SourceInvalid", "tar file"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refuses(service, start, case):
    archive, code, words = REFUSED[case]
    server = start(ChartServer)
    server.publish(chart(), archive)
    assert words in service.refusal(server.request(), code)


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
        ("MAX_FILE_BYTES", package(chart() | {"zeros": bytes(150_000)})),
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
