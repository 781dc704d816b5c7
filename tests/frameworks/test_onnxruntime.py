"""ONNX Runtime's GPU wheel, unmodified, on the simulator. Figures are MiB."""

import pytest
from launch import BUILD, DEPS, HOST_LIBRARY
from verdicts import TIGHT_CEILING, advice, figures, limited_to

LIBRARIES = [DEPS / name / "packages/nvidia/cu13/lib" for name in ("onnxruntime", "torch-new")]


@pytest.fixture
def run(run_client):
    def run(scenario, **variables):
        variables["LD_LIBRARY_PATH"] = ":".join(map(str, [BUILD / "sim/cudnn", *LIBRARIES]))
        return run_client(
            "onnxruntime torch-new", "onnxruntime_scenarios.py", scenario, **variables
        )

    return run


def test_the_ceiling_changes_nothing_and_its_advice_works(run, record_property):
    bare, _ = run("defaults", governed=False)
    governed, log = run("defaults", **TIGHT_CEILING)
    advised, _ = run("as_advised")
    record_property("figures", figures("ONNX Runtime", bare=bare, advised=advised))
    assert governed == bare
    assert bare["failed"] == advised["failed"] == 0
    assert "kSameAsRequested" in advice(log) and "enable_memory_arena_shrinkage" in advice(log)
    assert advised["peak"] < 0.6 * bare["peak"]
    assert advised["held"] < 0.1 * bare["held"]


def test_with_the_advised_options_the_own_cache_does_not_raise_the_peak(run, record_property):
    bare, _ = run("as_advised", governed=False)
    governed, _ = run("as_advised", VRAMGOV_CACHE_LIMIT="")
    record_property("figures", figures("ONNX Runtime, advised", bare=bare, defaults=governed))
    assert governed["failed"] == 0
    assert governed["peak"] <= bare["peak"] + 2


def test_at_the_limit_it_fails_the_request_as_on_a_card_of_that_size(run, record_property):
    limited, _ = run("defaults", **limited_to(2048))
    small_card, _ = run("defaults", governed=False, CUDASIM_MEMORY="2G")
    record_property("figures", figures("ONNX Runtime, limit 2048", limited=limited))
    assert limited == small_card
    assert limited["peak"] <= 2048
    assert "Failed to allocate memory" in limited["error"]
    assert limited["last_served"]


def test_its_cpu_arena_is_unknown_to_the_host_library(run):
    status, log = run("on_the_cpu", preload=HOST_LIBRARY)
    assert (status["cached_bytes"], status["hidden_cache"]) == (None, "ONNX Runtime's CPU arena")
    assert "enable_cpu_mem_arena" in advice(log)
