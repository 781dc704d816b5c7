"""Where this suite's programs are, the allocators to run them on, and how to read the log."""

import json
import re

import pytest
from launch import DRIVER, HOST_LIBRARY, ROOT, allocator, launch, program

BUILT = program("host")
OTHERS = {
    "jemalloc": allocator("jemalloc"),
    "mimalloc": allocator("mimalloc"),
    "tcmalloc": allocator("tcmalloc"),
}
ALLOCATORS = {"glibc": None, **OTHERS, "lazy": program("liblazy_allocator.so")}

# Unless a test is about the idle trim, none may come in the middle of it.
DEFAULTS = {"VRAMGOV_IDLE_TRIM": "1h", "VRAMGOV_LOG_FORMAT": "json", "driver": f"{BUILT}:{DRIVER}"}

on_each_allocator = pytest.mark.parametrize("beneath", ["glibc", *OTHERS])
on_glibc = pytest.mark.parametrize("beneath", ["glibc", "lazy"])
needs_cxx = pytest.mark.skipif(not (BUILT / "operators").exists(), reason="needs g++")


def chain(*libraries):
    return ":".join(str(library) for library in libraries if library)


def run(name, *scenario, beneath="glibc", governed=True, **variables):
    """Runs a scenario of one of the programs, which fails if any of its checks does."""
    preload = chain(governed and HOST_LIBRARY, ALLOCATORS[beneath])
    return launch(BUILT / name, *scenario, **DEFAULTS | {"preload": preload} | variables)


def run_both_ways(*scenario, **variables):
    """The bare run shows that the scenario asks only for what programs have without vramgov."""
    bare = run(*scenario, governed=False, **variables)
    governed = run(*scenario, **variables)
    assert governed.stdout == bare.stdout
    assert not surprises(governed)
    return governed


def scenarios_in(source):
    text = (ROOT / "tests/integration/host/programs" / source).read_text()
    names = re.findall(r"^SCENARIO\((\w+)\)", text, re.M)
    assert names
    return names


def log(done):
    return [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]


def messages(done, event):
    return [line["message"] for line in log(done) if line["event"] == event]


def warnings(done):
    return [line["message"] for line in log(done) if line["level"] in ("warn", "error")]


def surprises(done):
    """The warnings, except that another allocator serves the program."""
    return [each for each in warnings(done) if not each.startswith("not caching host memory")]


def starts(done):
    """What each start line announces, such as "governing host memory"."""
    return [message.split(":")[0] for message in messages(done, "start")]
