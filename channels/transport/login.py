"""Builds HTTP Authorization headers from a channel's Secret."""

import base64

from fetcher.backend import Source
from fetcher.formats.urls import http_user_in


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def login_of(source: Source) -> str | None:
    """The Authorization header for the source's Secret, or None if it has no login.

    A Git channel's keys are accepted too, because its content may refer to a chart or a file on the
    same origin, or on one in `loginOrigins`.
    """
    if header := source.credential("authHeader"):
        return header
    user = source.credential("user", "username")
    password = source.credential("password", "accessToken")
    if not (user or password):
        return None
    return basic_auth(user or http_user_in(source.url), password or "")
