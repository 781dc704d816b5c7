"""The simulator's books and controls, for code that runs on it. On a GPU, of all these only
`mib("used")` works."""

import contextlib
import ctypes
import functools
import json
import os
import re
import sys
import time
from pathlib import Path

import real_books
from launch import ON_A_GPU

MIB = 2**20
COUNTERS = [f"cudasim_{name}" for name in ("stat", "calls", "total_calls", "host_backed", "remaps")]


class Driver:
    """Loads on first use, so that a process which only collects tests needs no driver."""

    @functools.cached_property
    def library(self):
        library = ctypes.CDLL("libcuda.so.1", use_errno=True)
        for name in COUNTERS:
            if hasattr(library, name):
                getattr(library, name).restype = ctypes.c_uint64
        return library

    def __getattr__(self, symbol):
        if not symbol.startswith("cu"):
            raise AttributeError(symbol)
        if ON_A_GPU and symbol.startswith("cudasim_"):
            raise AttributeError(f"a test that is marked on_gpu cannot use {symbol}")
        return getattr(self.library, symbol)


driver = Driver()


def stat(name, device=0):
    return driver.cudasim_stat(device, name.encode())


def mib(name, device=0):
    if ON_A_GPU and name == "used":
        return real_books.used_mib(device)
    return stat(name, device) / MIB


def host_backed_mib(address, size):
    return driver.cudasim_host_backed(ctypes.c_uint64(address), ctypes.c_uint64(size)) / MIB


def remaps(address, size):
    return driver.cudasim_remaps(ctypes.c_uint64(address), ctypes.c_uint64(size))


def calls(symbol):
    return driver.cudasim_calls(symbol.encode())


def fail(symbol, error, skip=0, count=1):
    driver.cudasim_fail(symbol.encode(), skip, count, error)


def fail_any(error, skip=0):
    driver.cudasim_fail_any(ctypes.c_uint64(skip), error)


def delay(symbol, milliseconds):
    driver.cudasim_delay(symbol.encode(), milliseconds)


def eventually(condition, seconds=5 if ON_A_GPU else 20):
    """Polls without touching the GPU. The limit only ends a test that has already failed. The
    answer is the one that ended the wait, since a condition that held need not hold again."""
    deadline = time.monotonic() + seconds
    while True:
        is_late = time.monotonic() >= deadline
        if (result := condition()) or is_late:
            return result
        time.sleep(0.01)


def log():
    """This test's stderr so far. Unlike capfd, it loses no line that the worker is writing."""
    return os.pread(2, MIB, 0).decode()


def worker_status():
    """A list of one, or none. A short-lived thread of the worker's starts out with its name."""
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = dict(re.findall(r"(\w+):\s*(.*)", (task / "status").read_text()))
            if status["Name"] == "vramgov":
                return [status]
    return []


def run_scenario(scenarios):
    """Calls the function that the command line names, and prints its result as JSON."""
    print(json.dumps(scenarios[sys.argv[1]](*sys.argv[2:])), flush=True)
