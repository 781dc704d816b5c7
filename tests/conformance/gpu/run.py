"""Runs real frameworks, the preload tests and the conformance checks on the machine's driver, and
writes a report as it goes. `make test-gpu` builds what it needs and starts it."""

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
PRELOAD_TESTS = " ".join(f"tests/integration/{name}" for name in ("cuda", "limit", "spill"))
NO_TEST_SELECTED = 5
SECONDS_BETWEEN_REPORTS = 0.5
KEEPING_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}  # since most tests start a Python

# The most valuable first: title, tests, driver, and the share of the time by whose end the part
# must be over. One that hangs thus leaves some for the rest.
PARTS = [
    (report.FRAMEWORKS, f"{CHECKS}/gpu/frameworks.py", "real", 0.5),
    ("Preload tests", PRELOAD_TESTS, "real", 0.68),
    ("Questions and costs", f"{CHECKS}/gpu/questions.py {CHECKS}/gpu/costs.py", "real", 0.78),
    ("PyTorch examples", f"{CHECKS}/gpu/pytorch_example.py", "real", 0.86),
    (report.BASELINE, CHECKS, "simulated", 0.9),
    (report.CONFORMANCE, CHECKS, "real", 1),
]


@contextlib.contextmanager
def started(*arguments, variables, **options):
    """A Python in a process group of its own, which ends with the block."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | KEEPING_BYTECODE | variables,
        preexec_fn=os.setpgrp,
        **{"stdin": subprocess.DEVNULL} | options,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def identified_card(seconds):
    path = os.pathsep.join([str(ROOT / "tests/support"), os.environ.get("PYTHONPATH", "")])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(HERE / "identify.py", variables={"PYTHONPATH": path}, **pipes) as process:
        has_answered = select.select([process.stdout], [], [], seconds)[0]
        line = process.stdout.readline() if has_answered else None
        yield json.loads(line) if line else {"error": "the driver did not answer"}


def run_part(part, tests, variables, only, deadline):
    """Yields whenever `part` has changed."""
    pytest = "-m", "pytest", "-q", "--tb=short", "-rN", "-k", only, *tests.split()
    with tempfile.NamedTemporaryFile("r") as results:
        variables |= {"TEST_RESULTS": results.name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        with started(*pytest, variables=variables) as process:
            part.trouble, status, unread = "was still running", None, ""
            yield
            while status is None and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(SECONDS_BETWEEN_REPORTS)
                *lines, unread = (unread + results.read()).split("\n")
                if lines:
                    part.results |= {each["name"]: each for each in map(json.loads, lines)}
                    yield
    troubles = {None: "ran out of time", 0: "", 1: "", NO_TEST_SELECTED: ""}
    part.trouble = troubles.get(status, f"pytest ended with status {status}")
    yield


def write_whole(path, text):
    """A run that is killed leaves the last report, and never half of one."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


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
    parser.add_argument("--seconds", type=float, default=540, help="for the whole run")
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
    os.environ.pop("CC", None)  # make's may have flags, and Triton takes it all for a file name
    options.report.unlink(missing_ok=True)  # an old one must not pass for this run's
    with identified_card(options.seconds / 4) as card:
        if reason := refusal(card, options):
            sys.exit(f"test-gpu: {reason}")
        options.report.parent.mkdir(parents=True, exist_ok=True)
        parts, blocking = {title: report.Part(title) for title, *_ in PARTS}, blocking_checks()
        variables = {"TEST_CARD": json.dumps(card), "TEST_BY_NAME": " ".join(options.by_name)}
        for title, tests, driver, share in PARTS:
            print(f"test-gpu: {title}", flush=True)
            part, deadline = parts[title], start + share * options.seconds
            of_part = variables | {"TEST_DRIVER": driver}
            with contextlib.closing(run_part(part, tests, of_part, options.only, deadline)) as run:
                for _ in run:
                    part.seconds = round(time.monotonic() - start)
                    write_whole(options.report, report.render(card, parts, blocking))
            print(f"test-gpu: {report.progress(part)}", flush=True)
    print(f"test-gpu: {report.verdict(card, parts)}")
    print(f"test-gpu: {report.spill_verdict(card, parts[report.CONFORMANCE], blocking)}")
    print(f"test-gpu: the report is {options.report}")
    sys.exit(0 if report.has_passed(parts) else 1)


if __name__ == "__main__":
    main()
