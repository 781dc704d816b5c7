"""What a process holds of the host, by the kernel, and whether that stays flat."""

import os
import re
import statistics
import time
from pathlib import Path

KIB = 1024

# How much each figure may grow. The allocators' own slack makes the first ones wander.
TOLERANCES = {
    "anonymous KiB": 4096,
    "malloc KiB": 256,
    "address space KiB": 16384,
    "mappings": 32,
    "descriptors": 0,
    "threads": 0,
    "state files": 0,
    "driver streams": 0,
    "driver events": 0,
    "address ranges": 0,
}


def least_of_several(measure):
    """A report takes a thread for a moment, and a plea two descriptors."""
    return min(time.sleep(0.02) or measure() for _ in range(5))


def by_the_kernel(pid, state_folder):
    process = Path(f"/proc/{pid}")

    def kib(name):
        return int(re.search(rf"{name}:\s*(\d+)", (process / "status").read_text())[1])

    measures = {
        "anonymous KiB": lambda: kib("RssAnon") + kib("VmSwap"),
        "address space KiB": lambda: kib("VmSize"),
        "mappings": lambda: (process / "maps").read_text().count("\n"),
        "descriptors": lambda: len(os.listdir(process / "fd")),
        "threads": lambda: len(os.listdir(process / "task")),
        "state files": lambda: len(os.listdir(state_folder)),
    }
    return {name: least_of_several(measure) for name, measure in measures.items()}


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def early_and_late(samples, name):
    """The medians of the second quarter and the last. The first is for warming up."""
    quarter = len(samples) // 4
    parts = samples[quarter : 2 * quarter], samples[-quarter:]
    return [statistics.median_low(sample[name] for sample in part) for part in parts]
