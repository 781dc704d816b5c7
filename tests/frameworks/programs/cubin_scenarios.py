"""Asks the simulator for the parameter layouts of kernels that NVIDIA's tools compiled."""

import ctypes
import itertools
from pathlib import Path

from gpu import INVALID_VALUE, attempt, call, use_primary_context
from simulator import driver, run_scenario


def layout(query, handle):
    parameters, offset, size = [], ctypes.c_size_t(), ctypes.c_size_t()
    for index in map(ctypes.c_size_t, itertools.count()):
        if result := query(handle, index, ctypes.byref(offset), ctypes.byref(size)):
            assert result == INVALID_VALUE
            return parameters
        parameters.append([offset.value, size.value])


def layouts(path, *names):
    """By both kinds of handle. None for a name that the image lacks."""
    use_primary_context()
    image = Path(path).read_bytes()
    module, library, function, kernel = (ctypes.c_void_p() for _ in range(4))
    assert not driver.cuModuleLoadData(ctypes.byref(module), image)
    assert not driver.cuLibraryLoadData(ctypes.byref(library), image, None, None, 0, None, None, 0)
    found = dict.fromkeys(names)
    for name in names:
        if not driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode()):
            assert not driver.cuLibraryGetKernel(ctypes.byref(kernel), library, name.encode())
            found[name] = layout(driver.cuFuncGetParamInfo, function)
            assert layout(driver.cuKernelGetParamInfo, kernel) == found[name]
    return found


class KernelNode(ctypes.Structure):
    _fields_ = [
        ("function", ctypes.c_void_p),
        ("shape", ctypes.c_uint * 7),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("rest", ctypes.c_void_p * 3),
    ]


def argument_bytes(node):
    kernel = KernelNode()
    call("cuGraphKernelNodeGetParams_v2", node, ctypes.byref(kernel))
    handle, size = ctypes.c_void_p(kernel.function), ctypes.c_size_t()
    is_function = attempt("cuFuncGetParamInfo", handle, 0, ctypes.byref(size), None) == 0
    query = driver.cuFuncGetParamInfo if is_function else driver.cuKernelGetParamInfo
    sizes = [size for _, size in layout(query, handle)]
    return b"".join(ctypes.string_at(kernel.arguments[i], size) for i, size in enumerate(sizes))


def unseen_operands():
    """A capture records just the kernels on one stream, and lets their arguments be read."""
    import torch
    from torch.nn import functional

    def unseen(operation, *shapes, dtype=torch.float16):
        operands = [torch.empty(shape, dtype=dtype, device="cuda") for shape in shapes]
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        with torch.cuda.graph(graph):
            operands.append(operation(*operands))
        nodes, count = (ctypes.c_uint64 * 16)(), ctypes.c_size_t(16)
        call("cuGraphGetNodes", graph.raw_cuda_graph(), nodes, ctypes.byref(count))
        seen = b"".join(map(argument_bytes, nodes[: count.value]))
        addresses = [each.data_ptr().to_bytes(8, "little") for each in operands]
        return [index for index, address in enumerate(addresses) if address not in seen]

    row, square, cube = (64,), (64, 64), (4, 64, 64)
    return {
        "add": unseen(torch.add, square, row),
        "cat": unseen(lambda *parts: torch.cat(parts), square, square, square),
        "layer_norm": unseen(lambda x, *rest: functional.layer_norm(x, row, *rest), cube, row, row),
        "linear": unseen(functional.linear, square, square, row),
        "mm": unseen(torch.mm, square, square),
        "bmm": unseen(torch.bmm, cube, cube),
        "mv": unseen(torch.mv, square, row, dtype=torch.float32),
    }


run_scenario(globals())
