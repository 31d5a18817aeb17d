"""Logs in to a Git or LFS server over HTTP, with what the channel's Secret has."""

from contextlib import AbstractContextManager
from functools import partial
from urllib.parse import unquote

from channels.git.github_app import GitHubApp
from channels.transport import Deadline, Http, Response, basic_auth
from channels.transport.tokens import Send, Tokens
from fetcher.backend import Source
from fetcher.formats.urls import split


class GitLogins:
    def __init__(self, http: Http) -> None:
        self._http, self._tokens = http, Tokens()

    def request(
        self, source: Source, deadline: Deadline, send: Send
    ) -> AbstractContextManager[Response]:
        if header := source.credential("authHeader"):
            return send(header)
        if app := GitHubApp.of(source):
            issue = partial(app.issue, self._http, deadline)
            return self._tokens.request(app.key, issue, deadline, send)
        return send(_password(source))


def _password(source: Source) -> str | None:
    """The URL supplies what the Secret leaves out."""
    url = split(source.url)
    user = source.credential("user", "username") or unquote(url.username or "")
    token = source.credential("accessToken", "password") or unquote(url.password or "")
    # Most hosts that need only a token accept any user name with it.
    return basic_auth(user or "git", token) if user or token else None
