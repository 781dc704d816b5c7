"""Whether the calls that place and move memory may be made while a stream is captured."""

import itertools

import gpu
import pytest
import virtual
from gpu import ON_DEVICE_0, attempt, call, new, out
from simulator import MIB

pytestmark = [pytest.mark.forked(), pytest.mark.blocking]

SIZE = 4 * MIB
MODES = {
    "global": gpu.CAPTURE_GLOBAL,
    "local": gpu.CAPTURE_THREAD_LOCAL,
    "relaxed": gpu.CAPTURE_RELAXED,
}


def map_on_the_host():
    handle = new("cuMemCreate", SIZE, virtual.properties(virtual.host()), 0)
    return "cuMemMap", virtual.reserve(SIZE), SIZE, 0, handle, 0


def grant_on_the_host():
    virtual.back(address := virtual.reserve(SIZE), SIZE, virtual.host())
    return "cuMemSetAccess", address, SIZE, gpu.ints(*ON_DEVICE_0, virtual.READ_AND_WRITE), 1


def create(location):
    return "cuMemCreate", out(), SIZE, virtual.properties(location), 0


def copy_privately():
    return "cuMemcpyDtoDAsync_v2", gpu.allocate(4), gpu.allocate(4), 4, gpu.stream()


# Each prepares a call. A block that is allocated during a capture is made with the first group.
PLACING = {
    "reserve": lambda: ("cuMemAddressReserve", out(), SIZE, 0, 0, 0),
    "create on the device": lambda: create(ON_DEVICE_0),
    "create on the host": lambda: create(virtual.host()),
    "map": map_on_the_host,
    "grant": grant_on_the_host,
    "release": lambda: ("cuMemRelease", gpu.physical(SIZE)),
}
OTHERS = {
    "unmap": lambda: ("cuMemUnmap", virtual.block(SIZE, ON_DEVICE_0), SIZE),
    "free addresses": lambda: ("cuMemAddressFree", virtual.reserve(SIZE), SIZE),
    "free": lambda: ("cuMemFree_v2", gpu.allocate(SIZE)),
    "trim a pool": lambda: ("cuMemPoolTrimTo", gpu.retaining_pool(default=True), 0),
    "memory info": lambda: ("cuMemGetInfo_v2", out(), out()),
    "copy in a private stream": copy_privately,
    "poll a private stream": lambda: ("cuStreamQuery", gpu.stream()),
    "wait for a private stream": lambda: ("cuStreamSynchronize", gpu.stream()),
}


def effect(calling, stream, capture_mode, thread_mode, caller):
    """The call's result, and that of ending the capture."""
    context = new("cuCtxGetCurrent")

    def make_the_call():
        call("cuCtxSetCurrent", context)
        call("cuThreadExchangeStreamCaptureMode", mode := gpu.ints(MODES[thread_mode]))
        result = attempt(*calling)
        call("cuThreadExchangeStreamCaptureMode", mode)
        return result

    call("cuStreamBeginCapture_v2", stream, MODES[capture_mode])
    result = make_the_call() if caller == "own" else gpu.on_another_thread(make_the_call)
    return result, attempt("cuStreamEndCapture", stream, out())


def harm_by_case(prepare):
    """Leaves out the cases in which the call works and the capture survives."""
    stream = gpu.stream()
    cases = itertools.product(MODES, MODES, ["own", "other"])
    effects = {case: effect(prepare(), stream, *case) for case in cases}
    return {case: results for case, results in effects.items() if any(results)}


def record(observe, name, harm):
    cases = {"/".join(case): list(results) for case, results in harm.items()}
    observe(f"{name}: where it fails, by capture mode/thread mode/thread", cases)


def when_relaxed(harm):
    return {case: results for case, results in harm.items() if case[1] == "relaxed"}


def test_a_relaxed_thread_may_place_memory_during_any_capture(observe):
    gpu.use_primary_context()
    harm = {name: harm_by_case(prepare) for name, prepare in (PLACING | OTHERS).items()}
    for name, each in harm.items():
        record(observe, name, each)
    assert {name: when_relaxed(harm[name]) for name in PLACING} == {name: {} for name in PLACING}


@pytest.mark.by_name("allocates 4 MiB of managed memory")
def test_a_relaxed_thread_may_prefetch_during_any_capture(observe):
    gpu.use_primary_context()
    block, private = new("cuMemAllocManaged", SIZE, 1), gpu.stream()
    harm = harm_by_case(lambda: ("cuMemPrefetchAsync", block, SIZE, 0, private))
    record(observe, "prefetch", harm)
    assert when_relaxed(harm) == {}
