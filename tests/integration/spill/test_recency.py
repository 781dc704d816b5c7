"""Every way of naming a block counts as a use of it."""

import ctypes
from ctypes import byref

import gpu
import graphs
import kernels
import virtual
from gpu import call, free, new
from simulator import calls
from spilling import BLOCK, blocks, placed, spilling

UNIFIED = virtual.UNIFIED_MEMORY


def is_a_use(prepare):
    """`prepare(address)` returns the work. The oldest block is spilled unless that uses it."""
    held = blocks(1)
    work = prepare(held[0] + BLOCK - 4096)
    held += blocks(3)
    work()
    held += blocks(1)
    outcome = placed(held)
    for each in held:
        free(each)
    assert outcome in ("DHDDD", "HDDDD")
    return outcome == "DHDDD"


def missed(ways):
    return [name for name, prepare in ways.items() if not is_a_use(prepare)]


def later(function):
    return lambda address: lambda: function(address)


def begin():
    """Returns a stream, and pinned memory."""
    gpu.use_primary_context()
    return gpu.stream(), new("cuMemHostAlloc", 4096, 0)


@spilling(VRAMGOV_REUSE="off")
def test_copies_and_fills():
    stream, host = begin()
    context = new("cuCtxGetCurrent")

    def shape(to, source, depth=None):
        return virtual.pitched_copy((UNIFIED, to, 64), (UNIFIED, source, 64), 8, 2, depth)

    ways = {
        "to the host": lambda at: call("cuMemcpyDtoHAsync_v2", host, at, 8, stream),
        "from the host": lambda at: call("cuMemcpyHtoD_v2_ptds", at, host, 8),
        "inferred source": lambda at: call("cuMemcpy", host, at, 8),
        "inferred destination": lambda at: call("cuMemcpyAsync", at, host, 8, stream),
        "peer": lambda at: call("cuMemcpyPeer", at, context, at + 64, context, 8),
        "2D": lambda at: call("cuMemcpy2DUnaligned_v2", shape(at, host)),
        "3D": lambda at: call("cuMemcpy3DAsync_v2", shape(host, at, 2), stream),
        "batch": lambda at: call("cuMemcpyBatchAsync_v2", *virtual.batch_of((host, at, 8)), stream),
        "fill": lambda at: call("cuMemsetD16Async", at, 1, 2, stream),
        "2D fill": lambda at: call("cuMemsetD2D32_v2", at, 64, 1, 2, 2),
        "one word": lambda at: call("cuStreamWriteValue32_v2", stream, at, 1, 0),
        "none": lambda at: call("cuMemsetD8_v2", host, 0, 8),
    }
    assert missed({name: later(way) for name, way in ways.items()}) == ["none"]


@spilling(VRAMGOV_REUSE="off")
def test_kernel_parameters():
    _, host = begin()
    add, in_struct = kernels.load("add"), kernels.load("add_in_struct")
    from_library, indirect = kernels.load_from_library("add"), kernels.load("add_indirect")

    def through_a_table(at):
        ctypes.c_uint64.from_address(host).value = at
        indirect(host, 1, 1)

    ways = {
        "pointer": lambda at: add(at, 1, 1),
        "packed": lambda at: add(at, 1, 1, packed=True),
        "struct": lambda at: in_struct(1, (1, at)),
        "packed struct": lambda at: in_struct(1, (1, at), packed=True),
        "CUkernel": lambda at: from_library(at, 1, 1),
        "cooperative": lambda at: add(at, 1, 1, by="cuLaunchCooperativeKernel"),
        "table": through_a_table,
    }
    assert missed({name: later(way) for name, way in ways.items()}) == ["table"]


class Packed(ctypes.Structure):
    _pack_, _fields_ = 4, [("count", ctypes.c_uint32), ("words", ctypes.c_uint64)]


@spilling(VRAMGOV_REUSE="off")
def test_a_pointer_in_a_packed_struct_that_starts_between_two_words():
    begin()
    code = b""".version 6.0\n.target sm_52\n.address_size 64
        .visible .entry rest(.param .u32 first, .param .align 4 .b8 job[12])\n{\nret;\n}"""
    handle = new("cuModuleGetFunction", new("cuModuleLoadData", code), b"rest")
    rest = kernels.Kernel(handle, (ctypes.c_uint32, Packed))
    assert is_a_use(later(lambda at: rest(1, (1, at))))


@spilling(VRAMGOV_REUSE="off")
def test_graphs_when_they_are_launched():
    stream, host = begin()
    add = kernels.load("add")

    def launcher(executable):
        return lambda: call("cuGraphLaunch", executable, stream)

    def built(step):
        return launcher(graphs.instantiate(graphs.chain(step)[0]))

    def captured(at):
        return launcher(
            graphs.instantiate(gpu.captured(stream, lambda: add(at, 1, 1, stream=stream))[0])
        )

    def nested(at):
        outer = new("cuGraphCreate", 0)
        new("cuGraphAddChildGraphNode", outer, None, 0, graphs.chain(add.node(at, 1, 1))[0])
        return launcher(graphs.instantiate(outer))

    def changed(before, after):
        graph, [node] = graphs.chain(add.node(before, 1, 1))
        executable = graphs.instantiate(graph)
        call("cuGraphExecKernelNodeSetParams_v2", executable, node, byref(add.node(after, 1, 1)))
        return launcher(executable)

    def updated(before, after):
        executable = graphs.instantiate(graphs.chain(add.node(before, 1, 1))[0])
        call("cuGraphExecUpdate_v2", executable, graphs.chain(add.node(after, 1, 1))[0], gpu.ints())
        return launcher(executable)

    ways = {
        "kernel": lambda at: built(add.node(at, 1, 1, packed=True)),
        "copy": lambda at: built(graphs.copying(at, at + 64, 8)),
        "fill": lambda at: built(graphs.filling(at, 1)),
        "captured": captured,
        "nested": nested,
        "changed to it": lambda at: changed(host, at),
        "updated to it": lambda at: updated(host, at),
        "changed from it": lambda at: changed(at, host),
        "updated from it": lambda at: updated(at, host),
    }
    assert missed(ways) == ["changed from it", "updated from it"]


@spilling(VRAMGOV_REUSE="off")
def test_a_layout_is_asked_for_once_and_dropped_with_its_module():
    gpu.use_primary_context()
    [block] = blocks(1)
    module = new("cuModuleLoadData", kernels.PTX)
    handle = new("cuModuleGetFunction", module, b"add")
    for _ in range(5):
        kernels.Kernel(handle, kernels.PARAMETERS["add"])(block, 1, 1)
    assert calls("cuFuncGetParamInfo") == 3 + 1
    call("cuCtxSynchronize")
    call("cuModuleUnload", module)
    free(block)

    in_struct = kernels.load("add_in_struct")
    assert in_struct.handle == handle
    assert is_a_use(later(lambda at: in_struct(1, (1, at))))
