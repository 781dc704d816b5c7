"""One card, as CUDA, NVML and NVIDIA's runtime each see it."""

import os
import sys
from ctypes import byref, c_uint
from pathlib import Path

import gpu
import pytest
import unhooked
from forking import in_a_fork
from gpu import attempt, call, new
from launch import DEPS, LIBRARY, launch
from measures import about, free_mib
from simulator import MIB
from unhooked import Memory, MemoryV2

pytestmark = pytest.mark.forked()

NO_DEVICE = 100
NVML_UNINITIALIZED, NVML_NOT_SUPPORTED = 1, 3


def read_memory(card, memory):
    symbol = "nvmlDeviceGetMemoryInfo" + ("_v2" if isinstance(memory, MemoryV2) else "")
    result = unhooked.function(symbol)(card, byref(memory))
    if result == NVML_NOT_SUPPORTED:
        pytest.skip("NVML does not report this card's memory")
    assert result == 0
    return memory


def test_nvml_and_cuda_give_one_uuid():
    call("cuInit", 0)
    for device in range(new("cuDeviceGetCount")):
        card = unhooked.nvml_handle(device)
        assert unhooked.text("nvmlDeviceGetUUID", card) == unhooked.uuid_of(device)


def test_nvmls_total_is_cudas_plus_what_is_reserved(observe):
    gpu.use_primary_context()
    card = unhooked.nvml_handle(0)
    old, memory = read_memory(card, Memory()), read_memory(card, MemoryV2())
    observe("version 2 counts reserved as used", memory.used + memory.free == memory.total)
    assert (memory.total - memory.reserved) / MIB == about(new("cuDeviceTotalMem_v2", 0) / MIB)
    assert old.total == memory.total == old.used + old.free
    assert [old.free / MIB, memory.free / MIB] == about([free_mib()] * 2)
    gpu.allocate(64 * MIB)
    assert (read_memory(card, MemoryV2()).used - memory.used) / MIB == about(64)


def test_nvml_refuses_bad_calls(observe):
    call("cuInit", 0)
    card = unhooked.nvml_handle(0)
    old, v2 = (unhooked.function(f"nvmlDeviceGetMemoryInfo{suffix}") for suffix in ("", "_v2"))
    results = [old(card, None), v2(card, None), v2(card, gpu.ints())]
    observe("no output, twice, and no version", results)
    assert all(results)
    unhooked.call("nvmlShutdown")
    assert old(card, byref(Memory())) == NVML_UNINITIALIZED


def test_nvml_does_not_initialise_cuda_and_ignores_what_is_visible():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    unhooked.call("nvmlInit_v2")
    unhooked.call("nvmlDeviceGetCount_v2", byref(count := c_uint()))
    assert count.value > 0
    assert attempt("cuDeviceGetCount", gpu.out()) == gpu.NOT_INITIALIZED
    assert attempt("cuInit", 0) == NO_DEVICE


@pytest.mark.forked(CUDASIM_DEVICES=3)
def test_visible_devices_are_named_by_uuid_prefix_and_end_at_a_bad_entry():
    def visible(**variables):
        os.environ.update(variables)
        call("cuInit", 0)
        return [unhooked.uuid_of(device) for device in range(new("cuDeviceGetCount"))]

    *others, last = in_a_fork(visible)
    assert visible(CUDA_VISIBLE_DEVICES=",".join([last[:12], "-1", *others])) == [last]


def test_nvidias_runtime_reports_what_the_hooks_say():
    command = sys.executable, Path(__file__).with_name("ask_runtime.py"), DEPS / "cuda/lib"
    bare = launch(*command, preload=None).stdout
    if bare.startswith("error"):
        pytest.skip(f"NVIDIA's runtime does not start on this driver: {bare.strip()}")
    figures = launch(*command, preload=LIBRARY, VRAMGOV_LIMIT="1G").stdout.split()
    property_total, total, free_before, free_after = (int(each) / MIB for each in figures)
    assert property_total == total == 1024
    assert free_after + 64 == about(free_before)
    assert free_before <= 1024
