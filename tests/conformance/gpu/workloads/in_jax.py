"""JAX, on whole numbers, so that a result is the same whichever kernel XLA's tuner picks."""

import jax
import numpy as np
import phases
from phases import CARD, MIB, card_mib, serve

ROW = MIB // 4

if CARD["is_simulator"]:  # JAX looks for /dev/nvidia0
    from jax._src import hardware_utils

    hardware_utils.has_visible_nvidia_gpu = lambda: True


@jax.jit
def outer_product(column, row):
    return column[:, None] * row


def array_of(size_mib):
    column, row = np.arange(size_mib, dtype="i4"), np.arange(ROW, dtype="i4") % 7
    return outer_product(column, row).block_until_ready()


def checksum(array):
    return int(array.sum())


def pool_mib():
    return jax.devices("gpu")[0].memory_stats()["bytes_limit"] // MIB


def arrays():
    """JAX takes its whole pool with the first array."""
    serve(array_of, checksum, [50, 200])  # which compiles
    answer = serve(array_of, checksum, [50, 200] * 20)
    overhead = card_mib() - pool_mib()
    return answer | {"live_peak": 200, "overhead": overhead, "version": jax.__version__}


def product():
    square = jax.jit(lambda matrix: (matrix @ matrix).astype("i4"))
    matrices = np.random.default_rng(0).integers(0, 4, (2, 256, 256)).astype("f4")
    return serve(square, checksum, matrices)


def refusal():
    total, kept = round(pool_mib() / 0.75), jax.device_put(np.arange(MIB, dtype="i4"))
    sizes, error = (200, total + 64, 200), jax.errors.JaxRuntimeError
    return {
        "total": total,
        "refused": [phases.is_refused(array_of, size, error) for size in sizes],
        "is_intact": bool(np.array_equal(kept, np.arange(MIB))),
    }


phases.run(globals())
