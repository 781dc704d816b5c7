"""Where this suite's programs are, and how to run a scenario."""

import json
import sys

import pytest
from launch import LIBRARY, ROOT, launch, program

BUILT = program("faults")
SUPPORT = {"PYTHONPATH": ROOT / "tests/support"}

with_and_without = pytest.mark.parametrize("preload", [None, LIBRARY], ids=["bare", "governed"])

# Each way to give a program 64 MiB.
with_64_mib = pytest.mark.parametrize(
    "bound", [{"CUDASIM_MEMORY": "64M"}, {"VRAMGOV_LIMIT": "64M"}], ids="".join
)


def scenarios(kind):
    return sys.executable, ROOT / f"tests/integration/faults/programs/{kind}_scenarios.py"


def outcome(*scenario, kind="host", **variables):
    return json.loads(launch(*scenarios(kind), *scenario, **SUPPORT, **variables).stdout)
