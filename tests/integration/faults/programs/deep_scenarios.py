"""Memory that crosses between this program and deep_plugin.c."""

import ctypes
import os

import gpu
from launch import program
from simulator import MIB, mib, run_scenario

gpu.use_primary_context()
process = ctypes.CDLL(None)
plugin = ctypes.CDLL(str(program("faults/libdeep_plugin.so")), os.RTLD_DEEPBIND)


def call(function, argument):
    function.restype = ctypes.c_uint64
    return function(ctypes.c_uint64(argument))


def free_crosswise():
    for size in 64, 8 * MIB:
        call(process.free, call(plugin.plugin_malloc, size))
        call(plugin.plugin_free, call(process.malloc, size))
    gpu.free(call(plugin.plugin_allocate_on_device, 8 * MIB))
    call(plugin.plugin_free_on_device, gpu.allocate(8 * MIB))
    return mib("used")


def free_unseen_many_times():
    """The driver gives the same address each time. Returns the MiB that are free at the end."""
    for _ in range(20):
        call(plugin.plugin_free_on_device, gpu.allocate(16 * MIB))
    gpu.allocate_and_free(16)
    gpu.allocate_and_free(64)
    return gpu.new("cuMemGetInfo_v2", None) / MIB


def free_a_smaller_block_at_a_known_address():
    """Returns the driver's answer to filling the next large block."""
    address = gpu.allocate(8 * MIB)
    call(plugin.plugin_free_on_device, address)
    assert call(plugin.plugin_allocate_on_device, 2 * MIB) == address
    gpu.free(address)
    return gpu.attempt("cuMemsetD8_v2", gpu.allocate(8 * MIB), 0, 8 * MIB)


run_scenario(globals())
