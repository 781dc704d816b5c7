"""With no ceiling set, the own cache makes a program no bigger than it is without vramgov."""

import random

import gpu
import pytest
from gpu import allocate, allocate_and_free, call, free, new, out
from simulator import MIB, calls, mib, stat

bare_and_governed = pytest.mark.bare_and_governed


@bare_and_governed()
@pytest.mark.on_gpu
def test_a_model_that_is_unloaded_goes_back_at_once():
    gpu.use_primary_context()
    allocate_and_free(*[16] * 20, 64, 2)
    assert mib("used") == 0


@bare_and_governed()
def test_requests_of_changing_size_leave_nothing_behind():
    gpu.use_primary_context()
    allocate(512 * MIB)
    for size in random.Random(1).sample(range(20, 60, 2), 8):
        allocate_and_free(size, size, 3 * size)
        assert mib("used") == 512


@bare_and_governed()
def test_sizes_that_repeat_are_served_from_the_third_round_on(is_governed):
    gpu.use_primary_context()
    for _ in range(100):
        allocate_and_free(4, 4, 10, 32)
    assert (stat("allocations"), mib("peak")) == (8 if is_governed else 400, 50)


@bare_and_governed(CUDASIM_MEMORY="1G")
@pytest.mark.parametrize("rounds", [1, 3])
def test_the_whole_card_is_there_after_slightly_larger_blocks_were_freed(rounds):
    gpu.use_primary_context()
    for _ in range(rounds):
        allocate_and_free(*[252] * 4)
    for size in *[226] * 4, 120:
        allocate(size * MIB)


GROWTH = {
    "plain": lambda: allocate(96 * MIB),
    "pitched": lambda: call("cuMemAllocPitch_v2", out(), out(), MIB, 96, 4),
    "managed": lambda: new("cuMemAllocManaged", 96 * MIB, 1),
    "physical": lambda: gpu.physical(96 * MIB),
    "pooled": lambda: new("cuMemAllocAsync", 96 * MIB, 0),
    "array": lambda: new("cuArray3DCreate_v2", gpu.array_shape(4096, 6144)),
}


@bare_and_governed()
@pytest.mark.parametrize("route", GROWTH)
def test_the_cache_makes_way_before_any_growth_passes_the_peak(route):
    gpu.use_primary_context()
    for _ in range(2):
        allocate_and_free(32, 32)
    GROWTH[route]()
    assert mib("peak") == 96


@bare_and_governed()
def test_small_cached_blocks_pin_no_pages_at_the_peak():
    gpu.use_primary_context()
    for _ in range(2):
        blocks = [allocate(64 * 1024) for _ in range(320)]
        random.Random(1).shuffle(blocks)
        for block in blocks:
            free(block)
    allocate(10 * MIB)
    assert mib("peak") == 20


@bare_and_governed()
def test_many_small_blocks_are_left_for_the_driver_to_pack():
    gpu.use_primary_context()
    for _ in range(3):
        for block in [allocate(300_000) for _ in range(200)]:
            free(block)
    assert mib("used") <= 4


@pytest.mark.governed()
def test_a_request_evicts_only_what_it_needs():
    gpu.use_primary_context()
    for _ in range(2):
        allocate_and_free(*[2] * 100)
    before = calls("cuMemFree_v2")
    allocate(6 * MIB)
    assert (calls("cuMemFree_v2") - before, mib("used")) == (3, 200)


@pytest.mark.governed(CUDASIM_MEMORY="200M", VRAMGOV_CACHE_LIMIT="1G")
def test_so_does_one_that_has_run_out_of_memory():
    gpu.use_primary_context()
    allocate_and_free(*[2] * 100)
    allocate(6 * MIB)
    assert calls("cuMemFree_v2") == 3
