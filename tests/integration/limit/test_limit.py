"""VRAMGOV_LIMIT on CUDA. The simulator's peak is the judge."""

import re
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_uint64

import gpu
import pytest
from forking import in_a_fork
from gpu import OUT_OF_MEMORY, allocate, attempt, call, free, get, new, out
from launch import KEEPING_FIRST_FREES
from routes import ALLOCATION_ROUTES, LOOKUP_ROUTES, graph_of, look_up_by, room_mib, run
from simulator import MIB, calls, delay, eventually, fail, log, mib, stat

LIMIT = {"VRAMGOV_LIMIT": "256M", "VRAMGOV_IDLE_TRIM": "off", "CUDASIM_DEVICES": 2}
limited = pytest.mark.governed(**LIMIT, **KEEPING_FIRST_FREES)


def in_a_new_process_each(function, cases):
    """Nothing has touched the driver yet, so each fork starts vramgov afresh."""
    return {case: in_a_fork(lambda case=case: function(case)) for case in cases}


@limited
@pytest.mark.parametrize("lookup", LOOKUP_ROUTES)
def test_no_route_gets_past_the_limit(lookup):
    def fill(route):
        look_up_by(lookup)
        gpu.use_primary_context()
        return [ALLOCATION_ROUTES[route](64 * MIB) for _ in range(6)], mib("peak")

    expected = [0, 0, 0, 0, OUT_OF_MEMORY, OUT_OF_MEMORY], 256
    assert in_a_new_process_each(fill, ALLOCATION_ROUTES) == dict.fromkeys(
        ALLOCATION_ROUTES, expected
    )


@pytest.mark.governed(**LIMIT)
@pytest.mark.on_gpu
@pytest.mark.parametrize("route", [route for route in ALLOCATION_ROUTES if route != "managed"])
def test_the_card_agrees_with_the_books(route):
    gpu.use_primary_context()
    assert ALLOCATION_ROUTES[route](128 * MIB) == 0
    assert ALLOCATION_ROUTES[route](192 * MIB) == OUT_OF_MEMORY
    assert mib("used") == 256 - room_mib() == 128


def cache_in_pool():
    call("cuMemFreeAsync", new("cuMemAllocFromPoolAsync", 250 * MIB, gpu.retaining_pool(), 0), 0)


def cache_in_graph_memory():
    graph = graph_of(250 * MIB, stream := gpu.stream(), frees=True)
    call("cuGraphLaunch", new("cuGraphInstantiateWithFlags", graph, 0), stream)


CACHES = {
    "own cache": lambda: gpu.allocate_and_free(100, 150),
    "pool": cache_in_pool,
    "graph memory": cache_in_graph_memory,
    "queued free": lambda: call("cuMemFreeAsync", allocate(250 * MIB), gpu.stream()),
}


@limited
@pytest.mark.parametrize("cache", CACHES)
def test_every_route_goes_down_the_ladder_first(cache):
    def take(route):
        gpu.use_primary_context()
        CACHES[cache]()
        assert mib("used") >= 250
        return ALLOCATION_ROUTES[route](256 * MIB), mib("peak")

    assert in_a_new_process_each(take, ALLOCATION_ROUTES) == dict.fromkeys(
        ALLOCATION_ROUTES, (0, 256)
    )


@limited
def test_only_the_oldest_blocks_of_that_device_make_way():
    gpu.use_primary_context(1)
    gpu.allocate_and_free(30)
    gpu.use_primary_context(0)
    _, newer = gpu.allocate_and_free(100, 120)
    allocate(50 * MIB)
    assert (mib("used", 0), mib("used", 1)) == (170, 30)
    assert (allocate(120 * MIB), stat("allocations")) == (newer, 3)


@limited
def test_reuse_costs_the_program_none_of_its_limit():
    gpu.use_primary_context()
    gpu.allocate_and_free(140)
    allocate(128 * MIB)
    allocate(128 * MIB)


