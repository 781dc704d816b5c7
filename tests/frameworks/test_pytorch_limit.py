"""Real PyTorch under VRAMGOV_LIMIT and VRAMGOV_MODE=observe. Figures are MiB."""

import pytest
from test_pytorch import OPTIONS, every_mode
from verdicts import OBSERVING, figures, limited_to, suggested_limit_mib


@pytest.fixture
def run(run_client):
    def run(scenario, wheel="torch-new", mode="native", **variables):
        variables["PYTORCH_CUDA_ALLOC_CONF"] = OPTIONS[mode]
        return run_client(f"{wheel} nvml-py", "pytorch_limit_scenarios.py", scenario, **variables)

    return run


def test_nvml_and_pytorch_see_the_same_card(run):
    result, _ = run("sizing", **limited_to(2000))
    assert result["totals"] == [2000, 2000]
    assert result["with_weights"] == 3 * [[1700, 2000]]
    assert result["full"] == 3 * [[200, 2000]]
    assert result["held"] == 1800


@every_mode
@pytest.mark.parametrize("wheel", ["torch-new", "torch-old"])
def test_only_what_cannot_fit_fails_and_it_recovers(run, wheel, mode):
    result, log = run("fill_and_recover", wheel, mode, **limited_to(1024))
    assert 950 <= result["peak"] <= 1024
    assert result["failed"] == 1
    assert result["last_served"] and result["intact"]
    assert log.count("warn: refusing") in ((1, 2) if mode == "async" else (1,))


@every_mode
def test_its_cache_makes_way_for_another_library(run, mode):
    result, _ = run("another_library_asks", mode=mode, **limited_to(1024))
    assert (result["result"], result["peak"] <= 1024) == (0, True)


@every_mode
def test_the_suggested_limit_fails_no_request(run, mode, record_property):
    observed, log = run("random_workload", mode=mode, **OBSERVING)
    limit = suggested_limit_mib(log)
    limited, _ = run("random_workload", mode=mode, **limited_to(limit))
    name = f"torch-new {mode}, live peak {observed['live_peak']:.0f}, suggested limit {limit:.0f}"
    record_property("figures", figures(name, observed=observed, limited=limited))
    assert limited["failed"] == 0
    assert limited["peak"] <= limit < 2 * observed["live_peak"]
