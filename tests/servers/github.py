"""A Git server that is also GitHub's API for one installation of one App."""

import base64
import json
import secrets
import time
from datetime import UTC, datetime
from functools import cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.servers.git import GitServer
from tests.support.objects import basic
from tests.support.web import Reply

APP, INSTALLATION = "4711", "815"


@cache
def _key(name):
    return rsa.generate_private_key(65537, 2048)


def private_key(name="right"):
    """In the form in which GitHub hands it out."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return _key(name).private_bytes(*form, serialization.NoEncryption()).decode()


def _decoded(part):
    return base64.urlsafe_b64decode(f"{part}==")


def is_the_apps(header):
    """Checks a JWT as GitHub's docs describe it, with no library that the product uses."""
    scheme, _, token = header.partition(" ")
    if scheme != "Bearer" or token.count(".") != 2:
        return False
    signed, _, signature = token.rpartition(".")
    head, claims = (json.loads(_decoded(part)) for part in signed.split("."))
    try:
        public = _key("right").public_key()
        public.verify(_decoded(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    except InvalidSignature:
        return False
    is_timely = claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600
    return head["alg"] == "RS256" and str(claims["iss"]) == APP and is_timely


class GitHub(GitServer):
    """`tokens` has the end of each token that it has issued, and `refused` counts Git's 401s."""

    def __init__(self, *, token_seconds=3600, **options):
        super().__init__(**options)
        self.token_seconds, self.tokens, self.refused = token_seconds, {}, 0
        self.credentials = {
            "githubAppID": APP,
            "githubAppInstallationID": INSTALLATION,
            "githubAppPrivateKey": private_key(),
            "githubAppBaseURL": f"{self.url}/api/v3/",
        }

    def answer(self, call):
        given = call.headers.get("Authorization", "")
        if call.path.startswith("/api/"):
            return self._issue(call) if is_the_apps(given) else Reply(401)
        valid = (token for token, end in list(self.tokens.items()) if time.time() < end)
        if not any(given == basic("x-access-token", token) for token in valid):
            self.refused += 1
            return Reply(401)
        return super().answer(call)

    def _issue(self, call):
        path = f"/api/v3/app/installations/{INSTALLATION}/access_tokens"
        if (call.method, call.path) != ("POST", path):
            return Reply(404)
        assert json.loads(call.body) == {"permissions": {"contents": "read"}}
        now = int(time.time())
        token, end = f"ghs_{secrets.token_hex()}", now + self.token_seconds
        self.tokens[token] = end + 60  # A busy machine must not look like a late renewal.
        expiry = datetime.fromtimestamp(end, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Reply(201, json.dumps({"token": token, "expires_at": expiry}))
