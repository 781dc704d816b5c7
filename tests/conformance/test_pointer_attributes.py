"""What the driver says about an address."""

import ctypes
from ctypes import byref, c_uint64, c_void_p

import gpu
import pytest
import virtual
from gpu import ON_DEVICE_0, attempt, call, get, new
from simulator import MIB

pytestmark = [pytest.mark.forked(), pytest.mark.shares_a_context]

SIZE = 4 * MIB
INSIDE = 9
NAMES = """CONTEXT MEMORY_TYPE DEVICE_POINTER HOST_POINTER P2P_TOKENS SYNC_MEMOPS BUFFER_ID
IS_MANAGED DEVICE_ORDINAL IS_LEGACY_CUDA_IPC_CAPABLE RANGE_START_ADDR RANGE_SIZE MAPPED
ALLOWED_HANDLE_TYPES IS_GPU_DIRECT_RDMA_CAPABLE ACCESS_FLAGS MEMPOOL_HANDLE MAPPING_SIZE
MAPPING_BASE_ADDR MEMORY_BLOCK_ID IS_HW_DECOMPRESS_CAPABLE"""
ATTRIBUTES = {name: number for number, name in enumerate(NAMES.split(), start=1)}
ADDRESSES = "DEVICE_POINTER", "HOST_POINTER", "RANGE_START_ADDR", "MAPPING_BASE_ADDR"
IDENTITIES = "CONTEXT", "P2P_TOKENS", "BUFFER_ID", "MEMPOOL_HANDLE", "MEMORY_BLOCK_ID"


def singular(name, address, answer):
    return attempt("cuPointerGetAttribute", answer, ATTRIBUTES[name], address)


def plural(name, address, answer):
    answers = (c_void_p * 1)(ctypes.addressof(answer))
    return attempt("cuPointerGetAttributes", 1, gpu.ints(ATTRIBUTES[name]), answers, address)


def ask(query, name, start):
    """An answer that is the same from run to run."""
    if result := query(name, start + INSIDE, answer := (c_uint64 * 2)()):
        return f"error {result}"
    if answer[0] and name in ADDRESSES:
        return f"start{answer[0] - start:+}"
    return "some" if answer[0] and name in IDENTITIES else answer[0]


def ask_everything(start):
    """Asking for the tokens changes another attribute, so they come last."""
    names = sorted(ATTRIBUTES, key=lambda name: name == "P2P_TOKENS")
    return {name: [ask(query, name, start) for query in (singular, plural)] for name in names}


def unmapped():
    call("cuMemUnmap", address := virtual.block(SIZE, ON_DEVICE_0), SIZE)
    return address


def freed():
    call("cuMemAddressFree", address := unmapped(), SIZE)
    return address


def both(**answers):
    return {name: [answer, answer] for name, answer in answers.items()}


BACKED = both(DEVICE_POINTER="start+9", IS_MANAGED=0, MAPPED=1, MEMPOOL_HANDLE=0)
BACKED |= both(RANGE_START_ADDR="start+0", RANGE_SIZE=SIZE)
ON_THE_DEVICE = BACKED | both(MEMORY_TYPE=virtual.DEVICE_MEMORY, DEVICE_ORDINAL=0)
ON_THE_DEVICE["HOST_POINTER"] = ["error 1", 0]
NOWHERE = {"MEMORY_TYPE": ["error 1", 0], "RANGE_SIZE": ["error 1", 0]}

# How to get each kind of address, and the answers that are not open.
KINDS = {
    "ordinary": (
        lambda: gpu.allocate(SIZE),
        ON_THE_DEVICE | both(CONTEXT="some", BUFFER_ID="some", IS_LEGACY_CUDA_IPC_CAPABLE=1),
    ),
    "device-backed": (
        lambda: virtual.block(SIZE, ON_DEVICE_0),
        ON_THE_DEVICE | both(IS_LEGACY_CUDA_IPC_CAPABLE=0),
    ),
    "host-backed": (
        lambda: virtual.block(SIZE, virtual.host()),
        BACKED | both(MEMORY_TYPE=virtual.HOST_MEMORY, IS_LEGACY_CUDA_IPC_CAPABLE=0),
    ),
    "unmapped": (unmapped, {}),
    "freed": (freed, NOWHERE),
}


@pytest.mark.blocking
@pytest.mark.parametrize("kind", KINDS)
def test_every_attribute_through_both_queries(kind, observe):
    gpu.use_primary_context()
    make, expected = KINDS[kind]
    answers = ask_everything(make())
    for name, pair in answers.items():
        observe(f"{name}: singular, plural", pair)
    assert {name: answers[name] for name in expected} == expected
    assert answers["MAPPED"][1] == (kind not in ("unmapped", "freed"))


def test_the_range_is_the_reservation_and_the_address_range_is_one_mapping():
    gpu.use_primary_context()
    start = virtual.block(SIZE, ON_DEVICE_0, ON_DEVICE_0, ON_DEVICE_0)
    names = "RANGE_START_ADDR", "RANGE_SIZE", "MAPPING_BASE_ADDR", "MAPPING_SIZE"
    inside = start + SIZE + INSIDE
    answers = [new("cuPointerGetAttribute", ATTRIBUTES[name], inside) for name in names]
    assert answers == [start, 3 * SIZE, start + SIZE, SIZE]
    size = get("cuMemGetAddressRange_v2", byref(base := c_uint64()), after=[inside])
    assert (base.value, size) == (start + SIZE, SIZE)


def test_what_a_move_changes(observe):
    gpu.use_primary_context()
    address = virtual.block(SIZE, ON_DEVICE_0)
    names = "BUFFER_ID", "MEMORY_BLOCK_ID", "MEMORY_TYPE"

    def answers():
        return {name: new("cuPointerGetAttribute", ATTRIBUTES[name], address) for name in names}

    result = attempt("cuPointerSetAttribute", gpu.ints(1), gpu.SYNC_MEMOPS, address)
    observe("setting SYNC_MEMOPS on a mapping", result)
    before = answers()
    virtual.move(address, SIZE, virtual.host())
    changed = [name for name, answer in answers().items() if answer != before[name]]
    observe("the attributes that changed", changed)
    assert "MEMORY_TYPE" in changed
