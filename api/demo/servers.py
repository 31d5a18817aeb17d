"""An empty Git server, Helm repository and S3 inside this process, on loopback."""

import hashlib
import io
import logging
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIServer, make_server

import flask
import yaml
from dulwich.repo import Repo
from dulwich.server import DictBackend
from dulwich.web import WSGIRequestHandlerLogger, make_wsgi_chain
from moto.server import ThreadedMotoServer

from api.demo.content import Addresses
from api.demo.seed import MAIN

_HOST = "127.0.0.1"


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


@contextmanager
def running(folder: Path) -> Iterator[Addresses]:
    with _git(folder / "examples.git") as git, chart_repository() as charts, _s3() as s3:
        yield Addresses(git, charts, f"{s3}/examples")


@contextmanager
def chart_repository() -> Iterator[str]:
    """ChartMuseum's routes for the index, a download and an upload."""
    app = flask.Flask(__name__)
    charts: dict[str, tuple[dict[str, Any], bytes]] = {}

    @app.post("/api/charts")
    def upload() -> tuple[dict[str, object], int]:
        archive = flask.request.get_data()
        entry = _index_entry(archive)
        if entry["urls"][0] in charts and "force" not in flask.request.args:
            return {"error": "file already exists"}, 409
        charts[entry["urls"][0]] = entry, archive
        return {"saved": True}, 201

    @app.get("/index.yaml")
    def index() -> str:
        entries: dict[str, list[object]] = {}
        for entry, _ in list(charts.values()):
            entries.setdefault(entry["name"], []).append(entry)
        return yaml.safe_dump({"apiVersion": "v1", "entries": entries})

    @app.get("/<path:path>")
    def download(path: str) -> bytes:
        return charts[path][1] if path in charts else flask.abort(404)

    with _serving(app) as url:
        yield url


def _index_entry(archive: bytes) -> dict[str, Any]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        folder = files.getnames()[0].partition("/")[0]
        chart: dict[str, Any] = yaml.safe_load(files.extractfile(f"{folder}/Chart.yaml") or b"")
    url = f"charts/{chart['name']}-{chart['version']}.tgz"
    return chart | {"digest": hashlib.sha256(archive).hexdigest(), "urls": [url]}


@contextmanager
def _git(folder: Path) -> Iterator[str]:
    branch = MAIN.removeprefix(b"refs/heads/")
    with Repo.init_bare(folder, mkdir=True, default_branch=branch) as repository:
        repositories: dict[str, Any] = {f"/{folder.name}": repository}
        with _serving(make_wsgi_chain(DictBackend(repositories))) as url:
            yield f"{url}/{folder.name}"


@contextmanager
def _s3() -> Iterator[str]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(_HOST, 0, verbose=False)
    server.start()
    try:
        yield f"http://{_HOST}:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


@contextmanager
def _serving(app: Any) -> Iterator[str]:
    with make_server(_HOST, 0, app, _ThreadingServer, WSGIRequestHandlerLogger) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{_HOST}:{server.server_port}"
        finally:
            server.shutdown()
