"""The limit on Metal. How much still fits under it shows how much vramgov has counted."""

import ctypes
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import metal
import pytest
from launch import BUILD, ON_A_MAC, growth_peaks
from metal import buffer, release, send
from metal_features import is_supported
from metal_marks import (
    bare_and_governed,
    governed,
    needs,
    needs_standins,
    plain_and_wrapped,
)
from simulator import MIB

LIMIT = {"VRAMGOV_LIMIT": "64M"}


def room_mib(device):
    """Fills the device a MiB at a time, and empties it again."""
    held = []
    while len(held) < 1000 and (one := buffer(device, MIB)):
        held.append(one)
    release(*held)
    return len(held)


@needs_standins
@pytest.mark.parametrize(
    ("variables", "features"),
    [
        ({}, ["heaps", "views", "residency_sets"]),
        ({"METALSIM_MACOS_14": 1}, ["heaps", "views"]),
        ({"METALSIM_VIRTUAL": 1}, ["heaps", "views"]),
    ],
)
def test_the_probes_that_gate_tests_on_a_mac_follow_the_device(variables, features):
    every = "heaps", "views", "residency_sets"
    assert [each for each in every if is_supported(each, **variables)] == features


ENTRIES = {
    "default": lambda: [metal.default_device()],
    "all": lambda: metal.devices(metal.c("MTLCopyAllDevices")),
    "observer": lambda: metal.devices(
        metal.c("MTLCopyAllDevicesWithObserver", ctypes.byref(metal.WORD()), 0)
    ),
}


@governed(**LIMIT)
@pytest.mark.parametrize(
    "entry", ["default", "all", pytest.param("observer", marks=needs_standins)]
)
def test_every_way_to_a_device_is_hooked(entry):
    devices = ENTRIES[entry]()
    assert {room_mib(device) for device in devices} == {64}
    assert {send(device, "recommendedMaxWorkingSetSize") for device in devices} == {64 * MIB}


@plain_and_wrapped(**LIMIT)
def test_a_buffer_counts_until_its_dealloc(layer):
    """Every device has these."""
    device = metal.default_device()
    held = buffer(device, 60 * MIB)
    assert room_mib(device) == 4
    release(held)
    assert room_mib(device) == 64


@needs("heaps", "views")
@plain_and_wrapped(**LIMIT)
def test_each_kind_counts_once_until_its_dealloc(layer):
    device, pages = metal.default_device(), metal.host_memory(16 * MIB)
    plain = buffer(device, 2 * MIB)
    copied = send(device, "newBufferWithBytes:length:options:", pages, 4 * MIB, 0)
    heap = metal.heap(device, 8 * MIB)
    inside = send(heap, "newBufferWithLength:options:", 4 * MIB, 0)
    view = metal.view(device, pages, 16 * MIB)
    assert room_mib(device) == 64 - 2 - 4 - 8 - 16

    send(plain, "retain")
    release(plain, copied, inside, view)
    assert room_mib(device) == 64 - 2 - 8
    release(plain, heap)
    assert room_mib(device) == 64


@plain_and_wrapped(**LIMIT)
def test_each_kind_is_refused_past_the_limit_and_costs_nothing_then(layer, capfd):
    device, pages = metal.default_device(), metal.host_memory(8 * MIB)
    buffer(device, 60 * MIB)
    assert not buffer(device, 4 * MIB + 1)
    assert not send(device, "newBufferWithBytes:length:options:", pages, 5 * MIB, 0)
    assert not metal.heap(device, 8 * MIB)
    assert not metal.view(device, pages, 8 * MIB)
    assert not buffer(device, 2**64 - 1)
    assert room_mib(device) == 4
    log = capfd.readouterr().err
    assert "warn: refusing 4.0MiB on device 0: 60MiB is live and 0B is cached, and the limit" in log


@needs("views")
@governed(**LIMIT)
def test_overlapping_views_count_each_byte_once():
    device, pages = metal.default_device(), metal.host_memory(64 * MIB)
    first, second = (metal.view(device, pages + start * MIB, 40 * MIB) for start in (0, 20))
    assert room_mib(device) == 4
    release(first)
    assert room_mib(device) == 24
    release(second)
    assert room_mib(device) == 64


@needs_standins
@plain_and_wrapped(**LIMIT)
def test_a_subclass_and_its_superclass_each_count_once_and_apart(layer):
    first, second = metal.devices(metal.c("MTLCopyAllDevices"))
    buffer(first, 10 * MIB)
    buffer(second, 20 * MIB)
    assert (room_mib(first), room_mib(second)) == (54, 44)
    assert metal.stat("used") == 30 * MIB


