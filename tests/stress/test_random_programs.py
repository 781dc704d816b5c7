"""Whatever succeeds without vramgov succeeds under its defaults, and is no bigger.

SEEDS=FIRST:END runs other programs. They spend most of their time asleep, so all run at once."""

import itertools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launch import LIBRARY, ROOT, launch

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:8").split(":")))
PAGE = 2 * 2**20  # where a small block goes is the driver's choice


def run(seed, preload, left_out=()):
    done = launch(
        sys.executable,
        Path(__file__).parent / "programs/random_program.py",
        seed,
        *left_out,
        preload=preload,
        PYTHONPATH=ROOT / "tests/support",
        CUDASIM_MEMORY="6G",
        CUDASIM_WAIT_STALLS=1,
        CUDASIM_POOL_KEEPS_FREED=1,
        CUDASIM_FREE_WAITS=seed % 2,
    )
    return json.loads(done.stdout)


def compare(seed):
    bare = run(seed, None)
    failures = [number for number, step in enumerate(bare) if step["failed"]]
    governed = run(seed, LIBRARY, failures)
    bare_peaks = itertools.accumulate((step["used"] for step in bare), max)
    for number, (expected, step, peak) in enumerate(zip(bare, governed, bare_peaks)):
        where = f"seed {seed}, step {number}: {step}"
        assert step["failed"] == expected["failed"], where
        # Behind blocked work nothing may be freed, unless the allocation would fail.
        if step["grew"] and not step["blocked"]:
            assert step["used"] <= peak + PAGE, where
    return sum(step["grew"] for step in bare), sum(step["grew"] for step in governed)


def test_random_programs_work_as_they_do_without_vramgov():
    with ThreadPoolExecutor(8) as pool:
        bare, governed = map(sum, zip(*pool.map(compare, SEEDS)))
    assert governed < bare, "the own cache served no request"
