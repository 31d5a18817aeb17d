"""Warns of a Channel's keys, and of annotations that select content, which have no effect."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from fetcher.backend import Source
from fetcher.formats.urls import listed_urls
from fetcher.models import Notice
from fetcher.plan import typos
from fetcher.plan.ocm import Metadata
from fetcher.plan.targets import ChannelTarget, is_registry
from fetcher.plan.values_channels import ValuesChannel

_HTTP = ("user", "username", "password", "accessToken", "authHeader")
_SSH = ("sshKey", "passphrase")
_GITHUB_APP = ("githubAppID", "githubAppInstallationID", "githubAppPrivateKey", "githubAppBaseURL")
_AWS = ("AccessKeyID", "SecretAccessKey", "SessionToken", "Region")
_S3 = (*_AWS, "username", "password")
_TLS = ("clientCert", "clientKey")
_SWITCHES = ("insecureSkipVerify", "plainHTTP", "ignoreIndexDigests")
_SHARED = ("caCerts", "loginOrigins", *_SWITCHES)
_GIT_TRUST = ("knownHosts", "allowedSigners", "pgpKeys")

# The keys of the Secret and of the ConfigMap, for each built-in type. The keys of any other type
# are not known here, so it gets no warnings.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "git": ((*_HTTP, *_GITHUB_APP, *_SSH, *_TLS), (*_SHARED, *_GIT_TRUST)),
    "helmrepo": ((*_HTTP, *_TLS), _SHARED),
    "objectbucket": ((*_S3, *_TLS), _SHARED),
}
_SECRET_KEYS = frozenset([*_HTTP, *_GITHUB_APP, *_SSH, *_S3, *_TLS])
_CONFIG_KEYS = (*_SHARED, *_GIT_TRUST)
_MOST_KEYS = 20

_GIT_ANNOTATIONS = (
    "git-desired-commit",
    "git-tag",
    "git-tag-range",
    "git-branch",
    "github-branch",
    "git-path",
    "github-path",
    "git-clone-depth",
)
# Each pair is an annotation and the one that it overrides. A branch beside a tag or a commit is not
# among them, because OCM needs it to find those.
_OVERRIDES = (
    ("git-desired-commit", "git-tag"),
    ("git-desired-commit", "git-tag-range"),
    ("git-tag", "git-tag-range"),
    ("git-branch", "github-branch"),
    ("github-path", "git-path"),
)


def in_channels(targets: Iterable[ChannelTarget | ValuesChannel]) -> Iterator[Notice]:
    for channel, source in {target.channel: target.source for target in targets}.items():
        yield from _keys(source, channel)


def _keys(source: Source, channel: str) -> Iterator[Notice]:
    if source.type not in _KEYS:
        return
    secret, config = _used_keys(source)
    if unused := sorted(source.credentials.keys() - set(secret)):
        misplaced = [key for key in unused if key in config]
        yield Notice(
            code="SecretKeyIgnored",
            message=f"Channel {channel} does not use {_quoted(unused)} in its Secret; a channel of "
            f"this type uses {', '.join(dict.fromkeys(secret))}"
            + (f", and reads {_quoted(misplaced)} from its ConfigMap" if misplaced else ""),
        )
    faults = (
        f"the key {_quoted([key])} in the ConfigMap of Channel {channel} {fault}"
        for key, value in sorted(source.config.items())[: 10 * _MOST_KEYS]
        if (fault := _config_fault(key, value, config))
    )
    yield from (Notice(code="ConfigKeyIgnored", message=fault) for fault in faults)


def _used_keys(source: Source) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The keys that the source's type uses, and those that it passes to its `loginOrigins`."""
    secret, config = _KEYS[source.type]
    if is_registry(source) or "oci://" in source.config.get("loginOrigins", "").lower():
        secret += _AWS
    if source.type == "objectbucket":
        listed = listed_urls(source.config.get("loginOrigins", "").lower())
        if any(not url.startswith("ssh:") for url in listed):
            secret += _HTTP
        if any(url.startswith("ssh:") for url in listed):
            secret, config = (*secret, *_SSH), (*config, "knownHosts")
    return secret, config


def _config_fault(key: str, value: str, used: Collection[str]) -> str | None:
    """Why a key has no effect. A ConfigMap may serve others too, so a foreign key is no fault."""
    if key in used:
        is_unclear = key in _SWITCHES and value.lower() not in ("true", "false", "")
        return 'is neither "true" nor "false", and counts as "false"' if is_unclear else None
    if key in _SECRET_KEYS:
        return "is ignored; it is read only from a Secret"
    if meant := typos.closest(re.sub(r"[\W_]", "", key), _CONFIG_KEYS):
        if meant in used:
            return f"is ignored; did you mean {meant}?"
        return f"is ignored; a channel of this type uses {', '.join(used)}"
    return None


def _quoted(keys: list[str]) -> str:
    shown = ", ".join(repr(key[:100]) for key in keys[:_MOST_KEYS])
    return shown + (f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else "")


def in_annotations(metadata: Metadata, targets: Sequence[ChannelTarget]) -> Iterator[Notice]:
    types = {target.source.type for target in targets}

    def ignored(names: Iterable[str], reason: str) -> Iterator[Notice]:
        for name in filter(metadata.annotation, names):
            message = f"the annotation {name} is ignored, because {reason}"
            yield Notice(code=typos.CODE, message=message)

    if "objectbucket" not in types:
        yield from ignored(["bucket-path"], "the Subscription has no bucket channel")
    if not any(is_registry(target.source) for target in targets):
        yield from ignored(["oci-tag", "oci-path"], "the Subscription has no oci:// channel")
    # Every other type is selected by the Git annotations.
    if types <= {"helmrepo", "objectbucket"}:
        yield from ignored(_GIT_ANNOTATIONS, "the Subscription has no Git channel")
        return
    for winner, loser in _OVERRIDES:
        if metadata.annotation(winner) not in ("", metadata.annotation(loser)):
            yield from ignored([loser], f"{winner} takes precedence")
