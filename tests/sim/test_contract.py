"""The simulator against NVIDIA's text. A simulator that is too kind would pass a broken product."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref

import gpu
import pytest
from gpu import allocate, attempt, call, free, get, new, out
from launch import launch
from simulator import MIB, driver, fail, mib, stat

pytestmark = pytest.mark.bare(CUDASIM_MEMORY="256M", CUDASIM_DEVICES=2)


def look_up(name, version, flags=0):
    function, status = ctypes.c_void_p(), ctypes.c_int()
    result = attempt("cuGetProcAddress_v2", name, byref(function), version, flags, byref(status))
    return result, function.value, status.value


def found(symbol):
    return 0, ctypes.cast(getattr(driver, symbol), ctypes.c_void_p).value, 0


def on_another_thread(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def test_lookup_selects_by_version_and_flag():
    assert look_up(b"cuMemAlloc", 3010) == found("cuMemAlloc")
    assert look_up(b"cuMemAlloc", 12000, flags=2) == found("cuMemAlloc_v2")
    assert look_up(b"cuMemcpyHtoD", 12000, flags=1) == found("cuMemcpyHtoD_v2")
    assert look_up(b"cuMemcpyHtoD", 12000, flags=2) == found("cuMemcpyHtoD_v2_ptds")
    assert look_up(b"cuCtxSynchronize", 13000) == found("cuCtxSynchronize_v2")
    assert look_up(b"", 0) == (0, None, 1)
    assert look_up(b"cuMemAllocAsync", 11010) == (0, None, 2)
    assert look_up(b"cuMemAlloc", 99000)[0] == gpu.INVALID_VALUE


def test_allocation_needs_a_driver_a_context_and_room():
    assert attempt("cuMemAlloc_v2", out(), 1) == gpu.NOT_INITIALIZED
    call("cuInit", 0)
    assert attempt("cuMemAlloc_v2", out(), 1) == gpu.INVALID_CONTEXT
    gpu.use_primary_context()
    assert attempt("cuMemAlloc_v2", out(), 0) == gpu.INVALID_VALUE
    assert attempt("cuMemAlloc_v2", out(), 257 * MIB) == gpu.OUT_OF_MEMORY
    allocate(3 * MIB)
    assert (mib("used"), mib("peak"), stat("allocations"), mib("used", device=1)) == (4, 4, 1, 0)


def test_an_address_comes_back_at_once_with_junk_and_a_new_identity():
    gpu.use_primary_context()
    first = allocate(MIB)
    identity = new("cuPointerGetAttribute", gpu.BUFFER_ID, first)
    call("cuMemsetD8_v2", first, 0, 4)
    assert attempt("cuMemFree_v2", first + 512) == gpu.INVALID_VALUE
    free(first)
    assert allocate(MIB) == first
    assert gpu.read(first) != bytes(4)
    assert new("cuPointerGetAttribute", gpu.BUFFER_ID, first) != identity


def test_work_runs_only_when_waited_for():
    gpu.use_primary_context()
    has_run = gpu.queue_late_write(allocate(MIB))
    call("cuStreamSynchronize", 0)
    assert not has_run()
    call("cuCtxSynchronize")
    assert has_run()


def test_events_and_the_legacy_stream_order_work():
    gpu.use_primary_context()
    block, producer, blocking = allocate(MIB), gpu.stream(), gpu.stream(flags=0)
    event = new("cuEventCreate", 0)
    call("cuMemsetD8Async", block, 1, 4, producer)
    call("cuEventRecord", event, producer)
    assert gpu.read(block) != b"\1\1\1\1"
    call("cuStreamWaitEvent", blocking, event, 0)
    assert gpu.read(block) == b"\1\1\1\1"
    call("cuMemsetD8Async", block, 2, 4, producer)
    assert [attempt("cuStreamQuery", producer) for _ in range(2)] == [gpu.NOT_READY, 0]


@pytest.mark.bare(CUDASIM_FREE_WAITS=0)
def test_work_on_freed_memory_faults_for_good():
    gpu.use_primary_context()
    block = allocate(MIB)
    gpu.queue_late_write(block)
    free(block)
    assert attempt("cuCtxSynchronize") == gpu.ILLEGAL_ADDRESS
    assert attempt("cuMemAlloc_v2", out(), 1) == gpu.ILLEGAL_ADDRESS


def test_a_context_takes_its_blocks_but_not_physical_or_pool_memory():
    call("cuInit", 0)
    context = new("cuCtxCreate_v2", 0, 0)
    allocate(8 * MIB)
    gpu.physical(2 * MIB)
    new("cuMemAllocAsync", MIB, 0)
    on_another_thread(lambda: call("cuCtxDestroy_v2", context))
    assert mib("used") == 2 + 32
    assert attempt("cuMemAlloc_v2", out(), 1) == gpu.CONTEXT_IS_DESTROYED
    assert new("cuCtxCreate_v2", 0, 0) == context


def test_only_the_last_release_resets_a_primary_context():
    gpu.use_primary_context()
    gpu.use_primary_context()
    allocate(8 * MIB)
    call("cuDevicePrimaryCtxRelease", 0)
    assert mib("used") == 8
    call("cuDevicePrimaryCtxRelease_v2", 0)
    assert mib("used") == 0
    assert attempt("cuDevicePrimaryCtxRelease_v2", 0) != 0


def test_a_mapping_needs_a_grant_and_outlives_its_handle():
    gpu.use_primary_context()
    address, handle = new("cuMemAddressReserve", 8 * MIB, 0, 0, 0), gpu.physical(4 * MIB)
    call("cuMemMap", address, 4 * MIB, 0, handle, 0)
    assert attempt("cuMemMap", address, 4 * MIB, 0, handle, 0) == gpu.INVALID_VALUE
    assert attempt("cuMemsetD8_v2", address, 0, 4) == gpu.INVALID_VALUE
    call("cuMemSetAccess", address, 4 * MIB, gpu.ints(*gpu.ON_DEVICE_0, 3), 1)
    call("cuMemRelease", handle)
    gpu.queue_late_write(address)
    assert attempt("cuMemUnmap", address, 2 * MIB) == gpu.INVALID_VALUE
    assert attempt("cuMemFree_v2", address) == gpu.INVALID_VALUE
    assert mib("used") == 4
    call("cuMemUnmap", address, 4 * MIB)
    assert mib("used") == 0
    assert attempt("cuCtxSynchronize") == gpu.ILLEGAL_ADDRESS


def test_a_pool_trims_only_frees_that_the_host_has_seen_complete():
    gpu.use_primary_context()
    pool = gpu.retaining_pool(default=True)
    new("cuMemAllocAsync", MIB, 0)
    call("cuMemFreeAsync", new("cuMemAllocAsync", 100 * MIB, 0), 0)
    call("cuMemPoolTrimTo", pool, 0)
    assert mib("used") == 128
    call("cuCtxSynchronize")
    call("cuMemPoolTrimTo", pool, 40 * MIB)
    assert mib("used") == 64
    call("cuMemPoolSetAttribute", pool, gpu.POOL_RELEASE_THRESHOLD, out())
    call("cuStreamSynchronize", 0)
    assert mib("used") == 32


def test_captured_work_runs_at_each_launch_and_not_before():
    gpu.use_primary_context()
    block, stream = allocate(MIB), gpu.stream()
    assert attempt("cuStreamBeginCapture_v2", 0, gpu.CAPTURE_GLOBAL) != 0
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_GLOBAL)
    call("cuMemsetD8Async", block, 5, 4, stream)
    ended_elsewhere = on_another_thread(lambda: attempt("cuStreamEndCapture", stream, out()))
    assert ended_elsewhere == gpu.CAPTURE_WRONG_THREAD
    graph = new("cuGraphInstantiateWithFlags", get("cuStreamEndCapture", stream), 0)
    call("cuCtxSynchronize")
    assert gpu.read(block) != b"\5\5\5\5"
    call("cuGraphLaunch", graph, 0)
    assert gpu.read(block) == b"\5\5\5\5"


@pytest.mark.parametrize(
    ("mode", "disturbance", "expected"),
    [
        (gpu.CAPTURE_GLOBAL, "allocate", gpu.CAPTURE_UNSUPPORTED),
        (gpu.CAPTURE_THREAD_LOCAL, "allocate", 0),
        (gpu.CAPTURE_RELAXED, "synchronise", gpu.CAPTURE_UNSUPPORTED),
        (gpu.CAPTURE_RELAXED, "use the legacy stream", gpu.CAPTURE_IMPLICIT),
    ],
)
def test_another_thread_can_ruin_a_capture(mode, disturbance, expected):
    calls = {
        "allocate": ("cuMemAlloc_v2", out(), 1),
        "synchronise": ("cuCtxSynchronize",),
        "use the legacy stream": ("cuStreamSynchronize", 0),
    }
    gpu.use_primary_context()
    stream = gpu.stream(flags=0)
    call("cuStreamBeginCapture_v2", stream, mode)
    result = on_another_thread(lambda: gpu.use_primary_context() and attempt(*calls[disturbance]))
    assert result == expected
    assert attempt("cuStreamEndCapture", stream, out()) == (expected and gpu.CAPTURE_INVALIDATED)


def test_a_child_forked_after_initialisation_has_no_driver():
    gpu.use_primary_context()
    if (child := os.fork()) == 0:
        os._exit(attempt("cuMemAlloc_v2", out(), 1))
    assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == gpu.NOT_INITIALIZED


def test_any_call_can_be_made_to_fail():
    gpu.use_primary_context()
    fail("cuMemAlloc_v2", 999, skip=1, count=2)
    assert [attempt("cuMemAlloc_v2", out(), 1) for _ in range(4)] == [0, 999, 999, 0]


def test_what_is_not_implemented_fails_loudly(capfd):
    gpu.use_primary_context()
    assert attempt("cuGreenCtxDestroy", 0) == gpu.NOT_SUPPORTED
    assert capfd.readouterr().err == "cudasim: cuGreenCtxDestroy is not implemented\n"


def test_processes_that_name_one_file_share_the_card(tmp_path):
    shared = {"CUDASIM_SHARED": str(tmp_path / "card"), "CUDASIM_MEMORY": "256M"}
    os.environ.update(shared)
    gpu.use_primary_context()
    allocate(200 * MIB)
    neighbour = (
        "import gpu; gpu.use_primary_context(); gpu.allocate(50 << 20);"
        "print(gpu.attempt('cuMemAlloc_v2', gpu.out(), 50 << 20))"
    )
    path = os.pathsep.join(sys.path)
    done = launch(sys.executable, "-c", neighbour, preload=None, PYTHONPATH=path, **shared)
    assert done.stdout == f"{gpu.OUT_OF_MEMORY}\n"
    allocate(50 * MIB)  # the neighbour's memory went with it
