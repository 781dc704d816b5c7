"""What stands in for the simulator's books on a real driver: NVML's figure for the whole card,
less what it was once the process had its context."""

import contextlib
from ctypes import byref, c_size_t, c_uint64

import unhooked

# The driver takes pages of 2 MiB for itself now and then.
TOLERANCE_MIB = 2

baselines = {}


class Mebibytes(float):
    """A measured figure, which equals any other within the tolerance."""

    def __eq__(self, other):
        return abs(float(self) - other) <= TOLERANCE_MIB

    def __ne__(self, other):
        return not self == other

    def __le__(self, other):
        return float(self) < other or self == other

    def __ge__(self, other):
        return float(self) > other or self == other


def used_on(card):
    memory = unhooked.Memory()
    unhooked.call("nvmlDeviceGetMemoryInfo", card, byref(memory))
    return memory.used


def load_what_is_lazy():
    """The first fill loads a kernel, and the first pinned block and stream make tables."""
    block, pinned, stream = c_uint64(), c_uint64(), c_uint64()
    unhooked.call("cuMemHostAlloc", byref(pinned), c_size_t(4), 0)
    unhooked.call("cuStreamCreate", byref(stream), 1)
    unhooked.call("cuMemAlloc_v2", byref(block), c_size_t(2**21))
    unhooked.call("cuMemsetD8Async", block, 0, c_size_t(4), stream)
    unhooked.call("cuStreamSynchronize", stream)
    unhooked.call("cuMemFree_v2", block)


def start_counting(device):
    if device not in baselines:
        load_what_is_lazy()
        baselines[device] = None
        with contextlib.suppress(OSError, AssertionError):  # only a test that asks is affected
            card = unhooked.nvml_handle(device)
            baselines[device] = card, used_on(card)


def used_mib(device):
    assert baselines.get(device), "this needs gpu.use_primary_context(), and NVML's figures"
    card, baseline = baselines[device]
    return Mebibytes((used_on(card) - baseline) / 2**20)
