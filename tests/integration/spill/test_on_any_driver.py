"""Spill as a whole, judged only by what a real GPU can show too."""

import gpu
import kernels
import pytest
from gpu import call
from simulator import MIB, eventually, log, mib
from spilling import are_intact, blocks, spilling

pytestmark = pytest.mark.on_gpu
SIZE = 128 * MIB
SLACK_MIB = 64  # for code and kernels' local memory, which are unattributed


@spilling(VRAMGOV_RESIDENT_LIMIT="384M")
def test_no_write_is_lost_while_blocks_come_and_go():
    gpu.use_primary_context()
    add, stream = kernels.load("add_indirect"), gpu.stream()
    held = blocks(6, SIZE)
    assert "spill is on for device 0" in log()
    counters = [each + SIZE // 2 for each in held]
    for counter in counters:
        call("cuMemsetD32_v2", counter, 0, 1)
    tables = [kernels.table_of(counter) for counter in counters]
    for _ in range(10):
        for table in tables * 20:
            add(table, 1, 1, stream=stream)
        held += blocks(1, SIZE)
        assert mib("used") <= 384 + SLACK_MIB
    call("cuStreamSynchronize", stream)
    assert [kernels.words(counter) for counter in counters] == [[200]] * 6
    assert are_intact(held, SIZE)


@spilling(VRAMGOV_RESIDENT_LIMIT="off", VRAMGOV_IDLE_SPILL="200ms")
def test_an_idle_spill_gives_the_memory_back_and_work_restores_it():
    gpu.use_primary_context()
    held = blocks(4, SIZE)
    assert eventually(lambda: mib("used") <= SLACK_MIB)
    assert eventually(lambda: are_intact(held, SIZE) and mib("used") >= 512)
