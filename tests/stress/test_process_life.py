"""What happens to a process or a context in the middle of a move, while eight threads work."""

import pytest
from launch import launch, program

SETTINGS = {"VRAMGOV_RESIDENT_LIMIT": "64M", "VRAMGOV_IDLE_TRIM": "50ms", "CUDASIM_EAGERNESS": 2}

held_up = pytest.mark.parametrize("symbol", ["cuMemcpyAsync", "cuMemMap"], ids=["copy", "gap"])


def live(scenario, symbol, **variables):
    return launch(program("stress/life"), scenario, symbol, **SETTINGS, **variables)


@held_up
def test_exit_leaves_the_blocks_usable_by_late_destructors(symbol):
    assert live("exit", symbol, status=7).stdout == "the late work is done\n"


@held_up
def test_a_forked_child_waits_for_no_move(symbol):
    live("fork", symbol)


@held_up
def test_a_capture_that_begins_in_a_move_is_not_ruined(symbol):
    live("capture", symbol)


@held_up
@pytest.mark.parametrize("death", ["destroy", "reset"])
def test_a_context_may_die_in_a_move(death, symbol):
    live(death, symbol, VRAMGOV_IDLE_SPILL="20ms")
