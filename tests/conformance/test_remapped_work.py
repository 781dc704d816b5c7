"""Kernels and graphs on a range whose memory is replaced at the same address."""

import ctypes

import gpu
import graphs
import kernels
import pytest
from gpu import attempt, call
from kernels import load, words
from remapping import DEVICE, HOST, Remappable
from simulator import MIB, mib

pytestmark = [pytest.mark.forked(), pytest.mark.shares_a_context, pytest.mark.blocking]


def test_kernels_keep_their_pointer_across_a_round_trip_to_the_host():
    gpu.use_primary_context()
    add, block = load("add_indirect"), Remappable(DEVICE, 16 * MIB)
    last = block.address + block.size - 4096
    tables = [kernels.table_of(address) for address in (block.address, last)]
    on_device = mib("used")
    for count, (place, released) in enumerate([(DEVICE, 0), (HOST, 16), (DEVICE, 0)], start=1):
        block.move_to(place)
        assert on_device - mib("used") == pytest.approx(released, abs=4)
        for table in tables:
            add(table, 1024, 1, threads=256)
        assert words(block.address, 1024) == words(last, 1024) == [count] * 1024


def test_contended_atomics_lose_nothing_on_host_backing():
    gpu.use_primary_context()
    counts = kernels.count_atomically(Remappable(HOST).address)
    assert counts == dict.fromkeys(counts, 1024)


NODES = {
    "kernel": lambda address, _: load("add").node(address, 1, 7),
    "fill": lambda address, _: graphs.filling(address, 7),
    "copy in": lambda address, other: graphs.copying(address, other, 4),
    "copy out": lambda address, other: graphs.copying(other, address, 4),
}


@pytest.mark.parametrize("kind", NODES)
@pytest.mark.parametrize("route", [(DEVICE, HOST), (HOST, DEVICE)], ids=["spilled", "restored"])
def test_a_graph_made_before_a_move_replays_after_it(kind, route):
    gpu.use_primary_context()
    block, other = Remappable(route[0]), kernels.zeroed(4)
    executable = graphs.instantiate(graphs.chain(NODES[kind](block.address, other))[0])
    call("cuGraphLaunch", executable, 0)
    block.move_to(route[1])
    written, read = (other, block.address) if kind == "copy out" else (block.address, other)
    call("cuMemsetD32_v2", written, 0, 1)
    call("cuMemsetD32_v2", read, 7, 1)
    call("cuGraphLaunch", executable, 0)
    assert words(written) == [7]


@pytest.mark.by_name("faults the GPU if an unmap does not wait")
def test_a_kernel_that_an_unmap_does_not_wait_for_faults(observe):
    gpu.use_primary_context()
    add, block, stream = load("add"), Remappable(DEVICE), gpu.stream()
    finished = kernels.PinnedWord()
    if gpu.ON_A_GPU:  # which would otherwise run it at once
        call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, 500_000)
    add(block.address, 1, 1, stream=stream)
    add(finished.address, 1, 1, stream=stream)
    call("cuMemUnmap", block.address, block.size)
    observe("the unmap waited", waited := finished.value == 1)
    assert attempt("cuStreamSynchronize", stream) == (0 if waited else gpu.ILLEGAL_ADDRESS)
