"""What the workloads share. A workload is a program of phases, which runs.py starts as

    python WORKLOAD ANSWERS SETTING PHASE...

It imports its packages at once, and then leaves the GPU alone until a line on its input gives it
its turn, in seconds. Each phase's answer is appended to the file ANSWERS as a line of JSON."""

import faulthandler
import functools
import gc
import json
import os
import sys
import time
import traceback
from ctypes import byref, c_void_p
from pathlib import Path

# tests/support must not stay on the path: transformers would take its kernels.py for a package.
sys.path.append(str(Path(__file__).resolve().parents[3] / "support"))
import unhooked

sys.path.pop()

CARD = json.loads(os.environ["TEST_CARD"])
MIB = 2**20
ANSWERS, SETTING, *PHASES = sys.argv[1:]

# The imports make millions of objects, and collecting among them takes seconds.
gc.disable()


@functools.cache
def nvml_handle():
    unhooked.call("nvmlInit_v2")
    handle = c_void_p()
    unhooked.call("nvmlDeviceGetHandleByPciBusId_v2", CARD["bus_id"].encode(), byref(handle))
    return handle


def card_mib():
    """What the whole card holds beyond what it held before the run, by NVML past the hooks. Its
    figure for one process is often missing in a container. Zero if NVML gives no figure."""
    if CARD["used_mib"] == "unknown":
        return 0
    memory = unhooked.MemoryV2()
    unhooked.call("nvmlDeviceGetMemoryInfo_v2", nvml_handle(), byref(memory))
    return memory.used // MIB - CARD["used_mib"]


def serve(compute, checksum, requests):
    """Memory is read while each request's output is alive, and that is left out of the time."""
    results, peak, seconds = [], 0, 0
    for request in requests:
        seconds -= time.perf_counter()
        output = compute(request)
        results.append(checksum(output))
        seconds += time.perf_counter()
        peak = max(peak, card_mib())
        seconds -= time.perf_counter()
        del output
        seconds += time.perf_counter()
    return {"results": results, "peak": peak, "rate": len(results) / seconds}


def is_refused(allocate, size, refusal):
    try:
        allocate(size)
    except refusal:
        return True
    return False


def run(functions):
    gc.freeze()
    gc.enable()
    faulthandler.enable()
    if not (seconds := sys.stdin.readline()):
        return
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    began = time.monotonic()
    for name in PHASES:
        print(f"{name} begins at {time.monotonic() - began:.1f} s", file=sys.stderr, flush=True)
        try:
            answer = functions[name]()
        except Exception:
            answer = {"error": traceback.format_exc()}
        with open(ANSWERS, "a") as file:
            print(json.dumps({name: answer}), file=file)
