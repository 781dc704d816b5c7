"""The program sees a card of the size of its limit, whichever way it asks."""

import ctypes
import os
from ctypes import byref, c_uint64, c_void_p

import gpu
import pytest
import unhooked
from forking import in_a_fork
from gpu import OUT_OF_MEMORY, allocate, attempt, call, new, out
from routes import LOOKUP_ROUTES, card_mib, look_up_by, run, start
from simulator import MIB, calls, log, mib
from unhooked import Memory, MemoryV2

THREE_CARDS = {"CUDASIM_DEVICES": 3, "CUDASIM_MEMORY": "1G"}
NVML_INVALID_ARGUMENT, NVML_NOT_SUPPORTED = 2, 3


def nvml():
    library = ctypes.CDLL("libnvidia-ml.so.1")
    assert library.nvmlInit_v2() == 0
    return library


def nvml_card(index):
    handle = c_void_p()
    assert nvml().nvmlDeviceGetHandleByIndex_v2(index, byref(handle)) == 0
    return handle


def nvml_mib(card):
    """Free and total. Both calls must give the same, unless the card is shown as it is."""
    old, new_ = Memory(), MemoryV2()
    assert nvml().nvmlDeviceGetMemoryInfo(card, byref(old)) == 0
    assert nvml().nvmlDeviceGetMemoryInfo_v2(card, byref(new_)) == 0
    assert (old.free, old.total, old.used) == (new_.free, new_.total, new_.used + new_.reserved)
    assert old.total == old.used + old.free
    return old.free / MIB, old.total / MIB


def agreed_mib(device=0):
    gpu.use_primary_context(device)
    view = card_mib()
    assert new("cuDeviceTotalMem_v2", device) / MIB == view[1]
    assert nvml_mib(unhooked.nvml_handle(device)) == view
    return view


@pytest.mark.governed(VRAMGOV_LIMIT="256M")
@pytest.mark.on_gpu
def test_all_four_calls_agree_by_every_lookup():
    gpu.use_primary_context()
    allocate(100 * MIB)
    gpu.allocate_and_free(50)
    for route in LOOKUP_ROUTES:
        look_up_by(route)
        assert agreed_mib() == (156, 256)


@pytest.mark.governed(VRAMGOV_LIMIT="75%", CUDASIM_MEMORY="1G", CUDASIM_CONTEXT_COST="100M")
def test_no_more_is_promised_than_a_crowded_card_can_give(tmp_path):
    os.environ["CUDASIM_SHARED"] = str(tmp_path / "card")
    gpu.use_primary_context()
    assert agreed_mib() == (768, 768)
    unhooked.call("cuMemAlloc_v2", out(), c_uint64(500 * MIB))
    gpu.allocate_and_free(24)
    assert agreed_mib() == (424, 768)
    assert attempt("cuMemAlloc_v2", out(), 426 * MIB) == OUT_OF_MEMORY
    allocate(424 * MIB)


@pytest.mark.governed(VRAMGOV_LIMIT="2G", CUDASIM_MEMORY="1G")
def test_a_limit_above_the_card_shows_the_card_and_warns():
    assert agreed_mib() == (1024, 1024)
    assert log().count("warn: VRAMGOV_LIMIT gives device 0 2GiB, but the card has only 1GiB") == 1


@pytest.mark.bare_and_governed(VRAMGOV_LIMIT="256M", CUDASIM_MEMORY="256M")
def test_the_calls_accept_and_refuse_what_the_real_ones_do():
    assert attempt("cuDeviceTotalMem_v2", out(), 0) == gpu.NOT_INITIALIZED
    call("cuInit", 0)
    assert new("cuDeviceTotalMem_v2", 0) == 256 * MIB
    assert attempt("cuDeviceTotalMem_v2", out(), 5) == 101
    assert attempt("cuMemGetInfo_v2", out(), out()) == gpu.INVALID_CONTEXT
    assert mib("contexts") == 0
    gpu.use_primary_context()
    call("cuMemGetInfo_v2", None, None)
    assert nvml().nvmlDeviceGetMemoryInfo(nvml_card(0), None) == NVML_INVALID_ARGUMENT
    assert nvml().nvmlDeviceGetMemoryInfo(None, byref(Memory())) == NVML_INVALID_ARGUMENT
    without_version = gpu.ints()
    assert nvml().nvmlDeviceGetMemoryInfo_v2(nvml_card(0), without_version) != 0
    assert not any(without_version)


@pytest.mark.governed(VRAMGOV_LIMIT="256M")
def test_either_figure_can_be_asked_for_alone():
    gpu.use_primary_context()
    allocate(56 * MIB)
    assert new("cuMemGetInfo_v2", None) == 200 * MIB
    assert gpu.get("cuMemGetInfo_v2", None) == 256 * MIB


@pytest.mark.governed(VRAMGOV_LIMIT="256M")
def test_a_forked_child_is_shown_the_same_total():
    assert agreed_mib() == in_a_fork(lambda: nvml_mib(nvml_card(0))) == (256, 256)


@pytest.mark.governed(VRAMGOV_LIMIT="256M", CUDASIM_NVML_MEMORY=0)
def test_a_card_whose_nvml_reports_no_memory_still_reports_none():
    assert nvml().nvmlDeviceGetMemoryInfo(nvml_card(0), byref(Memory())) == NVML_NOT_SUPPORTED


