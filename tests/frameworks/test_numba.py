"""numba and NVIDIA's numba-cuda, unmodified, on the simulator. Figures are MiB."""

import random

import pytest
from verdicts import TIGHT_CEILING, advice, figures, limited_to

SIZES = random.Random(1).choices(range(8, 201), k=100)
CEILING = 256


@pytest.fixture
def run(run_client):
    def run(sizes=SIZES, **variables):
        return run_client("numba torch-new", "numba_scenarios.py", "serve", *sizes, **variables)

    return run


def test_the_ceiling_changes_nothing_and_its_advice_works(run, record_property):
    bare, _ = run(governed=False)
    governed, log = run(**TIGHT_CEILING)
    advised, advised_log = run(NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT=0)
    record_property("figures", figures("numba", bare=bare, advised=advised))
    assert governed == bare
    assert bare["failed"] == advised["failed"] == 0
    assert "NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT=0" in advice(log)
    assert advice(advised_log) is None
    assert advised["peak"] <= max(SIZES) + CEILING < bare["peak"] / 2


def test_the_retry_adapter_reaches_its_deferred_frees(run, record_property):
    result, log = run(VRAMGOV_ADAPTERS="retry")
    record_property("figures", figures("numba", retry=result))
    assert result["failed"] == 0
    assert result["peak"] <= 2 * max(SIZES) + CEILING
    assert advice(log) is None


def test_at_the_limit_it_frees_and_retries_and_fails_only_what_cannot_fit(run):
    # It would free by itself once a fifth of the card was waiting, so the small arrays are less.
    result, _ = run([50, 280, 50, 302, 280], **limited_to(300))
    assert result["card"] == 300
    assert result["peak"] == 280
    assert result["failed"] == 1 and "CUDA_ERROR_OUT_OF_MEMORY" in result["error"]
    assert result["last_served"]
