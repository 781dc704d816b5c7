"""What the driver's calls cost on an idle GPU, by size, without vramgov. Each check goes through
one life of some memory, and times its steps. A call through ctypes adds a few microseconds."""

import contextlib
import ctypes
import mmap
import statistics
import time
from collections import defaultdict

import gpu
import pytest
import virtual
from fit import fit
from gpu import call, new
from simulator import MIB

pytestmark = [pytest.mark.on_gpu, pytest.mark.forked()]

SIZES_MIB = 2, 8, 32, 128, 512, 1024
MOST_ROUNDS, SECONDS_FOR_A_SIZE = 9, 1


def plain(size, timed):
    with timed("cuMemAlloc"):
        block = gpu.allocate(size)
    with timed("cuMemFree"):
        gpu.free(block)


def mapped_at(location, place, size, timed):
    address = virtual.reserve(size)
    with timed(f"cuMemCreate on the {place}"):
        handle = new("cuMemCreate", size, virtual.properties(location), 0)
    with timed(f"cuMemMap and cuMemSetAccess, {place}"):
        call("cuMemMap", address, size, 0, handle, 0)
        virtual.grant(address, size)
    with timed(f"cuMemUnmap and cuMemRelease, {place}"):
        call("cuMemUnmap", address, size)
        call("cuMemRelease", handle)
    call("cuMemAddressFree", address, size)


def mapped(size, timed):
    mapped_at(gpu.ON_DEVICE_0, "device", size, timed)


def mapped_on_the_host(size, timed):
    mapped_at(virtual.host(), "host", size, timed)


def pooled(size, timed):
    pool = gpu.retaining_pool(default=True)
    with timed("Pool growth"):
        block = new("cuMemAllocFromPoolAsync", size, pool, 0)
        call("cuStreamSynchronize", 0)
    call("cuMemFreeAsync", block, 0)
    call("cuStreamSynchronize", 0)
    with timed("Pool trim"):
        call("cuMemPoolTrimTo", pool, 0)


def copy_both_ways(kind, host, size, timed):
    block = gpu.allocate(size)
    for way, symbol, ends in [
        ("to the device", "cuMemcpyHtoDAsync_v2", (block, host)),
        ("to the host", "cuMemcpyDtoHAsync_v2", (host, block)),
    ]:
        with timed(f"{kind} copy {way}"):
            call(symbol, *ends, size, 0)
            call("cuStreamSynchronize", 0)
    gpu.free(block)


def pinned(size, timed):
    with timed("Pinning: cuMemHostAlloc"):
        host = new("cuMemHostAlloc", size, 0)
    copy_both_ways("Pinned", host, size, timed)
    with timed("cuMemFreeHost"):
        call("cuMemFreeHost", host)


def pageable(size, timed):
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        host = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        ctypes.memset(host, 1, size)
        copy_both_ways("Pageable", host, size, timed)
        with timed("Pinning: cuMemHostRegister of touched pages"):
            call("cuMemHostRegister_v2", host, size, 0)
        call("cuMemHostUnregister", host)


def medians(life, size):
    """Microseconds, by step. A slow life gets fewer rounds."""
    samples = defaultdict(list)

    @contextlib.contextmanager
    def timed(step):
        began = time.perf_counter()
        yield
        samples[step].append(1e6 * (time.perf_counter() - began))

    deadline = time.monotonic() + SECONDS_FOR_A_SIZE
    for _ in range(MOST_ROUNDS):
        life(size, timed)
        if time.monotonic() > deadline:
            break
    return {step: (statistics.median(each), len(each)) for step, each in samples.items()}


@pytest.mark.parametrize("life", [plain, mapped, pooled, pinned, mapped_on_the_host, pageable])
def test_costs(life, record_property):
    gpu.use_primary_context()
    life(SIZES_MIB[0] * MIB, lambda _: contextlib.nullcontext())  # first calls set things up
    by_size = {size: medians(life, size * MIB) for size in SIZES_MIB}
    for step in by_size[SIZES_MIB[0]]:
        times = {size: each[step][0] for size, each in by_size.items()}
        row = {"Charge": step, "Fixed + per MiB": "{:.0f}+{:.2f}".format(*fit(times))}
        row |= {f"{size} MiB": round(each) for size, each in times.items()}
        row["Fewest rounds"] = min(each[step][1] for each in by_size.values())
        record_property("row", ["Costs in µs: a fit, and the medians", row])
