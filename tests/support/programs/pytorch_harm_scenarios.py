"""PyTorch programs that a careless trim would hang, break or slow down."""

import contextlib
import ctypes
import faulthandler
import random
import time

import kernels
import torch
from simulator import MIB, calls, delay, driver, eventually, mib, run_scenario, stat

IDLE_SECONDS = 1.2  # several of the idle trims that the tests set
RELEASES = "cuMemFree_v2", "cuMemUnmap", "cuMemPoolTrimTo", "cuDeviceGraphMemTrim"


def tensor(size_mib):
    return torch.empty(size_mib * MIB, dtype=torch.uint8, device="cuda")


def request(*sizes_mib):
    return len([tensor(size) for size in sizes_mib])


def releases():
    return sum(map(calls, RELEASES))


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def replay(graph):
    graph.replay()
    torch.cuda.synchronize()


# Unfinished work.


@contextlib.contextmanager
def posted_receive():
    """It ends only when this thread goes on."""
    stream = torch.cuda.Stream()
    with kernels.blocked(stream.cuda_stream):
        yield stream
    torch.cuda.synchronize()


def idle_behind_a_receive():
    request(32, 32)
    with posted_receive() as stream:
        tensor(32).record_stream(stream)
        time.sleep(IDLE_SECONDS)
        request(32, 32)
    return {"trimmed_afterwards": eventually(lambda: mib("used") == 0)}


def over_the_ceiling_behind_a_receive():
    for size in 900, 1000, 1100:
        tensor(size)
    with posted_receive():
        before = releases()
        for size in 1200, 1300, 1400:
            tensor(size)
        released = releases() - before
    return {"released": released, "trimmed_afterwards": eventually(lambda: mib("used") <= 2080)}


def out_of_memory_behind_a_receive():
    """Without the idle trim, the first segment would serve every later tensor."""
    request(1500)
    assert eventually(lambda: mib("used") == 0)
    with posted_receive():
        return {"served": sum(request(size) for size in (900, 1000, 1100, 1200))}


def handed_back_behind_a_receive():
    request(100, 120, 140)
    assert eventually(lambda: mib("used") <= 256 and torch.cuda.memory_reserved() == 0)
    with posted_receive():
        before = stat("allocations")
        tensor(100)
    return {"allocations": stat("allocations") - before}


# Graphs.


def dropped_scratch():
    out, scratch = tensor(32), [tensor(32)]
    graph = captured(lambda: (scratch[0].copy_(out), out.copy_(scratch[0])))
    request(200, 200)
    scratch.clear()
    time.sleep(IDLE_SECONDS)
    replay(graph)
    with_graph = mib("used")
    del graph
    return {"with_graph": with_graph, "released": eventually(lambda: mib("used") <= 42)}


def lent_workspace():
    """As PyTorch 2.14 treats cuBLAS's: the first capture allocates it, a second graph uses it too,
    and it is freed with the first."""
    out, workspace = tensor(32), []
    first = captured(lambda: (workspace.append(tensor(32)), workspace[0].copy_(out)))
    second = captured(lambda: workspace[0].copy_(out))
    replay(first)
    request(200, 200)
    workspace.clear()
    del first
    time.sleep(IDLE_SECONDS)
    replay(second)
    del second
    return {"released": eventually(lambda: mib("used") <= 42)}


def live_blocks():
    segments = torch.cuda.memory_snapshot()
    blocks = [block for segment in segments for block in segment["blocks"]]
    return {block["address"] for block in blocks if block["state"] == "active_allocated"}


