"""JAX's CUDA wheels, unmodified, on the simulator. Figures are MiB."""

import pytest
from launch import BUILD
from verdicts import TIGHT_CEILING, advice, figures, limited_to

CARD = 16384
SHARE = 0.75


@pytest.fixture
def run(run_client):
    def run(*sizes, scenario="serve", **variables):
        # The version check needs NVIDIA's own libraries.
        variables |= {"JAX_PLATFORMS": "cuda", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": 1}
        variables["LD_LIBRARY_PATH"] = BUILD / "sim/cudnn"
        return run_client("jax", "jax_scenarios.py", scenario, *sizes, **variables)

    return run


def test_the_ceiling_leaves_it_its_share_of_the_card(run, record_property):
    bare, _ = run(100, 700, 10, governed=False)
    record_property("figures", figures("JAX", bare=bare))
    result, log = run(100, 700, 10, **TIGHT_CEILING)
    assert (result["failed"], result["peak"], result["allocations"]) == (0, SHARE * CARD, 1)
    assert result == bare
    assert "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async" in advice(log)


def test_the_advice_works(run, record_property):
    options = {
        "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    result, log = run(100, 700, scenario="serve_and_rest", **options, **TIGHT_CEILING)
    record_property("figures", figures("JAX", advised=result))
    assert result["failed"] == 0
    assert result["held"] < 100 and 700 <= result["peak"] < 1000
    assert advice(log) is None


def test_it_takes_its_share_of_the_limit_and_fails_only_what_exceeds_that(run, record_property):
    result, _ = run(700, 900, 100, **limited_to(1024))
    record_property("figures", figures("JAX, limit 1024", limited=result))
    assert result["peak"] == SHARE * 1024
    assert result["failed"] == 1 and "RESOURCE_EXHAUSTED" in result["error"]
    assert result["last_served"]


def test_a_share_above_the_limit_is_refused_and_it_asks_for_less(run, record_property):
    result, _ = run(900, XLA_CLIENT_MEM_FRACTION=2, **limited_to(1024))
    record_property("figures", figures("JAX, twice a limit of 1024", limited=result))
    assert 900 < result["peak"] <= 1024
    assert result["failed"] == 0
