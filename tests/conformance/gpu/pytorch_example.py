"""examples/pytorch_growth.py on the machine's driver, with the machine's PyTorch if it has one."""

import importlib.util
import os
import sys

import pytest
from launch import LIBRARY, ROOT, launch

PINNED_PYTORCH = ROOT / "build/deps/torch-new/packages"


def peaks(*libraries, **variables):
    """The most MiB that were live, and the most that the card held."""
    if not importlib.util.find_spec("torch"):
        if not PINNED_PYTORCH.exists():
            pytest.skip(f"{sys.executable} has no PyTorch; name another with PYTHON=")
        variables["PYTHONPATH"] = PINNED_PYTORCH
    # A rehearsal has the stand-ins for NVIDIA's libraries preloaded.
    preload = " ".join(map(str, [*libraries, os.environ.get("LD_PRELOAD", "")]))
    command = sys.executable, ROOT / "examples/pytorch_growth.py", "--requests", 100
    rows = launch(*command, preload=preload, **variables).stdout.splitlines()[1:]
    return [max(int(row.split()[column]) for row in rows) for column in (1, 2)]


@pytest.mark.on_gpu
def test_the_ceiling_stops_pytorchs_growth(record_property):
    live, bare = peaks()
    _, governed = peaks(LIBRARY, VRAMGOV_CACHE_LIMIT="256M")
    record_property(
        "figures",
        f"PyTorch, 100 requests of rising size, live peak {live} MiB: the card held {bare} MiB "
        f"bare, and {governed} MiB with VRAMGOV_CACHE_LIMIT=256M",
    )
    assert governed < bare / 2
