"""Ordinary MLX programs that fit a virtual Mac's 7 GiB, and that also run on the CPU."""

import contextlib
import os
import sys
import time

import mlx.core as mx
from simulator import MIB, eventually, run_scenario

ON_METAL = mx.metal.is_available()


def numbers(size_mib):
    return mx.arange(size_mib * MIB // 4, dtype=mx.int32)


def held_mib():
    """By Metal's own books where there are any, and by MLX's otherwise."""
    if not ON_METAL:
        return (mx.get_active_memory() + mx.get_cache_memory()) // MIB
    import metal

    return metal.send(metal.default_device(), "currentAllocatedSize") // MIB


def growing_requests():
    """No request can reuse the buffer of an earlier one. They take 720 MiB in all."""
    if not ON_METAL:
        mx.set_cache_limit(64 * 1024 * MIB)  # on a GPU, the default is about all of memory
    answers, peak = [], 0
    for size in range(7, 39):
        answers.append(numbers(size).max().item())
        mx.synchronize()
        peak = max(peak, held_mib())
    return {"answers": answers, "peak": peak, "cached": mx.get_cache_memory() // MIB}


def idle():
    peak = growing_requests()["peak"]
    eventually(lambda: mx.get_cache_memory() == 0 and held_mib() < peak / 4)
    return {"peak": peak, "cached": mx.get_cache_memory(), "held": held_mib()}


def filling():
    """Holds arrays of 32 MiB until one fails or there are 16, and then serves without them."""
    held = []
    with contextlib.suppress(RuntimeError):
        while len(held) < 16:
            array = numbers(32)
            mx.eval(array)
            held.append(array)
    count = len(held)
    held.clear()
    array = None
    mx.synchronize()
    return {"count": count, "afterwards": numbers(48).max().item()}


def work_in_flight():
    """Drops each request's input while its work is queued, and pauses so that trims come."""
    if not ON_METAL:
        mx.set_cache_limit(64 * 1024 * MIB)
    results, peak = [], 0
    for request in range(200):
        values = mx.arange(200_000 + 5000 * request, dtype=mx.int32)
        results.append(((values + request) % 7).sum())
        mx.async_eval(results[-1])
        del values
        time.sleep(0.002 * (request % 3))
        peak = max(peak, mx.get_cache_memory())
    return {"answers": [each.item() for each in results], "cache_peak": peak // MIB}


def serving():
    """Until its input ends."""
    numbers(8).max().item()
    print(os.getpid(), flush=True)
    sys.stdin.read()


run_scenario(globals())
