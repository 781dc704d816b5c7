"""vramgov before and after other preloaded libraries."""

import re
import shutil

import pytest
from hosts import BUILT, SUPPORT, outcome, scenarios, with_64_mib
from launch import LIBRARY, allocator, launch, program

ALLOCATORS = {
    "jemalloc": allocator("jemalloc"),
    "mimalloc": allocator("mimalloc"),
    "tcmalloc": allocator("tcmalloc"),
    "lazy": program("liblazy_allocator.so"),
}
DLSYM_HOOK = BUILT / "libdlsym_hook.so"
ROUTES = "linked", "dlsym", "default", "lookup_of_lookup"


def both_orders(other):
    return f"{LIBRARY}:{other}", f"{other}:{LIBRARY}"


def assert_counted_once(route, preload):
    done = launch(program("routes"), route, preload=preload)
    assert done.stdout == "2 driver allocations\n"
    assert re.findall(r"(\d+) blocks from the driver, (\d+) reused", done.stderr) == [("2", "98")]
    return done.stderr


@pytest.mark.parametrize("name", ALLOCATORS)
def test_another_allocator_in_either_order(name):
    alone = launch(program("routes"), "linked", preload=ALLOCATORS[name])
    assert (alone.stdout, alone.stderr) == ("100 driver allocations\n", "")
    for preload in both_orders(ALLOCATORS[name]):
        for route in ROUTES:
            assert "warn" not in assert_counted_once(route, preload)


def test_a_second_copy_counts_nothing_twice(tmp_path):
    for preload in both_orders(shutil.copy(LIBRARY, tmp_path / "copy.so")):
        for route in ROUTES:
            assert "warn" not in assert_counted_once(route, preload)


@with_64_mib
@pytest.mark.parametrize("route", ["handle", "exports"])
def test_a_second_copy_changes_neither_the_cards_size_nor_its_free_figure(bound, route, tmp_path):
    for preload in both_orders(shutil.copy(LIBRARY, tmp_path / "copy.so")):
        assert outcome("size_up_the_card", route, preload=preload, **bound) == [48, 64, 48]


def test_another_dlsym_hook_still_works_in_either_order():
    assert not outcome("ask_the_other_hook")
    for preload in DLSYM_HOOK, *both_orders(DLSYM_HOOK):
        assert outcome("ask_the_other_hook", preload=preload)


@pytest.mark.parametrize("route", ROUTES)
def test_a_dlsym_hook_after_vramgov_hides_nothing(route):
    assert "warn" not in assert_counted_once(route, f"{LIBRARY}:{DLSYM_HOOK}")


def test_a_dlsym_hook_before_vramgov_is_named_only_where_there_is_a_driver():
    preload, warning = f"{DLSYM_HOOK}:{LIBRARY}", f"{DLSYM_HOOK} replaces dlsym"
    assert assert_counted_once("linked", preload).count(warning) == 1
    unseen = launch(*scenarios("host"), "allocate_by_handle", preload=preload, **SUPPORT)
    assert unseen.stderr.count(warning) == 1
    assert launch("true", preload=preload).stderr == ""
