"""Turns a Channel, with its Secret and its ConfigMap, into a `Source`."""

import re
from collections.abc import Collection
from itertools import islice

import yaml
from pydantic import SecretStr

from fetcher.backend import Source
from fetcher.errors import InvalidRequest, UnsupportedChannel
from fetcher.formats.objects import is_true
from fetcher.formats.urls import listed_urls, origin_of
from fetcher.plan.ocm import Channel
from fetcher.plan.request_objects import RequestObjects

# The keys of a Secret that OCM reads as YAML. It takes all others as they are.
_READ_AS_YAML = {
    "git": ("user", "accessToken"),
    "objectbucket": ("AccessKeyID", "SecretAccessKey", "Region"),
}
_ORIGIN = re.compile(r"(?ai)(https?|oci|ssh)://([\w.-]+|\[[0-9a-f:.]+\])(:[1-9][0-9]*)?/?")


def source_of(channel: Channel, objects: RequestObjects, types: Collection[str]) -> Source:
    what, spec = f"Channel {channel.metadata.full_name}", channel.spec
    channel_type = _type_of(channel, types)
    url = spec.pathname.strip()
    if not url or not url.isprintable():
        raise InvalidRequest(f"{what}: spec.pathname must be a URL on one line")

    secret: dict[str, str] = {}
    config: dict[str, str] = {}
    not_text: frozenset[str] = frozenset()
    if spec.secret_ref.name:
        named = "Secret", channel.full_name_of(spec.secret_ref), f"spec.secretRef of {what}"
        secret, not_text = objects.text(*named), objects.not_text(*named)
    if spec.config_map_ref.name:
        full_name = channel.full_name_of(spec.config_map_ref)
        config = objects.text("ConfigMap", full_name, f"spec.configMapRef of {what}")
    for key in secret.keys() & _READ_AS_YAML.get(channel_type, ()):
        secret[key] = _unquoted(secret[key])
    credentials = {key: SecretStr(value) for key, value in secret.items() if value}
    if ("clientCert" in credentials) != ("clientKey" in credentials):
        raise InvalidRequest(f"{what}: its Secret needs both clientCert and clientKey, or neither")
    _check_origins(config.get("loginOrigins", ""), what)
    insecure = spec.insecure_skip_verify or is_true(config.get("insecureSkipVerify"))
    return Source(channel_type, url, credentials, config, insecure, not_text)


def _type_of(channel: Channel, types: Collection[str]) -> str:
    what, spelled = f"Channel {channel.metadata.full_name}", channel.spec.type
    channel_type = spelled.strip().lower()
    if channel_type == "namespace":
        raise UnsupportedChannel(
            f"{what} has the type Namespace: such a channel keeps its objects inside a cluster, "
            "to which this service has no access; publish them to Git or a bucket"
        )
    known = sorted(name for name in types if ":" not in name)
    if channel_type not in known:
        raise UnsupportedChannel(
            f"{what} has the type {spelled!r}; the known types are {', '.join(known)}"
        )
    return "git" if channel_type == "github" else channel_type


def _unquoted(value: str) -> str:
    """The string in a value that is one quoted YAML scalar. Any other value stays as it is.

    Reading every value as YAML would cut a password at ` #`, and refuse one that begins with `*`.
    """
    if not value.startswith(("'", '"')):
        return value
    try:
        events = list(islice(yaml.parse(value, yaml.CBaseLoader), 5))
    except yaml.YAMLError:
        return value
    match events:
        case [_, _, yaml.ScalarEvent(value=text), _, yaml.StreamEndEvent()]:
            return str(text)
    return value


def _check_origins(listed: str, what: str) -> None:
    for number, entry in enumerate(listed_urls(listed), 1):
        if not (_ORIGIN.fullmatch(entry) and origin_of(entry)):
            # The entry is not quoted, since a faulty one may hold a password.
            raise InvalidRequest(
                f"{what}: entry {number} of loginOrigins in its ConfigMap is not an origin; write "
                "https://, http://, oci:// or ssh:// and a host, with an optional port and with no "
                "login, path or wildcard"
            )
