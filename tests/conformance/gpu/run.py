"""Runs the conformance checks, the PyTorch example and the preload tests on the machine's driver,
and writes a report. `make test-gpu` builds what it needs and starts it."""

import argparse
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import report

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
CHECKS = "tests/conformance"
NO_TEST_SELECTED = 5

# Title, tests, driver, and the share of the time by whose end the part must be over. One that
# hangs thus leaves some for the rest.
PARTS = [
    ("Conformance on the simulator", CHECKS, "simulated", 0.15),
    ("Conformance", CHECKS, "real", 0.55),
    ("PyTorch example", f"{CHECKS}/gpu/pytorch_example.py", "real", 0.75),
    ("Preload tests", "tests/preload tests/ledger tests/spill", "real", 1),
]


@contextlib.contextmanager
def started(*arguments, variables, **options):
    """A Python in a process group of its own, which ends with the block."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | variables,
        start_new_session=True,
        **options,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def identified_card(seconds):
    path = os.pathsep.join([str(ROOT / "tests/support"), os.environ.get("PYTHONPATH", "")])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(HERE / "identify.py", variables={"PYTHONPATH": path}, **pipes) as process:
        has_answered = select.select([process.stdout], [], [], seconds)[0]
        line = process.stdout.readline() if has_answered else None
        yield json.loads(line) if line else {"error": "the driver did not answer"}


def run_part(part, tests, driver, deadline, options):
    print(f"test-gpu: {part.title}", flush=True)
    with tempfile.NamedTemporaryFile("r") as results:
        variables = {
            "TEST_DRIVER": driver,
            "TEST_RESULTS": results.name,
            "TEST_BY_NAME": " ".join(options.by_name),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        pytest = "-m", "pytest", "-q", "--tb=short", "-rN", "-k", options.only, *tests.split()
        with started(*pytest, variables=variables) as process:
            try:
                status = process.wait(max(0, deadline - time.monotonic()))
                is_complete = status in (0, 1, NO_TEST_SELECTED)
                part.trouble = "" if is_complete else f"pytest ended with status {status}"
            except subprocess.TimeoutExpired:
                part.trouble = "ran out of time"
        part.results = {each["name"]: each for each in map(json.loads, results)}


def blocking_checks():
    """Asked for apart, so that a check which a run leaves out, or never reaches, is still known."""
    pytest = "-m", "pytest", "-q", "--collect-only", "-m", "blocking", CHECKS
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with started(*pytest, variables=variables, stdout=subprocess.PIPE, text=True) as process:
        lines = process.communicate()[0].splitlines()
    if process.returncode != 0:
        return []
    return [line.removeprefix(f"{CHECKS}/") for line in lines if line.startswith(f"{CHECKS}/")]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, required=True)
    parser.add_argument("--rehearse", action="store_true", help="accept the simulator as the GPU")
    parser.add_argument("--by-name", nargs="*", default=[], help="risky checks to run as well")
    parser.add_argument("-k", dest="only", default="", help="as for pytest")
    parser.add_argument("--seconds", type=float, default=420, help="for the whole run")
    return parser.parse_args()


def refusal(card, options):
    if "error" in card:
        return f"there is no GPU: {card['error']}"
    if card["is_simulator"] and not options.rehearse:
        return "there is no GPU: libcuda.so.1 is the simulator. See make test-gpu-rehearsal"
    known = "".join(path.read_text() for path in (ROOT / CHECKS).glob("test_*.py"))
    unknown = [name for name in options.by_name if f"def {name}(" not in known]
    return unknown and f"there is no check named {unknown[0]}"


def main():
    options, start = parse_options(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("test-gpu: stopped"))  # ends the children
    options.report.unlink(missing_ok=True)  # an old one must not pass for this run's
    with identified_card(options.seconds / 4) as card:
        if reason := refusal(card, options):
            sys.exit(f"test-gpu: {reason}")
        parts, blocking = [report.Part(title) for title, *_ in PARTS], blocking_checks()
        for part, (_, tests, driver, share) in zip(parts, PARTS):
            run_part(part, tests, driver, start + share * options.seconds, options)
            options.report.write_text(report.render(card, parts, blocking))
    print(f"test-gpu: {report.verdict(card, parts)}")
    print(f"test-gpu: {report.spill_verdict(card, parts[1], blocking)}")
    print(f"test-gpu: the report is {options.report}")
    sys.exit(0 if report.has_passed(parts) else 1)


if __name__ == "__main__":
    main()
