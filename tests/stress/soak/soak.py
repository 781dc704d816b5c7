"""Two PyTorch servers share a simulated card with every feature on, while their settings change.

Fails if a request or a command does, data changes, the books differ from the simulator's, a feature
never acts, or a server's hold on the host grows."""

import argparse
import collections
import json
import os
import random
import re
import shutil
import sys
import time

import footprint
from footprint import KIB, TOLERANCES
from launch import BUILD, DEPS, HOST_LIBRARY, ROOT
from simulator import MIB
from steering import USUAL, Operator
from tenancy import Card

CARD_MIB, HIGHEST_LIMIT_MIB = 352, 320
NAMES = "first", "second"
PROGRAM = ROOT / "tests/sim/run", sys.executable, ROOT / "tests/stress/soak/programs/soak_server.py"
PYTHON_PATH = DEPS / "torch-new/packages", ROOT / "tests/support"
FOLDER = BUILD / "soak"
FEWEST_SAMPLES, ROUNDS_FOR_A_SAMPLE = 8, 8

# What the log says when each feature acts.
SIGNS = {
    "ceiling": "trim over the ceiling",
    "idle trim": "trim idle",
    "host trim": "trim .* host cache",
    "limit": "limit ",
    "spill": "move .*: spilled",
    "restore": "move .*: restored",
    "idle spill": "spill idle",
    "heartbeat": "beat ",
    "yield to a neighbour": "neighbour a neighbour asks",
    "keep the mark": "neighbour under VRAMGOV_KEEP_FREE",
}


class Server:
    def __init__(self, card, name):
        self.name, self.log_path = name, FOLDER / f"{name}.json"
        self.state_folder = card.variables["VRAMGOV_STATE_DIR"]
        settings = USUAL | {"NAME": name, "LOG_FORMAT": "json", "LOG_FILE": self.log_path}
        variables = {f"VRAMGOV_{setting}": value for setting, value in settings.items()}
        self.tenant = card.start(LD_PRELOAD=HOST_LIBRARY, VRAMGOV_STRICT="on", **variables)
        self.operator = Operator(self.state_folder, name)
        self.samples, self.counts = [], collections.Counter()

    def load(self, seed):
        self.backing_kib = self.tenant.load(seed) * MIB // KIB

    def still_figures(self):
        """The simulator's books, status and metrics, or None if memory moved between them."""
        names = "used", "host_virtual", "peak", "allocations", "copied_to_host", "copied_to_device"
        books = self.tenant.books(*names)
        status, metrics = self.operator.status(), self.operator.metrics_of_card()
        is_still = status["responding"] and self.tenant.books(*names) == books
        return (books, status, metrics) if is_still else None

    def compare_books(self):
        found = next(filter(None, (self.still_figures() for _ in range(200))), None)
        assert found, f"the memory of {self.name} never stands still"
        books, status, metrics = found
        [card] = [device for device in status["devices"] if device["device"] == 0]
        for source, figures in {"status": card, "metrics": metrics}.items():
            said = figures["live_bytes"] + figures["cached_bytes"], figures["spilled_bytes"]
            held = books["used"], books["host_virtual"]
            assert said == held, f"{self.name}: {source} says {said}, and the simulator {held}"
        assert books["peak"] <= HIGHEST_LIMIT_MIB * MIB, f"{self.name} has passed its limit"
        wanted = self.operator.settings
        shown = {name: value for name, value in status["settings"].items() if name in wanted}
        assert shown and shown.items() <= wanted.items(), f"{self.name} has {shown}, not {wanted}"
        self.counts["equal books"] += 1

    def measure(self):
        """With empty caches, what the simulator stores is the weights, wherever they are."""
        self.operator.set(**USUAL)
        assert self.tenant.is_refused(4 * CARD_MIB), f"{self.name} got more than its limits"
        assert self.tenant.is_intact(), f"the weights of {self.name} have changed"
        self.operator.command("sleep")
        self.compare_books()
        books = self.tenant.books("streams", "events", "reservations")
        sample = {
            "malloc KiB": self.tenant.heap_bytes() // KIB,
            "driver streams": books["streams"],
            "driver events": books["events"],
            "address ranges": books["reservations"],
        } | footprint.by_the_kernel(self.tenant.process.pid, self.state_folder)
        sample["anonymous KiB"] -= self.backing_kib
        self.samples.append(sample)
        with (FOLDER / f"{self.name}.samples.json").open("a") as record:
            print(json.dumps({"time": round(time.time())} | sample), file=record)

    def end(self):
        """Ends it as a user would, and reads its log."""
        self.tenant.process.stdin.close()
        self.tenant.process.stdin = None
        assert self.tenant.process.wait(60) == 0, self.tenant.log()
        for entry in map(json.loads, self.log_path.read_text().splitlines()):
            assert entry["level"] != "error" and entry["event"] != "fault", entry
            line = f"{entry['event']} {entry['message']}"
            self.counts.update(feature for feature, sign in SIGNS.items() if re.match(sign, line))
        self.counts["commands"] = self.operator.commands


