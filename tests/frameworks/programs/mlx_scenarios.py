"""Ordinary MLX programs on the CPU. Memory is real, and the kernel's RSS is the judge."""

import ctypes
import os
import re
import threading
import time
from pathlib import Path

import mlx.core as mx
import mlx_reranker as server
from simulator import MIB, eventually, run_scenario

HUGE = 64 * 1024 * MIB


def kernel_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def use(size_mib):
    """Leaves one buffer of this size in the cache. Returns whether it came from there."""
    before = mx.get_cache_memory()
    array = mx.arange(size_mib * MIB // 4, dtype=mx.float32)
    mx.eval(array)
    mx.synchronize()
    return before - mx.get_cache_memory() == size_mib * MIB


def reranker(waits_for_idle):
    model = server.build_model()
    scores, cache_peak = [], 0
    for shape in server.shapes(server.REQUESTS):
        scores += server.rerank(model, shape)
        cache_peak = max(cache_peak, mx.get_cache_memory())
    eventually(lambda: mx.get_cache_memory() == 0, seconds=20 if waits_for_idle == "True" else 0)
    return {
        "scores": scores,
        "live_peak": mx.get_peak_memory() / MIB,
        "cache_peak": cache_peak / MIB,
        "rss_peak": kernel_mib("VmHWM"),
        "idle_cache": mx.get_cache_memory() / MIB,
        "idle_rss": kernel_mib("VmRSS"),
    }


def idle_rss():
    before = kernel_mib("VmRSS")
    result = reranker("True")
    for _ in range(20):  # Quicker polls would themselves look like a server at work.
        if kernel_mib("VmRSS") >= before + 32:
            time.sleep(0.5)
    peaks = {name: result[name] for name in ("live_peak", "rss_peak")}
    return {"rss_before": before, **peaks, "idle_rss": kernel_mib("VmRSS")}


def eviction_order(limit_mib):
    mx.set_cache_limit(int(limit_mib) * MIB)
    for size in 50, 60, 70, 50, 90, 1:  # 270 MiB, of which the 60 were used longest ago
        use(size)
    return {size: use(size) for size in (90, 50, 70, 60)}


def own_limit():
    default = mx.set_cache_limit(HUGE)
    use(1)
    seen = [default, mx.set_cache_limit(30 * MIB)]
    for size in range(5, 15):
        use(size)
    return {"seen": [*seen, mx.set_cache_limit(HUGE)], "cached": mx.get_cache_memory() / MIB}


def saved_and_restored_limit():
    mx.set_cache_limit(HUGE)
    saved = mx.set_cache_limit(0)
    use(10)
    while_off = mx.get_cache_memory()
    mx.set_cache_limit(saved)
    use(10)
    return {"while_off": while_off, "afterwards": mx.get_cache_memory() // MIB}


def pause_over_the_ceiling():
    """One evaluation leaves 300 MiB of temporaries in the cache, and no other follows."""
    mx.set_cache_limit(HUGE)
    sums = [mx.arange(size * MIB // 4, dtype=mx.float32).sum() for size in (60, 70, 80, 90)]
    mx.eval(sums)
    mx.synchronize()
    eventually(lambda: mx.get_cache_memory() <= 256 * MIB)
    return {"cached": mx.get_cache_memory() // MIB}


def error_across_an_idle_trim():
    """A stream keeps its error until someone waits for it. That must be the program."""
    use(10)
    slow_zero = mx.arange(20 * MIB).min()  # or async_eval itself may see the error
    inverse = mx.linalg.inv(mx.zeros((4, 4)) + slow_zero)
    mx.async_eval(inverse)
    trimmed = eventually(lambda: mx.get_cache_memory() < MIB)
    try:
        mx.eval(inverse)
    except RuntimeError:
        return {"trimmed": trimmed, "raised": True, "served": mx.sum(mx.ones(3)).item()}
    return {"raised": False}


def dropped_after_the_idle_trim():
    mx.set_cache_limit(HUGE)
    array = mx.arange(10 * MIB)
    mx.eval(array)
    time.sleep(0.3)
    del array
    return {"emptied": eventually(lambda: mx.get_cache_memory() == 0)}


def worker_forked_after_setting_the_limit():
    mx.set_cache_limit(HUGE)
    if (child := os.fork()) == 0:
        for size in range(50, 70):
            use(size)
        os._exit(mx.get_cache_memory() > 384 * MIB)
    return {"status": os.waitpid(child, 0)[1]}


def worker_forked_after_the_first_eval():
    """The parent's stream has lost its thread, so the child needs one of its own."""
    mx.set_cache_limit(HUGE)
    use(10)
    if (child := os.fork()) == 0:
        mx.set_default_stream(mx.new_stream(mx.cpu))
        for size in range(50, 60):
            use(size)
        os._exit(not eventually(lambda: mx.get_cache_memory() == 0))
    return {"status": os.waitpid(child, 0)[1]}


def cuda_in_workers_forked_during_trims():
    import gpu

    mx.set_cache_limit(HUGE)
    statuses = set()
    for round_ in range(30):
        use(40 + round_)
        time.sleep(0.0003 * round_)
        if (child := os.fork()) == 0:
            gpu.use_primary_context()
            gpu.allocate_and_free(60)
            os._exit(gpu.attempt("cuMemAlloc_v2", gpu.out(), 66 * MIB))
        statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return {"results": sorted(statuses)}


def threads():
    mx.set_cache_limit(HUGE)
    sums = []

    def work(first):
        for count in range(first, first + 40 * 100_000, 100_000):
            sums.append(mx.sum(mx.arange(count) % 2).item() == count // 2)

    workers = [threading.Thread(target=work, args=(1_000_000 + 9000 * n,)) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return {"right": sum(sums), "emptied": eventually(lambda: mx.get_cache_memory() == 0)}


def forks():
    """Each child frees an array, which takes the lock that a trim holds."""
    mx.set_cache_limit(HUGE)
    statuses = []
    for round_ in range(50):
        kept = mx.arange(1000)
        mx.eval(kept)
        use(40 + round_)
        time.sleep(0.0002 * round_)
        if (child := os.fork()) == 0:
            del kept
            os._exit(0)
        statuses.append(os.waitpid(child, 0)[1])
    return {"statuses": sorted(set(statuses))}


def two_copies(path):
    """Each copy has an allocator of its own, and so a cache and a limit of its own."""
    second = ctypes.CDLL(path)

    def call(mangled, *arguments):
        function = second[f"_ZN3mlx4core{mangled}"]
        function.restype = ctypes.c_size_t
        return function(*map(ctypes.c_size_t, arguments))

    mx.set_cache_limit(HUGE)
    use(10)
    call("15set_cache_limitEm", 5 * MIB)
    use(20)
    cached = mx.get_cache_memory(), call("16get_cache_memoryEv")
    return {"cached": [each // MIB for each in cached], "limit": call("15set_cache_limitEm", 0)}


def imported_only():
    return {"threads": len(os.listdir("/proc/self/task"))}


def before_cuda():
    import gpu
    from simulator import stat

    mx.set_cache_limit(HUGE)
    use(10)
    gpu.use_primary_context()
    for _ in range(20):
        gpu.allocate_and_free(8)
    emptied = eventually(lambda: mx.get_cache_memory() + stat("used") == 0)
    return {"allocations": stat("allocations"), "emptied": emptied}


run_scenario(globals())
