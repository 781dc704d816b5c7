"""The time that the host library could cost a program, beside glibc alone, with no setting.

    make bench-host-costs
    make bench-host-costs ARGS="--rounds 1 --library OTHER/libvramgov-host.so"

Each workload runs in a process of its own, and the two allocators take turns.
"""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from launch import BUILD
from load import positive
from watched import GLIBC, Allocator

CALLS = BUILD / "tests/bench/host_calls"


def conversations():
    """Keys and values of many chats grow by concatenation, while some end and others begin."""
    import torch

    torch.set_num_threads(1)
    chance = random.Random(1)

    def new_chat():
        tokens = chance.randint(130, 900)
        return [torch.ones(1, 8, tokens, 64) for _ in range(8)]

    def take_turns(count):
        for _ in range(count):
            chat = chance.randrange(len(chats))
            if chance.random() < 0.25:
                chats[chat] = new_chat()
            else:
                more = torch.ones(1, 8, chance.randint(1, 30), 64)
                chats[chat] = [torch.cat([layer, more], 2) for layer in chats[chat]]

    chats = [new_chat() for _ in range(48)]
    take_turns(400)
    began, turns = time.process_time(), 1500
    take_turns(turns)
    return (time.process_time() - began) / turns * 1e3


def busy_server():
    """Small requests go on through an idle trim, on a heap that is slow to trim."""
    values = [bytes([1]) * 9000 for _ in range(160_000)]
    del values[::2]
    for _ in range(8):
        bytearray(1 << 20)
    worst, end = 0.0, time.monotonic() + 7
    while (began := time.monotonic()) < end:
        bytearray(2000)
        worst = max(worst, time.monotonic() - began)
        time.sleep(0.001)
    return worst * 1e3


IN_PYTHON = {each.__name__: each for each in (conversations, busy_server)}
THIS = [sys.executable, __file__, "--workload"]
WORKLOADS = {
    "A turn of 48 conversations in PyTorch, CPU ms": [*THIS, "conversations"],
    "The slowest allocation of a busy server, ms": [*THIS, "busy_server"],
    "64 bytes allocated and freed, CPU ns": [CALLS, 64, 8, 30_000_000],
    "A scratch buffer of 1 MiB, hardly written, CPU ns": [CALLS, 1 << 20, 8, 5_000_000],
    "1 MiB, filled, CPU ns": [CALLS, 1 << 20, 1 << 20, 20_000],
    "64 MiB, hardly written, CPU ns": [CALLS, 64 << 20, 8, 20_000],
    "64 MiB, filled, CPU ns": [CALLS, 64 << 20, 64 << 20, 30],
}


def measure(command, allocator):
    environment = allocator.environment() | {"VRAMGOV_LOG": "warn"}
    return float(subprocess.check_output(list(map(str, command)), env=environment))


def cell(figures):
    style = ",.0f" if median(figures) >= 100 else ".3g"
    return f"{median(figures):{style}} ({min(figures):{style}} to {max(figures):{style}})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--library", type=Path, default=BUILD / "libvramgov-host.so")
    parser.add_argument("--workload", choices=IN_PYTHON, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.workload:
        print(IN_PYTHON[options.workload]())
        return
    allocators = GLIBC, Allocator(options.library)
    print("| Median (range) | glibc | vramgov |\n|---|---|---|")
    for title, command in WORKLOADS.items():
        rounds = [[measure(command, each) for each in allocators] for _ in range(options.rounds)]
        print(f"| {title} |", " | ".join(map(cell, zip(*rounds, strict=True))), "|", flush=True)


if __name__ == "__main__":
    main()
