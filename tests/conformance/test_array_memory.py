"""An array's cost can be learnt only from a twin whose mapping is deferred."""

import struct
from ctypes import c_uint64

import gpu
import pytest
from gpu import array_shape, attempt, call, new
from measures import about, round_up, start
from simulator import MIB

pytestmark = pytest.mark.forked()

LAYERED, DEFERRED = 0x01, 0x80
TILE_POOL_USAGE = 1 << 16
MAP, UNMAP = 1, 2

SHAPES = {
    "flat": (4097, 4097, 0, 0),
    "narrow": (3, 2049, 512, 0),
    "deep": (257, 257, 257, 0),
    "layered": (1000, 130, 100, LAYERED),
}


def required_bytes(kind, array):
    requirements = (c_uint64 * 4)()
    call(f"cu{kind}GetMemoryRequirements", requirements, array, 0)
    return requirements[0]


@pytest.mark.parametrize(
    ("kind", "create", "levels"),
    [("Array", "cuArray3DCreate_v2", []), ("MipmappedArray", "cuMipmappedArrayCreate", [5])],
    ids=["plain", "mipmapped"],
)
def test_a_deferred_twin_costs_nothing_and_tells_the_size(kind, create, levels, observe):
    taken = start()
    for name, (*extents, flags) in SHAPES.items():
        twin = new(create, array_shape(*extents, flags | DEFERRED), *levels)
        size_mib = round_up(required_bytes(kind, twin), 2 * MIB) // MIB
        observe(f"MiB for the {name} one", size_mib)
        assert taken() == about(0)
        array = new(create, array_shape(*extents, flags), *levels)
        assert taken() == about(size_mib)
        assert attempt(f"cu{kind}GetMemoryRequirements", gpu.ints(), array, 0) == gpu.INVALID_VALUE
        for each in array, twin:
            call(f"cu{kind}Destroy", each)
    assert taken() == about(0)


def test_the_twin_of_a_two_dimensional_array_is_made_with_no_depth():
    taken = start()
    twin = new("cuArray3DCreate_v2", shape := array_shape(4097, 4097, flags=DEFERRED))
    width, height, _, element, _ = shape
    new("cuArrayCreate_v2", (c_uint64 * 3)(width, height, element))
    assert taken() == about(required_bytes("Array", twin) / MIB)


def change_mapping(array, operation, handle):
    of_an_array, on_device_0 = 0, 1
    request = struct.pack(
        "=I4xQ40xIIQQI12x", of_an_array, array, operation, 0, handle, 0, on_device_0
    )
    call("cuMemMapArrayAsync", request, 1, 0)
    call("cuCtxSynchronize")


def test_an_array_keeps_the_memory_that_is_mapped_to_it():
    taken = start()
    array = new("cuArray3DCreate_v2", array_shape(4096, 4096, flags=DEFERRED))
    size = round_up(required_bytes("Array", array), 2 * MIB)
    handle = new("cuMemCreate", size, gpu.ints(1, 0, *gpu.ON_DEVICE_0, 0, 0, TILE_POOL_USAGE), 0)
    change_mapping(array, MAP, handle)
    call("cuMemRelease", handle)
    assert taken() == about(size / MIB)
    change_mapping(array, UNMAP, 0)
    assert taken() == about(0)
