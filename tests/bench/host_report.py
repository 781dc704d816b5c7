"""Prints the results of host.py as Markdown."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

PACKAGES = "torch", "transformers", "onnxruntime-gpu"
HEADINGS = "Allocator", "Before", "Peak", "Idle", "Page faults", "CPU s (range)", "Scores"
# The target, its figure, how far above the best other row that may be, and how it is written.
TARGETS = (
    ("The lowest idle RSS", "idle", 0, ",.1f"),
    ("The fewest page faults", "faults", 0, ",.0f"),
    ("A peak within 5% of the best", "peak", 0.05, ",.0f"),
    ("CPU time within 5% of the fastest", "cpu", 0.05, ".1f"),
)


class Run(NamedTuple):
    before: float
    peak: float
    idle: float
    faults: int
    cpu: float
    digest: str
    complaints: list

    def __str__(self):
        memory = f"before {self.before:.0f}, peak {self.peak:.0f}, idle {self.idle:.0f}"
        return f"{memory}, {self.faults} faults, {self.cpu:.1f} CPU s, scores {self.digest}"


def processor():
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return named[1] if named else platform.machine()


def huge_page_setting(name):
    path = Path("/sys/kernel/mm/transparent_hugepage", name)
    return re.search(r"\[(.*)\]", path.read_text())[1] if path.exists() else "absent"


def print_machine(allocators):
    cores = len(os.sched_getaffinity(0))
    print(f"- Machine: {processor()}, {cores} cores, Linux {platform.release()}")
    enabled, defrag = map(huge_page_setting, ["enabled", "defrag"])
    print(f"- Transparent huge pages: {enabled}, with defrag {defrag}")
    versions = [" ".join(platform.libc_ver()), f"Python {platform.python_version()}"]
    print("- Versions:", ", ".join(versions + [f"{name} {version(name)}" for name in PACKAGES]))
    for row, (library, settings) in allocators.items():
        parts = [library.resolve().name] if library else []
        parts += [f"{name}={value}" for name, value in settings.items()]
        if parts:
            print(f"- {row}:", ", ".join(f"`{part}`" for part in parts))


def typical(runs, figure):
    return median(getattr(run, figure) for run in runs)


def scores(runs, glibc_runs):
    if not glibc_runs:
        return "not compared"
    return "identical" if {run.digest for run in runs} == {glibc_runs[0].digest} else "DIFFERENT"


def cells(runs):
    counts = [f"{typical(runs, figure):,.0f}" for figure in ("before", "peak", "idle", "faults")]
    times = [run.cpu for run in runs]
    return [*counts, f"{median(times):.1f} ({min(times):.1f} to {max(times):.1f})"]


def print_table(rows):
    print("|", " | ".join(HEADINGS), "|")
    print("|---" * len(HEADINGS) + "|")
    for row, runs in rows.items():
        print("|", " | ".join([row, *cells(runs), scores(runs, rows.get("glibc"))]), "|")


def print_targets(rows):
    for target, figure, allowance, style in TARGETS:
        ours = typical(rows["vramgov"], figure)
        best, rival = min((typical(rows[row], figure), row) for row in rows if row != "vramgov")
        verdict = "met" if ours <= best * (1 + allowance) else "MISSED"
        print(f"- {target}: {verdict}, with {ours:{style}} against {rival}'s {best:{style}}")
    if "glibc" in rows:
        identical = scores(rows["vramgov"], rows["glibc"]) == "identical"
        print(f"- Scores identical to glibc's: {'met' if identical else 'MISSED'}")


def print_engine(title, rows):
    print(f"\n### {title}\n")
    print_table(rows)
    print()
    if "vramgov" in rows and len(rows) > 1:
        print_targets(rows)
    for row, runs in rows.items():
        for complaint in next((run.complaints for run in runs if run.complaints), []):
            print(f"- {row} said: `{complaint}`")
