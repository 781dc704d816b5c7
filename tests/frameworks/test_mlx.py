"""Real MLX on the CPU, with plain LD_PRELOAD and no simulator. Figures are MiB."""

import json
import os
import re
import shutil
import subprocess
import sys

from gpu import OUT_OF_MEMORY
from launch import BUILD, DEPS, HOST_LIBRARY, LIBRARY, ROOT, launch

CEILING = 256
HUGE = 64 * 1024
QUICK_IDLE = {"VRAMGOV_IDLE_TRIM": "5ms"}
PATH = DEPS / "mlx-cpu/packages", ROOT / "tests/support", ROOT / "examples"


def python(*command, governed=True, driver=None, **variables):
    defaults = {"VRAMGOV_CACHE_LIMIT": "256M", "PYTHONPATH": os.pathsep.join(map(str, PATH))}
    defaults["preload"] = LIBRARY if governed else None
    return launch(sys.executable, *command, driver=driver, **defaults | variables)


def run(*scenario, **variables):
    done = python(ROOT / "tests/frameworks/programs/mlx_scenarios.py", *scenario, **variables)
    assert not re.search(r"\] (warn|error): ", done.stderr)
    return json.loads(done.stdout)


def test_changing_shapes_stay_bounded_and_idle_empties_the_cache(record_property):
    bare, governed = (run("reranker", each, governed=each) for each in (False, True))
    scores = governed.pop("scores")
    assert scores == bare.pop("scores")
    assert len(set(scores)) > 500
    for name, each in ("bare", bare), ("governed", governed):
        figures = ", ".join(f"{figure} {mib:.0f}" for figure, mib in each.items())
        record_property("figures", f"mlx-cpu reranker, real RSS, {name}: {figures}")
    assert bare["rss_peak"] > 3 * 1024
    assert governed["rss_peak"] <= bare["live_peak"] + 2 * CEILING
    assert governed["cache_peak"] <= 1.5 * CEILING
    assert governed["idle_cache"] == 0


def test_with_the_host_library_what_mlx_releases_leaves_the_process(record_property):
    result = run("idle_rss", preload=HOST_LIBRARY, VRAMGOV_IDLE_TRIM="500ms")
    figures = ", ".join(f"{figure} {mib:.0f}" for figure, mib in result.items())
    record_property("figures", f"mlx-cpu reranker, real RSS, host library: {figures}")
    assert result["rss_peak"] <= result["live_peak"] + 2 * CEILING
    assert result["idle_rss"] < result["rss_before"] + 32


def test_the_oldest_buffer_goes_where_a_bare_limit_drops_the_newest():
    reused = run("eviction_order", HUGE, VRAMGOV_IDLE_TRIM="off")
    assert reused == {"90": True, "50": True, "70": True, "60": False}
    assert not run("eviction_order", CEILING, governed=False)["90"]


def test_a_lower_limit_of_the_programs_wins_and_it_reads_back_its_own():
    bare, governed = (run("own_limit", governed=each) for each in (False, True))
    assert governed == bare
    assert governed["cached"] <= 30


def test_the_program_can_switch_its_cache_off_and_on():
    assert run("saved_and_restored_limit") == {"while_off": 0, "afterwards": 10}


def test_a_pause_brings_the_cache_down_to_the_ceiling():
    assert run("pause_over_the_ceiling", governed=False) == {"cached": 300}
    assert 300 - 90 <= run("pause_over_the_ceiling", VRAMGOV_IDLE_TRIM="off")["cached"] <= CEILING


def test_a_trim_does_not_swallow_the_programs_error():
    result = run("error_across_an_idle_trim", VRAMGOV_IDLE_TRIM="200ms")
    assert result == {"trimmed": True, "raised": True, "served": 3}


def test_threads_get_right_answers_during_trims():
    result = run("threads", VRAMGOV_CACHE_LIMIT="16M", VRAMGOV_IDLE_TRIM="500ms")
    assert result == {"right": 160, "emptied": True}


def test_what_is_freed_long_after_its_eval_is_trimmed_too():
    assert run("dropped_after_the_idle_trim", **QUICK_IDLE) == {"emptied": True}


def test_a_worker_forked_before_the_first_eval_is_governed():
    assert run("worker_forked_after_setting_the_limit") == {"status": 0}


def test_so_is_one_forked_after_it():
    assert run("worker_forked_after_the_first_eval", VRAMGOV_IDLE_TRIM="200ms") == {"status": 0}


def test_the_limit_holds_in_a_worker_forked_after_an_eval():
    variables = {"driver": BUILD / "sim", "VRAMGOV_LIMIT": "64M", "VRAMGOV_LOG": "error"}
    result = run("cuda_in_workers_forked_during_trims", **variables, **QUICK_IDLE)
    assert result == {"results": [OUT_OF_MEMORY]}


def test_two_copies_each_get_their_own_calls(tmp_path):
    """As when another package brings MLX under a name of its own."""
    copy = shutil.copytree(DEPS / "mlx-cpu/packages", tmp_path / "packages")
    for path in *copy.glob("mlx/core.*.so"), copy / "mlx/lib/libmlx.so":
        path.write_bytes(path.read_bytes().replace(b"libmlx.so\0", b"libml2.so\0"))
    (copy / "mlx/lib/libmlx.so").rename(copy / "mlx/lib/libml2.so")
    script = (
        ROOT / "tests/frameworks/programs/mlx_scenarios.py",
        "two_copies",
        copy / "mlx/lib/libml2.so",
    )
    bare, governed = (python(*script, governed=each) for each in (False, True))
    assert governed.stdout == bare.stdout
    assert governed.stderr.count("more than one copy of MLX") == 1


def test_a_bad_limit_does_not_end_a_program_on_the_cpu():
    script = ROOT / "tests/frameworks/programs/mlx_scenarios.py", "own_limit"
    assert "write 25%" in python(*script, VRAMGOV_LIMIT="0.25").stderr


def test_forks_during_trims():
    assert run("forks", **QUICK_IDLE) == {"statuses": [0]}


def test_adapters_off_leaves_mlx_alone():
    scenario = "eviction_order", HUGE
    assert all(run(*scenario, VRAMGOV_ADAPTERS="off").values())


def test_importing_mlx_is_silent_and_threadless():
    script = ROOT / "tests/frameworks/programs/mlx_scenarios.py", "imported_only"
    bare, governed = (python(*script, governed=each) for each in (False, True))
    assert (governed.stdout, governed.stderr) == (bare.stdout, bare.stderr)


def test_cuda_is_still_governed_when_mlx_came_first():
    result = run("before_cuda", driver=BUILD / "sim", VRAMGOV_IDLE_TRIM="2s")
    assert result == {"allocations": 1, "emptied": True}


def test_the_pause_example_runs():
    done = python(ROOT / "examples/mlx_pauses.py", 0.03, "--repeats=1", governed=False)
    assert len(re.findall(r"^ +\d\.\d +[\d.]+ +[\d.]+$", done.stdout, re.M)) == 6
    assert done.stderr.count("VRAMGOV_KEEP_ALIVE=3m has no effect here") == 1


def test_the_cuda_wheel_exports_what_the_adapter_hooks_and_calls():
    library = DEPS / "mlx-cuda/packages/mlx/lib/libmlx.so"
    exports = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()
    source = "".join(path.read_text() for path in (ROOT / "shim/adapters/mlx").glob("*.c"))
    names = re.findall(r'(?:MLX_CORE|EITHER_NAME)\("(\w+)"\)', source)
    assert len(names) > 8
    assert [name for name in names if f"_ZN3mlx4core{name}" not in exports] == []
