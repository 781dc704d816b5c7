"""Every way to take device memory, and every way to find the functions that do it."""

import ctypes
import os
import re
import sys
from ctypes import byref, c_uint64, c_void_p

import gpu
from gpu import array_shape, attempt, call, captured, mapped, new, out
from launch import launch
from simulator import MIB, driver

DEFERRED, UPLOAD = 0x80, 2


def float_array(size, flags=0):
    return array_shape(4096, size // 16384, flags=flags)


def on_device(device=0):
    """The start of a pool's or a handle's properties."""
    return gpu.ints(1, 0, 1, device)


def graph_of(size, stream, frees=False):
    def work():
        address = new("cuMemAllocAsync", size, stream)
        if frees:
            call("cuMemFreeAsync", address, stream)

    return captured(stream, work)[0]


def mapped_and_released(size):
    handle = c_uint64()
    result = attempt("cuMemCreate", byref(handle), size, on_device(), 0)
    if result == 0:
        mapped(handle.value, size)
        call("cuMemRelease", handle.value)
    return result


def through_graph(symbol):
    def take(size):
        executable = new("cuGraphInstantiateWithFlags", graph_of(size, stream := gpu.stream()), 0)
        result = attempt(symbol, executable, stream)
        return result or (attempt("cuGraphLaunch", executable, stream) if "Up" in symbol else 0)

    return take


def through_instantiation(size):
    graph, executable = graph_of(size, stream := gpu.stream()), c_uint64()
    options = (c_uint64 * 4)(UPLOAD, stream)
    result = attempt("cuGraphInstantiateWithParams", byref(executable), graph, options)
    return result or attempt("cuGraphLaunch", executable.value, stream)


# Each takes memory on device 0 for good, and returns the driver's result.
ALLOCATION_ROUTES = {
    "plain": lambda size: attempt("cuMemAlloc_v2", out(), size),
    "pitched": lambda size: attempt("cuMemAllocPitch_v2", out(), out(), 1000, size // 1024, 4),
    "managed": lambda size: attempt("cuMemAllocManaged", out(), size, 1),
    "default pool": lambda size: attempt("cuMemAllocAsync", out(), size, 0),
    "explicit pool": lambda size: attempt(
        "cuMemAllocFromPoolAsync", out(), size, gpu.retaining_pool(), 0
    ),
    "handle": lambda size: attempt("cuMemCreate", out(), size, on_device(), 0),
    "mapped handle": mapped_and_released,
    "2D array": lambda size: attempt(
        "cuArrayCreate_v2", out(), (c_uint64 * 3)(1024, size // 4096, 0x20 | 1 << 32)
    ),
    "3D array": lambda size: attempt("cuArray3DCreate_v2", out(), float_array(size)),
    "mipmap": lambda size: attempt("cuMipmappedArrayCreate", out(), float_array(size), 1),
    "graph launch": through_graph("cuGraphLaunch"),
    "graph upload": through_graph("cuGraphUpload"),
    "graph instantiation": through_instantiation,
}

FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int)


def by_proc_address(finder, flags=0):
    """`finder` gives a cuGetProcAddress. The older kind ignores the last argument."""

    def find(symbol):
        name, address = re.sub(r"_v\d$", "", symbol), c_void_p()
        assert finder()(name.encode(), byref(address), 12080, c_uint64(flags), None) == 0
        return FUNCTION(address.value)

    return find


# Each turns an exported name into a function. The programs of this folder link directly.
LOOKUP_ROUTES = {
    "global symbol": lambda symbol: (
        getattr(ctypes.CDLL(None), symbol, None) or getattr(driver, symbol)
    ),
    "dlsym": lambda symbol: getattr(driver, symbol),
    "cuGetProcAddress": by_proc_address(lambda: driver.cuGetProcAddress),
    "cuGetProcAddress_v2": by_proc_address(lambda: driver.cuGetProcAddress_v2),
    "per-thread stream": by_proc_address(lambda: driver.cuGetProcAddress_v2, flags=2),
    "fetched through itself": by_proc_address(
        lambda: by_proc_address(lambda: driver.cuGetProcAddress_v2)("cuGetProcAddress")
    ),
}


def look_up_by(route):
    """From now on, the calls of gpu.py go by this route."""

    class Driver:
        def __getattr__(self, symbol):
            return LOOKUP_ROUTES[route](symbol)

    gpu.driver = Driver()


def card_mib():
    """Free and total, as cuMemGetInfo has them."""
    free, total = c_uint64(), c_uint64()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value / MIB, total.value / MIB


def room_mib():
    return card_mib()[0]


def start(scenario, **variables):
    """Calls a function of a test's module in a process of its own, which then exits normally."""
    code = f"from {scenario.__module__} import {scenario.__name__} as scenario; scenario()"
    return launch(sys.executable, "-c", code, PYTHONPATH=os.pathsep.join(sys.path), **variables)


def run(scenario, **variables):
    """Returns the log."""
    return start(scenario, **variables).stderr
