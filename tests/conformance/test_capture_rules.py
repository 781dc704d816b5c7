"""What may be called while a stream is captured."""

import ctypes

import gpu
import pytest
from gpu import allocate, attempt, call, captured, get, new, out
from simulator import MIB

pytestmark = pytest.mark.forked()

ACTIVE, RUINED = 1, 2


def disturb(stream, mode, calling, *, elsewhere=False):
    """Makes a call during a capture. Returns its result, and that of ending the capture."""
    context = new("cuCtxGetCurrent")

    def from_another_thread():
        call("cuCtxSetCurrent", context)
        return attempt(*calling)

    call("cuStreamBeginCapture_v2", stream, mode)
    result = gpu.on_another_thread(from_another_thread) if elsewhere else attempt(*calling)
    return result, attempt("cuStreamEndCapture", stream, out())


def test_captured_work_runs_at_a_launch_and_not_before():
    gpu.use_primary_context()
    block, stream = allocate(MIB), gpu.stream()
    call("cuMemsetD8_v2", block, 0, 4)
    graph, _ = captured(stream, lambda: call("cuMemsetD8Async", block, 5, 4, stream))
    executable = new("cuGraphInstantiateWithFlags", graph, 0)
    call("cuCtxSynchronize")
    assert gpu.read(block) == bytes(4)
    call("cuGraphLaunch", executable, 0)
    assert gpu.read(block) == b"\5\5\5\5"


def test_the_legacy_stream_cannot_be_captured():
    gpu.use_primary_context()
    assert attempt("cuStreamBeginCapture_v2", 0, gpu.CAPTURE_GLOBAL) != 0


def test_only_its_own_thread_ends_a_capture(observe):
    gpu.use_primary_context()
    call("cuStreamBeginCapture_v2", stream := gpu.stream(), gpu.CAPTURE_GLOBAL)
    result = gpu.on_another_thread(
        lambda: gpu.use_primary_context() and attempt("cuStreamEndCapture", stream, out())
    )
    observe("the capture's state afterwards", get("cuStreamIsCapturing", stream))
    assert result == gpu.CAPTURE_WRONG_THREAD


def test_a_ruined_capture_stays_open_until_it_is_ended():
    gpu.use_primary_context()
    call("cuStreamBeginCapture_v2", stream := gpu.stream(flags=0), gpu.CAPTURE_GLOBAL)
    assert attempt("cuStreamIsCapturing", 0, out()) == gpu.CAPTURE_IMPLICIT
    assert get("cuStreamIsCapturing", stream) == ACTIVE
    assert attempt("cuStreamSynchronize", stream) == gpu.CAPTURE_UNSUPPORTED
    assert get("cuStreamIsCapturing", stream) == RUINED
    assert attempt("cuStreamEndCapture", stream, out()) == gpu.CAPTURE_INVALIDATED
    assert get("cuStreamIsCapturing", stream) == 0


def test_another_thread_can_ruin_a_capture():
    gpu.use_primary_context()
    stream, allocation = gpu.stream(flags=0), ("cuMemAlloc_v2", out(), 4 * MIB)
    cases = [
        (gpu.CAPTURE_GLOBAL, allocation, gpu.CAPTURE_UNSUPPORTED),
        (gpu.CAPTURE_THREAD_LOCAL, allocation, 0),
        (gpu.CAPTURE_RELAXED, ["cuCtxSynchronize"], gpu.CAPTURE_UNSUPPORTED),
        (gpu.CAPTURE_RELAXED, ["cuStreamSynchronize", 0], gpu.CAPTURE_IMPLICIT),
    ]
    results = [disturb(stream, mode, calling, elsewhere=True) for mode, calling, _ in cases]
    assert results == [(error, error and gpu.CAPTURE_INVALIDATED) for *_, error in cases]


def test_queries_do_not_ruin_a_capture():
    context = gpu.use_primary_context()
    stream, block = gpu.stream(), allocate(MIB)
    mapping = gpu.mapped(gpu.physical(2 * MIB), 2 * MIB)
    answers = ctypes.byref(ctypes.pointer(ctypes.c_uint64()))
    queries = [
        ("cuStreamGetCtx", stream, out()),
        ("cuStreamIsCapturing", stream, out()),
        ("cuDeviceGetMemPool", out(), 0),
        ("cuMemGetAccess", out(), gpu.ints(*gpu.ON_DEVICE_0), mapping),
        ("cuMemGetAddressRange_v2", out(), out(), block),
        ("cuPointerGetAttributes", 1, gpu.ints(gpu.RANGE_START), answers, block),
        ("cuCtxGetDevice", out()),
        ("cuCtxGetId", context, out()),
        ("cuDeviceTotalMem_v2", out(), 0),
        ("cuDeviceGetUuid", gpu.ints(), 0),
    ]
    results = {
        (query[0], elsewhere): disturb(stream, gpu.CAPTURE_GLOBAL, query, elsewhere=elsewhere)
        for query in queries
        for elsewhere in (False, True)
    }
    assert results == dict.fromkeys(results, (0, 0))


def test_a_relaxed_thread_may_measure_pools_and_graph_memory(observe):
    gpu.use_primary_context()
    stream, pool = gpu.stream(), gpu.retaining_pool()
    queries = [
        ("cuMemPoolGetAttribute", pool, gpu.POOL_RESERVED, out()),
        ("cuDeviceGetGraphMemAttribute", 0, 2, out()),
    ]
    results = [disturb(stream, gpu.CAPTURE_GLOBAL, query) for query in queries]
    observe("each in global mode, and the capture's end", results)
    call("cuThreadExchangeStreamCaptureMode", gpu.ints(gpu.CAPTURE_RELAXED))
    assert [disturb(stream, gpu.CAPTURE_GLOBAL, query) for query in queries] == [(0, 0)] * 2


def unsafe_calls():
    return [
        ("cuMemAlloc_v2", out(), 4 * MIB),
        ("cuMemFree_v2", allocate(4 * MIB)),
        ("cuMemGetInfo_v2", out(), out()),
        ("cuMemCreate", out(), 2 * MIB, gpu.ints(1, 0, *gpu.ON_DEVICE_0), 0),
        ("cuMemRelease", gpu.physical(2 * MIB)),
        ("cuMemPoolTrimTo", gpu.retaining_pool(), 0),
        ("cuDeviceGraphMemTrim", 0),
    ]


def test_a_relaxed_thread_may_allocate_in_a_global_capture(observe):
    gpu.use_primary_context()
    stream, results = gpu.stream(), {}
    for name, mode in ("global", gpu.CAPTURE_GLOBAL), ("relaxed", gpu.CAPTURE_RELAXED):
        call("cuThreadExchangeStreamCaptureMode", gpu.ints(mode))
        for calling in unsafe_calls():
            results[calling[0], name] = result = disturb(stream, gpu.CAPTURE_GLOBAL, calling)
            observe(f"{calling[0]} in {name} mode, and the capture's end", result)
    assert results["cuMemAlloc_v2", "global"] == (gpu.CAPTURE_UNSUPPORTED, gpu.CAPTURE_INVALIDATED)
    assert results["cuMemAlloc_v2", "relaxed"] == (0, 0)


def test_a_capture_frees_only_what_a_graph_allocated():
    gpu.use_primary_context()
    block, stream = allocate(4 * MIB), gpu.stream()
    assert disturb(stream, gpu.CAPTURE_GLOBAL, ["cuMemFreeAsync", block, stream])[0] != 0
    gpu.free(block)