def cublas_workspace():
    matrix, out = (torch.empty(1024, 1024, dtype=torch.half, device="cuda") for _ in range(2))
    stream, graphs = torch.cuda.Stream(), [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    with torch.cuda.stream(stream):
        torch.mm(matrix, matrix, out=out)
    for index in range(2):
        with torch.cuda.graph(graphs[index], stream=stream):
            torch.mm(matrix, matrix, out=out)
    reachable = live_blocks()
    del graphs[0]
    request(200, 200)
    before = mib("used")
    time.sleep(IDLE_SECONDS)
    replay(graphs[0])
    locate = driver.cuMemGetAddressRange_v2
    return {
        "freed": len(reachable - live_blocks()),
        "unmapped": sum(locate(None, None, ctypes.c_uint64(each)) != 0 for each in reachable),
        "released": before - mib("used"),
    }


def full_card_beside_a_dropped_scratch():
    """PyTorch must still be able to cut the scratch tensor's segment up, twice over."""
    out, scratch = tensor(32), [tensor(400)]
    graph = captured(lambda: scratch[0][: len(out)].copy_(out))
    request(560)
    scratch.clear()
    for _ in range(2):
        time.sleep(IDLE_SECONDS)
        trimmed = mib("used")
        request(560, *[50] * 8)
    replay(graph)
    return {"trimmed": trimmed, "peak": mib("peak")}


def dropped_among_its_like():
    """Large and small, on both devices, each among segments that would serve as well."""
    kept, graphs = [], []
    for device in 0, 1:
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream()):
            for size in 32 * MIB, 256:
                target = torch.empty(size, dtype=torch.uint8, device="cuda")
                with torch.cuda.stream(torch.cuda.Stream()):
                    request(32, 32, 1, 1, 1, 1)
                    decoys = [tensor(32), tensor(1), tensor(1)]
                    source = torch.empty_like(target)
                    del decoys
                graphs.append(torch.cuda.CUDAGraph(keep_graph=True))
                with torch.cuda.graph(graphs[-1], stream=torch.cuda.Stream()):
                    target.copy_(source)
                kept += [target, source]
    del source, kept[1::2]
    for device in 0, 1:
        with torch.cuda.device(device):
            request(200, 200)
    time.sleep(IDLE_SECONDS)
    pool = torch.cuda.MemPool()  # whose end releases that pool alone
    del pool
    for graph in graphs:
        replay(graph)
    reserved = [torch.cuda.memory_reserved(device) / MIB for device in (0, 1)]
    return {"reserved": reserved, "used": [mib("used", device) for device in (0, 1)]}


def graph_pool():
    """Three times the ceiling, beside steady eager steps with pauses."""
    kept = tensor(1)
    graph = captured(lambda: (request(*[512] * 12), kept.copy_(tensor(1))))

    def step():
        request(*[24] * 8)
        replay(graph)

    step()
    before = stat("allocations"), releases()
    for _ in range(12):
        step()
        time.sleep(0.25)
    return {"allocations": stat("allocations") - before[0], "releases": releases() - before[1]}


# What a trim costs a request.


def many_small_tensors_then_a_miss():
    """Each of the driver's frees and allocations takes a millisecond."""
    request(*[1] * 6000)
    for symbol in "cuMemFree_v2", "cuMemAlloc_v2":
        delay(symbol, 1)
    before, began = calls("cuMemFree_v2"), time.perf_counter()
    _held = tensor(100)
    milliseconds = 1000 * (time.perf_counter() - began)
    frees = calls("cuMemFree_v2") - before
    delay("cuMemFree_v2", 0)
    eventually(lambda: mib("used") <= 100 + 2048, seconds=5)
    return {"frees": frees, "milliseconds": milliseconds, "afterwards": mib("used")}


def requests_beside_half_empty_segments(count):
    tensors = [tensor(1) for _ in range(2 * int(count))]
    del tensors[::2]
    generator = random.Random(1)
    before, began = torch.cuda.memory_stats()["num_sync_all_streams"], time.process_time()
    for _ in range(1000):
        request(generator.randint(20, 400), generator.randint(20, 400))
    seconds = time.process_time() - began
    scans = torch.cuda.memory_stats()["num_sync_all_streams"] - before
    return {"segments_visited": scans * int(count), "seconds": seconds}


def empty_cache_after_a_pause():
    """By then PyTorch has handed everything over, and has nothing left to free."""
    request(*[500] * 6)
    assert eventually(lambda: torch.cuda.memory_reserved() == 0)
    torch.cuda.empty_cache()
    return {"held": mib("used")}


def released_beside_a_graph_pool():
    """What the simulator has had back. The graph lives until the process ends."""
    kept = tensor(1)
    graph = captured(lambda: (request(3000), kept.copy_(tensor(1))))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((graph, kept)))
    request(100, 120, 140)
    before = mib("used")
    time.sleep(IDLE_SECONDS)
    return {"released": before - mib("used")}


faulthandler.dump_traceback_later(100, exit=True)
run_scenario(globals())
