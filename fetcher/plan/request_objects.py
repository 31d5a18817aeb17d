"""Finds the Channels, Secrets and ConfigMaps that were sent with a request."""

import base64

from fetcher.errors import InvalidRequest, MissingReference
from fetcher.models import Manifest, ResolveRequest
from fetcher.plan import missing_kinds
from fetcher.plan.ocm import Channel, DataObject, NamedObject, Reference, Subscription, parse
from fetcher.text import decode


class RequestObjects:
    """A request's objects, by kind and `namespace/name`.

    A `named_by` argument is the field that refers to the object, for the error if it is missing.
    """

    def __init__(self, request: ResolveRequest) -> None:
        self._objects: dict[tuple[str, str], Manifest] = {}
        self._decoded: dict[tuple[str, str], dict[str, bytes]] = {}
        kindless: dict[str, list[Manifest]] = {}
        for field, items in (("channels", request.channels), ("references", request.references)):
            for index, item in enumerate(items):
                named = parse(NamedObject, item, f"{field}[{index}]")
                kind = "Channel" if field == "channels" else named.kind
                if kind:
                    self._objects[kind, named.metadata.full_name] = item
                else:
                    kindless.setdefault(named.metadata.full_name, []).append(item)
        if kindless:
            lacking = self._named_in(request) - self._objects.keys()
            for full_name, items in kindless.items():
                found = missing_kinds.identify(full_name, items, lacking)
                self._objects |= {(kind, full_name): item for kind, item in found.items()}

    def has(self, kind: str, full_name: str) -> bool:
        return (kind, full_name) in self._objects

    def channel(self, full_name: str, named_by: str) -> Channel:
        return parse(Channel, self._require("Channel", full_name, named_by), f"Channel {full_name}")

    def data(self, kind: str, full_name: str, named_by: str) -> dict[str, bytes]:
        if (kind, full_name) not in self._decoded:
            self._decoded[kind, full_name] = self._decode(kind, full_name, named_by)
        return self._decoded[kind, full_name]

    def text(self, kind: str, full_name: str, named_by: str) -> dict[str, str]:
        """Every key's value as trimmed text.

        A binary value, such as a keystore, is not an error. It is not left out either, since a
        missing `pgpKeys` would turn signature checks off. Whoever uses a value checks `not_text`.
        """
        data = self.data(kind, full_name, named_by)
        return {key: decode(value, "replace").strip() for key, value in data.items()}

    def not_text(self, kind: str, full_name: str, named_by: str) -> frozenset[str]:
        """The keys whose values `text` cannot give as they are meant."""
        data = self.data(kind, full_name, named_by)
        return frozenset(key for key, value in data.items() if not _is_text(value))

    def _named_in(self, request: ResolveRequest) -> set[Reference]:
        """What the Subscription names, and what its Channels do."""
        named = set(parse(Subscription, request.subscription, "the Subscription").references())
        for kind, full_name in sorted(named):
            if kind == "Channel" and self.has(kind, full_name):
                named.update(self.channel(full_name, "the Subscription").references())
        return named

    def _decode(self, kind: str, full_name: str, named_by: str) -> dict[str, bytes]:
        what = f"{kind} {full_name}"
        found = parse(DataObject, self._require(kind, full_name, named_by), what)
        secret = kind == "Secret"
        encoded = found.data if secret else found.binary_data
        literal = found.string_data if secret else found.data
        data = {key: _from_base64(value or "", key, what) for key, value in encoded.items()}
        return data | {key: (value or "").encode() for key, value in literal.items()}

    def _require(self, kind: str, full_name: str, named_by: str) -> Manifest:
        if not self.has(kind, full_name):
            # This also appears in a Subscription's status, where the object really is missing.
            raise MissingReference(
                f"{kind} {full_name} does not exist, or was not sent with the Subscription; "
                f"it is named by {named_by}"
            )
        return self._objects[kind, full_name]


def _is_text(value: bytes) -> bool:
    try:
        decode(value)
    except UnicodeDecodeError:
        # Readers of PEM pass over the text around its blocks, and refuse a damaged block.
        return b"-----BEGIN " in value
    return True


def _from_base64(value: str, key: str, what: str) -> bytes:
    try:
        return base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        raise InvalidRequest(
            f"{what}: the value of {key} is not base64; plain text goes under stringData"
        ) from None
