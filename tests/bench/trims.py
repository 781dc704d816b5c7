"""What trims cost one request of real PyTorch on the simulator."""

import json
import sys
from statistics import median

from launch import BUILD, DEPS, LIBRARY, ROOT, launch
from tables import print_table

RUNS = 3
SEGMENTS = {"VRAMGOV_CACHE_LIMIT": "256M", "CUDASIM_MEMORY": "200G"}
ROWS = {
    "A miss after 6,000 MiB of small tensors, ms": (
        ["many_small_tensors_then_a_miss"],
        "milliseconds",
        {},
    ),
    **{
        f"1,000 requests beside {count:,} segments, CPU s": (
            ["requests_beside_half_empty_segments", count],
            "seconds",
            SEGMENTS,
        )
        for count in (1000, 10000)
    },
}


def measure(scenario, figure, variables):
    script = ROOT / "tests/support/programs/pytorch_harm_scenarios.py"
    path = f"{DEPS}/torch-new/packages:{ROOT}/tests/support"
    command = ROOT / "tests/sim/run", sys.executable, script, *scenario
    runs = (
        launch(*command, PYTHONPATH=path, CUDASIM_DIR=BUILD / "sim", **variables)
        for _ in range(RUNS)
    )
    return f"{median(json.loads(each.stdout)[figure] for each in runs):.3g}"


def main():
    rows = [
        [name, *(measure(scenario, figure, more | {"preload": each}) for each in (None, LIBRARY))]
        for name, (scenario, figure, more) in ROWS.items()
    ]
    print_table(f"Medians of {RUNS} runs", ["", "Without", "With"], rows)


if __name__ == "__main__":
    main()
