"""Builds HTTP Authorization headers from a channel's Secret."""

import base64

from fetcher.backend import Source


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def login_of(source: Source) -> str | None:
    """The Authorization header for the source's Secret, or None if it has no login.

    A Git channel's keys are accepted too, because its content may refer to a chart or a file on the
    same origin.
    """
    if header := source.credential("authHeader"):
        return header
    user = source.credential("user", "username")
    password = source.credential("password", "accessToken")
    return basic_auth(user or "", password or "") if user or password else None
