"""How the checks measure memory."""

from ctypes import byref, c_size_t

import gpu
import pytest
from gpu import call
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
