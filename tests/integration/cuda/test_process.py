"""vramgov is a guest: silent where there is no GPU, and harmless across fork and exit."""

import ctypes
import os
import signal
import sys
import time

import gpu
import pytest
from launch import KEEPING_FIRST_FREES, LIBRARY, launch, program
from simulator import MIB, eventually, mib, stat, worker_status

SCRIPTS = {
    "sh": ["sh", "-c", "echo out; echo err >&2; ls /proc/$$/task | wc -l; umask; exit 3"],
    "python": [
        sys.executable,
        "-c",
        "import ctypes, os, sys, zlib\n"
        "print(hasattr(ctypes.CDLL(None), 'cuMemAlloc_v2'), os.listdir('/proc/self/fd'))\n"
        "print(len(os.listdir('/proc/self/task')), 'thread', file=sys.stderr)\n"
        "print([l for l in open('/proc/self/status') if l[:6] in ('SigBlk', 'SigIgn', 'SigCgt')])\n"
        "sys.exit(3)",
    ],
}


@pytest.mark.not_under("thread", reason="a shell does not start with its runtime preloaded")
@pytest.mark.parametrize("name", SCRIPTS)
def test_without_a_gpu_it_is_byte_identical_and_threadless(name, tmp_path):
    noisy = {"VRAMGOV_LOG": "trace", "VRAMGOV_CACHE_LIMIT": "wrong", "LD_BIND_NOW": 1}
    bare, governed = (
        launch(*SCRIPTS[name], status=3, preload=preload, driver=None, cwd=tmp_path, **noisy)
        for preload in (None, LIBRARY)
    )
    assert (governed.stdout, governed.stderr) == (bare.stdout, bare.stderr)
    assert "\n1\n" in governed.stdout or governed.stderr == "1 thread\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.governed(**KEEPING_FIRST_FREES, VRAMGOV_IDLE_TRIM="20ms", VRAMGOV_STATE_DIR="off")
def test_the_worker_starts_late_blocks_signals_and_then_sleeps():
    gpu.use_primary_context()
    block = gpu.allocate(MIB)
    assert len(os.listdir("/proc/self/task")) == 1
    gpu.free(block)
    assert eventually(lambda: mib("used") == 0)
    time.sleep(0.2)

    (before,) = worker_status()
    time.sleep(0.4)
    (after,) = worker_status()
    assert after["voluntary_ctxt_switches"] == before["voluntary_ctxt_switches"]
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM:
        assert int(after["SigBlk"], 16) >> (number - 1) & 1
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()


@pytest.mark.governed(VRAMGOV_LOG="trace", VRAMGOV_LOG_FILE="/nonexistent/log")
def test_errno_is_left_alone():
    ctypes.set_errno(4242)
    gpu.use_primary_context()
    gpu.allocate_and_free(1)
    assert ctypes.get_errno() == 4242


@pytest.mark.governed(**KEEPING_FIRST_FREES)
def test_a_child_forked_before_the_first_gpu_call_is_governed():
    assert gpu.attempt("cuMemAlloc_v2", gpu.out(), 1) == gpu.NOT_INITIALIZED
    if (child := os.fork()) == 0:
        gpu.use_primary_context()
        for _ in range(5):
            gpu.allocate_and_free(1)
        os._exit(stat("allocations"))
    assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == 1


# Its threads need 48 MiB at most, so on a card of that size only the cache could fail them.
BUSY = {"CUDASIM_MEMORY": "48M", "VRAMGOV_CACHE_LIMIT": "8M", "VRAMGOV_IDLE_TRIM": "1ms"}


def test_a_thousand_forks_under_load():
    """A child has lost its parent's other threads, so what they held would count as leaked."""
    settings = {"CUDASIM_MEMORY": "64M", "LSAN_OPTIONS": "detect_leaks=0"}
    done = launch(program("cuda/stress"), "forks", **BUSY | settings)
    assert done.stdout == "1000 children exited\n"
    assert done.stderr.count("exit:") == 1


def test_threads_never_share_a_block_or_lose_one():
    done = launch(program("cuda/stress"), "threads", **BUSY)
    assert done.stdout == "0 bytes left\n"


def test_captures_survive_threads_that_free():
    assert launch(program("cuda/stress"), "captures", **BUSY).stdout == "500 captures intact\n"


@pytest.mark.parametrize("how", ["busy", "stuck", "driver_gone"])
def test_exit_while_the_worker_is_busy(how):
    """A stuck worker would take ten minutes, so the timeout tells waiting from not waiting."""
    done = launch(
        program("cuda/exiting"),
        how,
        status=7,
        timeout=60,
        VRAMGOV_IDLE_TRIM="1ms",
        **KEEPING_FIRST_FREES,
    )
    late_free = 4 if how == "driver_gone" else 0
    assert done.stdout == ("" if how == "stuck" else f"late free gave {late_free}\n")
    assert "warn" not in done.stderr
