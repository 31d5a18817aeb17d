"""A typed client of the service."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import orjson
import requests

from fetcher.errors import BY_CODE, FetcherError, ServiceUnreachable
from fetcher.formats.urls import without_secrets
from fetcher.models import Problem, ResolveRequest, ResolveResponse
from fetcher.text import decode


class Client:
    """`resolve` returns the answer, or raises the `fetcher.errors` class of the error's code."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        timeout: float = 300,
    ) -> None:
        self._url = f"{url.rstrip('/')}/v1/resolve"
        self._token, self._token_file = token, token_file
        self._verify = str(ca_file) if ca_file else True
        self._timeout = timeout
        self._session = requests.Session()
        # Without an auth of its own, requests would put a ~/.netrc login over the token.
        self._session.auth = lambda prepared: prepared

    def resolve(self, request: ResolveRequest) -> ResolveResponse:
        try:
            response = self._session.post(
                self._url,
                data=request.model_dump_json().encode(),
                headers=request_headers(self._token, self._token_file),
                timeout=self._timeout + request.wait_seconds,
                verify=self._verify,
                allow_redirects=False,
            )
        except OSError as error:
            raise no_answer(self._url, error) from error
        return read_answer(response.status_code, response.headers, response.content)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def request_headers(token: str | None, token_file: Path | None) -> dict[str, str]:
    """A request's headers. The token file is read every time, so that it can be rotated."""
    tokens = (decode(token_file.read_bytes()) if token_file else token or "").split()
    headers = {"Content-Type": "application/json"}
    return headers | {"Authorization": f"Bearer {tokens[0]}"} if tokens else headers


def no_answer(url: str, cause: Exception) -> ServiceUnreachable:
    return ServiceUnreachable(
        f"no answer from the service at {without_secrets(url)}: {cause or type(cause).__name__}"
    )


def read_answer(status: int, headers: Mapping[str, str], body: bytes) -> ResolveResponse:
    """Parses the service's response, or raises the error that it describes."""
    try:
        if status == 200:
            # pydantic's own JSON parser cannot nest as deeply as a manifest may.
            return ResolveResponse.model_validate(orjson.loads(body))
        problem = Problem.model_validate_json(body)
    except ValueError:
        raise ServiceUnreachable(
            f"the answer (HTTP {status}) is not from channel-fetcher; check the service's URL"
        ) from None
    pause = headers.get("Retry-After", "")
    # A later service may have codes that this client does not know.
    traits = {"status": problem.status, "retryable": problem.retryable}
    error = BY_CODE.get(problem.code) or type(problem.code, (FetcherError,), traits)
    raise error(problem.detail, retry_after=int(pause) if pause.isdecimal() else None)
