"""What a graph tells of its kernels, copies and fills, and how an executable one is changed."""

import ctypes
from ctypes import byref, c_uint64

import gpu
import graphs
import pytest
from gpu import attempt, call, get, new
from graphs import chain, copying, filling, instantiate
from kernels import KernelNode, load, words, zeroed

pytestmark = [pytest.mark.forked(), pytest.mark.shares_a_context]


def steps(add, first, second, value=5):
    """They leave the value plus one in both blocks."""
    return filling(first, value), add.node(first, 1, 1), copying(second, first, 4)


def replay(executable, *blocks):
    call("cuGraphLaunch", executable, 0)
    return [words(block)[0] for block in blocks]


def parameters_of(node, getter, kind):
    call(getter, node, byref(parameters := kind()))
    return parameters


@pytest.mark.parametrize("is_captured", [False, True], ids=["built", "captured"])
def test_nodes_tell_their_addresses_and_run_at_each_launch(is_captured):
    gpu.use_primary_context()
    add, first, second, stream = load("add"), zeroed(4), zeroed(4), gpu.stream()

    def submit():
        call("cuMemsetD32Async", first, 5, 1, stream)
        call("cuEventRecord", event, stream)
        add(first, 1, 1, stream=stream)
        call("cuMemcpyDtoDAsync_v2", second, first, 4, stream)

    event = new("cuEventCreate", 0)
    graph, _ = gpu.captured(stream, submit) if is_captured else chain(*steps(add, first, second))
    nodes = {get("cuGraphNodeGetType", node): node for node in graphs.nodes_of(graph)}
    assert sorted(nodes) == [graphs.KERNEL, graphs.COPY, graphs.FILL]
    kernel = parameters_of(nodes[graphs.KERNEL], "cuGraphKernelNodeGetParams_v2", KernelNode)
    copy = parameters_of(nodes[graphs.COPY], "cuGraphMemcpyNodeGetParams", graphs.CopyNode)
    fill = parameters_of(nodes[graphs.FILL], "cuGraphMemsetNodeGetParams", graphs.FillNode)
    assert (kernel.function, c_uint64.from_address(kernel.pointers[0]).value) == (add.handle, first)
    assert (copy.source.device, copy.destination.device, copy.extent[0]) == (first, second, 4)
    assert (fill.address, fill.element_size * fill.width) == (first, 4)
    executable = instantiate(graph)
    call("cuGraphDestroy", graph)
    for _ in range(2):
        call("cuMemsetD8_v2", second, 0, 4)
        assert replay(executable, first, second) == [6, 6]


def test_a_node_keeps_packed_arguments_packed():
    gpu.use_primary_context()
    block = zeroed(4)
    graph, [node] = chain(load("add").node(block, 1, 3, packed=True))
    kernel = parameters_of(node, "cuGraphKernelNodeGetParams", KernelNode)
    extra = {kernel.extra[i]: c_uint64.from_address(kernel.extra[i + 1]).value for i in (0, 2)}
    assert not kernel.pointers and extra == {1: block, 2: 16}
    assert replay(instantiate(graph), block) == [3]


def set_each(executable, nodes, changed):
    (fill, kernel, copy), context = changed, new("cuCtxGetCurrent")
    call("cuGraphExecMemsetNodeSetParams", executable, nodes[0], byref(fill), context)
    call("cuGraphExecKernelNodeSetParams_v2", executable, nodes[1], byref(kernel))
    call("cuGraphExecMemcpyNodeSetParams", executable, nodes[2], byref(copy), context)


def set_in_general_form(executable, nodes, changed):
    (fill, kernel, copy), context = changed, bytes(c_uint64(new("cuCtxGetCurrent")))
    bodies = bytes(fill) + context, bytes(kernel), bytes(8) + context + bytes(copy)
    for node, body in zip(nodes, bodies):
        header = bytes(gpu.ints(get("cuGraphNodeGetType", node), count=4))
        parameters = ctypes.create_string_buffer(header + body, 256)
        call("cuGraphExecNodeSetParams", executable, node, parameters)


def update_whole(executable, _, changed):
    call("cuGraphExecUpdate_v2", executable, chain(*changed)[0], gpu.ints())


@pytest.mark.parametrize("change", [set_each, set_in_general_form, update_whole])
def test_a_change_to_an_executable_affects_only_later_launches(change):
    gpu.use_primary_context()
    add, blocks, stream = load("add"), [zeroed(4) for _ in range(4)], gpu.stream()
    graph, nodes = chain(*steps(add, *blocks[:2]))
    executable = instantiate(graph)
    call("cuGraphLaunch", executable, stream)
    change(executable, nodes, steps(add, *blocks[2:], value=8))
    call("cuGraphLaunch", executable, stream)
    call("cuStreamSynchronize", stream)
    assert [words(block)[0] for block in blocks] == [6, 6, 9, 9]
    assert parameters_of(nodes[0], "cuGraphMemsetNodeGetParams", graphs.FillNode).value == 5
    set_each(executable, nodes, steps(add, *blocks[:2], value=1))
    assert replay(executable, *blocks) == [2, 2, 9, 9]


def test_a_child_graph_is_changed_only_to_one_of_its_shape():
    gpu.use_primary_context()
    add, first, second, graph = load("add"), zeroed(4), zeroed(4), new("cuGraphCreate", 0)
    node = new("cuGraphAddChildGraphNode", graph, None, 0, chain(add.node(first, 1, 1))[0])
    executable = instantiate(graph)
    change = "cuGraphExecChildGraphNodeSetParams", executable, node
    assert attempt(*change, chain(filling(second, 7))[0]) != 0
    call(*change, chain(add.node(second, 1, 2))[0])
    assert replay(executable, first, second) == [0, 2]
