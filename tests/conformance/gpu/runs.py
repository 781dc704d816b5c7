"""Runs a program of workloads/ under several settings, one after another."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from launch import LIBRARY, ROOT, environment

HERE = Path(__file__).resolve().parent
SECONDS_FOR_IMPORTS = 60
SECONDS_FOR_BARE = 150  # which also compiles what the others find cached
LINES_OF_LOG = 40

# The folders of build/deps that stand in for a package which this Python lacks.
PINNED = {
    "torch": "torch-new",
    "triton": "torch-new",
    "transformers": "transformers",
    "cupy": "cupy",
    "jax": "jax",
}


def pinned(package):
    return ROOT / "build/deps" / PINNED[package] / "packages"


def is_installed(package):
    return importlib.util.find_spec(package) is not None


def uses_pinned(package):
    """The pinned Triton shares a folder with the pinned PyTorch, which would hide the user's."""
    is_the_users = is_installed(package) or (package == "triton" and is_installed("torch"))
    return not is_the_users and pinned(package).exists()


def is_present(package):
    return is_installed(package) or uses_pinned(package)


def require(package):
    if not is_present(package):
        pytest.skip(f"{sys.executable} has no {package}; name another with PYTHON=")


def variables_for(packages, library=None, path=()):
    """A rehearsal has the stand-ins for NVIDIA's libraries preloaded, and they stay."""
    path = [*path, ROOT / "examples", os.environ.get("PYTHONPATH")]
    path += [pinned(each) for each in packages if uses_pinned(each)]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
        "preload": " ".join(map(str, filter(None, [library, os.environ.get("LD_PRELOAD")]))),
    }


def last_line(text):
    return text.strip().rpartition("\n")[2][:200]


@contextlib.contextmanager
def needing_pytorch():
    """A failure is not vramgov's if this PyTorch cannot use the GPU even without it."""
    require("torch")
    try:
        yield
    except AssertionError:
        command = sys.executable, "-c", "import torch; torch.ones(1).cuda().add_(1).cpu()"
        env = environment(**variables_for(["torch"]))
        bare = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if bare.returncode != 0:
            pytest.skip(f"PyTorch fails without vramgov: {last_line(bare.stderr)}")
        raise


class Run:
    """One process. It starts at once, so that the imports of several overlap."""

    def __init__(self, workload, setting, phases, folder, variables):
        self.files = [folder / f"{setting}.{kind}" for kind in ("json", "log")]
        self.files[0].touch()
        self.seconds = None
        command = sys.executable, HERE / "workloads" / workload, self.files[0], setting, *phases
        with self.files[1].open("w") as log:
            self.process = subprocess.Popen(
                command, env=environment(**variables), stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def finish(self, seconds):
        """Gives it the GPU. After `seconds` it ends itself, and logs every thread's stack."""
        if self.seconds is None:
            began = time.monotonic()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.communicate(b"%d\n" % seconds, seconds + SECONDS_FOR_IMPORTS)
            self.end()
            self.seconds = time.monotonic() - began
        return self

    def end(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.files[1].read_text(errors="replace")

    @property
    def ending(self):
        lines = self.log.splitlines()
        if len(lines) > 2 * LINES_OF_LOG:
            lines[LINES_OF_LOG:-LINES_OF_LOG] = ["..."]
        return "\n".join([f"The process ended with status {self.process.returncode}:", *lines])

    def answer(self, phase):
        for line in self.files[0].read_text().splitlines():
            if answer := json.loads(line).get(phase):
                return answer
        return {"error": f"The process ended before this phase did: {last_line(self.log)}"}


class Runs:
    """Memory is measured for the whole card, so only one run uses it at a time."""

    def __init__(self, workload, packages, settings, folder):
        """`settings` gives each run's phases and variables, by name. One is named "bare"."""
        self.runs = {}
        for name, (phases, variables) in settings.items():
            variables = variables_for(packages, None if name == "bare" else LIBRARY) | variables
            self.runs[name] = Run(workload, name, phases, folder, variables)

    def __getitem__(self, name):
        bare = self.runs["bare"].finish(SECONDS_FOR_BARE)
        return self.runs[name].finish(min(30 + 2 * bare.seconds, SECONDS_FOR_BARE))

    def end(self):
        for run in self.runs.values():
            run.end()
