"""Two servers of 64 MiB on a card of 96."""

import pytest
from simulator import MIB, eventually
from tenancy import PAUSE, YIELDING, together

DRIVERS = {
    "default": {},
    "mixed spans": {"CUDASIM_MIXED_SPANS": 1},
    "mapping waits": {"CUDASIM_MAP_WAITS": 1},
    "overstated": {"CUDASIM_OVERSTATED": "8M"},
}


def traffic(servers):
    return [each.mib(way) for each in servers for way in ("copied_to_host", "copied_to_device")]


def have_settled(servers):
    """No traffic is not enough: a restore may wait a second for the neighbour."""
    before = traffic(servers)
    return all(together(servers, "is_at_rest", 2 * PAUSE)) and traffic(servers) == before


def yielded_mib(card):
    return {each["pid"]: each["yielded_bytes"] / MIB for each in card.status()}


@pytest.mark.parametrize("driver", DRIVERS)
def test_one_request_brings_a_server_wholly_onto_the_card(card, driver):
    card.variables |= DRIVERS[driver]
    first, second = card.holding(64, **YIELDING), card.holding(64, **YIELDING)
    assert second.placed() == (64, 0)
    turns = [(first, second), (second, first)]
    for server, other in turns if driver == "default" else turns[:1]:
        server.serve()
        server.assert_becomes(64, 0)
        assert other.mib("host_virtual") <= (48 if driver == "overstated" else 32)
    assert first.is_intact() and second.is_intact()


def test_wake_takes_the_card_as_a_request_does(card):
    first, second = card.holding(64, **YIELDING), card.holding(64, **YIELDING)
    assert "restored 32MiB" in card.command("wake", first.process.pid)
    assert (first.placed(), second.placed()) == ((64, 0), (32, 32))
    assert yielded_mib(card) == {first.process.pid: 32, second.process.pid: 32}


def test_two_that_load_and_wake_together_keep_their_data_and_then_leave_the_card_alone(card):
    servers = [card.holding(8, **YIELDING) for _ in range(2)]
    assert together(servers, "load", 56) == [0, 0]
    for server in servers:
        card.command("sleep", server.process.pid)
    before = yielded_mib(card)
    together(servers, "serve")
    assert eventually(lambda: have_settled(servers)), [each.log() for each in servers]
    assert sum(each.mib("used") for each in servers) >= 64
    # Each may make way for the other once. Traffic would also count swaps among its own blocks.
    after = yielded_mib(card)
    assert max(after[each.process.pid] - before[each.process.pid] for each in servers) <= 32
    assert together(servers, "is_intact") == [True, True]