@pytest.mark.governed(VRAMGOV_LIMIT="256M")
def test_nvmls_functions_are_not_found_where_there_is_no_nvml():
    assert not hasattr(ctypes.CDLL(None), "nvmlDeviceGetMemoryInfo")
    assert not hasattr(ctypes.CDLL("libc.so.6"), "nvmlDeviceGetMemoryInfo_v2")


def uuid_of_card(index):
    return in_a_fork(lambda: unhooked.text("nvmlDeviceGetUUID", nvml_card(index)))


def print_totals():
    """NVML's for each card before and after cuInit, then CUDA's for each device."""

    def totals():
        return [int(nvml_mib(nvml_card(index))[1]) for index in range(3)]

    before = totals()
    assert calls("cuInit") == 0
    call("cuInit", 0)
    devices = range(new("cuDeviceGetCount"))
    assert totals() == before
    print(before, [new("cuDeviceTotalMem_v2", device) // MIB for device in devices])


WHOLE = 1024 + 448  # with what NVML reserves


@pytest.mark.bare(**THREE_CARDS)
@pytest.mark.parametrize(
    ("visible", "limit", "by_card", "by_device"),
    [
        ("0,1,2", "0=100M,2=50%", [100, WHOLE, 512], [100, 1024, 512]),
        ("2,0", "0=100M,1=200M", [200, WHOLE, 100], [100, 200]),
        ("1", "25%", [WHOLE, 256, WHOLE], [256]),
        ("{2},{1}", "300M,1=off", [WHOLE, WHOLE, 300], [300, 1024]),
        ("2,1", "300M,{2}=100M", [WHOLE, 300, 100], [100, 300]),
        ("2,1", "{1:.12}=100M", [WHOLE, 100, WHOLE], [1024, 100]),
    ],
)
def test_a_limit_lands_on_the_card_that_it_names(visible, limit, by_card, by_device):
    uuids = [uuid_of_card(index) for index in range(3)]
    settings = {"CUDA_VISIBLE_DEVICES": visible, "VRAMGOV_LIMIT": limit}
    settings = {name: value.format(*uuids) for name, value in settings.items()}
    done = start(print_totals, **settings, **THREE_CARDS)
    assert (done.stdout, done.stderr) == (f"{by_card} {by_device}\n", "")


def print_totals_of_unlike_cards():
    before = [int(nvml_mib(nvml_card(index))[1]) for index in range(3)]
    call("cuInit", 0)
    print(before, [int(nvml_mib(nvml_card(index))[1]) for index in range(3)])


@pytest.mark.parametrize(
    ("limit", "variables", "before", "after"),
    [
        ("100M", {"CUDA_VISIBLE_DEVICES": "0"}, [100] * 3, [WHOLE, WHOLE, 100]),
        ("300M,0=100M", {}, [300] * 3, [300, 300, 100]),
        ("300M,0=100M", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [100, 300, 300], [100, 300, 300]),
        ("300M,GPU-8f08=100M", {}, [100, 300, 300], [100, 300, 300]),
    ],
)
def test_no_card_is_shown_anothers_limit_where_cuda_numbers_them_otherwise(
    limit, variables, before, after
):
    variables = {"VRAMGOV_LIMIT": limit, "CUDASIM_FASTEST": 2, **variables, **THREE_CARDS}
    done = start(print_totals_of_unlike_cards, **variables)
    assert done.stdout == f"{before} {after}\n"
    assert done.stderr.count("the cards are unlike") == (before == [300] * 3)


@pytest.mark.governed(VRAMGOV_LIMIT="0=64M", CUDA_VISIBLE_DEVICES="2,0", **THREE_CARDS)
def test_usage_lands_on_the_visible_card():
    gpu.use_primary_context(1)
    allocate(500 * MIB)
    gpu.use_primary_context(0)
    allocate(60 * MIB)
    assert attempt("cuMemAlloc_v2", out(), 6 * MIB) == OUT_OF_MEMORY
    assert [nvml_mib(nvml_card(index))[0] for index in range(3)] == [524, 1024, 4]


def use_device_0():
    gpu.use_primary_context()
    allocate(MIB)


def test_a_limit_for_a_device_that_is_not_there_is_a_warning():
    settings = {"VRAMGOV_LIMIT": "0=1G,2=1G,GPU-0123=1G", "CUDA_VISIBLE_DEVICES": "2"}
    text = run(use_device_0, **settings, **THREE_CARDS)
    assert "LIMIT=0=1GiB,2=1GiB,GPU-0123=1GiB" in text
    assert text.count("which this process cannot see") == 2
    assert "names device 2," in text
    assert "names device GPU-0123," in text


@pytest.mark.governed(VRAMGOV_LIMIT="256M")
def test_asking_nvml_during_another_threads_capture_does_not_ruin_it():
    gpu.use_primary_context()
    new("cuMemAllocFromPoolAsync", 32 * MIB, gpu.retaining_pool(), 0)
    _, view = gpu.captured(gpu.stream(), lambda: gpu.on_another_thread(nvml_mib, nvml_card(0)))
    assert view == (224, 256)
