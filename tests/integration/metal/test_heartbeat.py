"""The heartbeat, under llama.cpp's sequence of calls. tests/unit has its exact schedule.

The stand-ins unwire after one second of the real clock, so these tests wait. They beat faster than
the default, which leaves a busy machine more slack.
"""

import os
import sys
import time

import metal
import pytest
from launch import ROOT, launch
from metal import buffer, control, release, send, stat, submit
from metal_marks import governed, needs, needs_standins, plain_and_wrapped
from simulator import MIB, eventually, log, worker_status

FOR_EVER = {"VRAMGOV_KEEP_ALIVE": "forever", "VRAMGOV_HEARTBEAT": "10ms"}
WEIGHTS = 64 * MIB


class Model:
    """No-copy buffers over mapped memory, in a set that is attached to no queue."""

    def __init__(self):
        self.device = metal.default_device()
        self.queue = send(self.device, "newCommandQueue")
        self.weights = metal.view(self.device, metal.host_memory(WEIGHTS), WEIGHTS)
        self.set = metal.resident_set(self.device, self.weights)

    def decode(self):
        submit(self.queue, "commandBufferWithUnretainedReferences")

    def unload(self):
        send(self.set, "endResidency")
        send(self.set, "removeAllAllocations")
        release(self.set, self.weights)


def beats_within(seconds):
    before = stat("requests")
    time.sleep(seconds)
    return stat("requests") - before


def starts_beating():
    before = stat("requests")
    return eventually(lambda: stat("requests") > before + 1)


def stops_beating():
    return eventually(lambda: beats_within(0.3) == 0)


@needs_standins
@governed(VRAMGOV_STATE_DIR="off")
def test_without_a_keep_alive_a_pause_unwires_and_no_thread_starts():
    Model().decode()
    assert stat("wired") == WEIGHTS
    time.sleep(1.2)
    assert (stat("wired"), stat("unwirings"), stat("requests")) == (0, 1, 1)
    assert len(os.listdir("/proc/self/task")) == 1


@needs_standins
@plain_and_wrapped(VRAMGOV_KEEP_ALIVE="2.5s", VRAMGOV_HEARTBEAT="100ms")
def test_memory_stays_wired_inside_the_keep_alive_and_only_then(layer):
    model = Model()
    for pause in 1.3, 2:
        model.decode()
        time.sleep(pause)
        assert (stat("wired"), stat("unwirings")) == (WEIGHTS, 0)

    assert eventually(lambda: stat("wired") == 0)
    assert stat("unwirings") == 1

    model.decode()
    time.sleep(2)
    assert (stat("wired"), stat("unwirings")) == (WEIGHTS, 1)


@needs("residency_sets", "views")
@plain_and_wrapped(**FOR_EVER, VRAMGOV_LOG="trace")
def test_it_beats_until_the_model_is_unloaded(layer):
    model = Model()
    model.decode()
    assert eventually(lambda: "requested residency" in log())
    model.unload()
    assert eventually(lambda: "nothing is resident" in log())
    assert "warn: " not in log()


def submit_by(route, device):
    kind, _, method = route.partition(" ")
    queue = send(device, kind, 0, 0)
    if method.startswith("commit"):
        send(queue, method, 0, 0, 0)
    else:
        submit(queue, method, 0)


@needs_standins
@governed(**FOR_EVER)
@pytest.mark.parametrize(
    "route",
    [
        "newCommandQueue commandBuffer",
        "newCommandQueueWithMaxCommandBufferCount: commandBufferWithUnretainedReferences",
        "newCommandQueueWithDescriptor: commandBufferWithDescriptor:",
        "newMTL4CommandQueue commit:count:",
        "newMTL4CommandQueueWithDescriptor:error: commit:count:options:",
    ],
)
def test_every_kind_of_submission_starts_it_and_nothing_else_does(route):
    device = metal.default_device()
    metal.resident_set(device, buffer(device, MIB))
    assert beats_within(0.1) == 0
    submit_by(route, device)
    assert starts_beating()


@needs_standins
@governed(VRAMGOV_KEEP_ALIVE="500ms", VRAMGOV_HEARTBEAT="10ms", VRAMGOV_IDLE_TRIM="50ms")
def test_it_is_not_itself_activity_and_sleeps_once_expired():
    Model().decode()
    assert eventually(lambda: stat("requests") > 1)
    assert stops_beating()
    (before,) = worker_status()
    time.sleep(0.5)
    (after,) = worker_status()
    assert after["voluntary_ctxt_switches"] == before["voluntary_ctxt_switches"]


