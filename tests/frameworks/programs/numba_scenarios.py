"""numba's CUDA target, with its own memory manager."""

import site

from launch import DEPS

# NVIDIA's package replaces numba.cuda through a .pth file, which PYTHONPATH does not read.
site.addsitedir(DEPS / "numba/packages")

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError
from serving import serve_all
from simulator import MIB, run_scenario

DATA = np.arange(256, dtype=np.uint8)


def round_trip(size_mib):
    start = cuda.device_array(size_mib * MIB, np.uint8)[: DATA.size]
    start.copy_to_device(DATA)
    assert np.array_equal(start.copy_to_host(), DATA)


def serve(*sizes_mib):
    card = cuda.current_context().get_memory_info().total / MIB
    return serve_all(round_trip, map(int, sizes_mib), CudaAPIError) | {"card": card}


run_scenario(globals())
