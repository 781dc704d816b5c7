"""vramgov never blocks behind the program's GPU work, here on a driver that lets one blocked call
stall every thread. A test that does block is rescued by `kernels.blocked`, and fails."""

import contextlib
import threading
import time

import gpu
import kernels
import pytest
from gpu import allocate, allocate_and_free, attempt, call, get, new
from green import green_context
from launch import BUILD
from simulator import MIB, calls, delay, eventually, log, mib

QUICK = {"VRAMGOV_CACHE_LIMIT": "256M", "VRAMGOV_IDLE_TRIM": "300ms", "CUDASIM_WAIT_STALLS": 1}
CUDA_12_2 = {"driver": BUILD / "sim-12020"}  # it has no cuCtxRecordEvent
SEVERAL_IDLE_TRIMS = 1.2

governed = pytest.mark.governed
on_both_drivers = pytest.mark.parametrize(
    "_",
    [
        pytest.param("new", marks=governed(**QUICK)),
        pytest.param("12.2", marks=governed(**QUICK, **CUDA_12_2)),
    ],
)


@contextlib.contextmanager
def in_a_destroyed_stream():
    stream = gpu.stream()
    with kernels.blocked(stream):
        call("cuStreamDestroy_v2", stream)
        yield


@contextlib.contextmanager
def in_another_context():
    new("cuCtxCreate_v2", 0, 0)
    with kernels.blocked(gpu.stream()):
        new("cuCtxPopCurrent_v2")
        yield


UNFINISHED_WORK = {
    "posted receive": lambda: kernels.blocked(gpu.stream()),
    "persistent kernel": lambda: kernels.spinning(gpu.stream(), kernels.PinnedWord().address),
    "per-thread stream": lambda: kernels.blocked(gpu.PER_THREAD_STREAM),
    "destroyed stream": in_a_destroyed_stream,
    "another context": in_another_context,
}


def cache_in_pool(size_mib):
    pool = gpu.retaining_pool()
    call("cuMemFreeAsync", new("cuMemAllocFromPoolAsync", size_mib * MIB, pool, 0), 0)
    return pool


@on_both_drivers
@pytest.mark.parametrize("work", UNFINISHED_WORK)
def test_the_idle_trim_waits_for_unfinished_work_and_then_comes(_, work):
    gpu.use_primary_context()
    allocate_and_free(8)
    cache_in_pool(64)
    with UNFINISHED_WORK[work]():
        time.sleep(SEVERAL_IDLE_TRIMS)
        assert mib("used") == 8 + 64
        call("cuMemsetD8Async", allocate(8 * MIB), 0, 1, gpu.stream())
    assert eventually(lambda: mib("used") == 8)


@on_both_drivers
def test_a_pool_passes_the_ceiling_behind_blocked_work_and_is_trimmed_afterwards(_):
    gpu.use_primary_context()
    with kernels.blocked(gpu.stream()):
        for size in 320, 352, 384:
            cache_in_pool(size)
        assert calls("cuMemPoolTrimTo") == calls("cuCtxSynchronize") == 0
    assert eventually(lambda: mib("used") == 0)


@governed(**QUICK)
def test_work_that_is_submitted_during_a_trim_waits_for_it():
    """Otherwise the free would find it queued, and block."""
    gpu.use_primary_context()
    stream, flag = gpu.stream(), kernels.PinnedWord()
    allocate_and_free(8)
    delay("cuMemFree_v2", 300)
    assert eventually(lambda: calls("cuMemFree_v2") == 1)
    with kernels.set_afterwards(flag):
        call("cuStreamWaitValue32_v2", stream, flag.address, 1, 0)
        assert mib("used") == 0


@governed(**QUICK)
def test_a_long_trim_gives_way_to_the_programs_work():
    gpu.use_primary_context()
    live = allocate(2 * MIB)
    allocate_and_free(*[2] * 100)
    delay("cuMemFree_v2", 20)
    assert eventually(lambda: calls("cuMemFree_v2") > 0)
    call("cuMemsetD8Async", live, 0, 1, 0)
    assert calls("cuMemFree_v2") < 100
    assert eventually(lambda: mib("used") == 2)


@governed(VRAMGOV_CACHE_LIMIT="256M", CUDASIM_WAIT_STALLS=1)
def test_a_long_eviction_stops_for_work_that_another_thread_posts():
    gpu.use_primary_context()
    stream, flag = gpu.stream(), kernels.PinnedWord()
    allocate_and_free(*[2] * 100)
    delay("cuMemFree_v2", 40)

    def post():
        gpu.use_primary_context()
        assert eventually(lambda: calls("cuMemFree_v2") > 0)
        call("cuStreamWaitValue32_v2", stream, flag.address, 1, 0)

    with kernels.set_afterwards(flag):
        threading.Thread(target=post).start()
        gpu.captured(gpu.stream(), lambda: None)
        assert mib("used") > 0


@pytest.mark.bare_and_governed(CUDASIM_FREE_WAITS=0, VRAMGOV_CACHE_LIMIT="256M")
def test_a_free_blocks_only_where_the_drivers_own_does():
    gpu.use_primary_context()
    with kernels.blocked(gpu.stream()):
        allocate_and_free(8)
    assert mib("used") == 0


@pytest.mark.bare_and_governed(CUDASIM_MEMORY="64M", CUDASIM_WAIT_STALLS=1)
@pytest.mark.parametrize("is_capturing", [False, True])
def test_the_cache_causes_no_out_of_memory_behind_blocked_work(is_capturing):
    gpu.use_primary_context()
    stream = gpu.stream()
    allocate_and_free(40), allocate_and_free(40)
    with kernels.blocked(gpu.stream()):
        if is_capturing:
            call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_RELAXED)
        allocate(60 * MIB)
        assert not is_capturing or get("cuStreamEndCapture", stream)


@governed(**QUICK, CUDASIM_DEVICES=2)
def test_nothing_that_empties_the_cache_blocks():
    peer = gpu.use_primary_context(device=1)
    gpu.use_primary_context()
    (freed,) = allocate_and_free(8)
    with kernels.blocked(gpu.stream()):
        assert attempt("cuMemFree_v2", freed) == gpu.INVALID_VALUE
        gpu.captured(gpu.stream(), lambda: None)
        call("cuCtxEnablePeerAccess", peer, 0)
    assert eventually(lambda: mib("used") == 0)


@governed(VRAMGOV_LIMIT="256M")
def test_a_limit_outwaits_work_that_is_merely_slow():
    gpu.use_primary_context()
    cache_in_pool(192)
    with kernels.blocked(gpu.stream()) as flag:
        threading.Timer(1.5, setattr, (flag, "value", 1)).start()
        allocate(200 * MIB)


@governed(**QUICK, driver=BUILD / "sim-12040")
def test_it_stands_down_where_an_old_driver_hides_streams():
    gpu.use_primary_context()
    green_context()
    cache_in_pool(64)
    time.sleep(SEVERAL_IDLE_TRIMS)
    assert mib("used") == 64
    assert log().count("caches are left alone") == 1
