"""Pointers that reach the allocator beneath without passing through vramgov."""

import pytest
from heaps import BUILT, OTHERS, chain, run, run_both_ways, warnings
from launch import HOST_LIBRARY

OWN_FREES = {"jemalloc": "sdallocx", "mimalloc": "mi_free", "tcmalloc": "tc_free"}

on_the_others = pytest.mark.parametrize("beneath", OTHERS)


@pytest.mark.parametrize("ceiling", ["2G", "1M"])
def test_blocks_cross_to_and_from_a_deep_bound_plugin(ceiling):
    run_both_ways(
        "side_doors", "blocks_cross_at_random", "libplugin.so", VRAMGOV_CACHE_LIMIT=ceiling
    )


@pytest.mark.parametrize(
    "scenario",
    ["the_plugin_frees_thousands", "small_blocks_take_the_addresses_of_those_freed_unseen"],
)
def test_blocks_that_are_freed_unseen_leave_nothing_behind(scenario):
    run_both_ways("side_doors", scenario, "libplugin.so")


def test_a_block_that_was_freed_unseen_is_not_looked_for_in_unmapped_memory():
    scenario = "bare_pages_take_the_addresses_of_blocks_freed_unseen"
    assert not warnings(run("side_doors", scenario, "libplugin.so", beneath="jemalloc"))


def test_on_glibc_a_deep_bound_plugin_is_no_reason_to_stand_down():
    assert not warnings(run("side_doors", "governing_goes_on", "libplugin.so"))


@on_the_others
def test_a_plugin_that_ignores_the_allocator_is_no_reason_to_stand_down(beneath):
    assert not warnings(run("side_doors", "governing_goes_on", "libplugin.so", beneath=beneath))


@on_the_others
def test_it_never_serves_beside_a_library_that_imports_the_allocators_own_free(beneath):
    preload = chain(HOST_LIBRARY, OTHERS[beneath], BUILT / f"libimports_{OWN_FREES[beneath]}.so")
    assert len(warnings(run("side_doors", "a_door_is_open_from_the_start", preload=preload))) == 1


@on_the_others
def test_it_stands_down_for_a_plugin_that_imports_the_allocators_own_free(beneath):
    plugin = f"libimports_{OWN_FREES[beneath]}.so"
    [warning] = warnings(run("side_doors", "a_door_is_opened", plugin, beneath=beneath))
    assert f"{plugin} calls {OWN_FREES[beneath]} of {OTHERS[beneath].name}" in warning
    assert warning.endswith("Without that allocator, vramgov would govern it")


@on_the_others
def test_it_stands_down_for_a_plugin_that_links_the_allocator(beneath):
    done = run(
        "side_doors", "a_deep_bound_door_is_opened", f"liblinks_{beneath}.so", beneath=beneath
    )
    assert len(warnings(done)) == 1


@on_the_others
def test_it_stands_down_when_the_allocators_own_free_is_looked_up(beneath):
    done = run("side_doors", "an_own_free_is_looked_up", OWN_FREES[beneath], beneath=beneath)
    assert len(warnings(done)) == 1


@pytest.mark.parametrize("beneath, stands_down", [("tcmalloc", True), ("jemalloc", False)])
def test_glibcs_inner_name_is_a_door_only_where_the_allocator_has_taken_it(beneath, stands_down):
    done = run("side_doors", "an_own_free_is_looked_up", "__libc_free", beneath=beneath)
    assert len(warnings(done)) == stands_down
