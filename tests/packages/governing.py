"""Whether an installed vramgov governs, as the simulator's books and the kernel's RSS show it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from launch import BUILD, environment, growth_peaks

SERVER = Path(__file__).parent / "programs/server.py"


def assert_governs_the_gpu(vramgov, growth=(BUILD / "examples/growth",), **options):
    settings = "--cache-limit", "256M", "--adapters", "retry"
    needed, held = growth_peaks(*vramgov, "run", *settings, "--", *growth, preload=None, **options)
    assert needed <= held <= needed + 256 + 16
    assert growth_peaks(*growth, preload=None, **options)[1] > 4 * held


def assert_governs_the_host(vramgov, heap=(BUILD / "examples/heap",), **options):
    settings = "--host", "--cache-limit", "32M"
    needed, held = growth_peaks(*vramgov, "run", *settings, "--", *heap, preload=None, **options)
    assert held <= needed + 32 + 16
    assert growth_peaks(*heap, preload=None, **options)[1] > 2 * held


def driver_allocations(server):
    """Sends a request to a server, and returns its answer."""
    print(file=server.stdin, flush=True)
    return int(server.stdout.readline())


@contextmanager
def serving(*launcher, **variables):
    """A server that has answered one request. It must end well."""
    command = *launcher, sys.executable, SERVER
    env = environment(preload=None, **variables, VRAMGOV_IDLE_TRIM="off")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as server:
        assert driver_allocations(server) == 1
        yield server
    assert server.returncode == 0