class Pace:
    def __init__(self, servers, cores):
        self.pids, self.cores = [server.tenant.process.pid for server in servers], cores
        self.began, self.began_cpu = time.monotonic(), self.cpu_seconds()

    def cpu_seconds(self):
        return sum(os.times()[:4]) + sum(map(footprint.cpu_seconds, self.pids))

    def elapsed(self):
        return time.monotonic() - self.began

    def rest(self, least_seconds):
        due = (self.cpu_seconds() - self.began_cpu) / self.cores
        time.sleep(max(least_seconds, due - self.elapsed()))


def play_round(servers, generator, pace):
    """One server works, or both, and is steered meanwhile. Then they idle."""
    working = generator.sample(servers, generator.choice([1, 1, 2]))
    for server in working:
        server.tenant.begin("serve", generator.randint(2, 12))
    for _ in range(4):
        generator.choice(working + servers).operator.do_something(generator)
    for server in working:
        server.counts["requests"] += server.tenant.finish()
        server.compare_books()
    pace.rest(generator.choice([0, 0, 0.3, 1.2]))
    generator.choice(servers).compare_books()


def soak(servers, options):
    generator, pace = random.Random(options.seed), Pace(servers, options.cores)
    while pace.elapsed() < 60 * options.minutes or len(servers[0].samples) < FEWEST_SAMPLES:
        for _ in range(ROUNDS_FOR_A_SAMPLE):
            play_round(servers, generator, pace)
        for server in servers:
            server.measure()
    cores = (pace.cpu_seconds() - pace.began_cpu) / pace.elapsed()
    samples = len(servers[0].samples)
    print(f"{pace.elapsed() / 60:.1f} minutes on {cores:.2f} cores, with {samples} samples\n")


def print_row(title, cells, verdict=""):
    print(f"{title:22}{''.join(f'{cell:>20}' for cell in cells)}  {verdict}".rstrip())


def judge(servers):
    """Prints the table, and returns whether all is well."""
    verdicts = []
    print_row("early -> late", NAMES, "may grow by")
    for name, tolerance in TOLERANCES.items():
        pairs = [footprint.early_and_late(server.samples, name) for server in servers]
        verdicts.append(all(late - early <= tolerance for early, late in pairs))
        cells = [f"{early} -> {late}" for early, late in pairs]
        print_row(name, cells, f"{tolerance}{'' if verdicts[-1] else '  FAILED'}")
    print_row("\ntimes".ljust(23), NAMES)
    for name in "requests", "commands", "equal books", *SIGNS:
        counts = [server.counts[name] for server in servers]
        verdicts.append(any(counts))
        print_row(name, counts, "" if verdicts[-1] else "FAILED: never")
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="but 8 samples at least")
    parser.add_argument("--cores", type=float, default=0.5, help="to use, on average")
    parser.add_argument("--seed", type=int, default=1, help="of the requests and commands")
    options = parser.parse_args()
    if options.cores <= 0:
        parser.error("--cores must be above 0")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    print(f"Real PyTorch on the simulator. Logs and samples go to {FOLDER}.", flush=True)
    with Card(FOLDER, CARD_MIB, PROGRAM, PYTHON_PATH) as card:
        card.variables |= {"CUDASIM_DIR": BUILD / "sim", "PYTHONNOUSERSITE": 1}
        card.variables |= {"CUDASIM_EAGERNESS": 10, "OMP_NUM_THREADS": 1}
        servers = [Server(card, name) for name in NAMES]
        for number, server in enumerate(servers):
            server.load(len(NAMES) * options.seed + number)
        soak(servers, options)
        for server in servers:
            server.end()
        assert not os.listdir(servers[0].state_folder), "files are left in the state folder"
    sys.exit(0 if judge(servers) else "The soak has failed.")


if __name__ == "__main__":
    main()
