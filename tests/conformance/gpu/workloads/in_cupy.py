"""CuPy, on whole numbers, so that every result is exact."""

import cupy
import numpy as np
import phases
from phases import MIB, card_mib, serve

ROW = MIB // 4


def checksum(array):
    return int(array.sum(axis=1, dtype="i8").get().sum())


def arrays():
    """Each size is new, so the pool keeps them all."""
    row = cupy.asarray(np.arange(ROW, dtype="i4") % 7)

    def compute(size_mib):
        return cupy.asarray(np.arange(size_mib, dtype="i4"))[:, None] * row

    checksum(compute(2))
    answer = serve(compute, checksum, range(100, 500, 20))
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    overhead = card_mib() - pool.total_bytes() // MIB
    return answer | {"live_peak": 480, "overhead": overhead, "version": cupy.__version__}


def product():
    def compute(side):
        matrix = cupy.asarray(np.random.default_rng(0).integers(0, 4, (side, side)).astype("f4"))
        return matrix.dot(matrix).astype("i4")

    return serve(compute, checksum, [256, 512])


def refusal():
    def allocate(size):
        return cupy.empty(size, dtype="u1")

    cupy.get_default_memory_pool().free_all_blocks()
    total, kept = cupy.cuda.runtime.memGetInfo()[1], cupy.asarray(np.arange(MIB))
    sizes, error = (total // 2, total + 64 * MIB, total * 5 // 8), cupy.cuda.memory.OutOfMemoryError
    return {
        "total": total // MIB,
        "refused": [phases.is_refused(allocate, size, error) for size in sizes],
        "is_intact": bool(np.array_equal(kept.get(), np.arange(MIB))),
    }


phases.run(globals())
