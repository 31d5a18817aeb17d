"""The base of the tests' HTTP servers."""

import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from tests.support.programs import free_port


@cache
def authority():
    return trustme.CA()


def trust():
    """The ConfigMap data that makes a channel trust the tests' servers."""
    return {"caCerts": authority().cert_pem.bytes().decode()}


def client_certificate():
    """The Secret data that a server with `client_certs` asks for."""
    issued = authority().issue_cert("client.test")
    return {
        "clientCert": issued.cert_chain_pems[0].bytes().decode(),
        "clientKey": issued.private_key_pem.bytes().decode(),
    }


@dataclass
class Call:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]


@dataclass
class Reply:
    """A `body` that is an iterator of bytes is sent as it comes, and ends with the connection."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve(self):
        reply = self.server.owner.reply(Call(self.command, self.path, self.headers, self._body()))
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        whole = isinstance(body, bytes)
        framing = {"Content-Length": len(body)} if whole else {"Connection": "close"}
        self.send_response(reply.status)
        for name, value in (framing | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            for piece in [body] if whole else body:
                self.wfile.write(piece)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False
    tls = None

    def finish_request(self, connection, address):
        with suppress(OSError):  # Tests have clients hang up and refuse certificates.
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection:
                super().finish_request(connection, address)


class WebServer:
    """Serves `files` by path; a subclass overrides `answer`.

    `calls` lists what was asked. `authorization` is the header that it demands. `intercept` sees
    each call first, and may return a Reply in its place.
    """

    def __init__(self, *, tls=False, client_certs=False, authorization=None, host="127.0.0.1"):
        self.files, self.calls = {}, []
        self.authorization = authorization
        self.intercept = lambda call: None
        self.closing = threading.Event()
        self._listener = _Listener((host, free_port()), _Handler)
        self._listener.owner = self
        if tls or client_certs:
            context = self._listener.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority().issue_cert(host, "localhost").configure_cert(context)
            if client_certs:
                authority().configure_trust(context)
                context.verify_mode = ssl.CERT_REQUIRED
        self.port = self._listener.server_port
        self.url = f"{'https' if self._listener.tls else 'http'}://{host}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._listener.shutdown()
        self._listener.server_close()

    def reply(self, call):
        if self.closing.is_set():
            raise ConnectionAbortedError
        self.calls.append(call)
        if reply := self.intercept(call):
            return reply
        if self.authorization and call.headers.get("Authorization") != self.authorization:
            return Reply(401, headers={"WWW-Authenticate": 'Basic realm="test"'})
        return self.answer(call)

    def answer(self, call):
        return Reply(200, self.files[call.path]) if call.path in self.files else Reply(404)
