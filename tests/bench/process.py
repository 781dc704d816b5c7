"""What vramgov costs a process that never uses a GPU, and one that has stopped using it."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

from launch import BUILD, HOST_LIBRARY, LIBRARY, environment, program
from tables import print_table

STARTS = 3000
SETTLING_SECONDS = 7  # the idle trim comes after 5
IDLE_SECONDS = 10

PRELOADS = {"No preload": None, LIBRARY.name: LIBRARY, HOST_LIBRARY.name: HOST_LIBRARY}
IDLE_SETUPS = {
    "The defaults": {},
    "A limit": {"VRAMGOV_LIMIT": "1G"},
    "Spill and sharing": {"VRAMGOV_IDLE_SPILL": "1s", "VRAMGOV_KEEP_FREE": "0"},
    "A keep-alive that has ended": {"VRAMGOV_KEEP_ALIVE": "2s"},
    HOST_LIBRARY.name: {"preload": HOST_LIBRARY},
    "VRAMGOV_KEEP_FREE=1G, which polls": {"VRAMGOV_KEEP_FREE": "1G"},
}


def time_start(env):
    started = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn("/bin/true", ["true"], env), 0)
    assert status == 0
    return 1000 * (time.perf_counter() - started)


def print_starts():
    environments = [environment(preload, driver=None) for preload in PRELOADS.values()]
    rounds = [[time_start(env) for env in environments] for _ in range(STARTS)]
    medians = [median(column) for column in zip(*rounds)]
    rows = [[name, f"{ms:.2f}", f"{ms - medians[0]:.2f}"] for name, ms in zip(PRELOADS, medians)]
    print_table("ms to run /bin/true", ["", "Total", "Added"], rows)


def start_idler(setup):
    env = environment(driver=BUILD / "sim", VRAMGOV_LOG="warn", **setup)
    return subprocess.Popen([program("bench/idler")], env=env, stdin=subprocess.PIPE)


def switches(process):
    statuses = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/status")]
    assert len(statuses) > 1, "there is no worker to watch"
    lines = "".join(statuses).splitlines()
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def print_wake_ups():
    idlers = {name: start_idler(setup) for name, setup in IDLE_SETUPS.items()}
    time.sleep(SETTLING_SECONDS)
    before = {name: switches(idler) for name, idler in idlers.items()}
    time.sleep(IDLE_SECONDS)
    rows = [[name, switches(idler) - before[name]] for name, idler in idlers.items()]
    for idler in idlers.values():
        idler.communicate()
    print_table(f"In {IDLE_SECONDS} idle seconds", ["", "Wake-ups, of all threads"], rows)


if __name__ == "__main__":
    print_starts()
    print_wake_ups()
