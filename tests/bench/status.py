"""How long `vramgov status --json` takes with 200 governed processes, and to be right after 40 of
them are killed."""

import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median

from crowds import Crowd
from puppets import Stage
from simulator import eventually

ROUNDS = 5
PROCESSES = 200
FIGURES = (
    "from the start until all are listed",
    "one status, with all alive",
    "from the kills until status is right",
    "one status, of the survivors",
)


@contextlib.contextmanager
def timed(times):
    started = time.monotonic()
    yield
    times.append(1000 * (time.monotonic() - started))


def measure(stage):
    times = []
    with timed(times):
        crowd = Crowd(stage, PROCESSES)
        assert eventually(crowd.is_all_listed)
    with timed(times):  # some are stuck, so this waits out the command's patience
        stage.command("status", "--json")
    with timed(times):
        crowd.kill_victims()
        assert eventually(crowd.is_status_right)
    with timed(times):
        stage.command("status", "--json")
    return times


def measure_afresh():
    scratch = tempfile.TemporaryDirectory(dir="/dev/shm")
    with scratch, contextlib.closing(Stage(Path(scratch.name))) as stage:
        return measure(stage)


def main():
    rounds = [measure_afresh() for _ in range(ROUNDS)]
    print(f"{f'ms, with {PROCESSES} processes':40} {'median':>6} {'worst':>6}")
    for name, column in zip(FIGURES, zip(*rounds)):
        print(f"{name:40} {median(column):6.0f} {max(column):6.0f}")


if __name__ == "__main__":
    main()
