"""A governed block is ordinary device memory, and stays where queued work expects it."""

import ctypes

import gpu
import pytest
from gpu import allocate, allocate_and_free, call, free, get, new
from simulator import MIB, eventually, mib

CONTEXT, MEMORY_TYPE, DEVICE_POINTER, IS_MANAGED, DEVICE_ORDINAL = 1, 2, 3, 8, 9
DEVICE_MEMORY = 2


@pytest.mark.bare_and_governed(VRAMGOV_IDLE_TRIM="20ms")
def test_a_graph_that_outlasts_the_idle_trim_finds_its_buffers():
    """Only the graph holds the addresses, and the simulator runs it at the first wait."""
    gpu.use_primary_context()
    source, target, spare = (allocate(2 * MIB) for _ in range(3))
    stream = gpu.stream()
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_GLOBAL)
    call("cuMemcpyDtoDAsync_v2", target, source, 4, stream)
    graph = new("cuGraphInstantiateWithFlags", get("cuStreamEndCapture", stream), 0)

    for mark, freed, left_mib in (1, spare, 4), (2, source, 2):
        call("cuMemsetD8Async", source, mark, 4, stream)
        call("cuGraphLaunch", graph, stream)
        free(freed)
        assert eventually(lambda left_mib=left_mib: mib("used") == left_mib)
        call("cuStreamSynchronize", stream)
        assert gpu.read(target) == bytes([mark] * 4)


@pytest.mark.bare_and_governed(CUDASIM_DEVICES=2)
def test_a_reused_block_has_the_attributes_export_and_peer_access_of_plain_memory():
    peer, owner = gpu.use_primary_context(device=0), gpu.use_primary_context(device=1)
    allocate_and_free(9)
    address = allocate(8 * MIB)
    expected = {
        CONTEXT: owner,
        MEMORY_TYPE: DEVICE_MEMORY,
        DEVICE_POINTER: address,
        IS_MANAGED: 0,
        DEVICE_ORDINAL: 1,
        gpu.RANGE_START: address,
        gpu.RANGE_SIZE: 8 * MIB,
    }
    assert {each: new("cuPointerGetAttribute", each, address) for each in expected} == expected
    call("cuIpcGetMemHandle", ctypes.create_string_buffer(64), address)

    call("cuMemsetD8_v2", address, 5, 4)
    call("cuCtxSynchronize")
    call("cuCtxSetCurrent", peer)
    call("cuCtxEnablePeerAccess", owner, 0)
    assert gpu.read(address) == b"\5\5\5\5"
