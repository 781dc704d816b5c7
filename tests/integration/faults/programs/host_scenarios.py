"""Programs whose result the tests compare, with and without vramgov."""

import _ctypes
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import gpu
from gpu import allocate_and_free
from simulator import MIB, calls, delay, driver, eventually, mib, run_scenario


def call_stub_library():
    stub = ctypes.CDLL("libstub_library.so", ctypes.RTLD_GLOBAL)
    return [stub.cudnnCreate(), stub.curl_easy_init()]


def allocate_by_handle():
    gpu.use_primary_context()
    allocate_and_free(8)
    return [calls("cuInit"), calls("cuMemAlloc_v2"), mib("used")]


def ask_the_other_hook():
    return hasattr(ctypes.CDLL(None), "known_only_to_the_hook")


def size_up_the_card(route):
    """In MiB, with 16 live and 8 freed: what is free, the total, and what can then be had."""
    driver.library = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    if route == "exports":
        driver.library = ctypes.CDLL(None)
    gpu.use_primary_context()
    gpu.allocate(16 * MIB)
    allocate_and_free(8)
    free, total = gpu.new("cuMemGetInfo_v2", None), gpu.get("cuMemGetInfo_v2", None)
    granted = 0
    while gpu.attempt("cuMemAlloc_v2", gpu.out(), 2 * MIB) == 0:
        granted += 2
    return [free / MIB, total / MIB, granted]


def own_state():
    """Signals 32 and 33 are the C library's, which sets them up with the first thread."""
    masks = re.findall(
        r"(Sig(?:Blk|Ign|Cgt)|Umask):\s*(\w+)", Path("/proc/self/status").read_text()
    )
    state = {name: int(mask, 16) & ~(3 << 31) for name, mask in masks}
    return state | {"descriptors": os.listdir("/proc/self/fd")}


def work_and_start_a_child():
    gpu.use_primary_context()
    allocate_and_free(8)
    assert eventually(lambda: mib("used") == 0)
    child = subprocess.run(["sh", "-c", "echo $(echo folder)"], capture_output=True, check=True)
    return [own_state(), child.stdout.decode(), child.stderr.decode()]


def stall_in_a_free():
    """Under vramgov it is the worker that stalls, with the eviction lock held."""
    gpu.use_primary_context()
    delay("cuMemFree_v2", 600_000)
    allocate_and_free(8)
    assert eventually(lambda: calls("cuMemFree_v2") == 1)
    print("stalled", flush=True)
    sys.stdin.read()


def unload_before_the_trim(vramgov):
    gpu.use_primary_context()
    library, block = ctypes.CDLL(vramgov), ctypes.c_uint64()
    assert library.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(MIB)) == 0
    assert library.cuMemFree_v2(block) == 0
    _ctypes.dlclose(library._handle)
    return eventually(lambda: mib("used") == 0)


if __name__ == "__main__":
    run_scenario(globals())
