"""The memory that graphs own."""

from ctypes import byref, c_size_t, c_uint64

import gpu
import pytest
from gpu import attempt, call, captured, get, new, out
from measures import STEP_MIB, about, meter, round_up
from simulator import MIB

pytestmark = pytest.mark.forked()

USED, RESERVED = 0, 2
CHILD_NODE, ALLOCATION_NODE, FREE_NODE = 4, 10, 11
AUTO_FREE, MOVED = 1, 1
SIZE_WORD, ADDRESS_WORD = 13, 14  # in an allocation node's parameters


def graph_mib(attribute=RESERVED):
    return get("cuDeviceGetGraphMemAttribute", 0, attribute) / MIB


def start_stream():
    gpu.use_primary_context()
    return gpu.stream()


def allocate(stream, size):
    return new("cuMemAllocAsync", size, stream)


def scratch_graph(stream, *rounds):
    """Each round allocates its sizes together, and frees them."""

    def work():
        for sizes in rounds:
            for block in [allocate(stream, size) for size in sizes]:
                call("cuMemFreeAsync", block, stream)

    return captured(stream, work)[0]


def instantiate(graph, flags=0):
    return new("cuGraphInstantiateWithFlags", graph, flags)


def run(executable, stream):
    call("cuGraphLaunch", executable, stream)
    call("cuStreamSynchronize", stream)


def nodes_of(graph, kind):
    count = c_size_t(get("cuGraphGetNodes", graph, None))
    call("cuGraphGetNodes", graph, nodes := (c_uint64 * count.value)(), byref(count))
    return [node for node in nodes if get("cuGraphNodeGetType", node) == kind]


def ranges_of(graph):
    ranges = []
    for node in nodes_of(graph, ALLOCATION_NODE):
        call("cuGraphMemAllocNodeGetParams", node, words := (c_uint64 * 16)())
        ranges.append((words[ADDRESS_WORD], words[SIZE_WORD]))
    return ranges


def union_mib(ranges):
    covered = reached = 0
    for start, size in sorted(ranges):
        covered += max(0, start + size - max(start, reached))
        reached = max(reached, start + size)
    return covered / MIB


def test_a_captured_allocation_is_a_node_and_not_the_pools():
    stream = start_stream()
    pool = gpu.retaining_pool(default=True)
    graph, block = captured(stream, lambda: allocate(stream, 64 * MIB))
    assert ranges_of(graph) == [(block, 64 * MIB)]
    freeing, _ = captured(stream, lambda: call("cuMemFreeAsync", block, stream))
    (node,) = nodes_of(freeing, FREE_NODE)
    assert get("cuGraphMemFreeNodeGetParams", node) == block
    executable = instantiate(graph)
    assert graph_mib() == 0
    run(executable, stream)
    assert (graph_mib(), gpu.reserved_mib(pool)) == (64, 0)


ROUNDS = {
    "small": [[1]],
    "reused": [[100 * MIB], [40 * MIB, 50 * MIB], [100 * MIB]],
    "growing": [[20 * MIB], [40 * MIB], [80 * MIB]],
    "many_odd": [[MIB + 1] * 31, [3 * MIB + 1] * 10],
}


@pytest.mark.parametrize("rounds", ROUNDS)
def test_a_launch_takes_at_most_the_union_of_the_addresses_and_a_relaunch_nothing(rounds, observe):
    stream = start_stream()
    graph = scratch_graph(stream, *ROUNDS[rounds])
    executable, union = instantiate(graph), union_mib(ranges_of(graph))
    taken = meter()
    run(executable, stream)
    first = graph_mib()
    observe("MiB of addresses, and of memory", [round(union), first])
    assert 0 < first <= round_up(union, STEP_MIB)
    assert taken() == about(first)
    for _ in range(3):
        call("cuGraphLaunch", executable, stream)
    assert graph_mib() == first


def test_a_streams_id_is_its_own_for_good():
    def id_of(stream):
        gpu.use_primary_context()
        return get("cuStreamGetId", stream)

    first = start_stream()
    ids = [id_of(first), id_of(0), id_of(gpu.PER_THREAD_STREAM)]
    assert id_of(first) == ids[0]
    call("cuStreamDestroy_v2", first)
    ids += [id_of(gpu.stream()), gpu.on_another_thread(id_of, gpu.PER_THREAD_STREAM)]
    assert len(set(ids)) == len(ids)


