"""A pool's idle reserve counts as cached."""

import time

import gpu
import pytest
from gpu import allocate_and_free, call, get, new
from simulator import MIB, calls, eventually, mib, stat

pytestmark = pytest.mark.governed(VRAMGOV_CACHE_LIMIT="256M", VRAMGOV_IDLE_TRIM="off")

SEVERAL_TICKS = 0.4


def use_and_free(pool, size_mib):
    """The host never sees the free complete, so a trim alone would release nothing."""
    call("cuMemFreeAsync", new("cuMemAllocFromPoolAsync", size_mib * MIB, pool, 0), 0)


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
@pytest.mark.on_gpu
def test_the_default_pool_comes_down_to_the_ceiling(suffix):
    gpu.use_primary_context()
    pool = gpu.retaining_pool(default=True)
    live = new(f"cuMemAllocAsync{suffix}", 10 * MIB, 0)
    call(f"cuMemFreeAsync{suffix}", new(f"cuMemAllocAsync{suffix}", 1000 * MIB, 0), 0)
    assert eventually(lambda: mib("used") <= 10 + 256)
    assert mib("used") == 256
    assert get("cuMemPoolGetAttribute", pool, gpu.POOL_RELEASE_THRESHOLD) == 2**64 - 1
    gpu.read(live)


@pytest.mark.bare_and_governed(VRAMGOV_CACHE_LIMIT="256M")
def test_a_program_that_never_waits_is_bounded(is_governed):
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    for size in range(50, 1001, 50):
        use_and_free(pool, size)
    live, last_freed, step = 1000, 950, 32
    assert (mib("peak") <= live + last_freed + 256 + step) == is_governed


def test_a_pool_under_the_ceiling_is_left_alone():
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    for _ in range(2):
        use_and_free(pool, 200)
        time.sleep(SEVERAL_TICKS)
    assert (stat("allocations"), calls("cuMemPoolTrimTo"), calls("cuCtxRecordEvent")) == (1, 0, 0)


@pytest.mark.on_gpu
def test_the_least_recently_used_pool_is_trimmed_first():
    gpu.use_primary_context()
    pools = [gpu.retaining_pool() for _ in range(3)]
    for index in 0, 1, 0:
        use_and_free(pools[index], 128)
    use_and_free(pools[2], 128)
    assert eventually(lambda: mib("used") == 256)
    assert [gpu.reserved_mib(pool) for pool in pools] == [128, 0, 128]


@pytest.mark.on_gpu
def test_one_ceiling_covers_all_caches_and_the_own_cache_yields_first():
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    allocate_and_free(100, 50)
    use_and_free(pool, 192)
    assert eventually(lambda: mib("used") == 50 + 192)


@pytest.mark.governed(VRAMGOV_IDLE_TRIM="50ms", CUDASIM_DEVICES=2)
def test_idle_empties_the_pools_of_every_device():
    for device in 0, 1:
        gpu.use_primary_context(device)
        pool = new("cuDeviceGetDefaultMemPool", device)
        call("cuMemPoolSetAttribute", pool, gpu.POOL_RELEASE_THRESHOLD, gpu.ints(-1, -1))
        use_and_free(pool, 100)
    assert eventually(lambda: mib("used", 0) + mib("used", 1) == 0)


@pytest.mark.governed(VRAMGOV_IDLE_TRIM="50ms")
def test_a_destroyed_pool_is_let_go_and_one_that_outlives_its_context_is_not():
    call("cuInit", 0)
    context = new("cuCtxCreate_v2", 0, 0)
    destroyed, surviving = gpu.retaining_pool(), gpu.retaining_pool()
    use_and_free(destroyed, 100)
    use_and_free(surviving, 100)
    call("cuMemPoolDestroy", destroyed)
    call("cuCtxDestroy_v2", context)
    assert eventually(lambda: mib("used") == 0)
    assert stat("contexts") == 0