@needs_standins
@governed(**FOR_EVER)
def test_only_sets_that_the_program_has_made_resident_are_requested():
    model = Model()
    never_requested = send(model.device, "newResidencySetWithDescriptor:error:", 0, 0)
    send(never_requested, "addAllocation:", buffer(model.device, MIB))
    send(never_requested, "commit")
    model.decode()
    assert starts_beating()
    assert stat("wired") == WEIGHTS
    send(model.set, "endResidency")
    assert (beats_within(0.2), stat("wired")) == (0, 0)
    send(model.set, "requestResidency")
    assert starts_beating()


@needs_standins
@plain_and_wrapped(VRAMGOV_KEEP_ALIVE="forever", VRAMGOV_HEARTBEAT="1ms")
def test_it_holds_nothing_alive_and_takes_turns_with_the_program(layer):
    device = metal.default_device()
    submit(send(device, "newCommandQueue"))
    control("request_ms", 1)
    objects, own_requests = stat("objects"), 0
    while stat("requests") - own_requests < 300:
        member = buffer(device, MIB)
        residency = metal.resident_set(device, member)
        own_requests += 1
        for _ in range(20):
            send(residency, "removeAllocation:", member)
            send(residency, "addAllocation:", member)
            send(residency, "commit")
        release(member, residency)  # without endResidency
        assert stat("used") == 0
    assert stat("overlaps") == 0
    assert stat("objects") == objects + own_requests  # the descriptors


@needs_standins
@governed(VRAMGOV_KEEP_ALIVE="forever", VRAMGOV_HEARTBEAT="1ms")
def test_questions_to_a_set_take_turns_with_a_beat_too():
    """Until 0.32.1, MLX asks its set for its size at every allocation."""
    model = Model()
    control("request_ms", 2)
    model.decode()
    while stat("requests") < 50:
        assert send(model.set, "allocatedSize") == WEIGHTS
        assert send(model.set, "allocationCount") == 1
        assert send(model.set, "containsAllocation:", model.weights)
        send(model.set, "allAllocations")
        time.sleep(0.001)
    assert stat("overlaps") == 0


@needs_standins
@governed(VRAMGOV_KEEP_ALIVE="forever", VRAMGOV_HEARTBEAT="1ms")
def test_beats_slower_than_their_period_do_not_lock_the_program_out():
    model = Model()
    control("request_ms", 100)
    model.decode()
    assert starts_beating()
    before = stat("requests")
    for _ in range(5):
        send(model.set, "commit")
    assert stat("requests") - before <= 10


@needs_standins
@governed(**FOR_EVER)
def test_it_backs_off_under_memory_pressure():
    Model().decode()
    assert starts_beating()
    control("pressure", 2)
    assert eventually(lambda: stat("wired") == 0)
    assert log().count("short of memory") == 1
    control("pressure", 1)
    assert eventually(lambda: stat("wired") == WEIGHTS)


@governed(**FOR_EVER, VRAMGOV_LOG="trace")
def test_with_nothing_resident_it_says_so_once_when_work_goes_on():
    """llama.cpp submits once before it has mapped its weights, which deserves no warning."""

    def beats_go_by():
        before = log().count("nothing is resident")
        return eventually(lambda: log().count("nothing is resident") > before + 2)

    queue = send(metal.default_device(), "newCommandQueue")
    for warnings in 0, 1, 1:
        submit(queue)
        assert beats_go_by()
        assert log().count("warn: ") == log().count("nothing to keep resident") == warnings


@governed(VRAMGOV_WIRE="1G")
def test_wire_without_mlx_says_why_it_cannot():
    submit(send(metal.default_device(), "newCommandQueue"))
    assert eventually(lambda: "VRAMGOV_WIRE has no effect here" in log())


STUCK_BEAT = """
import metal, simulator
device = metal.default_device()
metal.resident_set(device, metal.buffer(device, 4096))
metal.control("request_ms", 600_000)
metal.submit(metal.send(device, "newCommandQueue"))
assert simulator.eventually(lambda: metal.stat("requests") == 2)
"""


@needs_standins
def test_exit_does_not_wait_for_a_beat():
    """The beat would take ten minutes, so the timeout tells waiting from not waiting."""
    variables = FOR_EVER | {"PYTHONPATH": ROOT / "tests/support"}
    done = launch(sys.executable, "-c", STUCK_BEAT, preload=metal.LIBRARY, timeout=60, **variables)
    assert "info: exit:" in done.stderr
