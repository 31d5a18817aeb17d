"""Callers on bare sockets, which can stop or leave at any byte."""

import http.client
import json
import socket
import ssl
from urllib.parse import urlsplit

import psutil

from tests.support.service import Service
from tests.support.web import authority


def service_on(scheme, folder, **settings):
    if scheme == "http":
        return Service(folder, **settings)
    pair, ca = folder / "pair.pem", folder / "ca.pem"
    authority().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    authority().cert_pem.write_to_path(ca)
    service = Service(folder, tls_cert=pair, tls_key=pair, **settings)
    service.verify = str(ca)
    return service


def connect(service, handshake=True):
    """The receive buffer is small, so that the kernel does not read an answer for the caller."""
    url, caller = urlsplit(service.url), socket.socket()
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * 1024)
    caller.settimeout(90)
    caller.connect((url.hostname, url.port))
    if url.scheme == "http" or not handshake:
        return caller
    context = ssl.create_default_context(cafile=service.verify)
    return context.wrap_socket(caller, server_hostname=url.hostname)


def post(body, path="/v1/resolve", headers=None):
    """The bytes of a request."""
    content = (body if isinstance(body, str) else json.dumps(body)).encode()
    fields = {"Host": "service", "Content-Length": len(content), **(headers or {})}
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + content


def response_on(caller):
    """The next response, whose body has not been read."""
    response = http.client.HTTPResponse(caller)
    response.begin()
    return response


def callers_of(service):
    """The ports of the callers whose sockets the service has open."""
    sockets = psutil.Process(service.process.pid).net_connections("tcp")
    return {s.raddr.port for s in sockets if s.raddr and s.laddr.port == urlsplit(service.url).port}


def complaints(service):
    return [line for line in service.lines() if line["level"] in ("warning", "error")]
