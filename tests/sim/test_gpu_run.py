"""What `make test-gpu` reports, with the simulator in the GPU's place."""

import importlib
import sys

import pytest
from launch import ROOT, launch


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.md"


def run(report, *options, **variables):
    command = sys.executable, ROOT / "tests/conformance/gpu/run.py", "--report", report, *options
    return launch(*command, preload=None, **variables)


@pytest.mark.parametrize(
    ("variables", "why"), [({"CUDASIM_DEVICES": 0}, "cuInit gave 100"), ({}, "is the simulator")]
)
def test_without_a_gpu_it_says_so_and_fails(report, variables, why):
    report.write_text("an earlier run's")
    said = run(report, status=1, **variables).stderr
    assert "there is no GPU" in said
    assert why in said
    assert not report.exists()


def test_a_misspelt_check_is_refused(report):
    said = run(report, "--rehearse", "--by-name", "test_managed", status=1).stderr
    assert "no check named test_managed" in said


def test_each_difference_is_reported_and_risky_checks_wait_to_be_named(report):
    chosen = "grows_by_at_most or under_queued_work or above_the_ceiling or as_many_pages"
    chosen += " or (across_a_change and gpu_only) or may_prefetch or (both_queries and freed)"
    options = "--rehearse", "-k", chosen, "--by-name", "test_free_under_queued_work"
    another_card = {"POOL_STEP": "64M", "FREE_WAITS": 0, "CONTEXT_COST": "500M", "MEMORY": "80G"}
    another_card["MIXED_SPANS"] = 2
    run(report, *options, status=1, **{f"CUDASIM_{n}": value for n, value in another_card.items()})
    text = report.read_text()
    for line in [
        "# Simulated GPU (REHEARSAL on the simulator, not a GPU): FAILED.",
        "Differences from the simulator: 5\n",
        "- Card: Simulated GPU, 81920 MiB",
        "- Driver: 580.00.00, CUDA 13.",
        "rounded_up | outcome | passed | failed |",
        "rounded_up | MiB reserved for the first MiB | 32.0 | 64.0 |",
        "test_free_under_queued_work | the free waited | True | False |",
        "test_unmap_under_queued_work | runs only by name",
        "test_a_block_serves_only_the_sizes_that_take_as_many_pages | needs the simulator",
        "| Preload tests | 1 | 0 | 1 |",
        "Spill's assumptions do NOT hold on the simulator, which says nothing of a GPU: 1 passed",
        "right_or_refused[gpu_only] | failed |",
        "right_or_refused[cpu_too] | did not run | not selected |",
        "may_prefetch_during_any_capture | did not run | runs only by name",
        "| not checked |",
    ]:
        assert line in text


@pytest.mark.parametrize(
    ("outcomes", "answer"),
    [
        (["passed", "passed"], "hold as far as they are checked on this card"),
        (["passed", "skipped"], "are not established"),
        ([], "are not established"),
    ],
)
def test_spill_is_vouched_for_only_as_far_as_its_checks_ran(monkeypatch, outcomes, answer):
    monkeypatch.syspath_prepend(ROOT / "tests/conformance/gpu")
    writer = importlib.import_module("report")
    results = {index: {"outcome": each, "reason": ""} for index, each in enumerate(outcomes)}
    part = writer.Part("Conformance", results)
    assert answer in writer.spill_verdict({"is_simulator": False}, part, list(results))
