"""Many processes, fork, unloading, exit and what a program can notice of its guest."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import metal
import pytest
from hosts import BUILT, SUPPORT, scenarios, with_and_without
from launch import KEEPING_FIRST_FREES, LIBRARY, environment, launch, program

CHILDREN = 200


@contextmanager
def running(*command, stdin=subprocess.PIPE, **variables):
    env = environment(**variables)
    with subprocess.Popen(
        command, env=env, stdin=stdin, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def outputs_of_a_crowd(**variables):
    """Each child waits for the same pipe to close."""
    command = "sh", "-c", 'read -r _; exec "$0" linked', program("routes")
    barrier, opener = os.pipe()
    with ExitStack() as stack:
        children = [
            stack.enter_context(running(*command, stdin=barrier, **variables))
            for _ in range(CHILDREN)
        ]
        os.close(barrier)
        os.close(opener)
        assert [child.wait(timeout=120) for child in children] == [0] * CHILDREN
        return {child.stdout.read() for child in children}


def test_a_crowd_starts_beside_a_stopped_and_a_killed_process(tmp_path):
    """The log file is all that governed processes share."""
    log = tmp_path / "log"
    victim = *scenarios("host"), "stall_in_a_free"
    settings = {
        "VRAMGOV_LOG_FILE": log,
        "VRAMGOV_IDLE_TRIM": "1ms",
        **SUPPORT,
    } | KEEPING_FIRST_FREES
    with running(*victim, **settings) as stopped, running(*victim, **settings) as killed:
        for child, number in (stopped, signal.SIGSTOP), (killed, signal.SIGKILL):
            assert child.stdout.readline() == "stalled\n"
            child.send_signal(number)
        assert outputs_of_a_crowd(preload=None) == {"100 driver allocations\n"}
        outputs = outputs_of_a_crowd(VRAMGOV_LOG_FILE=log, VRAMGOV_IDLE_TRIM="off")
    assert outputs == {"2 driver allocations\n"}
    totals = r"^vramgov\[routes:\d+\] info: exit: 2 blocks from the driver, 98 reused"
    assert len(re.findall(totals, log.read_text(), re.M)) == CHILDREN


@with_and_without
def test_children_forked_under_load_can_load_a_library(preload):
    """Without reuse, each allocation has vramgov ask the loader for news."""
    done = launch(BUILT / "forks", BUILT / "libbackend.so", preload=preload, VRAMGOV_REUSE="off")
    assert done.stdout == "300 children exited\n"


def test_dlclose_leaves_the_worker_its_code():
    command = *scenarios("host"), "unload_before_the_trim", LIBRARY
    done = launch(*command, preload=None, VRAMGOV_IDLE_TRIM="100ms", **SUPPORT)
    assert done.stdout == "true\n"
    assert "replaces dlsym" not in done.stderr


@pytest.mark.parametrize("preload", [None, metal.LIBRARY], ids=["bare", "governed"])
def test_exit_with_a_resident_set_does_not_wait_for_the_next_beat(preload):
    """That is an hour away, so the timeout tells waiting from not waiting."""
    script = (
        "import metal\n"
        "device = metal.default_device()\n"
        "metal.resident_set(device, metal.buffer(device, 4096))\n"
        "metal.submit(metal.send(device, 'newCommandQueue'))\n"
        "exit(7)"
    )
    settings = {"VRAMGOV_KEEP_ALIVE": "forever", "VRAMGOV_HEARTBEAT": "1h", **SUPPORT}
    done = launch(sys.executable, "-c", script, status=7, timeout=60, preload=preload, **settings)
    assert ("info: exit:" in done.stderr) == bool(preload)


def test_at_the_loudest_level_stdout_signals_and_children_are_unchanged():
    settings = {"VRAMGOV_LOG": "trace", "VRAMGOV_IDLE_TRIM": "1ms", **SUPPORT}
    settings["VRAMGOV_STATE_DIR"] = "off"  # the mailbox is a descriptor
    bare, governed = (
        launch(*scenarios("host"), "work_and_start_a_child", preload=preload, **settings)
        for preload in (None, LIBRARY)
    )
    assert "trace:" in governed.stderr
    assert governed.stdout == bare.stdout


@pytest.mark.parametrize("reuse", ["on", "off"])
def test_a_signal_handler_may_exit_in_the_middle_of_a_hot_path(reuse):
    """About one signal in three finds a lock held."""
    settings = {"driver": program("quick"), "VRAMGOV_REUSE": reuse}
    for _ in range(25):
        done = launch(program("faults/interrupted"), status=signal.SIGALRM, timeout=30, **settings)
        assert "exit: " in done.stderr
