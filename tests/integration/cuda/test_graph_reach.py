"""A pool is not trimmed while a live graph may use a buffer that has been freed into it."""

import time

import gpu
import graphs
import kernels
import pytest
from gpu import call, new
from simulator import MIB, eventually, log, mib

pytestmark = pytest.mark.governed(VRAMGOV_IDLE_TRIM="50ms", CUDASIM_POOL_KEEPS_FREED=1)

SEVERAL_IDLE_TRIMS = 0.4


def pooled(pool):
    return new("cuMemAllocFromPoolAsync", 64 * MIB, pool, 0)


def drop(buffer):
    call("cuMemFreeAsync", buffer, 0)
    call("cuCtxSynchronize")
    time.sleep(SEVERAL_IDLE_TRIMS)


def replay(executable):
    call("cuGraphLaunch", executable, 0)
    call("cuCtxSynchronize")


def capture_a_fill(buffer):
    stream = gpu.stream()
    return gpu.captured(stream, lambda: call("cuMemsetD8Async", buffer, 1, 4, stream))[0]


def instantiate_and_destroy(graph):
    executable = graphs.instantiate(graph)
    call("cuGraphDestroy", graph)
    return executable


def captured_and_instantiated(buffer):
    executable = instantiate_and_destroy(capture_a_fill(buffer))
    drop(buffer)
    return executable


def instantiated_late_from_a_clone(buffer):
    graph = capture_a_fill(buffer)
    drop(buffer)
    clone = new("cuGraphClone", graph)
    call("cuGraphDestroy", graph)
    time.sleep(SEVERAL_IDLE_TRIMS)
    return instantiate_and_destroy(clone)


def through_a_pointer_in_memory(buffer):
    node = kernels.load("add_indirect").node(kernels.table_of(buffer), 1, 1)
    executable = instantiate_and_destroy(graphs.chain(node)[0])
    drop(buffer)
    return executable


@pytest.mark.parametrize(
    "record",
    [captured_and_instantiated, instantiated_late_from_a_clone, through_a_pointer_in_memory],
)
def test_a_dropped_buffer_stays_until_the_graph_is_destroyed(record):
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    executable = record(pooled(pool))
    replay(executable)
    assert log().count("a memory pool is left alone") == 1
    call("cuGraphExecDestroy", executable)
    assert eventually(lambda: mib("used") < 64)


def test_a_buffer_that_a_node_is_pointed_at_later_stays():
    gpu.use_primary_context()
    graph, (node,) = graphs.chain(graphs.filling(gpu.allocate(4), 1))
    executable = graphs.instantiate(graph)
    buffer = pooled(gpu.retaining_pool())
    fill = gpu.byref(graphs.filling(buffer, 1))
    call("cuGraphExecMemsetNodeSetParams", executable, node, fill, new("cuCtxGetCurrent"))
    drop(buffer)
    replay(executable)


def test_graph_memory_that_one_graph_has_lent_to_another_stays():
    gpu.use_primary_context()
    stream = gpu.stream()
    graph, workspace = gpu.captured(stream, lambda: new("cuMemAllocAsync", 64 * MIB, stream))
    lender = instantiate_and_destroy(graph)
    replay(lender)
    borrower = instantiate_and_destroy(capture_a_fill(workspace))
    call("cuGraphExecDestroy", lender)
    drop(workspace)
    assert mib("used") == 64
    call("cuGraphExecDestroy", borrower)
    assert eventually(lambda: mib("used") == 0)


def test_a_pool_with_only_younger_buffers_is_still_trimmed():
    gpu.use_primary_context()
    reached, other = gpu.retaining_pool(), gpu.retaining_pool()
    executable = captured_and_instantiated(pooled(reached))
    drop(pooled(other))
    assert eventually(lambda: gpu.reserved_mib(other) == 0)
    replay(executable)


@pytest.mark.governed(VRAMGOV_LIMIT="100M")
def test_at_the_limit_the_pool_gives_way_as_on_a_card_of_that_size():
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    captured_and_instantiated(pooled(pool))
    assert gpu.attempt("cuMemAlloc_v2", gpu.out(), 200 * MIB) == gpu.OUT_OF_MEMORY
    assert gpu.reserved_mib(pool) == 64
    gpu.allocate(80 * MIB)
