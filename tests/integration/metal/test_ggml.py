"""llama.cpp at the limit, on a stand-in for its calls.
tests/release/macos checks a real build's names."""

import ctypes

import metal
import pytest
from metal import buffer, call, release, send
from metal_marks import governed, needs_standins
from simulator import MIB

pytestmark = needs_standins


def load():
    return metal.default_device(), ctypes.CDLL(str(metal.BUILT / "libggml.so"))


@governed(VRAMGOV_LIMIT="64M")
@pytest.mark.parametrize("copy", ["ggml_metal_get_tensor_async", "ggml_metal_set_tensor_async"])
def test_weights_are_refused_and_copies_only_counted(copy):
    (device, ggml), pages = load(), metal.host_memory(68 * MIB)
    assert call(ggml.ggml_metal_buffer_map, device, pages, 60 * MIB)
    assert not call(ggml.ggml_metal_buffer_map, device, pages + 60 * MIB, 8 * MIB)
    staging = call(ggml[copy], device, pages + 60 * MIB, 8 * MIB)
    assert staging
    assert not buffer(device, MIB)
    release(staging)
    assert buffer(device, 4 * MIB)


@governed(VRAMGOV_LIMIT="64M")
def test_its_free_memory_stops_at_zero_and_others_read_the_true_size():
    device, ggml = load()
    buffer(device, 60 * MIB)
    assert call(ggml.ggml_metal_device_get_memory, device) == 4 * MIB
    metal.c("metalsim_system_buffer", device, 10 * MIB)
    assert send(device, "currentAllocatedSize") == 70 * MIB
    assert call(ggml.ggml_metal_device_get_memory, device) == 0
