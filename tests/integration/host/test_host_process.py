"""Start-up, threads, fork and exit."""

import pytest
from heaps import ALLOCATORS, BUILT, chain, log, on_each_allocator, on_glibc, run, run_both_ways
from launch import HOST_LIBRARY


@pytest.mark.parametrize("beneath", ALLOCATORS)
def test_blocks_from_before_the_constructor_can_be_used_later(beneath):
    run_both_ways("life", "early_blocks_can_be_used_later", beneath=beneath)


def test_a_lazy_wrapper_in_front_does_no_harm():
    preload = chain(ALLOCATORS["lazy"], HOST_LIBRARY)
    run("life", "early_blocks_can_be_used_later", preload=preload)
    run("family", "realloc_keeps_contents_between_any_two_sizes", preload=preload)


@pytest.mark.parametrize("stack_mib", [1, 16, 64])
@pytest.mark.parametrize("in_front", [None, BUILT / "libwrapper.so"], ids=["first", "wrapped"])
def test_threads_with_large_storage_come_and_go(in_front, stack_mib):
    preload = chain(in_front, HOST_LIBRARY)
    run("life", "threads_with_large_storage_come_and_go", stack_mib, preload=preload)


def test_a_block_that_glibc_frees_as_a_thread_ends_is_given_back():
    run("life", "a_large_free_as_a_thread_ends", VRAMGOV_IDLE_TRIM="20ms")


@on_each_allocator
def test_a_walk_of_the_libraries_blocks_no_large_call(beneath):
    run_both_ways("life", "large_calls_during_a_walk_of_the_libraries", beneath=beneath)


@pytest.mark.parametrize("state", ["quiet", "busy"])
def test_large_frees_during_exit(state):
    done = run_both_ways(
        "life", "large_frees_during_exit", state, status=7, VRAMGOV_IDLE_TRIM="1ms"
    )
    assert done.stdout == "handled\nunloaded\n"


@on_glibc
def test_a_child_has_the_live_blocks_and_not_the_cache(beneath):
    run("forks", "a_child_has_the_live_blocks_and_not_the_cache", beneath=beneath)


@pytest.mark.parametrize("freed_mib", [0, 2, 8])
def test_each_generation_has_its_own_idle_trim(freed_mib):
    done = run(
        "forks", "each_generation_has_its_own_idle_trim", freed_mib, VRAMGOV_IDLE_TRIM="20ms"
    )
    started = [line["pid"] for line in log(done) if line["event"] == "start"]
    assert len(started) == len(set(started)) == 3


BUSY = {"VRAMGOV_CACHE_LIMIT": "2M", "VRAMGOV_IDLE_TRIM": "1ms", "VRAMGOV_LOG": "debug"}


def test_a_thousand_forks_under_load():
    run("forks", "under_load", 1000, **BUSY)


@on_each_allocator
def test_fork_handlers_from_before_vramgovs_may_allocate_and_lock(beneath):
    run("forks", "under_load", 100, beneath=beneath, NEIGHBOUR_WATCHES_FORKS=1, **BUSY)


def test_fork_handlers_from_after_vramgovs_may_allocate_and_lock():
    run("forks", "under_load_with_late_handlers", 100, **BUSY)
