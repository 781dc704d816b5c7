"""Starts programs with or without vramgov and the simulator."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
DEPS = ROOT / "build/deps"
ON_A_MAC = sys.platform == "darwin"
LIBRARY = BUILD / ("libvramgov.dylib" if ON_A_MAC else "libvramgov.so")
PRELOAD = "DYLD_INSERT_LIBRARIES" if ON_A_MAC else "LD_PRELOAD"

# Whatever the developer's shell has set must not decide a test.
NOT_INHERITED = ("VRAMGOV_", "CUDASIM_", "METALSIM_", "MTL_", "PYTORCH_", PRELOAD)


def environment(preload=LIBRARY, driver=BUILD / "sim", **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    if preload:
        env[PRELOAD] = str(preload)
    if driver:
        env["LD_LIBRARY_PATH"] = str(driver)
    return env | {name: str(value) for name, value in variables.items()}


def launch(*command, status=0, timeout=120, cwd=None, **variables):
    """Fails unless the command ends with `status`."""
    done = subprocess.run(
        [str(word) for word in command],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def program(name):
    return BUILD / "tests" / name


def growth_peaks(server, **variables):
    """The most MiB that a build of examples/growth needed, and the most that it held."""
    lines = launch(server, **variables).stdout.splitlines()[1:]
    return [max(int(line.split()[column]) for line in lines) for column in (0, 1)]
