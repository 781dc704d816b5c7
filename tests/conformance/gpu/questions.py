"""What NVIDIA's text leaves open, and vramgov's design depends on."""

import ctypes
import json
import random
import sys
import threading
from pathlib import Path

import gpu
import kernels
import pytest
import tensor_map
import virtual
from card import CARD
from gpu import attempt, call, new
from launch import ROOT, launch, program
from runs import needing_pytorch, variables_for
from simulator import MIB

pytestmark = pytest.mark.on_gpu

HERE = Path(__file__).resolve().parent
SECONDS_TO_BLOCK, SECONDS_FOR_A_CALL = 0.2, 0.5
COMPUTE_CAPABILITY_MAJOR = 75


class Caller(threading.Thread):
    """Makes one call in a context. `result` is None until it has returned."""

    def __init__(self, context, function):
        super().__init__(daemon=True)
        self.context, self.function, self.result = context, function, None
        self.is_ready, self.may_call = threading.Event(), threading.Event()
        self.start()
        self.is_ready.wait()

    def run(self):
        attempt("cuCtxSetCurrent", self.context)
        self.is_ready.set()
        self.may_call.wait()
        self.result = self.function()

    def returns_within(self, seconds):
        self.may_call.set()
        self.join(seconds)
        return not self.is_alive()


def behind_blocked_work(context, stream, waiting_call, other_call):
    """This thread makes no driver call while the stream is blocked, and releases it with a plain
    store. So it is released in under a second, whomever the driver stalls."""
    waiter, other = (Caller(context, each) for each in (waiting_call, other_call))
    with kernels.blocked(stream):
        has_waited = not waiter.returns_within(SECONDS_TO_BLOCK)
        is_stalled = not other.returns_within(SECONDS_FOR_A_CALL)
    assert waiter.returns_within(10) and other.returns_within(10), "a call never returned"
    assert (waiter.result, other.result) == (0, 0)
    call("cuCtxSynchronize")
    answer = "stalls" if is_stalled else "goes on"
    return answer if has_waited else f"{answer}; the first call did not wait"


@pytest.mark.forked()
@pytest.mark.parametrize("waiting", ["cuMemFree", "cuCtxSynchronize"])
def test_whether_a_blocked_call_stalls_other_threads(waiting, record_property):
    context = gpu.use_primary_context()
    add, words, event = kernels.load("add"), kernels.zeroed(4), new("cuEventCreate", 0)
    blocked_stream, stream = gpu.stream(), gpu.stream()
    others = {
        "A launch": lambda: add.attempt(words, 1, 1, stream=stream),
        "cuEventQuery": lambda: attempt("cuEventQuery", event),
        "cuMemAlloc": lambda: attempt("cuMemAlloc_v2", gpu.out(), 4 * MIB),
    }

    def waiting_call():
        if waiting == "cuCtxSynchronize":
            return lambda: attempt("cuCtxSynchronize")
        block = gpu.allocate(4 * MIB)
        return lambda: attempt("cuMemFree_v2", block)

    row = {"Blocked on one thread": waiting}
    call("cuEventRecord", event, stream)
    call("cuCtxSynchronize")
    for name, other in others.items():
        assert other() == 0  # a first call may load code, which waits by itself
        call("cuCtxSynchronize")
        row[name] = behind_blocked_work(context, blocked_stream, waiting_call(), other)
    record_property("row", ["Another thread's calls, while one waits for blocked work", row])


def test_how_many_tensor_maps_a_product_makes(record_property):
    library = program("libvramgov-counting-maps.so")
    variables = variables_for(["torch"], library, path=[HERE, ROOT / "tests/support"])
    command = sys.executable, HERE / "workloads/count_maps.py"
    with needing_pytorch():  # the setting is for spill's hooks
        done = launch(*command, VRAMGOV_IDLE_SPILL="24h", timeout=60, **variables)
    counts = json.loads(done.stdout.splitlines()[-1])
    assert counts["control"] == 1, f"a map that was made on purpose was not counted\n{done.stderr}"
    if CARD["is_simulator"]:
        pytest.skip("the counter works, but the stand-in for cuBLAS makes no tensor map")
    for product, (first, again) in counts["products"].items():
        row = {"Product": product, "The first time": first, "The second time": again}
        record_property("row", ["Tensor maps that one product has the driver make", row])


@pytest.mark.forked()
@pytest.mark.parametrize("backing", ["device", "host", "moved to the host after the map was made"])
def test_whether_a_kernel_reads_through_a_tensor_map(backing, record_property):
    """On the device it must, which shows that the kernel is right."""
    gpu.use_primary_context()
    if virtual.device_attribute(COMPUTE_CAPABILITY_MAJOR) < 9 and not CARD["is_simulator"]:
        pytest.skip("tensor maps need compute capability 9.0")
    size, row, row_bytes = 2 * MIB, 5, 4 * tensor_map.WORDS
    address = virtual.block(size, virtual.host() if backing == "host" else gpu.ON_DEVICE_0)
    data, out = random.Random(0).randbytes(row_bytes), kernels.zeroed(row_bytes)
    call("cuMemcpyHtoD_v2", address + row * row_bytes, data, row_bytes)
    call("cuCtxSynchronize")
    module = new("cuModuleLoadData", (HERE / "tensor_map.ptx").read_bytes())
    kernel = new("cuModuleGetFunction", module, b"read_row")
    arguments = tensor_map.room(), ctypes.c_uint64(out), ctypes.c_uint32(row)
    if error := tensor_map.attempt_to_encode(arguments[0], address):
        answer = f"no: the driver refuses the map, with error {error}"
    else:
        if backing.startswith("moved"):
            virtual.move(address, size, virtual.host())
        pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, arguments))
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, pointers, None)
        if error := attempt("cuCtxSynchronize"):
            answer = f"no: the kernel fails, with error {error}"
        elif CARD["is_simulator"]:
            pytest.skip("the simulator launches this kernel, but does not run tensor copies")
        else:
            answer = "yes" if gpu.read(out, row_bytes) == data else "no: the data is wrong"
    title = "Whether a kernel can read through a tensor map"
    record_property("row", [title, {"Backing": backing, "Answer": answer}])
    assert answer == "yes" or backing != "device"
