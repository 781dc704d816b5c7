"""C++'s new and delete, which reach vramgov through malloc and free."""

import sys

import pytest
from heaps import BUILT, needs_cxx, on_each_allocator, run, run_both_ways
from launch import HOST_LIBRARY, launch

pytestmark = needs_cxx

with_each_runtime = pytest.mark.parametrize(
    "plugin", ["libcxx_plugin.so", "libcxx_plugin_static.so"], ids=["shared", "static"]
)


@on_each_allocator
def test_every_form_works(beneath):
    run_both_ways("operators", "every_form_gives_a_usable_block", beneath=beneath)


def test_every_form_is_cached():
    run("operators", "every_form_is_cached")


@pytest.mark.parametrize("beneath", ["glibc", "jemalloc", "tcmalloc"])
@pytest.mark.parametrize(
    "scenario",
    ["failure_throws_or_gives_null", "the_handler_runs_until_it_gives_up", "the_handler_may_throw"],
)
def test_failure(scenario, beneath):
    """mimalloc's own new aborts where it should throw."""
    run_both_ways("operators", scenario, beneath=beneath)


def test_a_program_may_replace_some_of_the_operators():
    run_both_ways("own_operators", "every_form_reaches_the_programs_own")


@with_each_runtime
def test_a_private_plugin_of_a_c_program_is_governed(plugin):
    run("cxx_host", "new_is_governed", plugin)


@with_each_runtime
def test_a_private_plugin_of_a_c_program_gets_its_handler_and_bad_alloc(plugin):
    run_both_ways("cxx_host", "new_fails_properly", plugin)


def test_a_private_plugin_of_python_gets_its_handler_and_bad_alloc():
    script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).fails_properly() & 1)"
    done = launch(sys.executable, "-c", script, BUILT / "libcxx_plugin.so", preload=HOST_LIBRARY)
    assert done.stdout == "1\n"
