"""How stream-ordered pools grow, reuse and shrink."""

import random

import gpu
import pytest
from gpu import attempt, call, get, new, out, reserved_mib
from measures import STEP_MIB, about, meter, round_up, start
from simulator import MIB

pytestmark = pytest.mark.forked()


def take(pool, size_mib, stream=0):
    return new("cuMemAllocFromPoolAsync", size_mib * MIB, pool, stream)


def pool_of(address):
    return new("cuPointerGetAttribute", gpu.POOL_HANDLE, address)


def test_a_pool_grows_by_at_most_the_request_rounded_up(observe):
    gpu.use_primary_context()
    pool, streams = gpu.retaining_pool(), [0, gpu.stream()]
    live = [take(pool, 1)]
    observe("MiB reserved for the first MiB", reserved_mib(pool))
    assert reserved_mib(pool) <= STEP_MIB
    generator = random.Random(1)
    for _ in range(100):
        size, before = generator.choice([1, 3, 31, 32, 33, 64, 100]), reserved_mib(pool)
        live.append(take(pool, size, generator.choice(streams)))
        assert reserved_mib(pool) - before <= round_up(size, STEP_MIB)
        if len(live) > 8:
            call("cuCtxSynchronize")  # the allocation may be another stream's
            call("cuMemFreeAsync", live.pop(generator.randrange(8)), generator.choice(streams))


def test_what_a_pool_reserves_is_what_it_costs():
    taken = start()
    pool = gpu.retaining_pool()
    block = take(pool, 100)
    assert get("cuMemPoolGetAttribute", pool, gpu.POOL_USED) == 100 * MIB
    assert 100 <= reserved_mib(pool) == about(taken())
    gpu.free(block)
    call("cuCtxSynchronize")
    assert get("cuMemPoolGetAttribute", pool, gpu.POOL_USED) == 0
    assert 100 <= reserved_mib(pool) == about(taken())


@pytest.mark.parametrize("hole_mib", [128, 64, 8])
def test_after_a_context_wait_idle_bytes_serve_a_request(hole_mib):
    """However the 128 idle MiB lie between live allocations."""
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    for block in [take(pool, hole_mib) for _ in range(256 // hole_mib)][::2]:
        call("cuMemFreeAsync", block, 0)
    call("cuCtxSynchronize")
    before = reserved_mib(pool)
    take(pool, 128, gpu.stream())
    assert reserved_mib(pool) == before


def test_a_trim_keeps_what_is_live_and_what_it_is_told_to(observe):
    taken = start()
    pool = gpu.retaining_pool()
    take(pool, 32)
    call("cuMemFreeAsync", take(pool, 256), 0)
    call("cuCtxSynchronize")
    call("cuMemPoolTrimTo", pool, 100 * MIB)
    observe("MiB left by a trim to 100", reserved_mib(pool))
    assert reserved_mib(pool) >= 100
    call("cuMemPoolTrimTo", pool, 0)
    assert 32 == reserved_mib(pool) == about(taken())


def test_a_pool_with_no_threshold_sheds_at_a_wait(observe):
    gpu.use_primary_context()
    pool = new("cuDeviceGetDefaultMemPool", 0)
    assert get("cuMemPoolGetAttribute", pool, gpu.POOL_RELEASE_THRESHOLD) == 0
    call("cuMemFreeAsync", take(pool, 64), 0)
    call("cuMemPoolTrimTo", pool, 0)
    observe("MiB left by a trim before the wait", reserved_mib(pool))
    call("cuStreamSynchronize", 0)
    assert reserved_mib(pool) == 0


def test_an_allocation_comes_from_the_current_pool():
    gpu.use_primary_context()
    default, other = new("cuDeviceGetDefaultMemPool", 0), gpu.retaining_pool()
    assert pool_of(new("cuMemAllocAsync", MIB, 0)) == new("cuDeviceGetMemPool", 0) == default
    call("cuDeviceSetMemPool", 0, other)
    assert pool_of(new("cuMemAllocAsync", MIB, 0)) == new("cuDeviceGetMemPool", 0) == other
    call("cuMemPoolDestroy", other)
    assert new("cuDeviceGetMemPool", 0) == default
    assert attempt("cuMemPoolDestroy", default) != 0


def test_a_destroyed_pool_goes_with_its_last_allocation(observe):
    taken = start()
    pool = gpu.retaining_pool()
    live = take(pool, 64)
    call("cuMemFreeAsync", take(pool, 128), 0)
    call("cuCtxSynchronize")
    call("cuMemPoolDestroy", pool)
    observe("it keeps its idle memory meanwhile", taken() == about(64 + 128))
    assert taken() >= 64
    call("cuMemFreeAsync", live, 0)
    call("cuCtxSynchronize")
    assert taken() == about(0)


def test_a_pool_on_the_host_is_not_the_cards():
    gpu.use_primary_context()
    properties = gpu.ints(1, 0, *gpu.ON_HOST_NODE_0)
    if result := attempt("cuMemPoolCreate", out(), properties):
        pytest.skip(f"this machine has no pools on the host: error {result}")
    taken = meter()
    block = take(new("cuMemPoolCreate", properties), 64)
    assert taken() == about(0)
    assert new("cuPointerGetAttribute", gpu.MEMORY_TYPE, block) == gpu.HOST_MEMORY