@needs_standins
@governed()
def test_an_inherited_method_is_hooked_on_the_subclass_alone():
    def library_of(name):
        selector = metal.c("sel_registerName", b"newBufferWithLength:options:")
        method = metal.c("class_getMethodImplementation", metal.c("objc_getClass", name), selector)
        place = (ctypes.c_char_p * 4)()
        metal.c("dladdr", method, place)
        return os.path.basename(place[0])

    metal.default_device()
    assert library_of(b"SimDevice") == b"libvramgov.so"
    assert library_of(b"SimBaseDevice") == b"libMetal.so"


@needs_standins
@governed(**LIMIT)
def test_what_metal_itself_refuses_costs_nothing():
    device = metal.default_device()
    assert not buffer(device, 0)
    assert not metal.view(device, metal.host_memory(8 * MIB) + 1, 4 * MIB)
    assert room_mib(device) == 64


@needs_standins
@governed(**LIMIT, VRAMGOV_ADAPTERS="retry", VRAMGOV_CACHE_LIMIT="1M")
def test_apples_own_code_is_counted_but_never_refused():
    device = metal.default_device()
    assert buffer(device, MIB)
    assert metal.c("metalsim_system_buffer", device, 100 * MIB)
    assert not buffer(device, MIB)
    assert not buffer(device, MIB)


@needs_standins
@governed(VRAMGOV_ADAPTERS="retry", VRAMGOV_CACHE_LIMIT="16M")
def test_apples_own_code_does_not_use_up_the_retry_adapters_refusal():
    device = metal.default_device()
    assert buffer(device, MIB)
    assert metal.c("metalsim_system_buffer", device, 20 * MIB)
    assert not buffer(device, MIB)
    assert buffer(device, MIB)


@needs_standins
@governed(VRAMGOV_LIMIT="12.5%")
def test_a_percentage_is_of_the_working_set():
    assert send(metal.default_device(), "recommendedMaxWorkingSetSize") == 12 * 1024 * MIB


@needs_standins
@governed(VRAMGOV_LIMIT="1T")
def test_the_working_set_is_never_raised():
    assert send(metal.default_device(), "recommendedMaxWorkingSetSize") == 96 * 1024 * MIB


@needs_standins
@governed(**LIMIT)
def test_racing_threads_never_pass_the_limit():
    device = metal.default_device()

    def churn(_):
        for _ in range(1500):
            if one := buffer(device, 24 * MIB):
                release(one)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    assert metal.stat("peak") <= 48 * MIB
    assert room_mib(device) == 64


@needs("residency_sets", "heaps")
@bare_and_governed(VRAMGOV_KEEP_ALIVE="on")
def test_nothing_is_retained_or_refused():
    device = metal.default_device()
    objects = buffer(device, 256 * MIB), metal.heap(device, MIB), metal.resident_set(device)
    assert [send(each, "retainCount") for each in objects] == [1, 1, 1]


@needs_standins
@governed(**LIMIT, METALSIM_FORWARDING=1)
def test_a_forwarding_wrapper_works_ungoverned_with_one_warning(capfd):
    assert all(buffer(metal.default_device(), 100 * MIB) for _ in range(3))
    assert capfd.readouterr().err.count("cannot hook -[DebugSimDevice") == 1


@needs_standins
@governed(**LIMIT, METALSIM_MACOS_14=1)
def test_a_system_without_the_newer_methods_is_governed_quietly(capfd):
    device = metal.default_device()
    assert "warn" not in capfd.readouterr().err
    assert room_mib(device) == 64


@needs_standins
@governed(**LIMIT, VRAMGOV_KEEP_ALIVE="on", VRAMGOV_HEARTBEAT="1ms")
def test_a_child_forked_during_a_beat_passes_everything_through():
    device = metal.default_device()
    residency = metal.resident_set(device, buffer(device, MIB))
    metal.control("request_ms", 5)
    metal.submit(send(device, "newCommandQueue"))
    for _ in range(50):
        if (child := os.fork()) == 0:
            signal.alarm(20)
            send(residency, "removeAllAllocations")
            os._exit(0 if buffer(device, 100 * MIB) else 1)
        assert os.waitpid(child, 0)[1] == 0


def test_the_demo_program_stays_within_its_need_plus_the_ceiling():
    server = BUILD / "examples/growth" if ON_A_MAC else metal.BUILT / "growth"
    needed, bare = growth_peaks(server, preload=None)
    _, held = growth_peaks(
        server, preload=metal.LIBRARY, VRAMGOV_ADAPTERS="retry", VRAMGOV_CACHE_LIMIT="256M"
    )
    assert held <= needed + 256 + 16 < bare / 5
