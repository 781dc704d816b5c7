"""calls.py [PEER...]: what the hot paths cost with no preload, with vramgov and with each peer.

A cell is the fastest round and the median one. On a shared machine, both are worth knowing."""

import subprocess
import sys
from pathlib import Path
from statistics import median

from costs import COMMON, FOR_LAUNCHES, FOR_PAIRS, MIB, NO_PRELOAD, count, count_pairs
from launch import launch, program
from tables import print_table

ROUNDS = 15
PEER_PATIENCE_SECONDS = 10

BARE = {"No preload": NO_PRELOAD}
PEERS = {Path(path).name: {"preload": Path(path).resolve()} for path in sys.argv[1:]}

# A label, and the arguments of timing.c.
PAIRS = {
    f"{live:,}, {order}": (1, order, live, 2 * MIB)
    for order in ("newest", "oldest", "random")
    for live in (10, 10_000, 100_000)
}
PAIRS |= {f"{live:,} of 4 KiB, random": (1, "random", live, 4096) for live in (10, 10_000)}
PAIRS |= {f"10 each on {threads} threads": (threads, "newest", 10, 2 * MIB) for threads in (2, 8)}
SIZES = {f"{count:,}": (1, "sizes", count) for count in (10, 100, 1000, 10_000, 100_000)}
LAUNCHES = {f"{threads}": (threads, "launch") for threads in (1, 2)}


def time_once(words, setup):
    """A peer may refuse a workload, or take too long over it. vramgov may not."""
    command = program("bench/timing"), *words
    if setup not in PEERS.values():
        return float(launch(*command, **COMMON | setup).stdout)
    try:
        return float(launch(*command, timeout=PEER_PATIENCE_SECONDS, **COMMON | setup).stdout)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        print(f"{setup['preload'].name} gave no figure: {error}", file=sys.stderr)
        return None


def summary(times):
    style = ".1f" if min(times) < 20 else ",.0f"
    return f"{min(times):{style}} / {median(times):{style}}"


def time_interleaved(words, setups):
    times = {name: [] for name in setups}
    for _ in range(ROUNDS):
        for name, setup in setups.items():
            if None not in times[name]:
                times[name].append(time_once(words, setup))
    return ["none" if None in each else summary(each) for each in times.values()]


def print_times(title, heading, workloads, setups):
    rows = [[label, *time_interleaved(words, setups)] for label, words in workloads.items()]
    print_table(f"{title}, fastest / median", [heading, *setups], rows)


def print_counts(live=100_000):
    rows = [[f"Pairs: {name}", *count_pairs(live, setup)] for name, setup in FOR_PAIRS.items()]
    for name, setup in FOR_LAUNCHES.items():
        rows.append([f"Launches: {name}", *count(["launch"], setup)[:2], ""])
    headings = "", "System calls", "Host allocations", f"Bytes for each of {live:,} blocks"
    print_table("In 100,000 warm steps", headings, rows)


if __name__ == "__main__":
    print_times("ns for a free and an allocation", "Live blocks", PAIRS, BARE | FOR_PAIRS | PEERS)
    print_times("The same, from a cache of many sizes", "Sizes", SIZES, BARE | {"Cache on": {}})
    print_times("ns for a launch", "Threads", LAUNCHES, BARE | FOR_LAUNCHES | PEERS)
    print_counts()
