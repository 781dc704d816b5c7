"""VRAMGOV_MODE=observe changes no result, and off is a full bypass."""

import ctypes
import os
import re
import time
from ctypes import c_void_p

import gpu
import pytest
from gpu import allocate, attempt, call, free, new, out
from launch import LIBRARY, ROOT, launch, program
from routes import ALLOCATION_ROUTES, card_mib, run, start
from simulator import MIB, driver, eventually, log, mib, stat
from test_card import nvml_card, nvml_mib

STRICT_SETTINGS = {
    "VRAMGOV_LIMIT": "100M",
    "VRAMGOV_CACHE_LIMIT": "16M",
    "VRAMGOV_IDLE_TRIM": "10ms",
    "VRAMGOV_ADAPTERS": "retry",
}


def print_results():
    gpu.use_primary_context()
    pool = gpu.retaining_pool()
    for size in 40, 40, 90:
        block = allocate(size * MIB)
        print(block, new("cuPointerGetAttribute", gpu.BUFFER_ID, block), card_mib())
        free(block)
        call("cuMemFreeAsync", new("cuMemAllocFromPoolAsync", size * MIB, pool, 0), 0)
    time.sleep(0.2)
    print([take(64 * MIB) for take in ALLOCATION_ROUTES.values()])
    print(attempt("cuMemAlloc_v2", out(), 2**40), new("cuDeviceTotalMem_v2", 0))
    print(card_mib(), nvml_mib(nvml_card(0)), mib("used"), mib("peak"), stat("allocations"))


def test_observing_changes_no_result():
    bare = start(print_results, preload=None).stdout
    assert start(print_results, **STRICT_SETTINGS, VRAMGOV_MODE="observe").stdout == bare


def serve_three_requests():
    """With 100 MiB of weights, and a pool that keeps what the largest request took."""
    gpu.use_primary_context()
    allocate(100 * MIB)
    pool = gpu.retaining_pool()
    for size in 128, 320, 64:
        call("cuMemFreeAsync", new("cuMemAllocFromPoolAsync", size * MIB, pool, 0), 0)
        call("cuCtxSynchronize")


def test_observing_ends_with_peaks_trims_refusals_and_a_limit_that_works():
    settings = {"VRAMGOV_LIMIT": "200M", "VRAMGOV_CACHE_LIMIT": "56M", "VRAMGOV_IDLE_TRIM": "off"}
    text = run(serve_three_requests, **settings, VRAMGOV_MODE="observe")
    assert "info: only observing CUDA memory" in text
    assert "device 0: held at most 420MiB (100MiB plain, 320MiB in pools)\n" in text
    assert "the cached peak was 320MiB. The ceiling would have trimmed up to 264MiB" in text
    assert "the live peak was 420MiB. A limit of 200MiB would have refused about 2 of" in text
    assert text.endswith("with headroom over the live peak: VRAMGOV_LIMIT=704M\n")
    assert "0 refused at the limit" in run(serve_three_requests, VRAMGOV_LIMIT="704M")


def use_four_pools():
    gpu.use_primary_context()
    for _ in range(4):
        new("cuMemAllocFromPoolAsync", 4 * MIB, gpu.retaining_pool(), 0)


def test_the_suggestion_allows_for_the_steps_of_pools():
    (limit,) = re.findall(r"VRAMGOV_LIMIT=(\S+)", run(use_four_pools, VRAMGOV_MODE="observe"))
    run(use_four_pools, VRAMGOV_LIMIT=limit)


def use_two_devices():
    for device, size in (0, 100), (2, 1000):
        gpu.use_primary_context(device)
        allocate(size * MIB)


def test_the_suggestion_names_each_device_and_can_be_pasted():
    text = run(use_two_devices, VRAMGOV_MODE="observe", CUDASIM_DEVICES=3)
    (limit,) = re.findall(r"VRAMGOV_LIMIT=(\S+)", text)
    assert limit == "0=192M,2=1600M"
    run(use_two_devices, VRAMGOV_LIMIT=limit, VRAMGOV_STRICT="on", CUDASIM_DEVICES=3)


@pytest.mark.governed(VRAMGOV_MODE="observe", VRAMGOV_IDLE_TRIM="50ms")
def test_a_server_that_never_exits_gets_its_report_when_idle():
    serve_three_requests()
    assert eventually(lambda: "VRAMGOV_LIMIT=704M" in log())
    assert re.search(r"so far was 320MiB.* the idle trim up to 320MiB", log())
    assert mib("used") == 420


def place_of(function):
    """The library and the offset in it, which do not depend on where it was loaded."""
    if not function:
        return None
    place = (ctypes.c_size_t * 4)()
    assert ctypes.CDLL(None).dladdr(c_void_p(function), place)
    return os.path.basename(ctypes.string_at(place[0])), function - place[1]


def print_lookups():
    dlsym = ctypes.CDLL(None).dlsym
    dlsym.restype = c_void_p
    symbols = re.findall(r"^(?:cu|nvml)\w+", (ROOT / "tests/support/exports.txt").read_text(), re.M)
    for mode in ctypes.RTLD_LOCAL, ctypes.RTLD_GLOBAL:
        libraries = [
            ctypes.CDLL(name, mode) for name in ("libcuda.so.1", "libnvidia-ml.so.1", None)
        ]
        for handle in None, -1, *(library._handle for library in libraries):
            print([place_of(dlsym(c_void_p(handle), symbol.encode())) for symbol in symbols])
    for name in sorted({re.sub("_.*", "", symbol) for symbol in symbols}):
        for version in 3020, 11030, 12000, 13000:
            print([place_of(gpu.look_up(name.encode(), version, flags)[1]) for flags in (0, 2)])


def test_off_gives_the_same_pointer_from_every_lookup():
    bare = start(print_lookups, preload=None).stdout
    assert "libcuda.so.1" in bare
    assert start(print_lookups, VRAMGOV_MODE="off").stdout == bare
    assert start(print_lookups).stdout != bare


def print_traces():
    print_results()
    print(driver.cudasim_total_calls(), len(os.listdir("/proc/self/task")))


LOUD = {**STRICT_SETTINGS, "VRAMGOV_LOG": "trace", "VRAMGOV_STRICT": "on", "VRAMGOV_REUSE": "?"}


def test_off_makes_no_call_no_thread_and_no_file(tmp_path):
    bare = start(print_traces, preload=None)
    off = start(print_traces, **LOUD, VRAMGOV_MODE="off", VRAMGOV_LOG_FILE="log", cwd=tmp_path)
    assert (off.stdout, off.stderr, os.listdir(tmp_path)) == (bare.stdout, "", [])


@pytest.mark.parametrize("preload", [None, LIBRARY], ids=["bare", "off"])
def test_off_passes_a_linked_programs_calls_straight_on(preload):
    done = launch(program("routes"), "linked", preload=preload, **LOUD, VRAMGOV_MODE="off")
    assert (done.stdout, done.stderr) == ("100 driver allocations\n", "")
