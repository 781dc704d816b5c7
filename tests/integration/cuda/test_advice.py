"""What vramgov says of caches that it cannot reach. tests/frameworks has the real frameworks."""

import ctypes
import shutil

import gpu
import pytest
from launch import program
from simulator import MIB, eventually, log

governed = pytest.mark.governed

# As the frameworks' packages name them.
NUMBA = "numba_cuda/numba/cuda/cext/_dispatcher.cpython-311-x86_64-linux-gnu.so"
CUPY = "cupy/cuda/memory.cpython-311-x86_64-linux-gnu.so"
TENSORRT = "tensorrt_libs/libnvinfer.so.11"
JAX = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"


@pytest.fixture
def advice_on_loading(tmp_path, capfd):
    def load(name):
        gpu.use_primary_context()
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        ctypes.CDLL(shutil.copy(program("libdependency.so"), str(path)))
        gpu.allocate(MIB)
        return [line for line in capfd.readouterr().err.splitlines() if "cannot reach" in line]

    return load


@governed()
def test_each_framework_gets_one_line_however_late_it_is_loaded(advice_on_loading):
    assert advice_on_loading("libunrelated.so") == []
    [line] = advice_on_loading(CUPY)
    assert "] info: " in line and "CUPY_GPU_MEMORY_LIMIT" in line
    [line] = advice_on_loading(TENSORRT)
    assert "set_memory_pool_limit" in line
    [line] = advice_on_loading("paddle/base/libpaddle.so")
    assert "empty_cache()" in line


@governed(VRAMGOV_IDLE_TRIM="1h")
@pytest.mark.parametrize(("looks_up", "allocations"), [(True, 1), (False, 64)])
def test_a_busy_thread_notices_a_library_too(tmp_path, capfd, looks_up, allocations):
    gpu.use_primary_context()
    for _ in range(130):
        gpu.allocate(MIB)
    library = ctypes.CDLL(shutil.copy(program("libdependency.so"), f"{tmp_path}/libnvinfer.so.11"))
    assert not looks_up or not hasattr(library, "createInferRuntime")
    for _ in range(allocations):
        gpu.allocate(MIB)
    assert "set_memory_pool_limit" in capfd.readouterr().err


@governed(VRAMGOV_CACHE_LIMIT="1G")
def test_it_is_a_warning_if_a_ceiling_was_asked_for(advice_on_loading):
    assert "] warn: " in advice_on_loading(CUPY)[0]


@governed(VRAMGOV_IDLE_TRIM="1s")
def test_it_is_a_warning_if_an_idle_trim_was_asked_for(advice_on_loading):
    assert "] warn: " in advice_on_loading(CUPY)[0]


@governed(VRAMGOV_CACHE_LIMIT="off", VRAMGOV_IDLE_TRIM="off")
def test_it_is_no_warning_if_both_were_turned_off(advice_on_loading):
    assert "] info: " in advice_on_loading(CUPY)[0]


@governed(VRAMGOV_MODE="observe", VRAMGOV_IDLE_TRIM="20ms")
def test_the_observer_gives_no_figure_for_a_cache_that_it_cannot_see(tmp_path):
    ctypes.CDLL(shutil.copy(program("libdependency.so"), f"{tmp_path}/libnvinfer.so.11"))
    gpu.use_primary_context()
    gpu.allocate(MIB)
    assert eventually(lambda: "the cached peak so far was unknown" in log())


@governed(VRAMGOV_ADAPTERS="retry")
def test_the_retry_adapter_covers_only_frameworks_that_retry(advice_on_loading):
    assert advice_on_loading(CUPY) == advice_on_loading(NUMBA) == []
    assert len(advice_on_loading(TENSORRT)) == 1


@governed(XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async", NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT=5)
def test_advice_that_has_been_taken_is_not_given(advice_on_loading):
    assert advice_on_loading(JAX) == []
    assert len(advice_on_loading(NUMBA)) == 1
