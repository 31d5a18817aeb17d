"""Warns of fields, annotations and labels that were meant for this service, but have no effect.

Kubernetes objects may carry anything, so an unknown name is not an error. But a misspelled
`git-path` delivers the whole repository, and a misspelled `do-not-delete` protects nothing.
"""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from fetcher.formats import sops
from fetcher.formats.objects import OCM_GROUP, PAUSE_LABEL
from fetcher.models import Notice, ResolveRequest
from fetcher.plan.ocm import (
    Channel,
    ChannelSpec,
    Metadata,
    ObjectRef,
    Subscription,
    SubscriptionSpec,
)

CODE = "SettingIgnored"

Vocabulary = Mapping[str, tuple[str, ...]]
"""The names that have a meaning, each with the values that it takes, or none if it takes any."""

_SWITCH = ("true", "false")
_FREE_TEXT = """git-path github-path git-branch github-branch git-tag git-tag-range oci-tag oci-path
    git-desired-commit bucket-path manual-refresh-time ignore-fields depends-on rollout"""
_OPTIONS = {"reconcile-option": ("merge", "mergeAndOwn", "replace")}
_ON_SUBSCRIPTIONS: Vocabulary = {
    **dict.fromkeys(_FREE_TEXT.split(), ()),
    **dict.fromkeys(("current-namespace-scoped", "skip-schema-validation", sops.ALLOW), _SWITCH),
    **dict.fromkeys(("skip-health-check", "cluster-variables"), _SWITCH),
    **_OPTIONS,
    "reconcile-rate": ("off",),
}
_ON_CHANNELS: Vocabulary = {"reconcile-rate": ()}
_ON_OBJECTS: Vocabulary = {"do-not-delete": _SWITCH, "skip-health-check": _SWITCH, **_OPTIONS}
_LABELS: Vocabulary = dict.fromkeys((PAUSE_LABEL, "subscription-delete-resources"), _SWITCH)
# OCM or the reconciler writes these, or they ask for something that happens here anyway.
_HARMLESS = """channel-generation channel-type cluster-admin deployables do-not-delete
    git-clone-depth git-current-commit github-commit hosting-deployable hosting-subscription
    hub-fingerprint hub-subscription managed-cluster reconcile-option serving-channel
    skip-hub-validation subscription sync-source topo webhook-enabled webhook-event-count
    webhook-secret"""
# Kubernetes and OCM have further fields in these, which mean nothing to this service.
_WITH_OTHER_FIELDS = (Subscription, SubscriptionSpec, Channel, ChannelSpec, Metadata, ObjectRef)
_MAX_WARNINGS = 20


def in_request(
    request: ResolveRequest, subscription: Subscription, channels: list[Channel]
) -> Iterator[Notice]:
    faults = [
        *_fields(request.subscription, subscription, "the Subscription's field "),
        *_metadata(subscription.metadata, "the Subscription", _ON_SUBSCRIPTIONS),
        *_labels(subscription.metadata),
    ]
    for channel in channels:
        owner = f"Channel {channel.metadata.full_name}"
        faults += _metadata(channel.metadata, owner, _ON_CHANNELS)
        for given in request.channels:
            if given["metadata"]["name"] == channel.metadata.name:
                faults += _fields(given, channel, f"{owner}'s field ")
    return (
        Notice(code=CODE, message=fault) for fault in list(dict.fromkeys(faults))[:_MAX_WARNINGS]
    )


def in_object(annotations: Mapping[str, str]) -> Iterator[str]:
    """What is wrong with the annotations of a delivered object."""
    for key, value in annotations.items():
        # The length is checked first, so that no long key stays in the cache.
        if len(key) < 100 and (name := _meant_on_object(key)):
            meant = f"{OCM_GROUP}/{name}"
            if key != meant:
                yield f"{key} has no effect; did you mean {meant}?"
            elif fault := _bad_value(key, value, _ON_OBJECTS[name]):
                yield fault


@lru_cache(4096)
def _meant_on_object(key: str) -> str | None:
    return _meant_annotation(key, _ON_OBJECTS)


def closest(text: str, names: Collection[str], likeness: float = 0.8) -> str | None:
    return _closest(text.lower()[:100], tuple(names), likeness)


@lru_cache(4096)
def _closest(text: str, names: tuple[str, ...], likeness: float) -> str | None:
    """It is cached, since every stored object has the same unknown keys, such as `generation`."""
    lowered = {name.lower(): name for name in names}
    matches = get_close_matches(text, lowered, 1, likeness)
    return lowered[matches[0]] if matches else None


def _meant_annotation(key: str, names: Collection[str]) -> str | None:
    """The name that a key resembles, unless its prefix says that it is for another program."""
    prefix, _, name = key.rpartition("/")
    return closest(name, names) if not prefix or closest(prefix, [OCM_GROUP]) else None


def _bad_value(key: str, value: str, values: tuple[str, ...]) -> str | None:
    if values and value.strip().lower() not in ("", *map(str.lower, values)):
        return f"{key} has no effect, since its value is not {' or '.join(values)}"
    return None


def _metadata(metadata: Metadata, owner: str, known: Vocabulary) -> Iterator[str]:
    for key, value in metadata.annotations.items():
        prefix, _, name = key.rpartition("/")
        if prefix == OCM_GROUP and name in known:
            if fault := _bad_value(key, value, known[name]):
                yield f"{owner}'s annotation {fault}"
        elif prefix != OCM_GROUP or name not in _HARMLESS.split():
            if meant := _meant_annotation(key, known):
                yield f"{owner}'s annotation {key} has no effect; did you mean {OCM_GROUP}/{meant}?"
            elif closest(name, _LABELS, 0.9):
                yield f"{owner}'s annotation {key} has no effect; it is a label of a Subscription"
            elif prefix == OCM_GROUP:
                yield f"{owner}'s annotation {key} has no effect there"


def _labels(metadata: Metadata) -> Iterator[str]:
    owner = "the Subscription's label"
    for key, value in metadata.labels.items():
        prefix, _, name = key.rpartition("/")
        if key in _LABELS:
            if fault := _bad_value(key, value, _LABELS[key]):
                yield f"{owner} {fault}"
        elif meant := closest(name, _LABELS, 0.9):
            yield f"{owner} {key} has no effect; did you mean {meant}?"
        # OCM's hub copies the Channel's rate into a label.
        elif prefix == OCM_GROUP and name in _ON_SUBSCRIPTIONS and name != "reconcile-rate":
            yield f"{owner} {key} has no effect; it is an annotation"


def _fields(given: Any, parsed: Any, path: str) -> Iterator[str]:
    """Walk an object beside its model, and find the keys that the model passes over."""
    if isinstance(given, list) and isinstance(parsed, list):
        for item, parsed_item in zip(given, parsed, strict=False):
            yield from _fields(item, parsed_item, path)
    elif isinstance(given, dict) and isinstance(parsed, BaseModel):
        known = {field.alias or name: name for name, field in type(parsed).model_fields.items()}
        for key, value in given.items():
            if key in known:
                yield from _fields(value, getattr(parsed, known[key]), f"{path}{key}.")
            elif value is None:
                continue
            elif meant := closest(key, known):
                yield f"{path}{key} has no effect; did you mean {meant}?"
            elif not isinstance(parsed, _WITH_OTHER_FIELDS):
                yield f"{path}{key[:100]} has no effect; the fields there are {', '.join(known)}"
