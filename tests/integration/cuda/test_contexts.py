"""A dead context's blocks are forgotten: the driver reissues their addresses and its handle."""

import time

import gpu
import pytest
from gpu import allocate, allocate_and_free, call, new
from launch import KEEPING_FIRST_FREES
from simulator import MIB, calls, delay, eventually, mib, stat

ENDS_OF_CREATED = ["cuCtxDestroy", "cuCtxDestroy_v2", "cuCtxDetach"]
ENDS_OF_PRIMARY = [
    f"cuDevicePrimaryCtx{end}{suffix}" for end in ("Release", "Reset") for suffix in ("", "_v2")
]


@pytest.mark.governed(VRAMGOV_IDLE_TRIM="100ms")
@pytest.mark.parametrize("end", ENDS_OF_CREATED + ENDS_OF_PRIMARY)
def test_a_successor_inherits_no_cached_block(end):
    is_primary = end in ENDS_OF_PRIMARY
    call("cuInit", 0)
    begin = gpu.use_primary_context if is_primary else lambda: new("cuCtxCreate_v2", 0, 0)
    context = begin()
    allocate_and_free(8, 16)
    call(end, 0 if is_primary else context)

    assert begin() == context
    blocks = [allocate(8 * MIB), allocate(2 * MIB)]
    time.sleep(0.3)  # an idle trim of stale records would free these
    assert (mib("used"), stat("allocations")) == (10, 4)
    for block in blocks:
        gpu.read(block)


@pytest.mark.governed(**KEEPING_FIRST_FREES)
def test_other_contexts_and_other_references_keep_their_cache():
    gpu.use_primary_context()
    primary = gpu.use_primary_context()
    allocate_and_free(8)
    call("cuCtxDestroy_v2", new("cuCtxCreate_v2", 0, 0))
    call("cuDevicePrimaryCtxRelease_v2", 0)
    call("cuCtxSetCurrent", primary)
    allocate(8 * MIB)
    assert stat("allocations") == 1
    call("cuDevicePrimaryCtxRelease_v2", 0)
    assert stat("contexts") == 0  # vramgov has kept no reference of its own


@pytest.mark.governed(VRAMGOV_IDLE_TRIM="20ms")
def test_a_reset_waits_for_an_eviction_under_way():
    gpu.use_primary_context()
    delay("cuMemFree_v2", 300)
    allocate_and_free(8)
    assert eventually(lambda: calls("cuMemFree_v2") == 1)
    call("cuDevicePrimaryCtxReset_v2", 0)
    gpu.use_primary_context()
    successor = allocate(8 * MIB)
    time.sleep(0.4)
    gpu.read(successor)
    assert mib("used") == 8
