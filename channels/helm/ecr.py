"""Logs in to Amazon ECR, with a token for the Secret's AWS keys or for the service's identity.

A token is good for every registry that its owner may read. So it goes only to ECR's own hosts, and
to the one that the operator has named in their place.
"""

import os
import re
import time
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from channels.transport import Deadline, Http, Response, login_of
from channels.transport.tokens import Send, Token, Tokens
from fetcher.backend import Source
from fetcher.errors import (
    FetcherError,
    InvalidRequest,
    SourceAuthFailed,
    SourceInvalid,
    SourceUnreachable,
)
from fetcher.formats.urls import origin_of
from fetcher.settings import Settings

if TYPE_CHECKING:
    from channels.transport.aws import Clients

_KEYS = frozenset(["AccessKeyID", "SecretAccessKey", "SessionToken"])
# The pattern is strict, because any AWS customer can get other host names under amazonaws.com.
_REGISTRY = re.compile(
    r"https://[0-9]{12}\.dkr[.-]ecr(?P<fips>-fips)?\.(?P<region>[a-z]{2,4}(-[a-z]+)+-[0-9]+)"
    r"\.(amazonaws\.com(\.cn)?|(?P<dual>on\.aws))(:443)?",
    re.IGNORECASE,
)


class EcrLogins:
    """Each `registry` is a source whose URL is the origin of a registry's API."""

    def __init__(self, http: Http, settings: Settings) -> None:
        self._http, self._settings, self._tokens = http, settings, Tokens()
        self._endpoint = os.environ.get("AWS_ENDPOINT_URL_ECR") or None

    def applies_to(self, registry: Source) -> bool:
        if login_of(registry) or not self._is_ecr(registry):
            return False
        # The service's token must never cross a connection that a tenant could read.
        is_guarded = not (registry.has_own_trust or "loginOrigins" in registry.config)
        return _has_keys(registry) or (self._settings.ecr_identity and is_guarded)

    def explain_missing_login(self, registry: Source) -> None:
        """Say why there is no token, if one was meant. Call it when a password is demanded."""
        if login_of(registry):
            return
        if _has_keys(registry):
            raise SourceAuthFailed(
                f"{registry} needs a login, and AccessKeyID in the channel's Secret is used only "
                "at oci://ACCOUNT.dkr.ecr.REGION.amazonaws.com, without plainHTTP"
            )
        if self._is_ecr(registry):
            raise SourceAuthFailed(
                f"{registry} needs AccessKeyID and SecretAccessKey in the channel's Secret. The "
                "service's own identity is used only with FETCHER_ECR_IDENTITY, and without "
                "caCerts, insecureSkipVerify and loginOrigins"
            )

    def request(
        self, registry: Source, deadline: Deadline, send: Send
    ) -> AbstractContextManager[Response]:
        issue = partial(self._issue, registry, deadline)
        return self._tokens.request(registry.identity, issue, deadline, send)

    def _is_ecr(self, registry: Source) -> bool:
        own, named = origin_of(registry.url), origin_of(self._endpoint or "")
        return bool(_REGISTRY.fullmatch(registry.url) or (own and named and own[:2] == named[:2]))

    def _issue(self, registry: Source, deadline: Deadline) -> Token:
        from botocore import exceptions

        from channels.transport import aws

        def send(request: Any, **_: Any) -> Any:
            api = registry.towards(registry.type, request.url).trusting(registry)
            return aws.send(self._http, api, request, deadline)

        try:
            client = self._client(registry, aws.keys_of(registry))
            client.meta.events.register("before-send.ecr", send)
            issued = client.get_authorization_token()["authorizationData"][0]
            seconds = float(issued["expiresAt"]) - time.time()
            return Token(f"Basic {issued['authorizationToken']}", seconds)
        except FetcherError:
            raise
        except exceptions.ClientError as error:
            raise _refusal(registry, error.response.get("Error", {}).get("Code", "")) from None
        except aws.NO_IDENTITY:
            raise SourceAuthFailed(
                f"the service has no AWS identity to read {registry} with; give the channel a "
                "Secret"
            ) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError):
            raise SourceUnreachable("the service could not renew its AWS identity") from None
        except exceptions.InvalidRegionError:
            raise InvalidRequest("Region in the channel's Secret is not valid") from None
        except Exception:  # boto3's parsers can raise anything on an odd response.
            raise SourceInvalid(f"ECR sent no token for {registry}") from None

    def _client(self, registry: Source, keys: dict[str, str | None]) -> Any:
        from botocore.config import Config

        host = found.groupdict() if (found := _REGISTRY.fullmatch(registry.url.lower())) else {}
        options: dict[str, Any] = {
            "ignore_configured_endpoint_urls": True,
            "defaults_mode": "legacy",
            "retries": {"mode": "standard", "total_max_attempts": 1},
            "use_fips_endpoint": bool(host.get("fips")) and not self._endpoint,
            "use_dualstack_endpoint": bool(host.get("dual")) and not self._endpoint,
        }
        return self._clients.create(
            "ecr",
            not keys,
            config=Config(**options),
            endpoint_url=self._endpoint,
            region_name=host.get("region") or registry.credential("Region") or "us-east-1",
            **keys,
        )

    @cached_property
    def _clients(self) -> "Clients":
        from channels.transport.aws import Clients

        return Clients()


def _has_keys(registry: Source) -> bool:
    return not _KEYS.isdisjoint(registry.credentials)


def _refusal(registry: Source, code: str) -> FetcherError:
    if "Throttl" in code:
        return SourceUnreachable(f"ECR is limiting the requests for tokens to {registry}")
    whose = "AccessKeyID and SecretAccessKey in the channel's Secret"
    return SourceAuthFailed(
        f"ECR gave no token for {registry}; check "
        f"{whose if _has_keys(registry) else 'the identity of the service'}, and the permission "
        "ecr:GetAuthorizationToken"
    )