def test_graphs_in_one_stream_share_memory(observe):
    stream = start_stream()
    first, second = (instantiate(scratch_graph(stream, [64 * MIB])) for _ in range(2))
    for executable in first, second, first:
        call("cuGraphLaunch", executable, stream)
    assert graph_mib() == 64
    call("cuStreamSynchronize", stream)
    run(second, gpu.stream())
    observe("MiB after a launch in another stream", graph_mib())
    assert graph_mib() <= 128


def test_an_upload_takes_no_more_than_a_launch(observe):
    stream = start_stream()
    executable = instantiate(scratch_graph(stream, [64 * MIB]))
    call("cuGraphUpload", executable, stream)
    observe("MiB after the upload", graph_mib())
    run(executable, stream)
    assert graph_mib() == 64


def test_memory_stays_until_a_trim_and_comes_back_at_the_next_launch(observe):
    stream = start_stream()
    executable = instantiate(scratch_graph(stream, [64 * MIB]))
    taken = meter()
    run(executable, stream)
    observe("MiB said to be used while idle", graph_mib(USED))
    assert graph_mib() == 64
    call("cuDeviceGraphMemTrim", 0)
    assert 0 == graph_mib() == about(taken())
    run(executable, stream)
    assert graph_mib() == 64


@pytest.mark.parametrize("free", ["cuMemFree_v2", "cuMemFreeAsync"])
def test_an_unfreed_allocation_outlives_its_graph_and_a_trim(free):
    stream = start_stream()
    graph, block = captured(stream, lambda: allocate(stream, 64 * MIB))
    run(executable := instantiate(graph), stream)
    assert attempt("cuGraphLaunch", executable, stream) == gpu.INVALID_VALUE
    call("cuGraphExecDestroy", executable)
    call("cuGraphDestroy", graph)
    call("cuDeviceGraphMemTrim", 0)
    assert graph_mib() == 64
    call(free, block, stream)
    call("cuCtxSynchronize")
    call("cuDeviceGraphMemTrim", 0)
    assert graph_mib() == 0


def test_a_graph_that_frees_on_launch_does_not_grow():
    stream = start_stream()
    executable = instantiate(captured(stream, lambda: allocate(stream, 64 * MIB))[0], AUTO_FREE)
    for _ in range(3):
        call("cuGraphLaunch", executable, stream)
    assert graph_mib() == 64


def test_a_relaunch_beside_another_graphs_allocation_takes_at_most_its_own_again(observe):
    stream = start_stream()
    scratch = instantiate(scratch_graph(stream, [64 * MIB]))
    keeper = instantiate(captured(stream, lambda: allocate(stream, 64 * MIB))[0])
    run(scratch, stream)
    run(keeper, stream)
    before = graph_mib()
    run(scratch, stream)
    observe("MiB that the relaunch took", graph_mib() - before)
    assert graph_mib() == 128


def test_memory_nodes_in_a_child_graph_can_be_found():
    stream = start_stream()
    if new("cuDriverGetVersion") < 12090:
        pytest.skip("a child graph can hold memory nodes only from CUDA 12.9")
    child, parent = scratch_graph(stream, [64 * MIB]), new("cuGraphCreate", 0)
    assert attempt("cuGraphAddChildGraphNode", out(), parent, None, 0, child) != 0
    new("cuGraphAddNode", parent, None, 0, (c_uint64 * 32)(CHILD_NODE, 0, child, MOVED))
    (node,) = nodes_of(parent, CHILD_NODE)
    assert union_mib(ranges_of(get("cuGraphChildGraphNodeGetGraph", node))) == 64
    run(instantiate(parent), stream)
    assert graph_mib() == 64


def test_an_update_can_change_what_a_launch_takes(observe):
    stream = start_stream()
    small, large = (scratch_graph(stream, [size * MIB]) for size in (32, 128))
    executable = instantiate(small)
    observe("the update", result := attempt("cuGraphExecUpdate_v2", executable, large, gpu.ints()))
    run(executable, stream)
    assert graph_mib() == (32 if result else 128)


def test_graph_memory_can_be_trimmed_after_its_context_has_died(observe):
    stream = start_stream()
    run(instantiate(scratch_graph(stream, [64 * MIB])), stream)
    call("cuDevicePrimaryCtxReset_v2", 0)
    gpu.use_primary_context()
    observe("MiB left by the reset", graph_mib())
    call("cuDeviceGraphMemTrim", 0)
    assert graph_mib() == 0
