"""With no setting, a program is no bigger than on glibc alone, and faults no more."""

import re
from pathlib import Path

import pytest
from heaps import run

MIB = 1 << 20
# The library and its threads, the least cache, and growth between two looks at the kernel's figure.
CONSTANT_BYTES = 12 * MIB
# A hundred faults take a quarter of a millisecond.
CONSTANT_FAULTS = 100
NO_SETTING = {"VRAMGOV_IDLE_TRIM": "5s"}

needs_no_swap = pytest.mark.skipif(
    not re.search(r"SwapTotal:\s+0 ", Path("/proc/meminfo").read_text()),
    reason="with swap, unwritten pages stay until the kernel needs them",
)


def assert_no_bigger(governed_bytes, bare_bytes, story=""):
    assert governed_bytes <= 1.1 * bare_bytes + CONSTANT_BYTES, story


def figures(*scenario):
    return (int(run("harm", *scenario, governed=on, **NO_SETTING).stdout) for on in (True, False))


@pytest.mark.parametrize("blocks", ["1 malloc", "4 calloc", "40 posix_memalign"])
@pytest.mark.parametrize(
    "scenario",
    [
        "sparse_buffers",
        "objects_after_large_blocks",
        "objects_on_another_thread_after_large_blocks",
        "objects_after_unwritten_and_written_blocks",
        "large_blocks_and_full_mappings_in_turn",
        "large_blocks_after_objects",
    ],
)
def test_the_peak_is_glibcs(scenario, blocks):
    assert_no_bigger(*figures(scenario, blocks))


@needs_no_swap
@pytest.mark.parametrize("blocks", ["1 malloc", "4 calloc", "40 posix_memalign"])
@pytest.mark.parametrize(
    "scenario",
    [
        "sparse_buffers_after_dense_ones_and_then_objects",
        "sparse_buffers_after_arrays_with_huge_pages",
        "sparse_buffers_and_a_fork_and_then_objects",
    ],
)
def test_used_pages_do_not_stay_in_sparse_buffers(scenario, blocks):
    assert_no_bigger(*figures(scenario, blocks))


@pytest.mark.parametrize(
    "scenario", ["a_buffer_cut_from_several_mappings_grows", "a_buffer_of_the_c_librarys_grows"]
)
def test_realloc_does_not_double_the_peak(scenario):
    assert_no_bigger(*figures(scenario))


@pytest.mark.parametrize(
    "scenario, argument",
    [
        ("conversations", "2 posix_memalign"),
        ("conversations", "2 calloc"),
        ("a_buffer_that_doubles_in_each_request", 8),
        ("objects_that_come_and_go_after_a_large_free", 16),
        ("a_sparse_mapping_in_each_request", 16),
        ("memory_streams", 0),
    ],
)
def test_a_steady_working_set_faults_no_more_than_on_glibc(scenario, argument):
    """Huge pages are off in these scenarios, since they would hide what is faulted in."""
    governed, bare = figures(scenario, argument)
    assert governed <= 1.1 * bare + CONSTANT_FAULTS


@pytest.mark.parametrize("blocks", ["1 malloc", "4 calloc"])
def test_batches_stop_faulting(blocks):
    done = run("harm", "batches_that_are_filled_late", blocks, **NO_SETTING)
    assert int(done.stdout) <= CONSTANT_FAULTS


@needs_no_swap
@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_does_what_it_does_bare_and_is_no_bigger(seed):
    bare = run("random_program", "run", seed, governed=False)
    sizes = " ".join(re.findall(r"address_space (\d+)", bare.stdout))
    governed = run("random_program", "run", seed, BARE_ADDRESS_SPACE=sizes, **NO_SETTING)
    expected, seen = (dict(map(str.split, each.stdout.splitlines())) for each in (bare, governed))
    assert seen["digest"] == expected["digest"]
    assert_no_bigger(int(seen["peak"]), int(expected["peak"]), bare.stderr + governed.stderr)
