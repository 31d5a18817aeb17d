"""When a token is renewed. Its age is set here, since waiting for it would race a busy machine."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from channels.transport import Deadline
from channels.transport.tokens import Token, Tokens
from fetcher.errors import SourceAuthFailed, SourceUnreachable
from fetcher.settings import Settings


def second_request(seconds, age, renewal):
    """The header that is sent when the kept token has this age. `renewal` may be an error."""
    tokens, sent = Tokens(), []
    answers = iter([Token("old", seconds, time.monotonic() - age), renewal])

    def issue():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    def send(header):
        sent.append(header)
        return nullcontext(SimpleNamespace(status=200))

    for _ in range(2):
        with tokens.request("key", issue, Deadline(Settings()), send):
            pass
    return sent[-1]


@pytest.mark.parametrize(
    ("seconds", "age", "header"),
    [
        (3600, 2400, "old"),
        (3600, 3000, "new"),
        (43200, 3000, "new"),
        (-1e8, 0, "old"),
        (0, 50, "new"),
    ],
)
def test_it_is_renewed_before_it_ends_and_within_an_hour(seconds, age, header):
    assert second_request(seconds, age, Token("new", 3600)) == header


def test_it_serves_until_it_ends_while_its_issuer_is_down_but_not_after_a_refusal():
    assert second_request(3600, 3000, SourceUnreachable("down")) == "old"
    with pytest.raises(SourceUnreachable):
        second_request(3600, 3601, SourceUnreachable("down"))
    with pytest.raises(SourceAuthFailed):
        second_request(3600, 3000, SourceAuthFailed("revoked"))
