"""JAX on its CUDA plug-in. XLA compiles the kernels, which the simulator does not run."""

import jax
import numpy as np
from jax._src import hardware_utils
from serving import serve_all
from simulator import MIB, eventually, mib, run_scenario

# JAX looks for /dev/nvidia0, which only root could create.
hardware_utils.has_visible_nvidia_gpu = lambda: True

ROW = MIB // 4


@jax.jit
def outer_product(column, row):
    return jax.numpy.tanh(column[:, None] * row)


def compute(size_mib):
    outer_product(np.ones(size_mib, "f4"), np.ones(ROW, "f4")).block_until_ready()


def serve(*sizes_mib):
    data = np.arange(1000, dtype="i4")
    kept = jax.device_put(data)
    result = serve_all(compute, map(int, sizes_mib), jax.errors.JaxRuntimeError)
    assert kept.device.platform == "gpu"
    assert np.array_equal(kept, data)
    return result


def serve_and_rest(*sizes_mib):
    result = serve(*sizes_mib)
    eventually(lambda: mib("used") < 100)
    return result | {"held": mib("used")}


run_scenario(globals())
