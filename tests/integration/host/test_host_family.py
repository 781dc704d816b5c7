"""The malloc family keeps its promises, in front of each allocator."""

import itertools
import signal
import subprocess

import pytest
from heaps import (
    BUILT,
    OTHERS,
    on_each_allocator,
    run,
    run_both_ways,
    scenarios_in,
    starts,
    surprises,
)
from launch import HOST_LIBRARY, environment

# Small calls go to the allocator beneath, so its own shortcomings stay.
NOT_PROMISED = {
    ("pvalloc_gives_whole_pages", "jemalloc"),  # it has none, and cannot free glibc's
    ("success_and_free_leave_errno_alone", "mimalloc"),
}
CASES = set(itertools.product(scenarios_in("family.c"), ["glibc", *OTHERS])) - NOT_PROMISED


@pytest.mark.parametrize("scenario, beneath", sorted(CASES))
def test_the_family(scenario, beneath):
    assert not surprises(run("family", scenario, beneath=beneath))


@pytest.mark.parametrize("scenario", [s for s in scenarios_in("family.c") if "sized" not in s])
def test_glibc_keeps_the_same_promises(scenario):
    """Only a recent glibc has the sized frees."""
    run("family", scenario, governed=False)


@on_each_allocator
@pytest.mark.parametrize("scenario", scenarios_in("edges.c"))
def test_doubtful_requests_end_as_they_do_beneath(scenario, beneath):
    assert run_both_ways("edges", scenario, beneath=beneath).stdout


@pytest.mark.parametrize(
    "beneath, seed, ceiling",
    [
        ("glibc", 1, "2G"),
        ("glibc", 2, "4M"),
        ("jemalloc", 3, "8M"),
        ("mimalloc", 4, "8M"),
        ("tcmalloc", 5, "8M"),
    ],
)
def test_threads_trade_blocks(beneath, seed, ceiling):
    settings = {"VRAMGOV_CACHE_LIMIT": ceiling, "VRAMGOV_IDLE_TRIM": "1ms"}
    done = run("stress", "threads_trade_blocks", seed, beneath=beneath, **settings)
    assert starts(done) == ["governing host memory"]
    assert not surprises(done)


@pytest.mark.parametrize("scenario", scenarios_in("small_calls.c"))
def test_small_calls(scenario):
    run("small_calls", scenario, preload=BUILT / "counting_locks.so")


@pytest.mark.parametrize("ceiling", ["2G", "0"])
@pytest.mark.parametrize("alignment", [16, 4096])
def test_a_double_free_ends_the_program(alignment, ceiling):
    done = subprocess.run(
        [BUILT / "cache", "free_twice", str(alignment)],
        env=environment(preload=HOST_LIBRARY, VRAMGOV_CACHE_LIMIT=ceiling),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout == "freed once\n"
    assert -done.returncode in (signal.SIGABRT, signal.SIGSEGV), done.stderr
