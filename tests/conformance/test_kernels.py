"""Launches, and what the driver tells of a kernel's parameters."""

from ctypes import byref, c_size_t
from pathlib import Path

import gpu
import kernels
import pytest
from gpu import attempt, call, new, out
from kernels import load, load_from_library, words, zeroed

pytestmark = [pytest.mark.forked(), pytest.mark.shares_a_context]

LOADERS = {"cuFuncGetParamInfo": load, "cuKernelGetParamInfo": load_from_library}


def layout(query, handle):
    """Returns the offsets and sizes, and the error that ended them."""
    places, offset, size = [], c_size_t(), c_size_t()
    while not (error := attempt(query, handle, len(places), byref(offset), byref(size))):
        places.append((offset.value, size.value))
    return places, error


@pytest.mark.parametrize("loader", [load, load_from_library])
@pytest.mark.parametrize("packed", [False, True], ids=["pointers", "packed"])
def test_a_launch_takes_either_handle_and_copies_its_arguments(loader, packed):
    gpu.use_primary_context()
    kernel, block, stream = loader("add_in_struct"), zeroed(4096), gpu.stream()
    arguments = kernels.Arguments(kernel.types, (7, (100, block)))
    passed = (None, arguments.extra) if packed else (arguments.pointers, None)
    with kernels.blocked(stream):
        call("cuLaunchKernel", kernel.handle, 3, 1, 1, 8, 1, 1, 0, stream, *passed)
        arguments.buffer.field0 = 9
    call("cuStreamSynchronize", stream)
    assert words(block, 101) == [7] * 100 + [0]


def test_arguments_cannot_come_both_ways():
    gpu.use_primary_context()
    add = load("add")
    arguments = kernels.Arguments(add.types, (zeroed(4), 1, 1))
    both = arguments.pointers, arguments.extra
    assert attempt("cuLaunchKernel", add.handle, 1, 1, 1, 1, 1, 1, 0, 0, *both) == gpu.INVALID_VALUE


def test_a_cooperative_launch_follows_a_pointer_in_memory():
    gpu.use_primary_context()
    block = zeroed(4096)
    table = kernels.table_of(block)
    load("add_indirect")(table, 3, 5, blocks=2, by="cuLaunchCooperativeKernel")
    assert words(block, 4) == [5, 5, 5, 0]


@pytest.mark.parametrize("query", LOADERS)
def test_parameters_are_listed_until_an_error(query):
    gpu.use_primary_context()
    found = [layout(query, LOADERS[query](name).handle) for name in ("add", "add_in_struct")]
    assert found == [
        ([(0, 8), (8, 4), (12, 4)], gpu.INVALID_VALUE),
        ([(0, 4), (8, 16)], gpu.INVALID_VALUE),
    ]


def test_a_query_with_the_other_kind_of_handle_is_right_or_fails_harmlessly(observe):
    gpu.use_primary_context()
    function, kernel, block = load("add"), load_from_library("add"), zeroed(4)
    for query, wrong in ("cuFuncGetParamInfo", kernel), ("cuKernelGetParamInfo", function):
        observe(query, result := attempt(query, wrong.handle, 0, out(), out()))
        assert result != 0 or layout(query, wrong.handle)[0] == [(0, 8), (8, 4), (12, 4)]
    kernel.handle = new("cuKernelGetFunction", kernel.handle)
    assert len(layout("cuFuncGetParamInfo", kernel.handle)[0]) == 3
    kernel(block, 1, 1)
    assert words(block) == [1]


def test_a_module_is_loaded_from_a_file():
    gpu.use_primary_context()
    path, block = Path(kernels.__file__).with_suffix(".ptx"), zeroed(4)
    assert attempt("cuModuleLoad", out(), bytes(path) + b".absent") != 0
    function = new("cuModuleGetFunction", new("cuModuleLoad", bytes(path)), b"add")
    kernels.Kernel(function, kernels.PARAMETERS["add"])(block, 1, 4)
    assert words(block) == [4]


def test_a_handle_issued_after_an_unload_describes_its_own_kernel(observe):
    gpu.use_primary_context()
    module = new("cuModuleLoadData", kernels.PTX)
    old = new("cuModuleGetFunction", module, b"add")
    assert attempt("cuModuleGetFunction", out(), module, b"absent") == gpu.NOT_FOUND
    call("cuModuleUnload", module)
    successor = load("count_atomically").handle
    observe("the handle was reused", successor == old)
    assert layout("cuFuncGetParamInfo", successor)[0] == [(0, 8)]
