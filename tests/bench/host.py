"""The real reranker on the CPU under each allocator, in one interleaved run.

    make bench-host
    make bench-host ARGS="--rounds 1 --engines pytorch --rows glibc vramgov"

The tables go to stdout, and each run's figures to stderr as they come.
"""

import argparse
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from host_report import Run, print_engine, print_machine
from launch import BUILD, ROOT, allocator
from load import REQUESTS, describe, positive, send, workload
from watched import GLIBC, IDLE_SECONDS, Allocator, vramgov, watched_server

MODEL = ROOT / "build/reranker"
ENGINES = {
    "pytorch": ("PyTorch", []),
    "pytorch-no-arena": ("PyTorch with MKL's arena off", ["--no-arena"]),
    "onnx-no-arena": ("ONNX Runtime with its arena off", ["--engine", "onnx", "--no-arena"]),
    "onnx": ("ONNX Runtime with its default arena", ["--engine", "onnx"]),
}
TUNED_JEMALLOC = "background_thread:true,dirty_decay_ms:1000,muzzy_decay_ms:0,thp:always"
ROWS = {
    "glibc": GLIBC,
    "glibc-mmap": Allocator(None, {"MALLOC_MMAP_THRESHOLD_": "262144"}),
    "jemalloc": Allocator(allocator("jemalloc"), {"MALLOC_CONF": TUNED_JEMALLOC}),
    "tcmalloc": Allocator(allocator("tcmalloc")),
    "mimalloc": Allocator(allocator("mimalloc")),
    "vramgov": vramgov(BUILD / "libvramgov-host.so"),
}


class Trial:
    """One server's life, in three steps."""

    def __init__(self, engine, row):
        self.name = f"{engine}, {row}"
        self.running = ExitStack()
        options = ["--model", str(MODEL), *ENGINES[engine][1]]
        self.server = self.running.enter_context(watched_server(options, ROWS[row]))
        self.before = self.server.rss_mib()

    def load(self, requests):
        self.server.reset_peak()
        self.earlier_faults, self.earlier_cpu = self.server.page_faults(), self.server.cpu_seconds()
        self.digest = send(self.server.url, requests)

    def idle(self):
        with self.running:
            time.sleep(IDLE_SECONDS)
            run = Run(
                before=self.before,
                peak=self.server.peak_mib(),
                idle=self.server.rss_mib(),
                faults=self.server.page_faults() - self.earlier_faults,
                cpu=self.server.cpu_seconds() - self.earlier_cpu,
                digest=self.digest,
                complaints=self.server.complaints(),
            )
        print(f"{self.name}: {run}", file=sys.stderr)
        return run


def schedule(rounds, engines, rows):
    """Each round starts further along, so that no row always runs first."""
    for number in range(rounds):
        first = number * max(len(rows) // rounds, 1) % len(rows)
        for engine in engines:
            yield from ((engine, row) for row in rows[first:] + rows[:first])


def measure(trials, requests):
    """A server starts while the one before it idles, but a load has the machine to itself."""
    runs = defaultdict(list)
    with ExitStack() as servers, ThreadPoolExecutor(1) as waiter:
        idling = None
        for engine, row in trials:
            trial = Trial(engine, row)
            servers.push(trial.running)
            if idling:
                idling.result()
            trial.load(requests)
            idling = waiter.submit(trial.idle)
            runs[engine, row].append(idling)
    return {key: [each.result() for each in futures] for key, futures in runs.items()}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--requests", type=positive, default=REQUESTS)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    return parser.parse_args()


def main():
    options = arguments()
    requests = workload(options.requests)
    runs = measure(schedule(options.rounds, options.engines, options.rows), requests)
    print_machine({row: ROWS[row] for row in options.rows})
    print(f"- Load: {describe(requests)}; then {IDLE_SECONDS} s idle")
    print(f"- Rounds: {options.rounds}. Figures are medians, and memory is RSS in MiB")
    for engine in options.engines:
        print_engine(ENGINES[engine][0], {row: runs[engine, row] for row in options.rows})


if __name__ == "__main__":
    main()
