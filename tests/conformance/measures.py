"""How the checks measure memory, and the objects that several of them make."""

from ctypes import byref, c_size_t, c_uint64

import gpu
import pytest
from gpu import call, get, new
from simulator import MIB

# Page tables and other small things that a real driver takes on the way.
SLACK_MIB = 4
STEP_MIB = 32


def about(mib):
    return pytest.approx(mib, abs=SLACK_MIB)


def round_up(size, multiple):
    return -(-size // multiple) * multiple


def free_mib():
    available, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(available), byref(total))
    return available.value / MIB


def meter():
    """Returns a function that tells how many MiB of the card have been taken since."""
    before = free_mib()
    return lambda: before - free_mib()


def start():
    """Makes the primary context current, and returns a meter."""
    gpu.use_primary_context()
    return meter()


def is_allocated(address):
    return gpu.attempt("cuPointerGetAttribute", gpu.out(), gpu.RANGE_START, address) == 0


def mapped(handle, size):
    address = new("cuMemAddressReserve", size, 0, 0, 0)
    call("cuMemMap", address, size, 0, handle, 0)
    return address


def array_shape(width, height, depth=0, flags=0):
    """Of one float an element."""
    return (c_uint64 * 5)(width, height, depth, 0x20 | 1 << 32, flags)


def captured(stream, work):
    """Returns the graph, and what `work` returned."""
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_GLOBAL)
    result = work()
    return get("cuStreamEndCapture", stream), result
