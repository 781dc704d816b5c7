"""tinygrad on its CUDA back end, with its own allocator and cache."""

import random

from simulator import MIB, mib, run_scenario, stat
from tinygrad import Device, GlobalCounters, Tensor


def multiply(rows, inner, columns):
    """Returns the live bytes while all three matrices exist."""
    left, right = Tensor.empty(rows, inner), Tensor.empty(inner, columns)
    _product = (left @ right).realize()
    Device["CUDA"].synchronize()
    return GlobalCounters.mem_used


def run(shapes):
    live_peak = max(multiply(*shape) for shape in shapes)
    return {"live_peak": live_peak / MIB, "peak": mib("peak"), "allocations": stat("allocations")}


def random_shapes():
    generator = random.Random(1)
    return run([[64 * generator.randint(16, 68) for _ in range(3)] for _ in range(60)])


def steady():
    return run([(1024, 2048, 1024), (2048, 2048, 512), (512, 1024, 4096)] * 20)


run_scenario(globals())
