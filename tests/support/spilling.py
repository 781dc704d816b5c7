"""Blocks of one size under a resident limit that holds four of them."""

import struct

import gpu
import pytest
from launch import KEEPING_FIRST_FREES
from simulator import MIB, eventually, host_backed_mib

BLOCK_MIB = 4
BLOCK = BLOCK_MIB * MIB
LIMIT_MIB = 4 * BLOCK_MIB


def spilling(**variables):
    """The marker for a test."""
    defaults = {"VRAMGOV_RESIDENT_LIMIT": f"{LIMIT_MIB}M", "VRAMGOV_IDLE_TRIM": "off"}
    return pytest.mark.governed(**KEEPING_FIRST_FREES | defaults | variables)


def stamp_of(address):
    return address // MIB % 2**32


def blocks(count, size=BLOCK):
    """Each has its own number at both ends."""
    made = []
    for _ in range(count):
        made.append(address := gpu.allocate(size))
        for end in address, address + size - 4:
            gpu.call("cuMemsetD32_v2", end, stamp_of(address), 1)
    return made


def are_intact(addresses, size=BLOCK):
    ends = [(each, end) for each in addresses for end in (each, each + size - 4)]
    return all(gpu.read(end) == struct.pack("I", stamp_of(each)) for each, end in ends)


def placed(addresses, size=BLOCK):
    """A letter for each: on the Device, on the Host, or Mixed."""
    letters = {0: "D", size / MIB: "H"}
    return "".join(letters.get(host_backed_mib(each, size), "M") for each in addresses)


def assert_becomes(addresses, expected, size=BLOCK):
    eventually(lambda: placed(addresses, size) == expected)
    assert placed(addresses, size) == expected


def use(address):
    gpu.call("cuMemsetD8_v2", address + 64, 1, 1)
