"""Large blocks are kept under the ceiling, and reused."""

from pathlib import Path

import pytest
from heaps import ALLOCATORS, OTHERS, chain, on_each_allocator, run, starts, warnings
from launch import HOST_LIBRARY

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


@pytest.mark.parametrize("beneath", ALLOCATORS)
def test_a_freed_block_is_cached_only_under_vramgov(beneath):
    """Many other tests rest on this scenario's way of telling."""
    assert run("cache", "say_whether_governed", beneath=beneath).stdout == "governed\n"
    bare = run("cache", "say_whether_governed", beneath=beneath, governed=False)
    assert bare.stdout == "passed on\n"


@on_each_allocator
def test_every_form_is_cached_from_the_threshold_up(beneath):
    run("cache", "every_form_is_cached_from_the_threshold_up", beneath=beneath)


@pytest.mark.parametrize(
    "scenario",
    [
        "a_repeated_shape_soon_stops_faulting",
        "growing_shapes_fault_little",
        "memory_streams_soon_stop_faulting",
        "malloc_trim_empties_the_cache",
        "the_cache_gives_way_to_small_requests",
        "protection_and_advice_end_with_the_block",
        "a_lock_ends_with_the_block",
        "a_lock_ends_with_the_part_that_realloc_drops",
        "a_huge_calloc_stays_untouched",
        "a_reused_untouched_calloc_stays_untouched",
    ],
)
def test_with_room_to_spare(scenario):
    run("cache", scenario)


@pytest.mark.skipif(
    not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text(),
    reason="needs transparent huge pages",
)
@pytest.mark.parametrize(
    "scenario",
    ["huge_blocks_are_advised_and_can_be_all_huge_pages", "a_block_that_grows_huge_is_advised"],
)
def test_huge_pages(scenario):
    run("cache", scenario)


@pytest.mark.parametrize(
    "kept_mib, setting",
    [
        (12, {"VRAMGOV_CACHE_LIMIT": "12M"}),
        (0, {"VRAMGOV_CACHE_LIMIT": "0"}),
        (0, {"VRAMGOV_REUSE": "off"}),
    ],
    ids=["12M", "0", "no_reuse"],
)
def test_the_cache_stays_under_the_ceiling(kept_mib, setting):
    run("cache", "the_cache_stays_under_the_ceiling", kept_mib, **setting)


@pytest.mark.parametrize(
    "scenario", ["the_oldest_blocks_go_first", "a_block_over_the_ceiling_is_not_kept"]
)
def test_at_the_ceiling(scenario):
    run("cache", scenario, VRAMGOV_CACHE_LIMIT="8M")


def test_realloc_gives_back_what_it_no_longer_needs():
    run("cache", "realloc_gives_back_what_it_no_longer_needs", VRAMGOV_CACHE_LIMIT=0)


@pytest.mark.parametrize("call", ["malloc", "calloc", "realloc", "memalign"])
def test_the_cache_gives_way_when_address_space_runs_out(call):
    run("cache", "the_cache_gives_way_when_address_space_runs_out", call)


@pytest.mark.parametrize("first", OTHERS)
def test_behind_another_allocator_it_stands_down(first):
    preload = chain(OTHERS[first], HOST_LIBRARY)
    done = run("idle", "work_without_a_worker", preload=preload)
    assert len(warnings(done)) == 1
    assert not starts(done)
    run("stress", "threads_trade_blocks", 6, preload=preload)
    run("family", "reallocarray_grows_and_shrinks_in_steps", preload=preload)
    run("family", "sized_frees_free", preload=preload)
