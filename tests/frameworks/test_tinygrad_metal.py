"""tinygrad's real Metal allocator on the stand-ins, with the retry adapter. Figures are MiB."""

import json
import sys

import metal
from launch import DEPS, ROOT, launch

CEILING = 256


def run(scenario, governed=True, **variables):
    defaults = {
        "VRAMGOV_CACHE_LIMIT": "256M",
        "VRAMGOV_ADAPTERS": "retry",
        "PYTHONPATH": f"{DEPS / 'tinygrad/packages'}:{ROOT / 'tests/support'}",
        "MTLCOMPILER_PATH": metal.BUILT / "libtinygrad_glue.so",
        # dyld interposes lookups by handle as well. Linux must be pointed at the hooks.
        "METAL_PATH": metal.LIBRARY if governed else metal.FRAMEWORK,
    }
    script = ROOT / "tests/frameworks/programs/tinygrad_metal.py"
    preload = metal.LIBRARY if governed else None
    done = launch(sys.executable, script, scenario, preload=preload, **defaults | variables)
    return json.loads(done.stdout), done.stderr


def test_random_shapes_stay_bounded(record_property):
    bare, governed = (run("random_shapes", each)[0] for each in (False, True))
    record_property("figures", f"tinygrad on Metal stand-ins: bare {bare} | governed {governed}")
    assert governed["peak"] <= 2 * bare["live_peak"] + CEILING
    assert bare["peak"] > 50 * 1024


def test_a_steady_workload_makes_no_extra_allocations():
    assert run("steady")[0] == run("steady", governed=False)[0]


def test_the_limit_alone_bounds_it():
    result, _ = run("random_shapes", VRAMGOV_ADAPTERS="off", VRAMGOV_LIMIT="2G")
    assert 1024 < result["peak"] <= 2048


def test_without_the_retry_adapter_it_is_told_so():
    result, log = run("random_shapes", VRAMGOV_ADAPTERS="auto")
    assert result["peak"] > 50 * 1024
    assert log.count("For tinygrad, set VRAMGOV_ADAPTERS=retry") == 1
