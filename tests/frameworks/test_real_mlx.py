"""Real MLX: on a Mac's GPU, real or virtual, and on Linux on the CPU. Figures are MiB."""

import json
import os
import platform
import subprocess
import sys

import pytest
from launch import BUILD, DEPS, LIBRARY, ON_A_MAC, ROOT, environment, launch
from simulator import MIB, eventually

PATH = DEPS / ("mlx-metal" if ON_A_MAC else "mlx-cpu") / "packages", ROOT / "tests/support"
USUAL = {"driver": None, "PYTHONPATH": os.pathsep.join(map(str, PATH))}
SCENARIOS = sys.executable, ROOT / "tests/frameworks/programs/portable_scenarios.py"
GOVERNING = "governing Metal memory" if ON_A_MAC else "governing MLX memory"
COMMAND = BUILD / "vramgov"

needs_metal = pytest.mark.skipif(not ON_A_MAC, reason="the limit is not for the CPU")
needs_apple_silicon = pytest.mark.skipif(platform.machine() != "arm64", reason="it needs a Mac")


def run(scenario, preload=LIBRARY, **variables):
    done = launch(*SCENARIOS, scenario, preload=preload, **USUAL, **variables)
    assert (GOVERNING in done.stderr) == bool(preload), done.stderr
    assert "cannot hook" not in done.stderr
    return json.loads(done.stdout)


def assert_the_ceiling_holds(library):
    bare = run("growing_requests", preload=None)
    governed = run("growing_requests", library, VRAMGOV_CACHE_LIMIT="64M", VRAMGOV_IDLE_TRIM="off")
    assert governed["answers"] == bare["answers"]
    assert bare["peak"] >= 700
    # The ceiling and a half, one cached buffer, one live one, and Metal's own.
    assert governed["peak"] <= 96 + 38 + 38 + 64
    assert governed["cached"] > 0


def test_the_ceiling_holds():
    assert_the_ceiling_holds(LIBRARY)


def test_idle_empties_the_cache():
    result = run("idle", VRAMGOV_CACHE_LIMIT="off", VRAMGOV_IDLE_TRIM="3s")
    assert result["peak"] > 128
    assert result["cached"] == 0
    assert result["held"] < result["peak"] / 4


def test_without_a_limit_every_array_fits():
    assert run("filling") == {"count": 16, "afterwards": 48 * MIB // 4 - 1}


@needs_metal
def test_the_limit_refuses_and_the_program_goes_on():
    result = run("filling", VRAMGOV_LIMIT="272M")
    assert result == {"count": 8, "afterwards": 48 * MIB // 4 - 1}


def test_trims_take_nothing_from_async_eval_under_the_debug_layer():
    """MLX's command buffers retain nothing. The layer aborts if one of them loses a buffer."""
    bare = run("work_in_flight", preload=None, MTL_DEBUG_LAYER=1)
    trims = {"VRAMGOV_CACHE_LIMIT": "4M", "VRAMGOV_IDLE_TRIM": "1ms"}
    governed = run("work_in_flight", MTL_DEBUG_LAYER=1, **trims)
    assert governed["answers"] == bare["answers"]
    assert governed["cache_peak"] < bare["cache_peak"] / 4


def test_the_command_starts_shows_and_trims_a_server():
    def vramgov(*words):
        return launch(COMMAND, *words, preload=None, driver=None).stdout

    def row():
        rows = json.loads(vramgov("status", "--json"))
        return next((each for each in rows if each["pid"] == pid and each["responding"]), {})

    words = [COMMAND, "run", "--idle-trim", "off", "--", *SCENARIOS, "serving"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, env=environment(preload=None, **USUAL), **pipes) as server:
        pid = int(server.stdout.readline())
        assert eventually(lambda: row().get("cached_bytes", 0) >= 8 * MIB)
        report = vramgov("doctor", pid)
        assert "has loaded" in report
        assert "replaced" not in report
        vramgov("trim", pid)
        assert eventually(lambda: row().get("cached_bytes") == 0)
        server.communicate()
    assert server.returncode == 0


@needs_apple_silicon
def test_the_arm64_slice_governs_too(tmp_path):
    """Where it can, dyld takes the arm64e slice, so the other tests may never run this one."""
    thin = tmp_path / LIBRARY.name
    subprocess.run(["lipo", LIBRARY, "-thin", "arm64", "-output", thin], check=True)
    assert_the_ceiling_holds(thin)


@needs_apple_silicon
def test_apples_own_programs_survive_the_preload():
    """They are arm64e, and dyld kills one that cannot load what is inserted."""
    if "DYLD_UNUSED" not in launch("/usr/bin/env", preload=None, DYLD_UNUSED=1).stdout:
        pytest.skip("System Integrity Protection keeps the preload from Apple's programs")
    assert str(LIBRARY) in launch("/usr/bin/env").stdout
