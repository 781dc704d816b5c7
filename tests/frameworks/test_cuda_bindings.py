"""NVIDIA's cuda-bindings, unmodified, on the simulator. Figures are MiB."""

import pytest
from verdicts import TIGHT_CEILING, limited_to

SIZES = 100, 200, 256, 258, 60, 400, 256


@pytest.fixture(params=["plain", "pooled", "physical"])
def run(run_client, request):
    def run(**variables):
        scenario = "serve", request.param, *SIZES
        # numba-cuda is built on it.
        return run_client("numba", "cuda_bindings_scenarios.py", *scenario, **variables)[0]

    return run


def test_the_ceiling_refuses_nothing(run):
    result = run(**TIGHT_CEILING)
    assert result["failed"] == 0
    assert result["peak"] >= max(SIZES)


def test_it_sees_the_limit_and_is_refused_exactly_what_exceeds_it(run):
    result = run(**limited_to(256))
    assert result["card"] == [256, 256, 256]
    assert result["peak"] == 256
    assert (result["failed"], result["error"]) == (2, "CUDA_ERROR_OUT_OF_MEMORY")
    assert result["last_served"]