@limited
@pytest.mark.on_gpu
def test_small_blocks_are_charged_for_the_pages_that_they_pin():
    gpu.use_primary_context()
    blocks = []
    while attempt("cuMemAlloc_v2", byref(block := c_uint64()), 700 << 10) == 0:
        blocks.append(block.value)
    assert mib("used") == 256
    survivors = set({address // (2 * MIB): address for address in blocks}.values())
    for addresses, used in (set(blocks) - survivors, 256), (survivors, 0):
        for address in addresses:
            free(address)
        assert mib("used") == 256 - room_mib() == used


@limited
def test_a_page_stays_charged_while_a_free_of_one_of_its_blocks_is_queued():
    gpu.use_primary_context(1)
    elsewhere = gpu.stream()
    gpu.use_primary_context(0)
    first, second = allocate(100), allocate(100)
    call("cuMemFreeAsync", first, elsewhere)
    free(second)
    allocate(256 * MIB)
    assert mib("peak") == 256


@pytest.mark.governed(**LIMIT, CUDASIM_PITCH=4096)
def test_a_pitch_that_is_larger_than_expected_is_charged_or_given_back():
    gpu.use_primary_context()
    results = [attempt("cuMemAllocPitch_v2", out(), out(), 1024, 40 << 10, 4) for _ in range(2)]
    assert (results, mib("used"), room_mib()) == ([0, OUT_OF_MEMORY], 160, 96)


@limited
def test_a_pool_near_the_limit_seldom_waits():
    gpu.use_primary_context()
    new("cuMemAllocFromPoolAsync", 230 * MIB, gpu.retaining_pool(default=True), 0)
    for _ in range(260):
        call("cuMemFreeAsync", new("cuMemAllocAsync", MIB, 0), 0)
    assert (calls("cuCtxSynchronize") <= 10, mib("peak")) == (True, 256)


@limited
def test_a_pool_at_the_limit_still_serves_what_it_has_room_for():
    gpu.use_primary_context()
    pool, streams = gpu.retaining_pool(), [gpu.stream(), gpu.stream()]
    blocks = [new("cuMemAllocFromPoolAsync", 8 * MIB, pool, streams[0]) for _ in range(32)]
    assert attempt("cuMemAllocFromPoolAsync", out(), 1, pool, streams[0]) == OUT_OF_MEMORY
    call("cuMemFreeAsync", blocks[0], streams[0])
    new("cuMemAllocFromPoolAsync", 8 * MIB, pool, streams[1])
    assert mib("peak") == 256


@pytest.mark.governed(**LIMIT, CUDASIM_POOL_STEP="128M")
def test_a_pool_that_grows_by_more_than_expected_gives_it_back():
    gpu.use_primary_context()
    allocate(200 * MIB)
    assert attempt("cuMemAllocAsync", out(), MIB, 0) == OUT_OF_MEMORY
    assert (mib("used"), room_mib()) == (200, 56)


@limited
def test_a_graph_costs_its_peak_and_relaunches_at_the_limit_without_a_wait():
    gpu.use_primary_context()
    call("cuStreamBeginCapture_v2", stream := gpu.stream(), gpu.CAPTURE_GLOBAL)
    for _ in range(10):
        call("cuMemFreeAsync", new("cuMemAllocAsync", 250 * MIB, stream), stream)
    executable = new("cuGraphInstantiateWithFlags", get("cuStreamEndCapture", stream), 0)
    for _ in range(10):
        call("cuGraphLaunch", executable, stream)
    assert (calls("cuCtxSynchronize"), calls("cuDeviceGraphMemTrim")) == (0, 0)
    allocate(100 * MIB)
    assert attempt("cuGraphLaunch", executable, stream) == OUT_OF_MEMORY
    assert mib("peak") == 256


@limited
def test_a_graph_needs_memory_again_in_each_stream_that_shares_a_handle():
    def launch():
        gpu.use_primary_context()
        call("cuGraphLaunch", executable, gpu.PER_THREAD_STREAM)

    gpu.use_primary_context()
    graph = graph_of(160 * MIB, gpu.stream(), frees=True)
    executable = new("cuGraphInstantiateWithFlags", graph, 0)
    for _ in range(3):
        gpu.on_another_thread(launch)
    assert mib("peak") == 160


@limited
@pytest.mark.parametrize("freed_by", ["the program", "another graph"])
@pytest.mark.parametrize("freed_mib", [2, 150])
def test_a_relaunch_is_not_charged_again_for_results_that_are_still_there(freed_by, freed_mib):
    gpu.use_primary_context()
    call("cuStreamBeginCapture_v2", stream := gpu.stream(), gpu.CAPTURE_GLOBAL)
    results = {size: new("cuMemAllocAsync", size * MIB, stream) for size in (150, 2)}
    frees_on_launch = 1
    large = new("cuGraphInstantiateWithFlags", get("cuStreamEndCapture", stream), frees_on_launch)
    call("cuGraphLaunch", large, stream)
    if freed_by == "the program":
        call("cuMemFreeAsync", results[freed_mib], stream)
    else:
        new("cuGraphAddMemFreeNode", other := new("cuGraphCreate", 0), None, 0, results[freed_mib])
        call("cuGraphLaunch", new("cuGraphInstantiateWithFlags", other, 0), stream)
    is_gone = attempt("cuMemAlloc_v2", out(), 200 * MIB) == 0
    assert is_gone == (freed_mib == 150)
    assert attempt("cuGraphLaunch", large, stream) == (OUT_OF_MEMORY if is_gone else 0)
    assert mib("peak") <= 256


@limited
def test_a_child_graph_and_an_update_are_seen():
    gpu.use_primary_context()
    stream, parent = gpu.stream(), new("cuGraphCreate", 0)
    child_node = gpu.ints(4, count=64)
    struct.pack_into("QI", child_node, 16, graph_of(300 * MIB, stream), 1)
    new("cuGraphAddNode_v2", parent, None, None, 0, child_node)
    executable = new("cuGraphInstantiateWithFlags", parent, 0)
    assert attempt("cuGraphLaunch", executable, stream) == OUT_OF_MEMORY

    executable = new("cuGraphInstantiateWithFlags", graph_of(MIB, stream, frees=True), 0)
    call("cuGraphLaunch", executable, stream)
    call("cuGraphExecUpdate_v2", executable, graph_of(300 * MIB, stream, frees=True), gpu.ints())
    assert attempt("cuGraphLaunch", executable, stream) == OUT_OF_MEMORY


@limited
def test_a_refusal_during_a_capture_does_not_ruin_it():
    gpu.use_primary_context()
    cache_in_pool()
    call("cuStreamBeginCapture_v2", stream := gpu.stream(), gpu.CAPTURE_RELAXED)
    assert attempt("cuMemAlloc_v2", out(), 100 * MIB) == OUT_OF_MEMORY
    get("cuStreamEndCapture", stream)
    allocate(100 * MIB)


def race(route, symbol):
    barrier = threading.Barrier(2)

    def contend():
        gpu.use_primary_context()
        barrier.wait()
        return ALLOCATION_ROUTES[route](600 * MIB)

    gpu.use_primary_context()
    delay(symbol, 20)
    with ThreadPoolExecutor() as pool:
        return sorted(racer.result() for racer in [pool.submit(contend), pool.submit(contend)])


@pytest.mark.governed(VRAMGOV_LIMIT="1G")
def test_of_two_racing_requests_exactly_one_wins():
    symbols = {
        "plain": "cuMemAlloc_v2",
        "explicit pool": "cuMemAllocFromPoolAsync",
        "handle": "cuMemCreate",
        "3D array": "cuArray3DCreate_v2",
    }
    outcomes = in_a_new_process_each(lambda route: race(route, symbols[route]), symbols)
    assert outcomes == {route: [0, OUT_OF_MEMORY] for route in symbols}


@pytest.mark.governed(VRAMGOV_LIMIT="1G")
def test_a_request_that_fails_anyway_does_not_cost_another_its_place():
    fail("cuMemAlloc_v2", 999)
    assert race("plain", "cuMemAlloc_v2") == [0, 999]


@pytest.mark.governed(VRAMGOV_LIMIT="1G", VRAMGOV_IDLE_TRIM="off")
def test_threads_that_take_each_others_room_go_on_trimming():
    def contend(_):
        gpu.use_primary_context()
        return attempt("cuMemAlloc_v2", out(), 32 * MIB)

    gpu.use_primary_context()
    call("cuMemFreeAsync", new("cuMemAllocFromPoolAsync", 1024 * MIB, gpu.retaining_pool(), 0), 0)
    call("cuCtxSynchronize")
    delay("cuMemPoolTrimTo", 1)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(contend, range(32))) == [0] * 32
    assert mib("peak") == 1024


@pytest.mark.governed()
@pytest.mark.parametrize(
    ("route", "symbol"), [("default pool", "cuMemAllocAsync"), ("graph launch", "cuGraphLaunch")]
)
def test_with_no_limit_a_stalled_call_holds_up_no_other_thread(route, symbol):
    def take():
        gpu.use_primary_context()
        ALLOCATION_ROUTES[route](MIB)

    take()
    delay(symbol, 3_600_000)
    threading.Thread(target=take, daemon=True).start()
    assert eventually(lambda: calls(symbol) == 2)
    free(allocate(8 * MIB))
    assert room_mib() > 0


@limited
def test_an_absurd_size_is_refused_and_a_bad_call_keeps_its_error():
    assert attempt("cuMemAlloc_v2", out(), MIB) == gpu.NOT_INITIALIZED
    call("cuInit", 0)
    assert attempt("cuMemAlloc_v2", out(), MIB) == gpu.INVALID_CONTEXT
    gpu.use_primary_context()
    for route in "plain", "managed", "default pool":
        assert ALLOCATION_ROUTES[route](2**64 - 1) == OUT_OF_MEMORY
        assert ALLOCATION_ROUTES[route](0) == gpu.INVALID_VALUE
    assert attempt("cuMemAllocPitch_v2", out(), out(), 2**33, 2**31, 4) == OUT_OF_MEMORY
    assert attempt("cuMemAllocFromPoolAsync", out(), MIB, None, 0) == gpu.INVALID_VALUE
    assert attempt("cuMemCreate", out(), 2 * MIB, None, 0) == gpu.INVALID_VALUE
    assert attempt("cuArray3DCreate_v2", out(), None) == gpu.INVALID_VALUE
    assert room_mib() == 256


@limited
def test_a_refusal_says_what_to_change_at_a_limited_rate():
    gpu.use_primary_context(1)
    allocate(200 * MIB)
    new("cuMemAllocAsync", 8 * MIB, 0)
    started = time.monotonic()
    for _ in range(500):
        attempt("cuMemAlloc_v2", out(), 100 * MIB)
    lines = re.findall("warn: (.*)", log())
    assert lines[0] == (
        "refusing 100MiB on device 1: 208MiB is live and 24MiB is cached but cannot be released "
        "now, and the limit is 256MiB. To allow it, raise VRAMGOV_LIMIT"
    )
    assert len(lines) <= 1 + time.monotonic() - started


def meet_the_limit():
    gpu.use_primary_context()
    block = allocate(100 * MIB)
    gpu.physical(64 * MIB)
    attempt("cuMemAlloc_v2", out(), 100 * MIB)
    free(block)


def test_the_summary_gives_the_peak_the_refusals_and_what_is_unattributed():
    assert (
        "info: device 0: held at most 164MiB (100MiB plain, 64MiB virtual); 1 refused at the limit "
        "of 256MiB; another 300MiB of the card was used by the driver or other processes\n"
    ) in run(meet_the_limit, **LIMIT, CUDASIM_CONTEXT_COST="300M")


@pytest.mark.governed(**LIMIT, VRAMGOV_ADAPTERS="retry", VRAMGOV_CACHE_LIMIT="off")
def test_a_program_that_retries_is_warned_only_of_the_second_refusal():
    gpu.use_primary_context()
    allocate(200 * MIB)
    assert attempt("cuMemAlloc_v2", out(), 100 * MIB) == OUT_OF_MEMORY
    assert "warn" not in log()
    assert attempt("cuMemAlloc_v2", out(), 100 * MIB) == OUT_OF_MEMORY
    assert "warn: refusing" in log()
