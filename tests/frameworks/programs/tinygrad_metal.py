"""tinygrad's own Metal allocator and bindings, on the stand-ins. No kernel is compiled."""

import ctypes
import ctypes.util
import os
import random
import types
from unittest import mock

import metal
from simulator import MIB, run_scenario


def metal_allocator():
    """Redirects the libraries that tinygrad loads by their names on a Mac."""
    glue = os.environ["MTLCOMPILER_PATH"]
    open_library = ctypes.CDLL.__init__

    def redirect(self, name, *arguments, **keywords):
        open_library(self, glue if "libSystem" in str(name) else name, *arguments, **keywords)

    with (
        mock.patch.object(ctypes.util, "find_library", lambda name: glue),
        mock.patch.object(ctypes.CDLL, "__init__", redirect),
    ):
        from tinygrad.runtime import ops_metal
    device = types.SimpleNamespace(
        device="METAL", sysdevice=ops_metal.metal.MTLCreateSystemDefaultDevice()
    )
    return ops_metal.MetalAllocator(device)


def serve(requests):
    allocator, live_peak = metal_allocator(), 0
    for sizes in requests:
        buffers = [allocator.alloc(size) for size in sizes]
        live_peak = max(live_peak, sum(sizes))
        for buffer, size in zip(buffers, sizes):
            allocator.free(buffer, size)
    figures = {"live_peak": live_peak // MIB, "peak": metal.stat("peak") // MIB}
    return figures | {"allocations": metal.stat("allocations")}


def activations(batch, length):
    return [batch * length * 4 * width for width in (768, 768, 3072, 12 * length)]


def random_shapes():
    pick = random.Random(1).randint
    return serve(activations(pick(1, 32), pick(16, 512)) for _ in range(500))


def steady():
    return serve([activations(4, 128), activations(8, 256), activations(2, 512)] * 50)


run_scenario(globals())
