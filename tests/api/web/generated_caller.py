"""A program that uses the generated client. It runs in the generator's environment."""

import json
import sys

from generated import AuthenticatedClient
from generated.api.default import resolve
from generated.models import ResolveRequest, ResolveRequestChannelsItem, ResolveRequestSubscription


def main(url, given):
    client = AuthenticatedClient(url, token="right")
    body = ResolveRequest(
        subscription=ResolveRequestSubscription.from_dict(given["subscription"]),
        channels=[ResolveRequestChannelsItem.from_dict(item) for item in given["channels"]],
    )
    first = resolve.sync(client=client, body=body)
    [resource] = first.result.resources
    print(type(first).__name__, resource.id, resource.manifest["data"])

    body.known_digest, body.not_before = first.digest, first.source.observed_at
    again = resolve.sync(client=client, body=body)
    print(type(again).__name__, again.result, again.digest == first.digest)

    body.channels = None
    for caller in (client, AuthenticatedClient(url, token="wrong")):
        problem = resolve.sync(client=caller, body=body)
        print(type(problem).__name__, problem.status, problem.code, problem.retryable)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
