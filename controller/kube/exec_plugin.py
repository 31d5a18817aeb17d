"""Logs in with a kubeconfig's exec plugin, such as `aws eks get-token`.

The plugin prints a token or a client certificate. That is used until it expires or the API server
answers 401, and then the plugin runs again. lightkube's version is not used, because it refuses
the protocol's `v1`, tells the plugin nothing, and takes no certificate.
"""

import asyncio
import base64
import os
import ssl
import subprocess
import tempfile
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import httpx2
import msgspec
import orjson
from lightkube import ConfigError

from controller.kube.kubeconfig import Cluster, Plugin

_GROUP = "client.authentication.k8s.io"
_PLUGIN_SECONDS = 300


class _Credential(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None

    @property
    def is_expired(self) -> bool:
        expiry = self.expiration_timestamp
        return expiry is not None and expiry <= datetime.now(UTC)


class _Output(msgspec.Struct):
    status: _Credential


class PluginAuth(httpx2.Auth):
    """A certificate that the plugin prints is loaded into `trust`, for new connections."""

    def __init__(self, plugin: Plugin, cluster: Cluster, trust: ssl.SSLContext) -> None:
        if plugin.apiVersion not in (f"{_GROUP}/{v}" for v in ("v1", "v1beta1", "v1alpha1")):
            raise ConfigError(f"the exec plugin's apiVersion must be {_GROUP}/v1 or v1beta1")
        self._plugin, self._trust = plugin, trust
        spec: dict[str, object] = {"interactive": False}
        if plugin.provide_cluster_info:
            spec["cluster"] = _describe(cluster)
        info = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
        self._variables = {variable.name: variable.value for variable in plugin.env or []}
        self._variables["KUBERNETES_EXEC_INFO"] = orjson.dumps(info).decode()
        self._credential: _Credential | None = None
        self._running: asyncio.Task[_Credential] | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        for _ in range(2):
            credential = await self._current()
            if credential.token:
                request.headers["Authorization"] = f"Bearer {credential.token}"
            if (yield request).status_code != 401:
                return
            if self._credential is credential:
                self._credential = None

    async def _current(self) -> _Credential:
        if self._credential and not self._credential.is_expired:
            return self._credential
        # Requests share one run, and it goes on if one of them is cancelled.
        if not self._running or self._running.done():
            self._running = asyncio.create_task(self._run())
        return await asyncio.shield(self._running)

    async def _run(self) -> _Credential:
        command = self._plugin.command
        try:
            credential = msgspec.json.decode(await self._output(), type=_Output).status
            if credential.client_certificate_data:
                with tempfile.NamedTemporaryFile("w") as file:
                    file.write(f"{credential.client_certificate_data}\n")
                    file.write(credential.client_key_data or "")
                    file.flush()
                    self._trust.load_cert_chain(file.name)
            elif not credential.token:
                raise ConfigError(f"{command} printed neither a token nor a certificate")
        except msgspec.MsgspecError:
            raise ConfigError(f"{command} did not print an ExecCredential") from None
        except OSError as error:
            cause = f"{str(error) or 'it timed out'}. {self._plugin.installHint or ''}"
            raise ConfigError(f"cannot log in with {command}: {cause.strip()}") from error
        self._credential = credential
        return credential

    async def _output(self) -> bytes:
        process = await asyncio.create_subprocess_exec(
            self._plugin.command,
            *self._plugin.args or [],
            env=os.environ | self._variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                output, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            words = complaint.decode(errors="replace").strip()[-500:]
            raise ConfigError(f"{self._plugin.command} returned {process.returncode}: {words}")
        return output


def _describe(cluster: Cluster) -> dict[str, object]:
    """The cluster, for a plugin that asks for it with `provideClusterInfo`."""
    authority = cluster.certificate_auth_data
    if cluster.certificate_auth:
        authority = base64.b64encode(Path(cluster.certificate_auth).read_bytes()).decode()
    extensions = {item.get("name"): item.get("extension") for item in cluster.extensions}
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "config": extensions.get(f"{_GROUP}/exec"),
    }
    return {name: value for name, value in fields.items() if value}
