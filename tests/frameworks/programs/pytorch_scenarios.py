"""Ordinary PyTorch programs. Each returns what the simulator and PyTorch saw."""

import contextlib
import functools
import os
import random
import threading
import time

import pytorch_growth as server
import torch
from gpu import ILLEGAL_ADDRESS
from simulator import MIB, calls, delay, eventually, fail, mib, run_scenario, stat

IDLE_TRIM_SECONDS = 0.5  # the most that a test which waits for it may set


def tensor(size_mib, device=0):
    return torch.empty(size_mib * MIB, dtype=torch.uint8, device=f"cuda:{device}")


def run_threads(functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def held_once_settled():
    """Waits until the books have stood still for longer than the idle trim takes."""
    before = None
    while before != mib("used"):
        before = mib("used")
        time.sleep(2 * IDLE_TRIM_SECONDS)
    return before


def workload(shapes):
    model = server.build_model()
    for shape in getattr(server, f"{shapes}_shapes")(300):
        server.serve(model, shape)
    result = {
        "live_peak": torch.cuda.max_memory_allocated() / MIB,
        "peak": mib("peak"),
        "allocations": stat("allocations"),
        "retries": torch.cuda.memory_stats().get("num_alloc_retries", 0),
    }
    result["idle"] = held_once_settled()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return result | {"emptied": torch.cuda.memory_reserved() / MIB}


def never_waiting():
    for size in range(50, 1001, 50):
        tensor(size)
    return {"peak": mib("peak")}


def steady():
    """The weights stay live, and the activations of all three shapes fit under 256 MiB."""
    model = server.build_model()
    for _ in range(30):
        for shape in (1, 128), (2, 512), (4, 600):
            server.serve(model, shape)
        time.sleep(0.02)
    time.sleep(0.4)
    server.serve(model, (2, 512))
    cached = mib("used") - torch.cuda.memory_allocated() // MIB
    return {"cached": cached, "peak": mib("peak"), "allocations": stat("allocations")}


def pause_over_the_ceiling():
    kept = tensor(1)
    tensors = [tensor(100) for _ in range(10)]
    del tensors
    eventually(lambda: mib("used") <= 256 + 32)
    return {"held": mib("used"), "kept": kept.numel()}


def eviction_order():
    """Each size is too large for the segments before it, so each gets its own."""
    sizes = (40, 50, 60, 70)
    for size in sizes:
        tensor(size)
    tensor(40)  # the first to be allocated is now the last to have been used
    tensors = [tensor(100)]
    del tensors[0]
    tensors.append(tensor(200))  # a miss with 320 MiB idle: 50 and 60 must go

    asked_driver = {}
    for size in (100, 70, 60, 50, 40):
        before = stat("allocations")
        tensors.append(tensor(size))
        asked_driver[size] = stat("allocations") > before
    return asked_driver


def contents():
    """Live tensors keep their bytes while the cache around them is released and reused."""
    generator = random.Random(7)
    live, checked = [], 0
    for _ in range(200):
        data = torch.randint(256, (generator.randint(1, 3 * MIB),), dtype=torch.uint8)
        live.append((data, data.cuda()))
        tensor(generator.randint(10, 90))
        if len(live) > 6:
            data, on_card = live.pop(generator.randrange(len(live)))
            checked += torch.equal(on_card.cpu(), data)
    return {"intact": checked}


def capture():
    """Timers fall due, and the cache passes the ceiling, in the middle of a capture."""
    source = torch.arange(1000, dtype=torch.int32).cuda()
    target = torch.empty_like(source)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    allocates_in_graph = torch.cuda.get_allocator_backend() == "native"
    for size in 100, 120, 140:
        tensor(size)
    with torch.cuda.stream(stream):
        graph.capture_begin()
        target.copy_(source)
        for size in (300, 310) if allocates_in_graph else ():
            tensor(size)
        time.sleep(IDLE_TRIM_SECONDS)
        graph.capture_end()
    graph.replay()
    replayed = target.cpu().tolist() == list(range(1000))
    idle = held_once_settled()
    torch.cuda.empty_cache()
    return {"replayed": replayed, "idle": idle, "emptied": torch.cuda.memory_reserved() / MIB}


def request_during_a_capture():
    """Bare, the other thread's request would be served from its warm cache."""
    source, target, served = tensor(1), tensor(1), []
    graph, capturing, serving = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.Stream()

    def request():
        with torch.cuda.stream(serving):
            served.append(tensor(50).numel())

    request()
    eventually(lambda: mib("used") < 50)
    with torch.cuda.stream(capturing):
        graph.capture_begin()
        target.copy_(source)
        run_threads([request])
        graph.capture_end()
    return {"served": len(served)}


def deleted_graph():
    """The server stays busy, so no idle trim comes to the rescue."""
    target, graph = tensor(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(tensor(1))
        _held = [tensor(200) for _ in range(5)]
        del _held
    time.sleep(IDLE_TRIM_SECONDS)
    with_graph = mib("used")
    del graph
    eventually(lambda: tensor(1).numel() and mib("used") <= 256 + 2)
    return {"with_graph": with_graph, "afterwards": mib("used")}


def beside_a_private_pool():
    """A pool's idle memory cannot be released, so it must not cost the rest their cache.

    Each of its segments exceeds the ceiling, so it is asked for, and withheld, on the spot. The
    pauses outlast the time for which a busy program may stay over the ceiling.
    """
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        for size in 280, 290, 300:  # PyTorch would not retry a refusal in here
            tensor(size)
    counts = []
    for _ in range(3):
        for _ in range(20):
            _held = [tensor(size) for size in (20, 30, 40)]
            del _held
            with torch.cuda.use_mem_pool(pool):
                tensor(300)
        counts.append(stat("allocations"))
        time.sleep(1.2)
    return {"allocations": counts}


def full_card():
    """Fills the card from a warm cache, and recovers from a real out-of-memory error."""
    for size in 40, 60, 80, 100, 120:
        tensor(size)
    whole = tensor(torch.cuda.mem_get_info()[1] // MIB - 64)
    try:
        tensor(200)
    except torch.OutOfMemoryError:
        del whole
        return {"recovered": tensor(200).numel() == 200 * MIB}
    return {"recovered": False}


def own_empty_cache():
    for size in 40, 60, 80, 100, 120:
        tensor(size)
    torch.cuda.empty_cache()
    return {"held": mib("used")}


def options():
    torch.cuda.set_per_process_memory_fraction(0.5)
    for size in range(100, 200, 10):
        tensor(size)
    settings = torch.cuda.memory._snapshot()["allocator_settings"]
    return {
        "settings": settings,
        "fraction": getattr(torch.cuda, "get_per_process_memory_fraction", str)(),  # since 2.6
        "environment": {k: v for k, v in os.environ.items() if k.startswith("PYTORCH")},
        "peak": mib("peak"),
    }


def churn(device, seed, rounds):
    generator = random.Random(seed)
    torch.cuda.set_device(device)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(rounds):
            _held = [tensor(generator.randint(1, 300), device) for _ in range(2)]
            torch.cuda.memory_reserved()
            torch.cuda.current_stream().synchronize()


def threads_on_two_devices():
    finished = []

    def work(seed):
        churn(seed % 2, seed, 400)
        finished.append(seed)

    run_threads(functools.partial(work, seed) for seed in range(4))
    eventually(lambda: mib("used", 0) + mib("used", 1) == 0)
    return {"finished": len(finished), "held": mib("used", 0) + mib("used", 1)}


def work_queued_on_another_device():
    """The trim is made with device 1 current, while device 0 has yet to read a freed tensor."""
    data = torch.full((30 * MIB,), 7, dtype=torch.uint8)
    source = data.cuda(0)
    target = torch.empty_like(source)
    target.copy_(source.clone())
    _elsewhere = tensor(30, device=1)
    trimmed = eventually(lambda: calls("cuMemUnmap") + calls("cuMemFree_v2") > 0)
    return {"trimmed": trimmed, "intact": torch.equal(target.cpu(), data)}


def request_during_a_slow_eviction():
    _kept = tensor(1)
    delay("cuMemFree_v2", 600_000)
    tensor(100)
    eventually(lambda: calls("cuMemFree_v2") > 0)
    return {"served": tensor(1).numel() == MIB}


def second_device_only():
    torch.cuda.set_device(1)
    tensor(100, device=1)
    eventually(lambda: mib("used", 1) == 0)
    return {"held": mib("used", 1), "contexts_on_first": stat("contexts", 0)}


def recording_history():
    torch.cuda.memory._record_memory_history()
    tensor(300)
    time.sleep(IDLE_TRIM_SECONDS)
    while_recording = mib("used")
    torch.cuda.memory._record_memory_history(enabled=None)
    tensor(1)
    eventually(lambda: mib("used") == 0)
    return {"while_recording": while_recording, "afterwards": mib("used")}


def failing_release():
    """PyTorch answers a failed wait with a C++ exception, through vramgov's frames."""
    fail("cuStreamSynchronize", ILLEGAL_ADDRESS)
    tensor(100)
    eventually(lambda: calls("cuStreamSynchronize") > 0)
    return {"failed_waits": calls("cuStreamSynchronize"), "served": tensor(1).numel() == MIB}


def start_a_slow_trim():
    """Returns once the worker has begun a slow release: inside PyTorch, if expandable."""
    releases = "cuMemFree_v2", "cuMemUnmap", "cuMemPoolTrimTo"
    for symbol in releases:
        delay(symbol, 60)
    tensors = [tensor(30) for _ in range(8)]
    kept = tensors[1::2]
    del tensors
    return eventually(lambda: any(map(calls, releases))), kept


def exit_during_a_trim():
    return {"trimming": start_a_slow_trim()[0]}


def fork_during_a_trim():
    trimming, kept = start_a_slow_trim()
    child = os.fork()
    if child == 0:
        with contextlib.suppress(RuntimeError):
            kept.clear()  # takes the allocator's lock
        os._exit(0)
    return {"trimming": trimming, "child_status": os.waitpid(child, 0)[1]}


def without_the_gpu():
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        torch.empty(MIB, dtype=torch.uint8)
    return {"profiled": max(event.cpu_memory_usage for event in profile.events())}


run_scenario(globals())
