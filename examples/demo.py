"""`make demo`: runs examples/growth without and with vramgov, and charts its memory."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SETTINGS = {"VRAMGOV_CACHE_LIMIT": "256M", "VRAMGOV_ADAPTERS": "retry"}
PRELOAD, LIBRARY = (
    ("DYLD_INSERT_LIBRARIES", "libvramgov.dylib")
    if sys.platform == "darwin"
    else ("LD_PRELOAD", "libvramgov.so")
)
BAR_WIDTH = 26
REQUESTS_PER_ROW = 6


@dataclass
class Run:
    card: str
    needed_mib: list[int]
    held_mib: list[int]
    log: str


def run(program: Path, variables: dict[str, str]) -> Run:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("VRAMGOV_")}
    done = subprocess.run(
        [program], env=inherited | variables, capture_output=True, text=True, check=True
    )
    card, *lines = done.stdout.splitlines()
    rows = [line.split() for line in lines]
    return Run(card, [int(row[0]) for row in rows], [int(row[1]) for row in rows], done.stderr)


def bar(mib: int, full_mib: int) -> str:
    block = "█" if sys.stdout.encoding.lower() == "utf-8" else "#"
    return f"{mib:5} {block * max(1, round(BAR_WIDTH * mib / full_mib)):{BAR_WIDTH}}"


def chart(bare: Run, governed: Run) -> None:
    full = max(1, *bare.held_mib, *governed.held_mib)
    print(f"requests  {'MiB held without vramgov':{BAR_WIDTH + 6}}  MiB held with vramgov")
    for start in range(0, len(bare.held_mib), REQUESTS_PER_ROW):
        end = start + REQUESTS_PER_ROW
        bars = [bar(max(each.held_mib[start:end]), full) for each in (bare, governed)]
        print(f"{start + 1:>4}-{end:<3}  {'  '.join(bars)}".rstrip())
    print(
        f"\nPeak: {max(bare.held_mib)} MiB without, {max(governed.held_mib)} MiB with."
        f" The largest request needs {max(bare.needed_mib)} MiB."
    )


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    program = build / "examples/growth"
    simulator = {"LD_LIBRARY_PATH": str(build / "sim")}
    try:
        bare, place = run(program, {}), {}
    except subprocess.CalledProcessError:
        bare, place = run(program, simulator), simulator
    if bare.card == "Simulated GPU":
        print("\nNo usable GPU was found, so this runs on the simulator.")
    else:
        print(f"\nThis runs on real hardware: {bare.card}.")
    print("With vramgov:", *(f"{name}={value}" for name, value in SETTINGS.items()), "\n")
    governed = run(program, place | SETTINGS | {PRELOAD: str(build / LIBRARY)})
    chart(bare, governed)
    print(f"\n{governed.log}", end="")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"demo: {failure}\n{failure.stderr}")
