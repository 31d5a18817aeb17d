"""Whatever breaks in a partial fetch, an answer is whole, or whole and stale, or a typed error."""

import itertools

import pytest

from tests.servers.faults import Exchange
from tests.servers.routes import BULKY_BYTES, FOLLOW_UP_BYTES, SMALL_BYTES, UNREAD_BYTES, bulky
from tests.support.objects import cm
from tests.support.programs import eventually
from tests.support.service import Answer, Service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = {"git_small_bytes": SMALL_BYTES, "fetch_attempts": 1}
    with Service(tmp_path_factory.mktemp("service"), **settings) as started:
        yield started


def app(value):
    """The small file arrives even if the bulky one does not, and could pass for the whole."""
    return {"app/a.yaml": cm("a", value), "app/deep/b.yaml": f"{cm('b', value)}# {bulky(value)}"}


def data(value):
    return {"a": value, "b": value}


def in_follow_ups(fault):
    return lambda index: Exchange(fault, FOLLOW_UP_BYTES)


def only(doomed, fault, after):
    return lambda index: Exchange(fault, after) if index == doomed else Exchange()


def test_a_fault_in_any_one_request_of_a_first_fetch(service, start_route):
    route = start_route(app("one"))
    assert service.resolve(route.request("app")).data == data("one")
    sizes = [exchange.size for exchange in route.proxy.exchanges]
    assert sizes[-1] > FOLLOW_UP_BYTES > max(sizes[:-1])
    for (doomed, size), fault in zip(enumerate(sizes), itertools.cycle(["cut", "reset"])):
        route.move()
        # The service does not wait for the end of a large first pack, or of an SSH session.
        route.proxy.plan = only(doomed, fault, size * 2 // 3)
        response = service.post(route.request("app"))
        assert route.proxy.strikes == 1
        if not response.ok:
            assert response.json()["code"] == "SourceUnreachable", response.text
            response = service.post(route.request("app", maxAgeSeconds=3600))
        assert response.ok, response.text
        assert Answer(response).data == data("one")
    assert route.longest_reply < UNREAD_BYTES


def test_a_file_that_never_arrives_whole_gives_the_last_answer(service, start_route):
    route = start_route(app("old"))
    old = service.resolve(route.request("app"))["source"]["revision"]
    new = route.commit(app("new"))
    route.proxy.plan = in_follow_ups("cut")
    stale = service.resolve(route.request("app", maxAgeSeconds=0.001))
    assert route.proxy.strikes
    assert stale["source"]["stale"]
    assert (stale.data, stale["source"]["revision"]) == (data("old"), old)
    service.refusal(route.request("app"), "SourceUnreachable")
    route.proxy.heal()
    fresh = service.resolve(route.request("app"))
    assert (fresh.data, fresh["source"]["revision"]) == (data("new"), new)
    assert route.longest_reply < UNREAD_BYTES


def test_a_flipped_bit_in_a_batch_of_files_is_made_up_for(service, start_route):
    values = {name: bulky(name) for name in "ab"}
    route = start_route({f"app/{name}.yaml": cm(name, value) for name, value in values.items()})
    # Only a reply with both files gets this far.
    route.proxy.plan = lambda index: Exchange("flip", FOLLOW_UP_BYTES + BULKY_BYTES)
    assert service.resolve(route.request("app")).data == values
    assert route.proxy.strikes == 1
    assert route.longest_reply < UNREAD_BYTES


@pytest.mark.slow
def test_a_follow_up_that_stalls(start_service, start_route):
    hasty = start_service(git_small_bytes=SMALL_BYTES, fetch_seconds=2)
    route = start_route(app("old"))
    # On a busy machine any request may run out of time, so each step is tried until it gets there.
    eventually(lambda: hasty.post(route.request("app")).ok)
    route.commit(app("new"))
    route.proxy.plan = in_follow_ups("stall")

    def has_stalled():
        answer = hasty.resolve(route.request("app", maxAgeSeconds=0.001))
        assert (answer.data, answer["source"]["stale"]) == (data("old"), True)
        return route.proxy.strikes

    eventually(has_stalled)
    route.proxy.heal()
    eventually(lambda: hasty.post(route.request("app")).ok)
    assert hasty.resolve(route.request("app", maxAgeSeconds=3600)).data == data("new")
    assert route.longest_reply < UNREAD_BYTES
