"""The host library governs CUDA too, alone or beside other copies of vramgov."""

import shutil

import pytest
from heaps import DEFAULTS, chain, messages, run, starts
from launch import BUILD, HOST_LIBRARY, LIBRARY, growth_peaks, launch, program

ROUTES = ["linked", "dlsym", "default", "lookup_v1", "lookup_v2", "lookup_of_lookup", "per_thread"]

in_either_order = pytest.mark.parametrize("order", ["host_first", "gpu_first"])
with_the_host_library_first = pytest.mark.parametrize(
    "preload", ["alone", "before_gpu_library", "twice"], indirect=True
)


@pytest.fixture(params=["alone", "before_gpu_library", "after_gpu_library", "twice"])
def preload(request, tmp_path):
    if request.param == "twice":
        return chain(HOST_LIBRARY, shutil.copy(HOST_LIBRARY, tmp_path / "copy.so"))
    return {
        "alone": HOST_LIBRARY,
        "before_gpu_library": chain(HOST_LIBRARY, LIBRARY),
        "after_gpu_library": chain(LIBRARY, HOST_LIBRARY),
    }[request.param]


def test_cuda_allocations_count_once_by_every_route(preload):
    for route in ROUTES:
        done = launch(program("routes"), route, preload=preload, **DEFAULTS)
        assert done.stdout == "2 driver allocations\n"
        assert starts(done) == ["governing CUDA memory"]
        (summary,) = messages(done, "exit")
        assert "2 blocks from the driver, 98 reused" in summary


@in_either_order
@with_the_host_library_first
def test_one_copy_governs_both_kinds_with_one_worker(preload, order):
    done = run("gpu", "one_copy_caches_both_kinds", order, preload=preload)
    assert sorted(starts(done)) == ["governing CUDA memory", "governing host memory"]


@in_either_order
def test_after_the_gpu_library_each_copy_governs_one_kind(order):
    done = run("gpu", "two_copies_cache_a_kind_each", order, preload=chain(LIBRARY, HOST_LIBRARY))
    assert sorted(starts(done)) == ["governing CUDA memory", "governing host memory"]


@in_either_order
def test_the_limit_holds_and_is_on_the_gpu_alone(preload, order):
    run("gpu", "the_limit_is_on_the_gpu_alone", order, preload=preload, VRAMGOV_LIMIT="64M")


@with_the_host_library_first
def test_the_host_gets_what_the_gpu_leaves_of_the_ceiling(preload):
    run("gpu", "the_host_gets_what_the_gpu_leaves", preload=preload, VRAMGOV_CACHE_LIMIT="32M")


@in_either_order
def test_the_idle_trim_empties_both_caches_and_the_worker_sleeps(order):
    run("gpu", "both_kinds_are_trimmed", order, VRAMGOV_IDLE_TRIM="20ms")


def test_a_growing_server_is_held_as_by_the_gpu_library():
    settings = {"VRAMGOV_CACHE_LIMIT": "256M", "VRAMGOV_ADAPTERS": "retry"}
    bare, by_gpu_library, by_host_library = (
        growth_peaks(BUILD / "examples/growth", preload=preload, **settings)
        for preload in (None, LIBRARY, HOST_LIBRARY)
    )
    assert by_host_library == by_gpu_library != bare
