"""Recognises what SOPS has encrypted. Delivered as it is, ciphertext would become the password."""

import re
from typing import Any

from fetcher.errors import InvalidManifest
from fetcher.formats.objects import OCM_GROUP

ALLOW = "allow-ciphertext"
"""The Subscription's annotation that turns the refusal off."""

CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,data:[^\s\[\],]*,iv:[^\s\[\]]*\]")
_METADATA = re.compile(rb'^sops:|"sops":', re.MULTILINE)


def is_encrypted(document: Any) -> bool:
    """Whether a parsed file has the block of metadata that SOPS adds."""
    metadata = document.get("sops") if isinstance(document, dict) else None
    return isinstance(metadata, dict) and "mac" in metadata


def has_metadata(text: bytes) -> bool:
    """The same for the text of a YAML or JSON file."""
    return b"ENC[" in text and bool(_METADATA.search(text) and CIPHERTEXT.search(text))


def refusal(what: str) -> InvalidManifest:
    return InvalidManifest(
        f"{what} is encrypted with SOPS, which this service does not decrypt. Deliver the secret "
        "in another way or, if the application decrypts it itself, annotate the Subscription with "
        f'{OCM_GROUP}/{ALLOW}: "true"'
    )
