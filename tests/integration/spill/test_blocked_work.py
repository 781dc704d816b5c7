"""A move never waits for ever, and an allocation that cannot have room goes to the host."""

import gpu
import kernels
from gpu import call
from simulator import calls, eventually, log, mib
from spilling import BLOCK, LIMIT_MIB, are_intact, assert_becomes, blocks, placed, spilling, use


@spilling()
def test_a_persistent_kernel_is_waited_for_once():
    gpu.use_primary_context()
    counter, held, stream = kernels.zeroed(BLOCK), blocks(3), gpu.stream()
    with kernels.spinning(stream, counter) as total:
        drains = calls("cuCtxRecordEvent")
        extra = [gpu.allocate(BLOCK) for _ in range(5)]
        assert calls("cuCtxRecordEvent") == drains + 1
        assert placed([counter, *held, *extra]) == "DDDDHHHHH"
    call("cuStreamSynchronize", stream)
    assert kernels.words(counter) == [total.value]
    assert "GPU work has outlasted" in log()
    use(extra[0])
    assert_becomes([counter, *held, extra[0]], "DHDDD")
    assert mib("peak") == LIMIT_MIB


@spilling()
def test_a_trim_does_not_wait_behind_work_that_only_this_thread_can_release():
    gpu.use_primary_context()
    held = blocks(3)
    gpu.allocate_and_free(1, 2)
    assert mib("used") == 14  # the small one is not kept, since its eviction would wait
    with kernels.blocked(gpu.stream()):
        assert placed([gpu.allocate(BLOCK)]) == "H"
    assert are_intact(held)


@spilling()
def test_a_signal_that_is_held_at_the_gate_gets_through():
    gpu.use_primary_context()
    held, flag, waiting, signalling = blocks(5), kernels.PinnedWord(), gpu.stream(), gpu.stream()
    call("cuCtxSynchronize")
    with kernels.set_afterwards(flag):
        drains = calls("cuCtxRecordEvent")
        call("cuStreamWaitValue32_v2", waiting, flag.address, 1, 0)
        call("cuMemsetD8Async", held[0] + 64, 1, 1, waiting)
        assert eventually(lambda: calls("cuCtxRecordEvent") > drains)
        call("cuStreamWriteValue32_v2", signalling, flag.address, 1, 0)
        call("cuCtxSynchronize")
    assert_becomes(held, "DHDDD")


@spilling(CUDASIM_MAP_WAITS=1)
def test_where_mapping_waits_for_work_no_call_hangs_behind_it():
    gpu.use_primary_context()
    held, stream = blocks(4), gpu.stream()
    with kernels.blocked(gpu.stream()):
        call("cuMemFreeAsync", held.pop(), stream)
        call("cuStreamSynchronize", stream)
        extra = [gpu.allocate(BLOCK) for _ in range(2)]
        assert calls("cuMemAlloc_v2") == 2
    use(extra[0])
    assert eventually(lambda: mib("used") == LIMIT_MIB)
    assert are_intact(held)


@spilling(CUDASIM_DEVICES=2, VRAMGOV_REUSE="off")
def test_blocked_work_on_one_device_holds_up_only_the_free_of_what_it_was_given():
    other = gpu.use_primary_context(1)
    busy, remote = gpu.stream(), gpu.allocate(4)
    own = gpu.use_primary_context(0)
    block, crossed = blocks(2)
    call("cuMemcpyPeer", remote, other, crossed, own, 4)
    with kernels.blocked(busy):
        gpu.free(block)
        gpu.free(crossed)
        assert mib("used") == 4
    assert eventually(lambda: mib("used") == 0)


@spilling(CUDASIM_DEVICES=2, CUDASIM_MAP_WAITS=1)
def test_where_mapping_waits_peer_access_fails_rather_than_hangs():
    owner = gpu.use_primary_context(0)
    blocks(5)
    with kernels.blocked(gpu.stream()):
        gpu.use_primary_context(1)
        assert gpu.attempt("cuCtxEnablePeerAccess", owner, 0) != 0
    assert "4MiB stays in host memory" in log()
    call("cuCtxEnablePeerAccess", owner, 0)
