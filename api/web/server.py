"""Runs the application under uvicorn."""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from functools import partial

import structlog
import uvicorn
from fastapi import FastAPI

from api import logs, memory
from api.open_files import raise_open_file_limit
from api.web.app import create_app
from api.web.auth import Tokens
from api.web.connection import PIECE_BYTES, Connection, time_out_slow_callers
from fetcher.errors import InvalidRequest
from fetcher.service.resolver import Resolver
from fetcher.settings import Settings

# This is longer than the idle time of common clients and proxies, so that they close first.
_KEEP_ALIVE_SECONDS = 120
_BACKLOG = 4096


class _DrainingServer(uvicorn.Server):
    """Serves each caller through a `Connection`, and answers held requests before it stops."""

    def __init__(self, config: uvicorn.Config, resolver: Resolver) -> None:
        super().__init__(config)
        self._resolver = resolver

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn cannot limit the time of a TLS handshake, so it is given no socket to listen on.
        await super().startup([])
        seconds = self._resolver.settings.caller_seconds
        self._timeouts = asyncio.create_task(
            time_out_slow_callers(self.server_state.connections, seconds)
        )
        for listener in sockets or []:
            server = await asyncio.get_running_loop().create_server(
                partial(Connection, self.config, self.server_state, self.lifespan.state),
                sock=listener,
                backlog=_BACKLOG,
                ssl=self.config.ssl,
                ssl_handshake_timeout=seconds if self.config.ssl else None,
                ssl_shutdown_timeout=seconds if self.config.ssl else None,
            )
            self.servers.append(server)
            host, port = listener.getsockname()[:2]
            host = f"[{host}]" if ":" in host else host
            url = f"{'https' if self.config.is_ssl else 'http'}://{host}:{port}"
            # Whoever started the service on port 0 needs this line at any log level.
            logs.always("listening", url=url, tools_off_network=self._resolver.tools.blocks_tcp)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        structlog.get_logger().info("draining")
        self._resolver.long_polls.release()
        await super().shutdown(sockets)
        self._timeouts.cancel()


def serve(settings: Settings) -> None:
    memory.limit_arenas()
    logs.configure(settings.log_level)
    tokens = Tokens(settings)
    listener = _listen(settings, tokens)
    resolver = Resolver(settings)
    resolver.warm()
    config = _config(settings, create_app(resolver, tokens))
    raise_open_file_limit()
    memory.collect_less()
    _DrainingServer(config, resolver).run([listener])


def _listen(settings: Settings, tokens: Tokens) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(
            settings.host, settings.port, 0, socket.SOCK_STREAM
        )[0]
        local = ipaddress.ip_address(address[0]).is_loopback
        if not (local or tokens.required or settings.allow_unauthenticated):
            raise InvalidRequest(
                f"refusing to listen on {settings.host} with no token: "
                "set FETCHER_TOKEN, or pass --allow-unauthenticated"
            )
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
        # Without this, the kernel takes megabytes of each answer that is not being read, and a slow
        # reader's progress shows only in steps of that size. Connections inherit the option.
        with suppress(AttributeError, OSError):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * PIECE_BYTES)
        return listener
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "that is not a host name"
        where = f"{settings.host} port {settings.port}"
        raise InvalidRequest(f"cannot listen on {where}: {cause}") from None


def _config(settings: Settings, app: FastAPI) -> uvicorn.Config:
    if settings.tls_key and not settings.tls_cert:
        raise InvalidRequest("FETCHER_TLS_KEY needs FETCHER_TLS_CERT")
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.drain_seconds,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise InvalidRequest(f"cannot load FETCHER_TLS_CERT and FETCHER_TLS_KEY: {error}") from None
    return config
