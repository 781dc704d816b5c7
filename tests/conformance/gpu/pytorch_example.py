"""The PyTorch examples on the machine's driver, with the machine's PyTorch if it has one."""

import sys

import pytest
from launch import LIBRARY, ROOT, launch
from runs import needing_pytorch, variables_for


def output_of(example, options, library=None, **variables):
    """Its lines, without the heading."""
    command = sys.executable, ROOT / "examples" / example, *options.split()
    with needing_pytorch():
        done = launch(*command, **variables_for(["torch"], library), **variables)
    return done.stdout.splitlines()[1:]


def peaks(rows):
    """The most MiB that were live, and the most that the card held."""
    return [max(int(row.split()[column]) for row in rows) for column in (-2, -1)]


@pytest.mark.on_gpu
def test_the_ceiling_stops_pytorchs_growth(record_property):
    example = "pytorch_growth.py", "--requests 100"
    live, bare = peaks(output_of(*example))
    _, governed = peaks(output_of(*example, LIBRARY, VRAMGOV_CACHE_LIMIT="256M"))
    record_property(
        "figures",
        f"PyTorch, 100 requests of rising size, live peak {live} MiB: the card held {bare} MiB "
        f"bare, and {governed} MiB with VRAMGOV_CACHE_LIMIT=256M",
    )
    assert governed < bare / 2


@pytest.mark.on_gpu
def test_the_resident_limit_spills_pytorchs_voices_and_changes_no_result(record_property):
    """The example itself fails if a voice has changed."""
    example, limit = ("pytorch_voices.py", "--scale 0.125 --requests 60"), 768
    *bare_rows, _, bare_speech = output_of(*example)
    *rows, _, speech = output_of(*example, LIBRARY, VRAMGOV_RESIDENT_LIMIT=f"{limit}M")
    (live, bare), (_, governed) = peaks(bare_rows), peaks(rows)
    record_property(
        "figures",
        f"PyTorch, 34 voices, live peak {live} MiB: the card held {bare} MiB bare, and "
        f"{governed} MiB with VRAMGOV_RESIDENT_LIMIT={limit}M",
    )
    assert bare - governed > 0.9 * (live - limit) > 0  # the context is in both
    assert speech == bare_speech or "Simulated GPU" in speech  # which runs no kernel of PyTorch's
