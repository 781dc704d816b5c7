"""On the simulator, any wait or free by vramgov during a capture would ruin that capture."""

import threading
import time

import gpu
import pytest
from gpu import allocate, allocate_and_free, attempt, call, free, get, new, out
from launch import KEEPING_FIRST_FREES
from simulator import MIB, calls, delay, eventually, mib

pytestmark = pytest.mark.governed(
    **KEEPING_FIRST_FREES, VRAMGOV_IDLE_TRIM="20ms", CUDASIM_MEMORY="512M"
)

SEVERAL_IDLE_TRIMS = 0.15


def is_governed_again():
    waits = calls("cuCtxRecordEvent")
    allocate_and_free(8)
    return calls("cuCtxRecordEvent") > waits and eventually(lambda: mib("used") == 0)


@pytest.mark.parametrize("suffix", ["", "_v2", "_ptsz", "_v2_ptsz"])
@pytest.mark.on_gpu
def test_timers_fall_due_during_a_capture(suffix):
    gpu.use_primary_context()
    per_thread = suffix.endswith("_ptsz")
    stream = 0 if per_thread else gpu.stream()
    pool = gpu.retaining_pool(default=True)
    pooled = new("cuMemAllocAsync", 100 * MIB, 0)
    allocate_and_free(8)
    call("cuMemFreeAsync", pooled, 0)

    call(f"cuStreamBeginCapture{suffix}", stream, gpu.CAPTURE_GLOBAL)
    time.sleep(SEVERAL_IDLE_TRIMS)
    get("cuStreamEndCapture", gpu.PER_THREAD_STREAM if per_thread else stream)
    assert eventually(lambda: gpu.reserved_mib(pool) == mib("used") == 0)


@pytest.mark.bare_and_governed(**KEEPING_FIRST_FREES, CUDASIM_MEMORY="64M")
@pytest.mark.on_gpu
def test_a_relaxed_capture_may_allocate_the_whole_card_and_free():
    gpu.use_primary_context()
    stream = gpu.stream()
    allocate_and_free(30)
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_RELAXED)
    allocate_and_free(60)
    get("cuStreamEndCapture", stream)
    assert mib("used") == 0


@pytest.mark.governed(**KEEPING_FIRST_FREES, CUDASIM_MEMORY="64M")
def test_calls_made_while_a_capture_empties_the_cache_see_it_empty():
    gpu.use_primary_context()
    _, still_cached = allocate_and_free(20, 20)
    delay("cuMemFree_v2", 200)
    arguments = "cuStreamBeginCapture_v2", gpu.stream(), gpu.CAPTURE_RELAXED
    threading.Thread(target=call, args=arguments).start()
    assert eventually(lambda: calls("cuMemFree_v2") >= 1)
    assert attempt("cuMemFree_v2", still_cached) == gpu.INVALID_VALUE
    allocate(60 * MIB)


@pytest.mark.governed(**KEEPING_FIRST_FREES)
def test_nothing_is_reused_once_a_capture_is_beginning():
    gpu.use_primary_context()
    allocate_and_free(20, 20)
    delay("cuMemFree_v2", 200)
    arguments = "cuStreamBeginCapture_v2", gpu.stream(), gpu.CAPTURE_RELAXED
    threading.Thread(target=call, args=arguments).start()
    assert eventually(lambda: calls("cuMemFree_v2") >= 1)
    allocate(20 * MIB)
    assert calls("cuMemAlloc_v2") == 3


@pytest.mark.bare_and_governed(**KEEPING_FIRST_FREES)
@pytest.mark.on_gpu
def test_a_free_that_the_capture_forbids_fails_and_can_be_repeated():
    gpu.use_primary_context()
    block, stream = allocate(MIB), gpu.stream()
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_GLOBAL)
    assert attempt("cuMemFree_v2", block) == gpu.CAPTURE_UNSUPPORTED
    assert attempt("cuStreamEndCapture", stream, out()) == gpu.CAPTURE_INVALIDATED
    free(block)


def test_a_capture_waits_for_a_trim_under_way():
    gpu.use_primary_context()
    stream = gpu.stream()
    gpu.retaining_pool(default=True)
    delay("cuCtxSynchronize", 200)
    call("cuMemFreeAsync", new("cuMemAllocAsync", MIB, 0), 0)
    assert eventually(lambda: calls("cuCtxSynchronize") == 1)
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_GLOBAL)
    time.sleep(0.3)
    get("cuStreamEndCapture", stream)


def test_the_last_of_two_captures_ends_the_pause():
    gpu.use_primary_context()
    first, second = gpu.stream(), gpu.stream()
    for stream in first, second:
        call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_RELAXED)
    get("cuStreamEndCapture", first)
    assert attempt("cuStreamEndCapture", first, out()) != 0
    allocate_and_free(8)
    get("cuStreamEndCapture", second)
    assert is_governed_again()


def test_an_end_from_the_wrong_thread_ends_nothing():
    gpu.use_primary_context()
    stream = gpu.stream()
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_THREAD_LOCAL)

    def interfere():
        gpu.use_primary_context()
        attempt("cuStreamEndCapture", stream, out())
        allocate_and_free(8)

    thread = threading.Thread(target=interfere)
    thread.start()
    thread.join()
    assert get("cuStreamEndCapture", stream)


@pytest.mark.parametrize("ending", ["failed begin", "ruined", "stream destroyed", "context reset"])
def test_governing_resumes_however_a_capture_ends(ending):
    gpu.use_primary_context()
    stream = 0 if ending == "failed begin" else gpu.stream()
    attempt("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_GLOBAL)
    if ending == "ruined":
        assert attempt("cuCtxSynchronize") == gpu.CAPTURE_UNSUPPORTED
        assert attempt("cuStreamEndCapture", stream, out()) == gpu.CAPTURE_INVALIDATED
    elif ending == "stream destroyed":
        call("cuStreamDestroy_v2", stream)
    elif ending == "context reset":
        call("cuDevicePrimaryCtxReset_v2", 0)
        gpu.use_primary_context()
    assert is_governed_again()
