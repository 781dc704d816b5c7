"""The stand-in for MLX's GPU allocators, and a reranker's sequence of calls on it."""

import ctypes
import random

from launch import BUILD
from metal import call
from simulator import MIB


class Mlx:
    def __init__(self, path, namespace=""):
        self.library = ctypes.CDLL(str(path))
        self.prefix = f"_ZN3mlx4core{namespace}"

    def core(self, mangled, *arguments):
        return call(self.library[self.prefix + mangled], *arguments)

    def cached(self):
        return self.core("16get_cache_memoryEv")

    def set_cache_limit(self, size):
        return self.core("15set_cache_limitEm", size)

    def set_wired_limit(self, size):
        return self.core("15set_wired_limitEm", size)

    def malloc(self, size):
        buffer = call(self.library.mlx_malloc, size)
        if not buffer:
            raise MemoryError(size)
        return buffer

    def free(self, *buffers):
        for buffer in buffers:
            call(self.library.mlx_free, buffer)

    def submit(self):
        self.library.mlx_submit()

    def use(self, size_mib):
        """Leaves one buffer of this size in the cache."""
        buffer = self.malloc(size_mib * MIB)
        self.submit()
        self.free(buffer)


def reranker_requests(count):
    """Each request is eight layers of the same six activations, of its own batch and length."""
    pick = random.Random(1).randint
    for _ in range(count):
        batch, length = pick(1, 32), pick(16, 512)
        widths = 1024, 1024, 1024, 4096, 4096, 16 * length
        yield [[2 * batch * length * width for width in widths]] * 8


def serve(mlx, layers):
    """A layer's buffers are freed when its commands complete, during the next layer's setup."""
    in_flight = []
    for sizes in layers:
        buffers = [mlx.malloc(sizes[0])]
        mlx.free(*in_flight)
        in_flight = buffers + [mlx.malloc(size) for size in sizes[1:]]
        mlx.submit()
    mlx.free(*in_flight)


class CudaMlx(Mlx):
    EVAL = "_ZN3mlx4core4evalESt6vectorINS0_5arrayESaIS2_EE"

    def __init__(self):
        path = BUILD / "sim/libmlx-cuda.so"
        super().__init__(path)
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)

    def use(self, *sizes_mib):
        def graph():
            self.free(*[self.malloc(size * MIB) for size in sizes_mib])

        ctypes.CDLL(None)[self.EVAL](ctypes.CFUNCTYPE(None)(graph))
