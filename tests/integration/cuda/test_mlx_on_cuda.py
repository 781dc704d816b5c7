"""The MLX adapter over a stand-in for MLX's CUDA allocator, on the simulated driver."""

import ctypes

import gpu
import pytest
from mlx_standin import CudaMlx
from simulator import MIB, eventually, mib

SMALL = {"VRAMGOV_CACHE_LIMIT": "256M", "VRAMGOV_IDLE_TRIM": "off"}


@pytest.mark.governed(**SMALL)
def test_changing_shapes_stay_bounded():
    mlx = CudaMlx()
    for size in range(20, 120):
        mlx.use(size)
    pool_step = 32
    assert mib("peak") <= 120 + 1.5 * 256 + pool_step


@pytest.mark.governed(**SMALL)
def test_the_oldest_buffers_go_first():
    mlx = CudaMlx()
    mlx.use(100, 50, 60, 70)
    mlx.use()
    assert eventually(lambda: mlx.cached() // MIB == 50 + 60 + 70)


@pytest.mark.governed(**SMALL, MLXSIM_VERSION="0.33.0")
def test_a_release_that_cannot_be_verified_is_still_bounded():
    mlx = CudaMlx()
    for size in range(20, 120):
        mlx.use(size)
        assert mlx.cached() <= (384 + size) * MIB


@pytest.mark.governed(VRAMGOV_IDLE_TRIM="50ms")
def test_idle_empties_the_cache_and_then_the_pool_that_it_fell_into():
    CudaMlx().use(100, 200)
    assert eventually(lambda: mib("used") == 0)


@pytest.mark.governed(VRAMGOV_LIMIT="512M", VRAMGOV_IDLE_TRIM="off")
def test_its_oldest_buffers_make_way_for_another_library_at_the_limit():
    mlx = CudaMlx()
    mlx.use(100, 120)
    gpu.allocate(380 * MIB)
    assert (mlx.cached() // MIB, mib("peak") <= 512) == (120, True)


@pytest.mark.governed()
def test_without_mlx_its_exports_do_nothing(capfd):
    ctypes.CDLL(None)[CudaMlx.EVAL](None)
    assert ctypes.CDLL(None)["_ZN3mlx4core15set_cache_limitEm"](1) == 0
    assert capfd.readouterr().err == ""
