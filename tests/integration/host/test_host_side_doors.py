"""Pointers that reach the allocator beneath without passing through vramgov."""

import pytest
from heaps import OTHERS, run, run_both_ways, warnings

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


def test_on_glibc_a_deep_bound_plugin_is_no_reason_to_stand_down():
    assert not warnings(run("side_doors", "governing_goes_on", "libplugin.so"))


@on_the_others
def test_a_late_plugin_may_pass_any_block_to_the_allocators_own_free(beneath):
    plugin = f"libimports_{OWN_FREES[beneath]}.so"
    [warning] = warnings(
        run("side_doors", "a_late_plugin_frees_old_blocks", plugin, beneath=beneath)
    )
    assert f"{OTHERS[beneath].name} serves it" in warning


@on_the_others
def test_a_late_plugin_that_links_the_allocator_may_free_any_block(beneath):
    scenario = "a_late_deep_bound_plugin_frees_old_blocks"
    run("side_doors", scenario, f"liblinks_{beneath}.so", beneath=beneath)
