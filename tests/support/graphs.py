"""Graphs of kernels, copies and fills, through ctypes."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64

from gpu import call, get, new

KERNEL, COPY, FILL, CHILD = 0, 1, 2, 4
DEVICE_MEMORY = 2


class Side(ctypes.Structure):
    _fields_ = [
        ("x_y_z_and_level", c_size_t * 4),
        ("memory_type", c_int),
        *((name, c_uint64) for name in ("host", "device", "array", "reserved", "pitch", "height")),
    ]


class CopyNode(ctypes.Structure):
    """CUDA_MEMCPY3D"""

    _fields_ = [("source", Side), ("destination", Side), ("extent", c_size_t * 3)]


class FillNode(ctypes.Structure):
    """CUDA_MEMSET_NODE_PARAMS"""

    _fields_ = [
        ("address", c_uint64),
        ("pitch", c_size_t),
        ("value", c_uint),
        ("element_size", c_uint),
        ("width", c_size_t),
        ("height", c_size_t),
    ]


def copying(to, source, size):
    sides = (Side(memory_type=DEVICE_MEMORY, device=each) for each in (source, to))
    return CopyNode(*sides, (size, 1, 1))


def filling(address, value, words=1):
    return FillNode(address, 0, value, 4, words, 1)


def add_node(graph, parameters, after=()):
    """Takes what `copying`, `filling` or a kernel's `node` gives."""
    arguments = graph, (c_uint64 * len(after))(*after), len(after), byref(parameters)
    if isinstance(parameters, CopyNode):
        return new("cuGraphAddMemcpyNode", *arguments, new("cuCtxGetCurrent"))
    if isinstance(parameters, FillNode):
        return new("cuGraphAddMemsetNode", *arguments, new("cuCtxGetCurrent"))
    return new("cuGraphAddKernelNode_v2", *arguments)


def chain(*steps):
    """Returns a graph that takes the steps in order, and its nodes."""
    graph, nodes = new("cuGraphCreate", 0), []
    for step in steps:
        nodes.append(add_node(graph, step, after=nodes[-1:]))
    return graph, nodes


def instantiate(graph):
    return new("cuGraphInstantiateWithFlags", graph, 0)


def nodes_of(graph):
    count = get("cuGraphGetNodes", graph, None)
    nodes = (c_uint64 * count)()
    call("cuGraphGetNodes", graph, nodes, byref(c_size_t(count)))
    return list(nodes)
