"""What dies with a context, and how one is told from its successor."""

import gpu
import pytest
from gpu import allocate, array_shape, attempt, call, get, new, out
from measures import about, is_allocated, meter, start
from simulator import MIB

pytestmark = pytest.mark.forked()


def is_primary_active():
    return get("cuDevicePrimaryCtxGetState", 0, out()) == 1


@pytest.mark.parametrize(
    "end", ["cuCtxDestroy_v2", "cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxRelease_v2"]
)
def test_blocks_and_arrays_die_with_a_context_but_physical_and_pool_memory_do_not(end):
    call("cuInit", 0)
    witness = new("cuCtxCreate_v2", 0, 0)
    taken = meter()
    doomed = new("cuCtxCreate_v2", 0, 0) if end == "cuCtxDestroy_v2" else gpu.use_primary_context()
    allocate(512 * MIB)
    new("cuArray3DCreate_v2", array_shape(8192, 8192))
    gpu.physical(128 * MIB)
    new("cuMemAllocAsync", 64 * MIB, 0)
    call("cuCtxSynchronize")
    call(end, doomed if end == "cuCtxDestroy_v2" else 0)
    call("cuCtxSetCurrent", witness)
    assert taken() == about(128 + 64)


def test_a_context_gives_back_what_it_cost(observe):
    taken = start()
    context = new("cuCtxCreate_v2", 0, 0)
    observe("a context costs memory", taken() > 0)
    call("cuCtxDestroy_v2", context)
    assert taken() == about(0)


def test_a_thread_that_keeps_a_dead_context_is_told_so():
    call("cuInit", 0)
    gpu.on_another_thread(call, "cuCtxDestroy_v2", new("cuCtxCreate_v2", 0, 0))
    assert attempt("cuMemAlloc_v2", out(), 1) == gpu.CONTEXT_IS_DESTROYED
    assert attempt("cuCtxGetDevice", out()) == gpu.CONTEXT_IS_DESTROYED


def test_an_event_is_recorded_only_in_its_own_context():
    gpu.use_primary_context()
    event = new("cuEventCreate", 0)
    new("cuCtxCreate_v2", 0, 0)
    assert attempt("cuEventRecord", event, gpu.stream()) == gpu.INVALID_HANDLE


@pytest.mark.parametrize("suffix", ["", "_v2"])
def test_only_the_last_release_resets_a_primary_context(suffix, observe):
    gpu.use_primary_context()
    gpu.use_primary_context()
    block = allocate(4 * MIB)
    call(f"cuDevicePrimaryCtxRelease{suffix}", 0)
    assert (is_primary_active(), is_allocated(block)) == (True, True)
    call(f"cuDevicePrimaryCtxRelease{suffix}", 0)
    assert (is_primary_active(), is_allocated(block)) == (False, False)
    observe("a release too many", attempt(f"cuDevicePrimaryCtxRelease{suffix}", 0))


@pytest.mark.parametrize("suffix", ["", "_v2"])
def test_a_reset_frees_the_blocks_of_a_retained_context(suffix, observe):
    gpu.use_primary_context()
    block = allocate(4 * MIB)
    call(f"cuDevicePrimaryCtxReset{suffix}", 0)
    observe("active afterwards", is_primary_active())
    observe("a release afterwards", attempt("cuDevicePrimaryCtxRelease_v2", 0))
    assert not is_allocated(block)


def test_a_successor_has_a_new_id(observe):
    contexts, ids = set(), set()
    for _ in range(2):
        contexts.add(context := gpu.use_primary_context())
        ids.add(get("cuCtxGetId", context))
        call("cuDevicePrimaryCtxRelease_v2", 0)
    observe("the handle came back", len(contexts) == 1)
    assert len(ids) == 2


def test_a_stream_tells_its_context_and_a_default_stream_the_current_one():
    first = gpu.use_primary_context()
    stream = gpu.stream()
    second = new("cuCtxCreate_v2", 0, 0)
    asked = stream, 0, gpu.PER_THREAD_STREAM
    assert [get("cuStreamGetCtx", each) for each in asked] == [first, second, second]
    assert gpu.on_another_thread(attempt, "cuStreamGetCtx", 0, out()) == gpu.INVALID_CONTEXT
