"""Every setting. Each is read from `FETCHER_` and its name in capitals."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    IPvAnyNetwork,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fetcher.errors import LimitExceeded

MIB = 1 << 20
GIB = 1 << 30


def _user_folder(variable: str, fallback: str, *names: str) -> Path:
    base = os.environ.get(variable) or os.path.expanduser(fallback)
    return Path(base, "channel-fetcher", *names)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FETCHER_",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """The port to listen on; 0 takes a free one."""
    token: SecretStr | None = None
    """The bearer token that guards `/v1/resolve`, and that the commands send."""
    token_file: Path | None = None
    """A file of tokens, one a line, read again when it changes. Clients send the first."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback with no token."""
    tls_cert: Path | None = None
    """Serve TLS with this certificate chain."""
    tls_key: Path | None = None
    """The certificate's key."""
    server_ca: Path | None = None
    """The CA bundle that the commands verify `--server` with."""
    webhook_secret: SecretStr | None = None
    """Turns on `/v1/webhook`."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`info` logs one line a request."""
    drain_seconds: PositiveInt = 25
    """How long requests may go on after SIGTERM."""
    caller_seconds: PositiveFloat = 30
    """The time for a caller to send its headers, and to send or read each 64 KiB of a body."""

    allowed_sources: Annotated[tuple[str, ...], NoDecode] = ()
    """URL prefixes, comma-separated. If set, nothing else is contacted."""
    denied_networks: Annotated[tuple[IPvAnyNetwork, ...], NoDecode] = Field(
        default="169.254.0.0/16,fe80::/10,fd00:ec2::254/128"  # type: ignore[arg-type]  # parsed like the variable
    )
    """Networks, comma-separated, that are never connected to. `,` denies none."""
    require_known_hosts: bool = False
    """Refuse an SSH channel that has no `knownHosts`."""
    aws_identity: bool = False
    """A bucket channel with no Secret uses the service's own AWS identity."""
    ecr_identity: bool = False
    """A registry at Amazon ECR for which there is no login is read with that identity."""

    helm: str | None = None
    """The helm binary. Default: PATH, then what `tools install` fetched."""
    kustomize: str | None = None
    """The kustomize binary. Default: PATH, then what `tools install` fetched."""
    tools_dir: Path = Field(
        default_factory=lambda: _user_folder("XDG_DATA_HOME", "~/.local/share", "tools")
    )
    """The folder of `tools install`. Default: `~/.local/share/channel-fetcher/tools`."""

    landlock: bool = True
    """Have Linux keep helm and kustomize from other files and from the network."""

    cache_dir: Path = Field(default_factory=lambda: _user_folder("XDG_CACHE_HOME", "~/.cache"))
    """The disk cache. Default: `~/.cache/channel-fetcher`."""
    disk_cache_bytes: PositiveInt = 10 * GIB
    """The disk cache's bound."""
    memory_cache_bytes: PositiveInt = 512 * MIB
    """The bound of the memory caches together."""
    redis_url: SecretStr | None = None
    """Valkey or Redis, through which replicas share renders and webhooks."""
    max_age_seconds: Annotated[float, Field(ge=0, le=3600)] = 10
    """How old a look-up may be, where the request does not say."""
    stale_seconds: Annotated[float, Field(ge=0)] = 3600
    """How long an unreachable source's last good revision is served."""
    failed_render_seconds: Annotated[float, Field(ge=0)] = 300
    """How long a render that failed on its content is remembered."""
    fetch_attempts: PositiveInt = 3
    """How often a fetch is tried while the source is unreachable."""
    git_small_bytes: NonNegativeInt = 4 * MIB
    """The size up to which a Git commit is fetched at once. Of a larger one, only what is read."""

    max_request_bytes: PositiveInt = 4 * MIB
    """The size of a request's body, and of what its `valuesFrom` entries add."""
    max_file_bytes: PositiveInt = 32 * MIB
    """The size of one file that is read."""
    max_result_bytes: PositiveInt = 128 * MIB
    """The size of one result, and of what one run of helm or kustomize prints."""
    max_objects: PositiveInt = 20_000
    """The number of objects in one result."""
    max_yaml_depth: Annotated[int, Field(gt=0, le=240)] = 200
    """The depth of nesting in a YAML or JSON document."""
    max_alias_nodes: PositiveInt = 1_000_000
    """The number of nodes that aliases add to one YAML file."""
    max_index_bytes: PositiveInt = 256 * MIB
    """The size of a Helm index, decompressed."""
    max_chart_bytes: PositiveInt = 32 * MIB
    """The size of a chart archive."""
    max_unpacked_bytes: PositiveInt = 256 * MIB
    """The size of an unpacked chart, a bucket folder, one render's inputs, or its LFS files."""
    max_pack_bytes: PositiveInt = 2 * GIB
    """The size of one Git pack, as sent and unpacked."""
    max_git_object_bytes: PositiveInt = 256 * MIB
    """The size of one Git object in memory. A larger one is not kept, and cannot be read."""
    max_files: PositiveInt = 100_000
    """The number of files under one path."""
    max_nesting: PositiveInt = 10
    """The depth of remote bases, submodules and dependencies."""
    fetch_seconds: PositiveFloat = 120
    """The time for one fetch, retries included."""
    render_seconds: PositiveFloat = 60
    """The time for one run of helm or kustomize."""
    render_memory_bytes: PositiveInt = GIB
    """The memory of one run of helm or kustomize, on Linux."""
    max_renders: PositiveInt = Field(default_factory=lambda: os.cpu_count() or 1)
    """The number of renders at once. Default: the CPU count."""
    max_waiting: PositiveInt = 1000
    """The number of requests that wait for a fetch or a render."""
    max_held: PositiveInt = 10_000
    """The number of requests held by `waitSeconds`."""

    @field_validator("allowed_sources", "denied_networks", mode="before")
    @classmethod
    def _split_at_commas(cls, value: object) -> object:
        if isinstance(value, str):
            return [item.strip() for item in value.split(",") if item.strip()]
        return value

    def named(self, setting: str) -> str:
        """A setting as a message shows it: `FETCHER_MAX_FILES (100000)`."""
        return f"FETCHER_{setting.upper()} ({getattr(self, setting):.12g})"

    def check(self, limit: str, amount: int, what: str) -> None:
        """Raise LimitExceeded if `amount` is over the setting `limit`. `what` names the amount."""
        if amount > getattr(self, limit):
            raise LimitExceeded(f"{what} is over the limit {self.named(limit)}")
